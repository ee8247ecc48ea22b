"""Stopping tasks that run on threads, which can be told but not killed."""

import time
from math import inf

from dagexec.backends.local.ready_queue import ReadyQueue
from dagexec.backends.local.slot import LocalSlot
from dagexec.backends.local.threads import ThreadSlot
from dagexec.engine.stopping import StopTimer, stop_by_run
from dagexec.model.events import Outcome, StopRequested
from dagexec.records.report import Report
from dagexec.scheduler.assignments import Assignment


class ThreadWatch:
    """Applies the stop policy to threads.

    One that outlasts its grace is abandoned: its task ends, but it keeps its slot and its locks.
    """

    def __init__(self, queue: ReadyQueue) -> None:
        self.abandoned: list[str] = []
        self._queue, self._state = queue, queue.state

    def look_at(self, slot: LocalSlot) -> None:
        """Record a slot's progress. Tell its thread to stop, or abandon it, if either is due."""
        thread, now = slot.thread, time.monotonic()
        while slot.newly_abandoned:
            self._warn_of(slot.newly_abandoned.pop(0))
        if thread is None or slot.is_abandoned or (assignment := thread.assignment) is None:
            return
        if progress := thread.progress.take(assignment.task, assignment.attempt):
            self._queue.record(slot.name, Report(progress=progress))
        if thread.told is not assignment:
            requested = stop_by_run(assignment, self._state.stop_level)
            stop, deadline = StopTimer(), thread.since + (assignment.spec.timeout or inf)
            if stop.check(assignment, requested, deadline, now):
                thread.tell(assignment, stop)
        elif now >= thread.stop.kill_at:
            self._abandon(slot, thread, assignment)

    def give_up_if_stuck(self, busy: list[LocalSlot], slots: int) -> None:
        """End the run if all that is left waits for a slot or a lock of an abandoned thread."""
        queue, state = self._queue, self._state
        if not busy or not all(slot.is_abandoned for slot in busy) or state.ending:
            return
        awaits_a_retry = queue.driver.scheduler.next_due not in (None, state.deadline)
        awaits_another_run = queue.locks and queue.locks.waiting and not queue.holding_locks
        if len(busy) >= slots or not (awaits_a_retry or awaits_another_run):
            cause = f"{', '.join(self.abandoned)} did not stop"
            queue.apply(StopRequested("timed_out", force=True, cause=cause))

    def _abandon(self, slot: LocalSlot, thread: ThreadSlot, assignment: Assignment) -> None:
        now = time.time()
        started = now - (time.monotonic() - thread.since)
        outcome = Outcome(assignment.task, assignment.attempt, started, now)
        thread.stop.overrule(outcome, assignment)
        if outcome.ending == "done":
            outcome.ending = "final"  # A retry would run beside it.
        slot.is_abandoned = True
        self._warn_of(assignment)
        self._queue.record(slot.name, Report([outcome]))

    def _warn_of(self, assignment: Assignment) -> None:
        self.abandoned.append(assignment.id)
        message = f"task {assignment.id} has not stopped, and a thread cannot be killed"
        self._queue.driver.observer.warn("slow", message, self._state.nodes[assignment.task])
