"""A run on one machine: the real ready queue, locks and SQLite history, without their threads."""

import time
from types import SimpleNamespace
from typing import ClassVar

from dagexec.backends.local import ready_queue
from dagexec.backends.local.locking import LocalLocks
from dagexec.backends.local.ready_queue import ReadyQueue
from dagexec.backends.local.recorder import SqliteRecorder
from dagexec.backends.local.resources import LocalResources
from dagexec.backends.local.sqlite import locks as stored_locks
from dagexec.engine.controls import Controls
from dagexec.engine.driver import RunDriver
from dagexec.engine.metrics import MetricsBuffer
from dagexec.model import events
from dagexec.model.events import WHOLE_RUN
from dagexec.records.codec import decode_journal, pack
from dagexec.records.reader import StoredState
from dagexec.records.writer import RunWriter
from dagexec.scheduler.locks import LockRequest
from dagexec.scheduler.state import initial_state
from dagexec.service.retries import RetryRequest
from tests.scheduler.workflows import Result
from tests.scheduler.world import SLOTS, World

_RIVAL = "rival"


class LocalWorld(World):
    STEPS: ClassVar = {
        "work": 24,
        "claim": 12,
        "report": 10,
        "tick": 3,
        "finish": 1,
        "compete": 3,
        "give_way": 1,
        "deadlock": 2,
        "stop": 2,
        "retry": 1,
        "cancel_killed": 1,
    }

    def begin(self) -> None:
        self.now, self._journal = 1.0, []
        self.patch.setattr(ready_queue, "time", self._time)
        clock = SimpleNamespace(time=lambda: self.now, time_ns=time.time_ns)
        self.patch.setattr(stored_locks, "time", clock)
        self._ownerships = [self.store.owners.take(run) for run in (self.run, _RIVAL)]
        writer = RunWriter(initial_state(self.graph, self.fetch, self.durations))
        self.store.create(self.info, writer)
        if self.random.random() < 0.3:
            self.compete()
        self._drive(writer, events.Begun())

    def close(self) -> None:
        for run, ownership in zip((self.run, _RIVAL), self._ownerships, strict=True):
            self.store.locks.release_all(run)
            ownership.release()
        self.store.locks._database.query("DELETE FROM rates")  # The next run's clock starts again.
        self.store.update(self.run, "failed", 1.0, 0, 0)  # So that the next run removes it.

    def new_events(self):
        journal, self._journal = self._journal, []
        return decode_journal(journal, self.fetch)

    @property
    def has_ended(self) -> bool:
        return self._state.ending is not None

    def work(self) -> bool:
        before = self.events
        self.give_way()
        self.claim()
        self.claim()
        self.report()
        return self.events > before or bool(self.held)

    def claim(self) -> None:
        if not self.has_ended and len(self.held) < min(SLOTS, self._state.concurrency or SLOTS):
            self._claim(next(self._lane_names))

    def report(self) -> None:
        """A lane takes its turn, or reports while it still has attempts to run."""
        if not self.held:
            return
        lane = self.random.choice(list(self.held))
        report, kept = self.perform(lane, self._state.stop_level, self.now)
        self._recorder.add(report)
        self._queue.record(lane, report)
        if not kept:
            self._queue.free_locks(self.held[lane])
        self.hold(lane, kept)
        if kept:
            self._act()
        else:
            self._claim(lane)

    def tick(self) -> None:
        if (due := self._queue.driver.scheduler.next_due) is not None:
            self.now = max(self.now, min(due, self.now + 3))
            self._act()

    def compete(self) -> None:
        """Another run gets in line for every lock."""
        self.store.locks.request(_RIVAL, [LockRequest(("whole", "own", "shared"))])

    def give_way(self) -> None:
        self.store.locks.release_all(_RIVAL)

    def deadlock(self) -> None:
        locks = self._queue.locks
        if locks and (waiting := sorted(locks.waiting - {WHOLE_RUN})):
            task = self.random.choice(waiting)
            locks.release([task])
            self._queue.apply(events.Deadlocked(task, "a cycle"))
            self._act()

    def stop(self) -> None:
        self._queue.apply(self.stop_request())
        self._act()

    def post(self, answer: events.Answered) -> None:
        self._queue.apply(answer)
        self._act()

    def retry(self) -> None:
        self._resume(self.plan_retry)

    def cancel_killed(self) -> None:
        """`cancel RUN`, after its process was killed."""
        if not self.has_ended:
            self._resume(lambda _: events.StopRequested("cancelled"))

    def _resume(self, event_for) -> None:
        """Nothing outlives a local run's process but what it has stored."""
        self.held = {}
        state = StoredState.read(self.store, self.run)
        first = [] if state.ending else [events.Begun(), events.Restarted()]
        last = event_for(StoredState.read(self.store, self.run))
        self._drive(RunWriter(state), *first, last)

    def _drive(self, writer: RunWriter, *first: events.Event) -> None:
        store, run, metrics = self.store, self.run, MetricsBuffer()
        self._writer, self._state = writer, writer.state
        driver = RunDriver(self.info, self._state, self.observer(), writer, metrics, self.durations)

        def apply(at: float, event: events.Event) -> None:
            self._journal.append(pack((at, event)))
            driver.scheduler.handle(at, event)

        driver.apply = apply
        self._recorder = SqliteRecorder(store, run, writer, metrics, self.durations)
        self._state.fetch = self._recorder.values
        resources = LocalResources(SLOTS, lambda: len(self.held))
        self._queue = ReadyQueue(
            driver, Controls(), lambda: LocalLocks(store, run, metrics), resources
        )
        for event in first:
            self._queue.apply(event)
        self._act()

    def _act(self) -> None:
        self._queue.act()
        self._save()

    def _claim(self, lane: str) -> None:
        self._queue.act()
        self.hold(lane, self._queue.claim(lane, "worker", self.sizer(), SLOTS))
        self._save()

    def _save(self) -> None:
        self._recorder.save()
        if self._journal:
            state = self._state
            summary = state.status, state.finished, state.total, state.total - state.unsettled
            self.store.update(self.run, *summary)
            self.follow()
            self.check_commit(self._state, is_up_to_date=True)
            if self._queue.locks and not state.ending:
                self.check_requests(state)

    def _time(self) -> float:
        self.now += 0.001
        return self.now


class StallingWorld(LocalWorld):
    """Its runs time out early, often before anything has started."""

    STEPS: ClassVar = {"work": 1, "claim": 1, "stop": 2}

    def stop_request(self) -> events.StopRequested:
        return events.StopRequested("timed_out")


class RestartingWorld(LocalWorld):
    """Its tasks seldom fail, but its process is killed again and again, and then resumed."""

    STEPS: ClassVar = {"work": 8, "claim": 4, "tick": 2, "retry": 5, "compete": 3, "deadlock": 0.5}

    def plan_retry(self, state) -> events.Reopened:
        return RetryRequest(keep=True).plan(state)

    def _random_attempt(self, assignment) -> tuple[Result, events.Ending]:
        first = super()._random_attempt(assignment)
        return first if first[0].ok else super()._random_attempt(assignment)
