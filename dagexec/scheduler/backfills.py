"""How a backfill moves on: counting the runs that have ended, and choosing its next time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, takewhile

from msgspec.structs import replace

from dagexec.model.schedules import Backfill
from dagexec.model.timetable import times_after

_FAILURES_NAMED = 5


def times_left(backfill: Backfill) -> Iterator[int]:
    """Yield the times that it has neither started nor skipped."""
    times = times_after(backfill.schedule, backfill.cursor)
    return takewhile(lambda time: time <= backfill.last, times)


def count_ended(backfill: Backfill, endings: Mapping[str, str]) -> Backfill:
    """Count its runs that have ended, given their statuses, and finish it if nothing is left."""
    ended = [endings[run] for run in backfill.running if run in endings]
    running = backfill.running
    failures = {run: running[run] for run in running if endings.get(run) not in (None, "succeeded")}
    backfill = replace(
        backfill,
        running={run: time for run, time in backfill.running.items() if run not in endings},
        succeeded=backfill.succeeded + ended.count("succeeded"),
        failed=backfill.failed + len(ended) - ended.count("succeeded"),
        failures=dict(islice((backfill.failures | failures).items(), _FAILURES_NAMED)),
    )
    if backfill.status == "running" and not backfill.running and backfill.cursor >= backfill.last:
        return replace(backfill, status="finished", problem=None)
    return backfill


def wants_a_run(backfill: Backfill) -> bool:
    """Return whether it has times left, and room to start one."""
    has_room = len(backfill.running) < backfill.concurrency
    return backfill.status == "running" and has_room and backfill.cursor < backfill.last


def skip_succeeded(
    backfill: Backfill, times: Sequence[int], succeeded: Collection[int]
) -> tuple[Backfill, int | None]:
    """Pass those of its next times that need no run. Returns it, and the first that does."""
    passed = [] if backfill.redo else list(takewhile(succeeded.__contains__, times))
    if passed:
        backfill = replace(backfill, cursor=passed[-1], skipped=backfill.skipped + len(passed))
    return backfill, next(iter(times[len(passed) :]), None)


def with_run(backfill: Backfill, run: str, time: int) -> Backfill:
    """Return it as it is once a run has started for its next time."""
    return replace(backfill, cursor=time, running=backfill.running | {run: time}, problem=None)
