"""What a slot needs from whoever gave it its orders."""

from typing import Literal, Protocol, TypeAlias

from dagexec.attempt.inquiry import Inquiry
from dagexec.graph.durations import format_duration
from dagexec.schedule.commands import Order
from dagexec.schedule.events import Outcome, TaskError
from dagexec.store.records import Report

Reason: TypeAlias = Literal["cancel", "timeout", "lease", "revoked"]
"""Why an attempt must stop: its lease cannot be renewed, or (`revoked`) is over."""


class Desk(Protocol):
    @property
    def inquiry(self) -> Inquiry: ...

    def reason_to_stop(self, order: Order) -> Reason | None:
        """Asked often while an attempt runs, so it never waits."""

    def report(self, report: Report) -> None:
        """Record something while an attempt is still running. May wait."""


def must_stop(order: Order, stop_level: int) -> bool:
    """See `RunState.stop_level`."""
    return stop_level > order.cleanup


def overrule(outcome: Outcome, order: Order, reason: Reason) -> None:
    """An attempt that was told to stop has not succeeded, whatever it returned."""
    trace = outcome.error.traceback if outcome.error else None
    outcome.value = outcome.spawned = outcome.error = None
    if reason == "cancel":
        outcome.ending = "stopped"
    elif reason == "timeout":
        message = f"timed out after {format_duration(order.recipe.timeout or 0)}"
        outcome.error, outcome.ending = TaskError("timeout", message, traceback=trace), "done"
    else:
        message = "its worker could not renew its lease"
        outcome.error, outcome.ending = TaskError("worker_lost", message), "lost"
