"""Seeing attempts through one slot together, each starting as soon as there is room."""

import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from math import inf
from typing import Any

from dagexec.engine.slot_loop import Refill, TaskSource
from dagexec.engine.stopping import StopTimer
from dagexec.model.events import CacheEntry, Outcome, Progress
from dagexec.records.cache import CacheStore
from dagexec.records.codec import LogChunk
from dagexec.records.report import Report
from dagexec.scheduler.assignments import Assignment

_BETWEEN_TURNS = 0.003
"""The least time from one turn to the next, so that a busy slot's turns each carry many."""
_LOOK_SECONDS = 0.1
_SHIP_SECONDS = 0.5
_LOG_BYTES_PER_REPORT = 2**20


class SharedSupervisor(ABC):
    """Claims, stops and reports the attempts of one kind. A subclass has them run.

    They have one spec, so they reach their timeouts in the order in which they started. A turn with
    the task source may wait on the store, so it is handed to `background`, and delays no stop.
    """

    def __init__(
        self,
        first: Assignment,
        task_source: TaskSource,
        background: Callable[[Callable[[], Any]], Future[Any]],
        cache: Callable[[], CacheStore],
    ) -> None:
        self._first, self._task_source = first, task_source
        self._background, self._cache = background, cache
        self._running: dict[int, Assignment] = {}
        self._since: dict[int, float] = {}
        """When each started that has not been told to stop, earliest first."""
        self._told: dict[int, tuple[StopTimer, float]] = {}
        """The others, with when they started."""
        self._starts_left = sys.maxsize
        """How many more it may claim."""
        self._held = 1
        """How many count as in the slot, to the task source."""
        self._reports: deque[Report] = deque()
        self._log_bytes = 0
        self._may_halt = False
        """A failure that may halt the run has not been recorded yet."""
        self._cache_entries: list[CacheEntry] = []
        self._progress: dict[int, Progress | str] = {}
        self._turn: Future[list[Assignment]] | None = None
        self._turned = self._shipped = time.monotonic()
        self._patience = 0.0
        """How long after a turn it asks for work again, if it has nothing to report."""
        # A start that comes later than its rate's tolerance loses some of the rate.
        self._most_patience = min([_LOOK_SECONDS, *(it.tolerance / 3 for it in first.rates or ())])

    def supervise(self) -> None:
        """Return when the slot holds nothing more, and everything has been reported."""
        self._admit([self._first])
        try:
            while self._running or self._reports or self._turn:
                self._wait(max(0.0, min(self._enforce_stops(), self._begin_turn())))
                if self._turn and self._turn.done():
                    self._end_turn(self._turn)
        finally:
            if self._turn:  # The lane must not take its next turn beside it.
                self._turn.exception()

    @abstractmethod
    def _start(self, assignments: list[Assignment]) -> None:
        """Have attempts start."""

    @abstractmethod
    def _tell(self, tasks: list[int]) -> None:
        """Tell attempts to stop."""

    @abstractmethod
    def _give_up_on(self, tasks: list[int]) -> None:
        """Deal with attempts whose grace is over."""

    @abstractmethod
    def _wait(self, seconds: float) -> None:
        """Wait at most so long for news, and pass the attempts that have ended to `_end`."""

    @abstractmethod
    def _wake(self) -> None:
        """End a wait. Any thread may call this."""

    def _ship_logs(self) -> None:  # noqa: B027
        """Pass to `_add_log` what running attempts have written."""

    def _admit(self, assignments: list[Assignment]) -> None:
        """Start what was claimed, unless something has happened since that forbids it."""
        if self._may_halt or self._task_source.reason_to_stop(self._first):
            self._hand_back(assignments)
            return
        now = time.monotonic()
        for assignment in assignments:
            self._running[assignment.task], self._since[assignment.task] = assignment, now
        self._start(assignments)

    def _hand_back(self, assignments: list[Assignment]) -> None:
        self._report().returned += [assignment.task for assignment in assignments]

    def _end(self, outcome: Outcome) -> None:
        assignment, stop = self._forget(outcome.task)
        if stop is not None:
            stop.overrule(outcome, assignment)
        self._record(outcome, assignment)

    def _forget(self, task: int) -> tuple[Assignment, StopTimer | None]:
        self._progress.pop(task, None)
        was_told = self._since.pop(task, None) is None
        return self._running.pop(task), self._told.pop(task)[0] if was_told else None

    def _unfinished(self, task: int) -> Outcome:
        """Return an outcome with the times of a running attempt that ends now."""
        since = self._since[task] if task in self._since else self._told[task][1]
        now, taken = time.time(), max(0.0, time.monotonic() - since)
        return Outcome(task, self._running[task].attempt, now - taken, now)

    def _record(self, outcome: Outcome, assignment: Assignment) -> None:
        if outcome.cached or outcome.cache_entries:
            self._cache_entries += outcome.take_cache_entries()
        if outcome.error is not None:
            self._may_halt |= assignment.may_halt
            if outcome.ending == "unable":  # So would the rest be.
                self._starts_left = 0
        self._report().add(outcome, assignment)

    def _add_log(self, chunk: LogChunk | None) -> None:
        if chunk is not None:
            self._report(is_new=self._log_bytes > _LOG_BYTES_PER_REPORT).logs.append(chunk)
            self._log_bytes += len(chunk.data)

    def _report(self, *, is_new: bool = False) -> Report:
        """Return the report that is being filled."""
        if is_new or not self._reports:
            self._reports.append(Report())
            self._log_bytes = 0
        return self._reports[-1]

    def _enforce_stops(self) -> float:
        """Stop the attempts that must stop, and return how long until another may."""
        now, timeout = time.monotonic(), self._first.spec.timeout or inf
        requested, due, next_due = self._task_source.reason_to_stop(self._first), [], inf
        for task, since in self._since.items():
            if not requested and now < since + timeout:
                next_due = since + timeout
                break
            self._told[task] = (stop := StopTimer()), since
            stop.check(self._running[task], requested, since + timeout, now)
            due.append(task)
        if due:
            for task in due:
                del self._since[task]
            self._tell(due)
        overdue = []
        for task, (stop, _) in self._told.items():
            if requested != "revoked" and now < stop.kill_at:
                next_due = min(next_due, stop.kill_at)
                break
            overdue.append(task)
        if overdue:
            self._give_up_on(overdue)
        return min(next_due - now, _LOOK_SECONDS)

    def _room(self) -> int:
        if self._may_halt or self._task_source.reason_to_stop(self._first):
            return 0
        return max(0, min(self._first.per_slot - self._held, self._starts_left))

    def _begin_turn(self) -> float:
        """Report and claim if it is time to, and otherwise return how long until it may be."""
        if self._turn:
            return inf
        now = time.monotonic()
        if now > self._shipped + _SHIP_SECONDS:
            self._shipped = now
            self._ship_logs()
            if self._progress:
                self._report().shared_progress, self._progress = list(self._progress.items()), {}
        if not (self._reports or self._room()):
            return inf
        pause = _BETWEEN_TURNS if self._reports else self._patience
        if self._running and now < self._turned + pause:
            return self._turned + pause - now
        report = self._reports.popleft() if self._reports else Report()
        self._held -= len(report.outcomes) + len(report.returned)
        self._may_halt = self._may_halt and any(it.may_halt for it in self._reports)
        wanted = Refill(self._first, self._held, self._room(), self._look_again)
        entries, self._cache_entries, self._turned = self._cache_entries, [], now
        is_active = report.outcomes or report.returned
        self._patience = min(max(2 * self._patience, _BETWEEN_TURNS), self._most_patience)
        self._patience = _BETWEEN_TURNS if is_active else self._patience
        self._turn = self._background(partial(self._take_turn, report, entries, wanted))
        self._turn.add_done_callback(lambda _: self._wake())
        return inf

    def _take_turn(
        self, report: Report, entries: list[CacheEntry], wanted: Refill
    ) -> list[Assignment]:
        if entries:  # Before the report, after which the next run may start.
            self._cache().keep(entries)
        return self._task_source.refill(report, wanted)

    def _end_turn(self, turn: Future[list[Assignment]]) -> None:
        self._turn = None
        if assignments := turn.result():
            self._held += len(assignments)
            self._starts_left -= len(assignments)
            self._patience = _BETWEEN_TURNS
            self._admit(assignments)

    def _look_again(self) -> None:
        self._patience = _BETWEEN_TURNS
        self._wake()
