"""The stop policy: when a running attempt is told to stop, and when its grace is over."""

from math import inf
from typing import Literal, TypeAlias

from dagexec.model.durations import format_duration
from dagexec.model.events import Outcome, TaskError
from dagexec.scheduler.assignments import Assignment

StopReason: TypeAlias = Literal["cancel", "timeout", "lease", "revoked"]
"""Why an attempt must stop. `lease`: it cannot be renewed. `revoked`: it is over."""


def must_stop(assignment: Assignment, stop_level: int) -> bool:
    """Whether a run's stop level applies to an attempt. See `RunState.stop_level`."""
    return stop_level > assignment.cleanup


class StopTimer:
    """Tracks the stopping of one attempt. Times are monotonic."""

    def __init__(self) -> None:
        self.reason: StopReason | None = None
        """Why it was told to stop, once it has been."""
        self.kill_at = inf

    def check(
        self, assignment: Assignment, requested: StopReason | None, deadline: float, now: float
    ) -> bool:
        """Take in a request to stop, or a passed deadline. Returns whether to tell it now."""
        reason = requested or ("timeout" if now >= deadline else None)
        is_new = reason is not None and self.reason is None
        if is_new:
            self.reason, self.kill_at = reason, now + assignment.spec.grace
        if reason == "revoked":
            self.kill_at = now
        return is_new

    def overrule(self, outcome: Outcome, assignment: Assignment) -> None:
        """Replace the outcome of an attempt that was told to stop, whatever it returned."""
        trace = outcome.error.traceback if outcome.error else None
        outcome.value = outcome.spawned = outcome.error = outcome.delay = None
        if self.reason == "cancel":
            outcome.ending = "stopped"
        elif self.reason == "timeout":
            message = f"timed out after {format_duration(assignment.spec.timeout or 0)}"
            outcome.error, outcome.ending = TaskError("timeout", message, traceback=trace), "done"
        else:
            message = "its worker could not renew its lease"
            outcome.error, outcome.ending = TaskError("worker_lost", message), "lost"
