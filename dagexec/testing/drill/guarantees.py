"""Checking a finished run against what its tasks wrote down, by the documented guarantees."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from dagexec.runtime.result import TaskResult
from dagexec.testing.drill.effects import Effect
from dagexec.testing.drill.workloads import Workload


@dataclass
class FaultWindow:
    """A time in which a worker was harmed. With no worker, Redis was out of everyone's reach."""

    worker: str | None
    began: float
    ended: float = float("inf")

    def excuses(self, earlier: Effect, later: Effect) -> bool:
        """Return whether it may have cost a task the earlier of two starts."""
        is_hit = earlier.worker == self.worker if self.worker else earlier.fence is not None
        return is_hit and earlier.at <= self.ended and self.began <= later.at


class _Span(NamedTuple):
    """The attempt whose success was recorded."""

    start: float
    end: float
    fence: int | None


def broken_guarantees(
    workload: Workload,
    results: Mapping[str, TaskResult[Any]],
    effects: Sequence[Effect],
    windows: Sequence[FaultWindow] = (),
) -> list[str]:
    """List all that is wrong with a run in which every task should have succeeded."""
    starts: dict[str, list[Effect]] = defaultdict(list)
    for effect in sorted(effects, key=lambda it: it.attempt):
        if effect.kind == "start":
            starts[effect.task].append(effect)
    ends = {(it.task, it.attempt): it.at for it in effects if it.kind == "end"}
    broken, spans = [], {}
    for task in workload.needs:
        result = results[task]
        if not result.ok:
            broken.append(f"{task} ended as {result.status}: {result.error}")
        elif (task, result.value) not in ends:
            broken.append(f"{task} is recorded as a success, and never reached its end")
        elif (last := starts[task][-1]).attempt != result.value:
            broken.append(f"{task} has attempt {result.value}'s value, not {last.attempt}'s")
        else:
            spans[task] = _Span(last.at, ends[task, last.attempt], last.fence)
    broken += _unexcused_reruns(starts, windows)
    if len(spans) == len(workload.needs):
        broken += [
            *_order_violations(workload, starts, spans),
            *_concurrency_violations(workload, spans),
            *_lock_violations(workload, spans),
        ]
    return broken


def _unexcused_reruns(
    starts: Mapping[str, list[Effect]], windows: Sequence[FaultWindow]
) -> Iterator[str]:
    for task, its_starts in starts.items():
        for earlier, later in pairwise(its_starts):
            if earlier.attempt == later.attempt:
                yield f"attempt {later.attempt} of {task} ran twice"
            elif not any(window.excuses(earlier, later) for window in windows):
                yield f"{task} ran again, though {earlier.worker} had not been lost"


def _order_violations(
    workload: Workload, starts: Mapping[str, list[Effect]], spans: Mapping[str, _Span]
) -> Iterator[str]:
    waves: dict[str, int] = {}
    wave_ends: dict[int, float] = defaultdict(float)
    for task, needs in workload.needs.items():
        wave = waves[task] = 1 + max((waves[need] for need in needs), default=0)
        wave_ends[wave] = max(wave_ends[wave], spans[task].end)
    for task, needs in workload.needs.items():
        began = min(start.at for start in starts[task])
        if early := [need for need in needs if began < spans[need].end]:
            yield f"{task} started before {early[0]} had ended"
        elif workload.mode == "waves" and began < wave_ends[waves[task] - 1]:
            yield f"{task} started before wave {waves[task] - 1} had ended"


def _concurrency_violations(workload: Workload, spans: Mapping[str, _Span]) -> Iterator[str]:
    changes = [change for it in spans.values() for change in ((it.start, 1), (it.end, -1))]
    running = most = 0
    for _, change in sorted(changes):
        running += change
        most = max(most, running)
    if workload.concurrency and most > workload.concurrency:
        yield f"{most} tasks ran at once, under a cap of {workload.concurrency}"


def _lock_violations(workload: Workload, spans: Mapping[str, _Span]) -> Iterator[str]:
    for lock in set(workload.locks.values()):
        holders = sorted((spans[task], task) for task, it in workload.locks.items() if it == lock)
        for (earlier, one), (later, other) in pairwise(holders):
            if later.start < earlier.end:
                yield f"{one} and {other} held the lock {lock} at once"
            elif (later.fence or 0) <= (earlier.fence or 0):
                yield f"the fence of {lock} did not grow from {one} to {other}"
