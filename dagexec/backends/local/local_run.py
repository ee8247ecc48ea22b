"""A run on this machine: lanes on threads, and the calling thread keeping watch."""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from dagexec.backends.local.ownership import RunOwnership
from dagexec.backends.local.ready_queue import ReadyQueue
from dagexec.backends.local.recorder import Recorder
from dagexec.backends.local.resources import LocalResources
from dagexec.backends.local.serialization import SerializingQueries
from dagexec.backends.local.slot import LocalSlot
from dagexec.backends.local.thread_watch import ThreadWatch
from dagexec.backends.local.threads import ThreadSlot
from dagexec.engine.batching import BatchSizer
from dagexec.engine.controls import Controls
from dagexec.engine.driver import RunDriver
from dagexec.engine.slot_loop import Refill, run_lane
from dagexec.engine.stopping import StopReason, stop_by_run
from dagexec.engine.threads import start_thread
from dagexec.model import events
from dagexec.model.resources import SLOTS
from dagexec.records.cache import CacheStore, ScopedCache
from dagexec.records.report import Report
from dagexec.runtime.host import RunContext
from dagexec.runtime.queries import RunQueries, StateQueries
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.state import RunState

if TYPE_CHECKING:
    from dagexec.backends.process.pool import RunnerPool
    from dagexec.backends.process.slot import ProcessSlot

_WATCH_SECONDS = 0.02
_LOCK_POLL_SECONDS = 0.002


class SlotOptions(Struct, frozen=True):
    """How many tasks run at once, and where."""

    count: int
    on_threads: bool = False
    executor: Executor | None = None
    code: str = ""
    """The fingerprint of the code that they run."""


class _WakeUp:
    """An event that clears itself. A `SimpleQueue` can wait for ever if a signal arrives."""

    def __init__(self) -> None:
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        """End the wait. Only ever called under the run's lock."""
        if self._unset.locked():
            self._unset.release()

    def wait(self, seconds: float) -> None:
        self._unset.acquire(timeout=seconds)


class LocalRun:
    """Runs one run's lanes. They and any attempts that share their slots count against the cap."""

    def __init__(
        self,
        driver: RunDriver,
        options: SlotOptions,
        recorder: Recorder,
        ownership: RunOwnership,
        controls: Controls,
    ) -> None:
        self._lock = threading.Lock()
        self._slots: list[LocalSlot] = []
        self.queries = StateQueries(partial(_locked, self._lock, driver.state), recorder.values)
        self._driver, self._state, self._options = driver, driver.state, options
        self._recorder, self._ownership = recorder, ownership
        self._is_recorded = not options.on_threads
        self._run_context = RunContext(
            driver.info.id,
            driver.info.user,
            driver.state.settings,
            recorder.storage,
            traceparent=driver.traceparent,
        )
        self._resources = LocalResources(options.count, partial(_count_busy, self._slots))
        self._queue = ReadyQueue(driver, controls, ownership.locks, self._resources)
        self._queue.code = options.code
        self.threads = ThreadWatch(self._queue)
        self._worker = f"{socket.gethostname()}:{os.getpid()}"
        self._wake_up = _WakeUp()
        self._pool: RunnerPool | None = None
        self._free_slots: list[LocalSlot] = []
        self._shared: dict[LocalSlot, Refill] = {}
        """How the slots stand that attempts share."""
        self._is_lane_starting = self._has_returned = False
        self._failure: BaseException | None = None

    def run(self, *first: events.Event) -> None:
        """Apply the first events, and return when the run has finished."""
        try:
            with self._lock:
                for event in first:
                    self._queue.apply(event)
                self._act()
            while self._state.ending is None and self._failure is None:
                self._wake_up.wait(self._patience())
                if self._state.ending is None:
                    self._keep_watch()
        except BaseException as error:
            self._failure = error
        self._wind_up()
        if self._failure is not None:
            raise self._failure

    def answer(self, task: str, attempt: int, approves: bool, note: str | None) -> None:
        """Approve or reject a task as the run's user. Any thread may call this."""
        with self._lock:
            index, user = self._state.node(task).index, self._run_context.user
            self._queue.apply(events.Answered(index, attempt, approves, user, note))
            self._wake_up.set()

    def cache(self) -> CacheStore:
        """Return the cache of this run's folder, since two projects may give tasks one name."""
        with self._lock:
            store = self._ownership.begin().cache
        return ScopedCache(store, self._run_context.settings.folder or os.getcwd())

    def reason_to_stop(self, assignment: Assignment) -> StopReason | None:
        if self._failure is not None:
            return "revoked"
        return stop_by_run(assignment, self._state.stop_level)

    def exchange(
        self, slot: LocalSlot, report: Report | None, sizer: BatchSizer
    ) -> list[Assignment]:
        """Take a lane's turn. See `TaskSource.exchange`."""
        queue = self._queue
        _acquire(self._lock)
        try:
            if report is None:
                self._is_lane_starting = False
            elif self._failure is None:
                self._record(slot, report)
                queue.free_locks(slot.assignments)
                self._resources.give_back(slot.name)
                slot.is_abandoned, slot.assignments = False, []
                self._shared.pop(slot, None)
            assignments = []
            if self._failure is None and not self._has_returned:
                queue.act()
                assignments = queue.claim(slot.name, self._worker, sizer, self._options.count)
                if self._is_recorded:
                    self._recorder.save()
            slot.assignments, slot.share = assignments, self._resources.shares.get(slot.name)
            if assignments:
                if (first := assignments[0]).per_slot > 1 and slot.can_share(first):
                    self._shared[slot] = Refill(first, 1, first.per_slot - 1, lambda: None)
                self._start_lane()
            else:
                self._end_lane(slot)
            return assignments
        finally:
            self._lock.release()

    def report(self, slot: LocalSlot, report: Report) -> None:
        """Record what a lane has so far. See `TaskSource.report`."""
        with self._lock:
            if self._failure is None:
                self._record(slot, report)
                self._act()

    def refill(self, slot: LocalSlot, report: Report, wanted: Refill) -> list[Assignment]:
        """Record what a shared slot has so far, and claim more. See `TaskSource.refill`."""
        with self._lock:
            if self._failure is not None or self._has_returned:
                return []
            self._record(slot, report)
            self._queue.act()
            self._shared[slot] = wanted
            room = min(wanted.room, self._room_under_cap() + (wanted.held == 0))
            taken = self._queue.claim_alike(slot.name, self._worker, wanted.first, room)
            held, room = wanted.held + len(taken), wanted.room - len(taken)
            self._shared[slot] = wanted._replace(held=held, room=room)
            self._act()
            if self._patience() < _WATCH_SECONDS:
                self._wake_up.set()
            return taken

    def _room_under_cap(self) -> int:
        """Count the attempts that may yet start. Each lane has one place of its own."""
        extra = sum(max(0, it.held - 1) for it in self._shared.values())
        lanes = len(self._slots) - len(self._free_slots)
        return self._options.count - lanes - extra if self._state.concurrency else sys.maxsize

    def _needs_a_lane(self) -> bool:
        """Whether the best offer could start, and no shared slot has room for it."""
        if self._room_under_cap() <= 0:
            return False
        kind = self._queue.best_offer().kind
        for each in self._shared.values():
            if each.room and each.first.kind == kind:
                each.wake()
                return False
        return True

    def _record(self, slot: LocalSlot, report: Report) -> None:
        if self._is_recorded or report.values or report.logs:
            self._recorder.add(report)
        if not slot.is_abandoned:  # Its task was given an outcome when it was.
            self._queue.record(slot.name, report)

    def _lane(self, slot: LocalSlot) -> None:
        try:
            run_lane(self._run_context, _Lane(self, slot), slot, slot.batch_sizer)
        except BaseException as error:
            with self._lock:
                self._failure = self._failure or error
                self._end_lane(slot)

    def _act(self) -> None:
        self._queue.act()
        self._recorder.save()
        self._start_lane()
        if self._state.ending is not None:
            self._wake_up.set()

    def _start_lane(self) -> None:
        """Start one more lane if there is work for it. It starts the next, and so on."""
        has_room = self._free_slots or len(self._slots) < self._options.count
        if (has_room or self._shared) and not self._is_lane_starting and self._queue.has_ready:
            if self._shared and not (self._needs_a_lane() and has_room):
                return
            slot = self._free_slots.pop() if self._free_slots else self._new_slot()
            try:
                start_thread(partial(self._lane, slot))
            except BaseException:
                self._free_slots.append(slot)
                raise
            self._is_lane_starting = True

    def _end_lane(self, slot: LocalSlot) -> None:
        self._free_slots.append(slot)
        self._shared.pop(slot, None)
        if self._has_returned:
            self._let_go()
        elif self._state.ending or self._failure or self._patience() < _WATCH_SECONDS:
            self._wake_up.set()

    def _new_slot(self) -> LocalSlot:
        options, thread = self._options, None
        if options.on_threads:
            thread = ThreadSlot(self._run_context, self.queries, options.executor)
        self._slots.append(LocalSlot(str(len(self._slots)), thread, self._process_slot))
        return self._slots[-1]

    def _process_slot(self) -> "ProcessSlot":
        from dagexec.backends.process.launch import Launch, task_environment
        from dagexec.backends.process.pool import RunnerPool

        folder = self._run_context.settings.folder
        with self._lock:
            self._pool = self._pool or RunnerPool(
                Launch(
                    task_environment(),
                    [folder, *sys.path] if folder else list(sys.path),
                    Path(folder) if folder else None,
                    hold_open=self._ownership.descriptors,
                    slots=self._resources.capacity.total[SLOTS],
                    most_at_once=self._options.count,
                )
            )
            return self._pool.slot()

    def _patience(self) -> float:
        locks, due = self._queue.locks, self._driver.scheduler.next_due
        longest = _LOCK_POLL_SECONDS if locks and locks.waiting else _WATCH_SECONDS
        return longest if due is None else max(0.0, min(longest, due - time.time()))

    def _keep_watch(self) -> None:
        _acquire(self._lock)
        try:
            if self._state.ending is not None:
                return
            for event in self._recorder.check_in(self._state):
                self._queue.apply(event)
            for slot in self._slots:
                self.threads.look_at(slot)
            self._driver.observer.watch(self._state, time.time())
            self._act()
            if self.threads.abandoned:
                self.threads.give_up_if_stuck(self._busy_slots(), self._options.count)
                self._act()
        finally:
            self._lock.release()

    def _busy_slots(self) -> list[LocalSlot]:
        return [slot for slot in self._slots if slot not in self._free_slots]

    def _wind_up(self) -> None:
        while any(slot.is_sure_to_end for slot in self._busy_slots()):
            self._wake_up.wait(_WATCH_SECONDS)
        if self._pool is not None:
            self._pool.close()
        with self._lock:
            self._has_returned = True
            try:
                if self._failure is None:
                    self._recorder.check_in(self._state)
            finally:
                self._let_go()

    def _let_go(self) -> None:
        """Free all but what abandoned threads hold. The last of them to return frees the rest."""
        threads = [slot.thread for slot in self._slots if slot.thread]
        still_running = [running.task for thread in threads if (running := thread.assignment)]
        for thread in threads:
            if thread.assignment is None:
                thread.close_loop()
        if not still_running:
            self._ownership.end()
        elif self._queue.locks:
            self._queue.locks.release_all_but([events.WHOLE_RUN, *still_running])
        if not self._busy_slots():  # They refer to the run, whose values would outlast its result.
            self._slots.clear()
            self._free_slots.clear()


class _Lane:
    """The `TaskSource` of a local slot."""

    def __init__(self, run: LocalRun, slot: LocalSlot) -> None:
        self.queries: RunQueries = (
            SerializingQueries(run.queries, slot.thread.objects) if slot.thread else run.queries
        )
        self.exchange = partial(run.exchange, slot)
        self.report = partial(run.report, slot)
        self.refill = partial(run.refill, slot)
        self.reason_to_stop = run.reason_to_stop
        self.cache = run.cache


def _acquire(lock: threading.Lock) -> None:
    """Take a run's lock without blocking on it.

    A thread that blocked would then wait for the GIL while holding the lock, and from there on the
    threads would take turns at every task.
    """
    while not lock.acquire(False):
        time.sleep(0.0001)


@contextmanager
def _locked(lock: threading.Lock, state: RunState, _: int) -> Iterator[RunState]:
    _acquire(lock)
    try:
        yield state
    finally:
        lock.release()


def _count_busy(slots: list[LocalSlot]) -> int:
    return sum(bool(slot.assignments) for slot in slots)
