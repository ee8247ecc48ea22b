"""Stopping tasks that run on threads, which can be told but not killed."""

import time

from dagexec.backend.desk import Reason, must_stop, overrule
from dagexec.backend.threads import ThreadSlot
from dagexec.coordinator.local.board import Board
from dagexec.coordinator.local.seat import Seat
from dagexec.coordinator.observer import Observer
from dagexec.schedule.commands import Order
from dagexec.schedule.events import Outcome, StopRequested
from dagexec.store.records import Report


class ThreadWatch:
    """One that outlasts its grace is abandoned: its task ends, but keeps its slot and locks."""

    def __init__(self, board: Board, observer: Observer) -> None:
        self.abandoned: list[str] = []
        self._board, self._observer = board, observer

    def look_at(self, seat: Seat) -> None:
        thread, now = seat.thread, time.monotonic()
        if thread is None or seat.is_abandoned or (order := thread.order) is None:
            return
        if thread.told is not order:
            if reason := self._reason_to_stop(order, now - thread.since):
                thread.tell(order, reason)
        elif now - thread.told_at >= order.recipe.grace:
            self._abandon(seat, thread, order)

    def give_up_if_stuck(self, busy: list[Seat], slots: int) -> None:
        """End the run if all that is left waits for a slot or a lock of an abandoned thread."""
        board = self._board
        if not busy or not all(seat.is_abandoned for seat in busy) or board.state.ending:
            return
        awaits_a_retry = board.scheduler.next_due not in (None, board.state.deadline)
        awaits_another_run = board.locks and board.locks.waiting and not board.in_use
        if len(busy) >= slots or not (awaits_a_retry or awaits_another_run):
            cause = f"{', '.join(self.abandoned)} did not stop"
            board.apply(StopRequested("timed_out", force=True, cause=cause))

    def _reason_to_stop(self, order: Order, elapsed: float) -> Reason | None:
        if must_stop(order, self._board.state.stop_level):
            return "cancel"
        timeout = order.recipe.timeout
        return "timeout" if timeout is not None and elapsed >= timeout else None

    def _abandon(self, seat: Seat, thread: ThreadSlot, order: Order) -> None:
        now = time.time()
        outcome = Outcome(order.task, order.attempt, now - (time.monotonic() - thread.since), now)
        overrule(outcome, order, thread.reason)
        if outcome.ending == "done":
            outcome.ending = "final"  # A retry would run beside it.
        seat.is_abandoned = True
        self.abandoned.append(order.id)
        message = f"task {order.id} has not stopped, and a thread cannot be killed"
        self._observer.warn("slow", message, self._board.state.nodes[order.task])
        self._board.record(seat.name, Report([outcome]))
