"""The running totals behind metrics, and the durations that rank a workflow's next run.

A total is named `metric|label`. A histogram's labels are its buckets' upper bounds, each counting
only what is above the one before, and `sum`.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import nlargest
from operator import itemgetter

from dagexec.records.signals import Tally
from dagexec.records.store import Store
from dagexec.scheduler.checkpoint import RunEnding
from dagexec.scheduler.commands import Commands
from dagexec.scheduler.ranking import measured_durations
from dagexec.scheduler.state import RunState

BUCKETS = (0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 1800.0, 7200.0, 86400.0, float("inf"))
_MOST_DURATIONS = 200_000


class MetricsBuffer:
    """Adds up changes to the totals until they are flushed to the store."""

    def __init__(self) -> None:
        self._amounts: dict[str, float] = defaultdict(float)

    def add(self, state: RunState, commands: Commands) -> None:
        """Count what the scheduler has just decided."""
        if not (commands.settled or commands.retrying):
            return
        ran = [(it, it.outcome, it.claim) for it in commands.settled if it.outcome and it.claim]
        self.observe("task_seconds", [outcome.finished - outcome.started for _, outcome, _ in ran])
        waits = [claim.at - node.offered_at for node, _, claim in ran if node.offered_at]
        self.observe("wait_seconds", waits)
        endings = [node.phase for node in commands.settled]
        for ending in set(endings).intersection(state.counts):
            self._amounts[f"tasks|{ending}"] += endings.count(ending)
        if commands.retrying:
            self._amounts["retries|"] += len(commands.retrying)
        if commands.losses:
            self._amounts["lost_attempts|"] += commands.losses

    def observe(self, histogram: str, seconds: Sequence[float]) -> None:
        if seconds:
            ordered, counted = sorted(seconds), 0
            while counted < len(ordered):
                bound = BUCKETS[bisect_left(BUCKETS, ordered[counted])]
                before, counted = counted, bisect_right(ordered, bound, counted + 1)
                self._amounts[f"{histogram}|{bound}"] += counted - before
            self._amounts[f"{histogram}|sum"] += max(0.0, sum(seconds))

    def flush(self, store: Store) -> None:
        """Add what has been counted to the store's totals."""
        if amounts := self.take():
            store.count(amounts)

    def take(self) -> dict[str, float]:
        """Return what has been counted, and start again."""
        amounts, self._amounts = self._amounts, defaultdict(float)
        return dict(amounts)  # A copy, since another thread may be adding to it.


def tally_of_run(state: RunState) -> Tally:
    """Count a run that has ended. A retry has no duration, since the run stood still before it."""
    assert state.ending is not None
    assert state.finished is not None
    seconds = None if state.retries else max(0.0, state.finished - state.begun)
    return tally_of_ending(state.settings.name, state.ending, state.finished, seconds)


def tally_of_ending(workflow: str, ending: RunEnding, at: float, seconds: float | None) -> Tally:
    """Count the ending of a run, with its duration if it has one."""
    tally = Tally(workflow, {ending: 1}, {}, {f"runs|{ending}": 1})
    if ending != "cancelled":
        tally.latest["last_success" if ending == "succeeded" else "last_failure"] = at
    if seconds is not None:
        tally.added.update(timed_runs=1, seconds=seconds)
        bucket = BUCKETS[bisect_left(BUCKETS, seconds)]
        tally.totals.update({f"run_seconds|{bucket}": 1, "run_seconds|sum": seconds})
        if ending == "succeeded":
            tally.latest["last_success_seconds"] = seconds
    return tally


def tally_of_missed(workflow: str, count: int, at: float) -> Tally:
    """Count scheduled times that gave no run."""
    return Tally(workflow, {"missed": count}, {"last_missed": at})


def durations_to_keep(state: RunState, known: Mapping[str, float]) -> dict[str, float] | None:
    """Return what a run measured, and what was known of tasks that did not succeed in it."""
    durations = measured_durations(state)
    if known and len(known) <= 2 * state.total + 10_000:  # Or most is for ids no longer in use.
        ran = (node for node in state.in_order() if not node.is_cached)
        succeeded = {node.task.id for node in ran if node.phase == "succeeded"}
        durations |= {task: seconds for task, seconds in known.items() if task not in succeeded}
    if len(durations) > _MOST_DURATIONS:
        durations = dict(nlargest(_MOST_DURATIONS, durations.items(), key=itemgetter(1)))
    return durations if durations or known else None
