"""One of a local run's slots."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dagexec.attempt.host import Brief
from dagexec.attempt.problems import Problem, describe
from dagexec.attempt.sealing import seal_order, seal_params
from dagexec.backend.appetite import Appetite
from dagexec.backend.desk import Desk
from dagexec.backend.threads import ThreadSlot
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.schedule.commands import Order
from dagexec.store.records import Report

if TYPE_CHECKING:
    from dagexec.backend.slot.slot import ProcessSlot


class Seat:
    """Runs orders in a process of their own, or if it has a `thread`, there when it can."""

    def __init__(
        self, name: str, thread: ThreadSlot | None, open_slot: Callable[[], "ProcessSlot"]
    ) -> None:
        self.name = name
        self.thread = thread
        self.process: ProcessSlot | None = None
        self.appetite = Appetite()
        self.is_abandoned = False
        """Its thread was told to stop and has not, so the run has gone on without it."""
        self._open_slot = open_slot
        self._brief: Brief | None = None

    @property
    def is_on_a_process(self) -> bool:
        """Whether what it is running, if anything, can be killed and so waited for."""
        return self.process is not None and (self.thread is None or self.thread.order is None)

    def perform(self, brief: Brief, orders: list[Order], desk: Desk) -> Report:
        first = orders[0]
        if self.thread is not None:
            recipe = first.recipe
            # A folder and an environment belong to a whole process.
            if recipe.run is None and not recipe.env and not recipe.cwd:
                return Report([self.thread.perform(first)])
            try:
                brief, orders = self._sealed(brief), list(map(seal_order, orders))
            except ValueError as error:
                if len(orders) > 1:  # One by one, it will be clear which is to blame.
                    self.appetite = Appetite()
                    return Report(returned=[order.task for order in orders])
                return Report.refusing(orders, describe(Problem("value", str(error))), "final")
        self.process = self.process or self._open_slot()
        report = self.process.perform(brief, orders, desk)
        if self.thread is None or first.recipe.run:
            self.appetite.learn(orders, report.outcomes)
        return report

    def _sealed(self, brief: Brief) -> Brief:
        if self._brief is None:
            faults: list[Fault] = []
            settings = seal_params(brief.settings, faults)
            if faults:
                raise InvalidWorkflow(faults)
            self._brief = Brief(brief.run, brief.user, settings)
        return self._brief
