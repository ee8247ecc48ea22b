"""Seeing one batch of assignments through a runner."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from dagexec.backends.process import wire
from dagexec.backends.process.capture import Capture, close_log
from dagexec.backends.process.queries import answer
from dagexec.backends.process.runner_handle import RunnerHandle
from dagexec.engine.batching import RECALL_SECONDS
from dagexec.engine.slot_loop import TaskSource
from dagexec.engine.stopping import StopTimer
from dagexec.model.events import CacheEntry, Outcome, TaskError
from dagexec.records.cache import CacheStore
from dagexec.records.report import Report
from dagexec.runtime.host import RunContext
from dagexec.runtime.progress import ProgressRelay
from dagexec.scheduler.assignments import Assignment

_LOOK_SECONDS = 0.1
_DRAIN_SECONDS = 0.002
"""How often a batch's pipes are read. Waking at every write would cost more than its tasks."""
_SHIP_SECONDS = 0.25
_CLEARING_UP_SECONDS = 3.0


class BatchSupervisor:
    """Enforces timeouts and stops, gathers output, and recalls a batch that turns out slow.

    Whatever may wait on the store is handed to `background`, so that no kill ever waits for it.
    """

    def __init__(
        self,
        runner: RunnerHandle,
        assignments: list[Assignment],
        task_source: TaskSource,
        background: Callable[[Callable[[], None]], Future[None]],
        new_capture: Callable[[Assignment], Capture],
        cache: Callable[[], CacheStore],
    ) -> None:
        self.runner_is_spent = False
        self._runner, self._task_source, self._background = runner, task_source, background
        self._new_capture, self._cache = new_capture, cache
        self._cache_entries: list[CacheEntry] = []
        self._assignments = assignments
        """Those not recalled."""
        self._is_batch = len(assignments) > 1
        self._report = Report()
        self._ended = 0
        """How many outcomes have been read."""
        self._lingering: tuple[Outcome, float] | None = None
        """The outcome of an attempt whose leftovers are being ended, and when that must be over."""
        self._captures: dict[int, Capture] = {}
        self._pending: list[Future[None]] = []
        self._is_sent = self._is_done = self._is_dead = False
        self._since = self._shipped = time.monotonic()
        self._extension = 0.0
        self._stop = StopTimer()
        self._progress: ProgressRelay | None = None

    def run(self, run_context: RunContext) -> Report:
        """Return what is left to report when the batch has ended, one way or another."""
        runner = self._runner
        # A claim's reply can be so late that its locks are another's by now.
        self._stop.reason = self._task_source.reason_to_stop(self._assignments[0])
        if self._stop.reason is not None:
            self._stop.kill_at = 0.0
        elif runner.pid:  # Most attempts end before there is anything to supervise.
            self._send(run_context)
            if self._is_batch:
                self._is_dead = runner.wait(_DRAIN_SECONDS, "messages")
            else:
                timeout = self._assignments[0].spec.timeout or _LOOK_SECONDS
                self._is_dead = runner.wait(min(timeout, _LOOK_SECONDS), "output")
            self._read()
        while not (self._is_done or self._is_dead):
            if runner.pid and not self._is_sent and self._stop.reason is None:
                self._send(run_context)
            pause = self._supervise()
            if self._is_sent and self._ended + 1 < len(self._assignments):
                self._is_dead = runner.wait(min(pause, _DRAIN_SECONDS), "messages")
            else:
                self._is_dead = runner.wait(pause, "outcomes" if self._is_batch else "output")
            self._read()
        self.runner_is_spent |= self._is_dead or self._stop.reason is not None
        if self._ended < len(self._assignments):
            self._account_for_the_rest()
        for background in self._pending:
            background.result()
        if self._cache_entries:
            self._keep(self._cache_entries)
        return self._report

    def _send(self, run_context: RunContext) -> None:
        self._runner.send_batch(run_context, self._assignments)
        self._is_sent = True
        self._since = self._shipped = time.monotonic()

    def _read(self) -> None:
        """Read in the reverse order of writing, so nothing is seen before what it follows."""
        runner, only = self._runner, None
        for message in runner.messages():
            if isinstance(message, wire.Done):
                self._is_done, self.runner_is_spent = True, message.is_spent
                self._report.is_async = message.has_awaited and len(self._assignments) == 1
                only = message.outcome
            elif isinstance(message, wire.Extension):
                self._extension = message.seconds
            elif isinstance(message, wire.Lingering):
                longest = max(assignment.spec.grace for assignment in self._assignments)
                self._lingering = message.outcome, time.monotonic() + longest + _CLEARING_UP_SECONDS
            elif isinstance(message, wire.Progressed):
                self._progress = self._progress or ProgressRelay()
                self._progress.latest = message.task, message.attempt, message.progress
            elif isinstance(message, wire.Ready):
                runner.pid = message.pid
            elif isinstance(message, wire.Question):
                self._background(partial(self._answer, message))
        outcomes = runner.outcomes() if self._is_batch else [only] if only else []
        for position, _, stream, data in runner.output():
            if self._ended <= position < len(self._assignments):
                self._capture(position).add(stream, data)
        for outcome in outcomes:
            self._end(outcome)

    def _supervise(self) -> float:
        """Do what is due, and return how long until something else may be."""
        now = time.monotonic()
        if self._ended + 1 < len(self._assignments) and self._is_sent:
            if now < self._since + RECALL_SECONDS:
                return self._since + RECALL_SECONDS - now
            self._recall()
            self._read()  # Leaves only the running assignment without an outcome.
            self._since = now - RECALL_SECONDS
            if self._is_done:
                return 0.0
        if self._ended == len(self._assignments):
            # Only a thread that a task left behind can keep the runner from saying it is done.
            self._stop.kill_at = min(self._stop.kill_at, now + _CLEARING_UP_SECONDS)
            if now >= self._stop.kill_at:
                self._runner.kill()
            return _LOOK_SECONDS
        assignment = self._assignments[self._ended]
        if self._report.returned or now > self._shipped + _SHIP_SECONDS:
            self._ship()
        timeout = None if self._stop.reason else assignment.spec.timeout
        extension = self._extension if self._is_sent else wire.LONGEST_IMPORT_SECONDS
        deadline = float("inf") if timeout is None else self._since + extension + timeout
        requested = self._task_source.reason_to_stop(assignment)
        if self._stop.check(assignment, requested, deadline, now):
            self._runner.terminate()
        is_hung = self._hung_outcome() is not None
        if is_hung or now >= self._stop.kill_at or (self._stop.reason and not self._is_sent):
            self._runner.kill()
            return _LOOK_SECONDS
        return max(0.0, min(_LOOK_SECONDS, deadline - now, self._stop.kill_at - now))

    def _hung_outcome(self) -> Outcome | None:
        """The running attempt's outcome, if a thread that it left has hung the runner."""
        if self._lingering is None:
            return None
        outcome, deadline = self._lingering
        is_running = outcome.task == self._assignments[self._ended].task
        return outcome if is_running and time.monotonic() >= deadline else None

    def _recall(self) -> None:
        kept = len(self._assignments) - (
            self._runner.recall() if self._is_sent else len(self._assignments) - 1
        )
        self._report.returned += [assignment.task for assignment in self._assignments[kept:]]
        self._assignments = self._assignments[:kept]

    def _ship(self) -> None:
        """Report what there is so far, unless the last such report is still on its way."""
        self._shipped = time.monotonic()
        if self._pending and not self._pending[-1].done():
            return
        report, capture = self._report, self._captures.get(self._ended)
        if capture and (chunk := capture.take()):
            report.logs.append(chunk)
        if self._progress:
            running = self._assignments[self._ended]
            report.progress = self._progress.take(running.task, running.attempt)
        if report.outcomes or report.returned or report.logs or report.progress:
            entries, self._report, self._cache_entries = self._cache_entries, Report(), []
            self._pending = [self._background(partial(self._hand_in, report, entries))]

    def _hand_in(self, report: Report, entries: list[CacheEntry]) -> None:
        self._keep(entries)
        self._task_source.report(report)

    def _keep(self, entries: list[CacheEntry]) -> None:
        """Add to the cache. It comes before the report, after which the next run may start."""
        if entries:
            self._cache().keep(entries)

    def _answer(self, question: wire.Question) -> None:
        self._runner.send(answer(question, self._task_source.queries, self._cache))

    def _capture(self, position: int) -> Capture:
        if position not in self._captures:
            self._captures[position] = self._new_capture(self._assignments[position])
        self._captures[position].mask_also(self._runner.variables)
        return self._captures[position]

    def _end(self, outcome: Outcome) -> None:
        assignment, report = self._assignments[self._ended], self._report
        if self._stop.reason is not None:
            self._stop.overrule(outcome, assignment)
        elif outcome.ending == "stopped":
            _lose(outcome, "its process was sent SIGTERM")
        if self._captures or outcome.error is not None:
            self._finish_log(outcome)
        if outcome.cached or outcome.cache_entries:
            self._cache_entries += outcome.take_cache_entries()
        report.add(outcome, assignment)
        self._ended += 1

    def _finish_log(self, outcome: Outcome) -> None:
        capture = self._captures.pop(self._ended, None)
        if capture:
            capture.mask_also(self._runner.variables)
        if capture or (outcome.error and outcome.error.traceback):
            assignment = self._assignments[self._ended]
            self._report.logs += close_log(capture, outcome, assignment, self._new_capture)

    def _account_for_the_rest(self) -> None:
        """Settle what a runner had not reported.

        The runner left early. Only an assignment that it had started is blamed.
        """
        self.runner_is_spent = True
        self._recall()
        if self._ended == len(self._assignments):
            return
        if outcome := self._hung_outcome():
            self._end(outcome)
        else:
            assignment, now = self._assignments[self._ended], time.time()
            started = now - (time.monotonic() - self._since)
            outcome = Outcome(assignment.task, assignment.attempt, started, now)
            _lose(outcome, f"its process died: {self._runner.cause_of_death()}")
            self._end(outcome)


def _lose(outcome: Outcome, how: str) -> None:
    outcome.value = outcome.spawned = None
    outcome.error, outcome.ending = TaskError("worker_lost", how), "lost"
