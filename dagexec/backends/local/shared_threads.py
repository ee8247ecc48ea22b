"""Attempts that share a slot of `flow.run()`: coroutines on its loop, or threads of their own."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable

from dagexec.backends.local.threads import ThreadSlot
from dagexec.engine.shared_slot import SharedSupervisor
from dagexec.engine.slot_loop import TaskSource
from dagexec.engine.threads import in_background, start_thread
from dagexec.model.events import Outcome, Progress
from dagexec.records.cache import ScopedCache
from dagexec.runtime.attempt_group import AttemptGroup, current_attempt
from dagexec.scheduler.assignments import Assignment


class SharedThreads(SharedSupervisor):
    """An attempt that outlasts its grace is abandoned: its task ends, but it keeps its place."""

    def __init__(
        self,
        thread: ThreadSlot,
        first: Assignment,
        task_source: TaskSource,
        on_abandoned: Callable[[Assignment], None],
    ) -> None:
        user = thread.run_context.user
        super().__init__(
            first, task_source, in_background, lambda: ScopedCache(task_source.cache(), user, None)
        )
        self.folder = os.getcwd()
        self.abandoned: dict[int, Assignment] = {}
        self._on_abandoned = on_abandoned
        self._ended: deque[Outcome] = deque()
        self._progressed: deque[tuple[Assignment, Progress | str]] = deque()
        self._woken = threading.Event()
        self._last_note = ""
        self._group = AttemptGroup(thread, first, start_thread, self)
        self._call_on_loop = self._group.loop.call_soon_threadsafe
        self._looping = in_background(self._group.run)

    def close(self) -> None:
        """Wait for any abandoned attempts, and stop the loop."""
        while self.abandoned:
            self._wait(60.0)
        self._call_on_loop(self._group.finish)
        self._looping.result()

    def look_up(self, keys: list[bytes]) -> list[bytes | None]:
        return self._cache().look_up(keys)

    def note(self, text: str) -> None:
        """Warn once, since a fan-out may have the same to say of each item."""
        if (assignment := current_attempt.get()) and text != self._last_note:
            logging.getLogger("dagexec").warning("%s: %s", assignment.id, text)
        self._last_note = text

    def on_progress(self, assignment: Assignment, progress: Progress | str) -> None:
        self._progressed.append((assignment, progress))

    def on_end(self, outcome: Outcome) -> None:
        self._ended.append(outcome)
        if not self._woken.is_set():
            self._woken.set()

    def _start(self, assignments: list[Assignment]) -> None:
        self._call_on_loop(self._group.start, assignments)

    def _tell(self, tasks: list[int]) -> None:
        self._call_on_loop(self._group.tell, tasks)

    def _give_up_on(self, tasks: list[int]) -> None:
        for task in tasks:
            outcome = self._unfinished(task)
            assignment, stop = self._forget(task)
            assert stop is not None
            stop.overrule(outcome, assignment)
            if outcome.ending == "done":
                outcome.ending = "final"  # A retry would run beside it.
            self.abandoned[task] = assignment
            self._held += 1
            self._on_abandoned(assignment)
            self._record(outcome, assignment)

    def _wake(self) -> None:
        self._woken.set()

    def _wait(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()
        while self._progressed:
            assignment, progress = self._progressed.popleft()
            if self._running.get(assignment.task) is assignment:
                self._progress[assignment.task] = progress
        while self._ended:
            outcome = self._ended.popleft()
            if self.abandoned.pop(outcome.task, None):
                self._held -= 1
            else:
                self._end(outcome)
