"""The slot loop, and what it needs from the slot and from whoever gives the slot its tasks."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from dagexec.engine.batching import BatchSizer
from dagexec.engine.stopping import StopReason
from dagexec.records.cache import CacheStore
from dagexec.records.report import Report
from dagexec.runtime.host import RunContext
from dagexec.runtime.queries import RunQueries
from dagexec.scheduler.assignments import Assignment


class Refill(NamedTuple):
    """What a slot asks for while attempts share it."""

    first: Assignment
    """More of its kind are wanted."""
    held: int
    """How many attempts are left in the slot after the report."""
    room: int
    wake: Callable[[], None]
    """May be called, from any thread, when asking again would be worth it."""


class TaskSource(Protocol):
    """One lane's connection to its run."""

    @property
    def queries(self) -> RunQueries: ...

    def cache(self) -> CacheStore:
        """Return the cache of all users. It is asked for only when a task is cached."""

    def exchange(self, report: Report | None, sizer: BatchSizer) -> list[Assignment]:
        """Record the end of the last claim, if any, and claim more. With none, the lane is over."""

    def report(self, report: Report) -> None:
        """Record something while an attempt is still running. May wait."""

    def refill(self, report: Report, wanted: Refill) -> list[Assignment]:
        """Record something, and claim attempts to run beside those that are held. May wait."""

    def reason_to_stop(self, assignment: Assignment) -> StopReason | None:
        """Return why an attempt must stop, if it must. It is asked often, so it never waits."""


class Slot(Protocol):
    """Something that runs one attempt at a time, or with `per_slot` several of one task."""

    def perform(
        self, run_context: RunContext, assignments: list[Assignment], task_source: TaskSource, /
    ) -> Report:
        """Run assignments in turn, and return what is left to report."""


def run_lane(run_context: RunContext, source: TaskSource, slot: Slot, sizer: BatchSizer) -> None:
    """Have a slot run one run's ready tasks until it is given no more."""
    report = None
    while assignments := source.exchange(report, sizer):
        report = slot.perform(run_context, assignments, source)
        sizer.learn(assignments, report.outcomes)
