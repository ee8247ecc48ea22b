"""The stop policy: when a running attempt is told to stop, and when its grace is over."""

import time
from math import inf
from typing import Literal, TypeAlias

from dagexec.model.durations import format_duration
from dagexec.model.events import Outcome, TaskError
from dagexec.scheduler.assignments import Assignment

StopReason: TypeAlias = Literal["cancel", "timeout", "overdue", "lease", "revoked"]
"""Why an attempt must stop. `overdue`: its sub-workflow has timed out. `lease`: its lease cannot be
renewed. `revoked`: that lease is over."""


def stop_by_run(
    assignment: Assignment, stop_level: int, clock_offset: float = 0.0
) -> StopReason | None:
    """Return why its run wants an attempt stopped, if it does. See `RunState.stop_level`."""
    if stop_level > assignment.cleanup:
        return "cancel"
    is_overdue = assignment.deadline and time.time() + clock_offset >= assignment.deadline
    return "overdue" if is_overdue else None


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
        elif self.reason == "overdue":
            error = TaskError("timeout", "its sub-workflow timed out", traceback=trace)
            outcome.error, outcome.ending = error, "final"
        else:
            message = "its worker could not renew its lease"
            outcome.error, outcome.ending = TaskError("worker_lost", message), "lost"
