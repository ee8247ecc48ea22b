"""Seeing attempts that share a slot through one runner. `shared_runner.py` is the other end."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from dagexec.backends.process import wire
from dagexec.backends.process.capture import Capture, close_log
from dagexec.backends.process.queries import answer
from dagexec.backends.process.runner_handle import RunnerHandle
from dagexec.backends.process.streams import NOTE_MARK
from dagexec.engine.shared_slot import SharedSupervisor
from dagexec.engine.slot_loop import TaskSource
from dagexec.model.events import Outcome, TaskError
from dagexec.records.cache import CacheStore
from dagexec.records.report import Report
from dagexec.runtime.filling import fill_outside_runner
from dagexec.runtime.host import RunContext
from dagexec.runtime.problems import Problem
from dagexec.scheduler.assignments import Assignment

_GATHER_SECONDS = 0.001
"""How long outcomes may wait in their pipe, since a wake-up for each would cost more than they."""
_CLEARING_UP_SECONDS = 3.0
_LONGEST_LINE = 2**16
_UNOWNED = f"{NOTE_MARK}what follows may be from any attempt that shared this slot\n".encode()


class SharedRunnerSupervisor(SharedSupervisor):
    """Also gathers each attempt's output, and decides whose fault it is if the runner dies."""

    def __init__(
        self,
        runner: RunnerHandle,
        assignments: list[Assignment],
        task_source: TaskSource,
        background: Callable[[Callable[[], Any]], Future[Any]],
        new_capture: Callable[[Assignment], Capture],
        cache: Callable[[], CacheStore],
    ) -> None:
        super().__init__(assignments[0], task_source, background, cache)
        self.runner_is_spent = False
        self._runner, self._new_capture = runner, new_capture
        self._starts_left = 0  # Until the function is imported, or they would start in a burst.
        self._captures: dict[int, Capture] = {}
        self._unowned_lines: dict[str, bytes] = {}
        self._in_mid_line: set[tuple[int, str]] = set()
        """The tasks and streams whose latest output did not end a line."""
        self._warned_of_unowned: Assignment | None = None
        self._heard: set[int] = set()
        """The attempts that the runner says it has told to stop."""
        self._overdue: list[int] = []
        """Those that the runner was killed for."""
        self._is_sent = self._has_begun = self._is_done = self._is_dead = self._is_busy = False
        self._woken = threading.Event()
        self._orders = runner.open_orders()

    def run(self, run_context: RunContext) -> Report:
        """Return an empty report, when everything has ended and been reported."""
        self._run_context = run_context
        with self._orders:
            self.supervise()
            if self._is_sent and not self._is_dead:
                self._finish()
        return Report()

    def _finish(self) -> None:
        """Have the runner clear up after its attempts."""
        if self._has_begun:
            self._orders.send(wire.Finish())
        deadline = time.monotonic() + self._first.spec.grace + _CLEARING_UP_SECONDS
        while not (self._is_done or self._is_dead):
            if time.monotonic() > deadline:
                self._runner.kill()
            self._is_busy = False
            self._wait(0.1)

    def _admit(self, assignments: list[Assignment]) -> None:
        if self._is_dead or self._overdue or not all(map(self._is_alike, assignments)):
            self._starts_left = 0
            self._hand_back(assignments)
        else:
            super()._admit(assignments)

    def _is_alike(self, assignment: Assignment) -> bool:
        """Whether it suits this runner. A kind is only a hash."""
        if assignment.spec.fills:
            with suppress(Problem):
                queries = self._task_source.queries
                fill_outside_runner(assignment, self._run_context, queries.values)
        return assignment.spec == self._first.spec

    def _start(self, assignments: list[Assignment]) -> None:
        if self._has_begun:
            self._orders.send(wire.Start(assignments))
        else:
            self._since[self._first.task] += wire.LONGEST_IMPORT_SECONDS

    def _tell(self, tasks: list[int]) -> None:
        if not self._has_begun:
            self._give_up_on(tasks)
            return
        self._orders.send(wire.Stop(tasks))
        if not self._since and self._runner.terminate_children():  # Whose they are is not known.
            self._starts_left, self.runner_is_spent = 0, True

    def _give_up_on(self, tasks: list[int]) -> None:
        self._overdue, self._starts_left = self._overdue or tasks, 0
        self._runner.kill()

    def _wake(self) -> None:
        self._woken.set()
        self._orders.wake()

    def _wait(self, seconds: float) -> None:
        runner = self._runner
        if self._is_dead:
            if self._turn:
                self._woken.wait(seconds)
                self._woken.clear()
            return
        if runner.pid and self._running and not (self._is_sent or self._told):
            runner.send_batch(self._run_context, [self._first])
            self._is_sent = True
        if self._is_busy:
            time.sleep(min(seconds, _GATHER_SECONDS))
        self._is_dead = runner.wait_with(self._orders, 0 if self._is_busy else seconds)
        # Read in the reverse order of writing, so nothing is seen before what it follows.
        outcomes = runner.outcomes()
        self._is_busy = len(outcomes) > 1
        for _, _, stream, data in runner.output():
            self._add_unowned(stream, data)
        for message in runner.messages():
            self._take(message)
        is_last = self._is_dead or len(outcomes) == len(self._running)
        for held in list(self._unowned_lines):
            self._add_unowned(held, b"", is_last=is_last)
        for outcome in outcomes:
            self._end(outcome)
        if self._is_dead:
            self._starts_left, self.runner_is_spent = 0, True
            self._account_for_the_rest()

    def _take(self, message: wire.FromRunner) -> None:
        if isinstance(message, wire.Output):
            if self._is_running(message.task, message.attempt):
                self._capture(message.task).add(message.stream, message.data)
                lines = self._in_mid_line
                note = lines.discard if message.data.endswith(b"\n") else lines.add
                note((message.task, message.stream))
            else:
                self._add_unowned(message.stream, message.data)
        elif isinstance(message, wire.Progressed):
            if self._is_running(message.task, message.attempt):
                self._progress[message.task] = message.progress
        elif isinstance(message, wire.Question):
            queries = self._task_source.queries
            self._background(lambda: self._runner.send(answer(message, queries, self._cache)))
        elif isinstance(message, wire.Stop):
            self._heard.update(self._told.keys() & message.tasks)
        elif isinstance(message, wire.Sharing):
            if not self._has_begun and self._since:
                self._since[self._first.task] = time.monotonic()
            self._has_begun = True
            self._starts_left = 0 if self._overdue else message.starts_left
        elif isinstance(message, wire.Ready):
            self._runner.pid = message.pid
        elif isinstance(message, wire.Done):
            self._is_done = True
            self.runner_is_spent |= message.is_spent
            if self._running and not self._told and self._runner.recall():
                self._hand_back([self._forget(self._first.task)[0]])

    def _is_running(self, task: int, attempt: int) -> bool:
        return task in self._running and self._running[task].attempt == attempt

    def _capture(self, task: int) -> Capture:
        if task not in self._captures:
            self._captures[task] = self._new_capture(self._running[task])
        self._captures[task].mask_also(self._runner.variables)
        return self._captures[task]

    def _add_unowned(self, stream: str, data: bytes, *, is_last: bool = False) -> None:
        """Give the oldest attempt what a child process or native code wrote.

        It goes in whole lines, and between that attempt's own, since a secret in two pieces would
        not be masked.
        """
        data, unfinished = self._unowned_lines.pop(stream, b"") + data, self._in_mid_line
        between_lines = (
            it
            for task, it in self._running.items()
            if (task, "stdout") not in unfinished and (task, "stderr") not in unfinished
        )
        oldest = next(between_lines, None)
        cut = data.rfind(b"\n") + 1 if oldest else 0
        if is_last or len(data) - cut > _LONGEST_LINE:
            cut, oldest = len(data), oldest or next(iter(self._running.values()), None)
        if data[cut:]:
            self._unowned_lines[stream] = data[cut:]
        if cut and oldest:
            if len(self._running) > 1 and oldest is not self._warned_of_unowned:
                self._warned_of_unowned = oldest
                self._capture(oldest.task).add("stderr", _UNOWNED)
            self._capture(oldest.task).add(stream, data[:cut])

    def _ship_logs(self) -> None:
        for capture in self._captures.values():
            self._add_log(capture.take())

    def _record(self, outcome: Outcome, assignment: Assignment) -> None:
        if self._captures or outcome.error is not None:
            self._close_log(outcome, assignment)
        self._heard.discard(outcome.task)
        if self._in_mid_line:
            self._in_mid_line -= {(outcome.task, "stdout"), (outcome.task, "stderr")}
        super()._record(outcome, assignment)

    def _close_log(self, outcome: Outcome, assignment: Assignment) -> None:
        if capture := self._captures.pop(outcome.task, None):
            capture.mask_also(self._runner.variables)
        if capture or (outcome.error and outcome.error.traceback):
            for chunk in close_log(capture, outcome, assignment, self._new_capture):
                self._add_log(chunk)

    def _account_for_the_rest(self) -> None:
        """Settle what a runner had not reported.

        The runner is gone. An attempt is blamed if it ignored its stop, or else was alone.
        """
        if self._is_sent and not self._has_begun and not self._told and self._runner.recall():
            self._hand_back([self._forget(task)[0] for task in list(self._running)])
        is_alone = len(self._running) == 1
        culprits = [self._running[task].id for task in self._overdue if task in self._heard]
        if culprits:
            how = f"its process was killed, since {culprits[0]} in the same slot did not stop"
        elif self._overdue:
            how = "its process was killed, since something in the same slot blocked it"
        else:
            how = f"its process died: {self._runner.cause_of_death()}"
        ended, bystanders = [], []
        for task in list(self._running):
            outcome = self._unfinished(task)
            assignment, stop = self._forget(task)
            has_heard = is_alone or (culprits and task in self._heard)
            if stop and (has_heard or stop.reason != "timeout"):
                stop.overrule(outcome, assignment)
            else:
                outcome.error, outcome.ending = TaskError("worker_lost", how), "lost"
                bystanders += [task] if self._overdue and (culprits or is_alone) else []
            self._close_log(outcome, assignment)
            ended.append((outcome, assignment))
        if ended:  # In one report, by which the scheduler knows that they were lost together.
            self._report(is_new=True).bystanders = bystanders
        for outcome, assignment in ended:
            super()._record(outcome, assignment)
