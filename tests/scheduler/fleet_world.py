"""A run on a fleet: the real scripts in a real Redis, with no worker, thread or Celery.

Lanes start only when the coordinator sends for them, and it acts only on what it is told is new.
Between any two of a commit's requests others may act, or the coordinator may die. Redis's clock is
replaced by a counter, so a seed always gives the same run.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import count
from typing import ClassVar

from dagexec.backends.fleet.backend import FleetBackend
from dagexec.backends.fleet.coordinator import adoption
from dagexec.backends.fleet.coordinator.fleet_run import FleetRun
from dagexec.backends.fleet.redis.claims import LaneClient
from dagexec.backends.fleet.redis.commits import CoordinatorClient, Loads
from dagexec.backends.fleet.redis.link import Link
from dagexec.backends.fleet.redis.locks import RedisLocks
from dagexec.backends.fleet.redis.membership import WorkerInfo
from dagexec.engine.lock_grants import Granting
from dagexec.engine.metrics import MetricsBuffer
from dagexec.model import events
from dagexec.model.events import WHOLE_RUN, Outcome
from dagexec.model.resources import QueueSlots
from dagexec.records.codec import decode_journal
from dagexec.records.reader import RunReader
from dagexec.records.report import Report
from dagexec.records.writer import RunWriter
from dagexec.scheduler.locks import LockRequest
from dagexec.scheduler.state import initial_state
from tests.scheduler import sizes
from tests.scheduler.workflows import sometimes
from tests.scheduler.world import SLOTS, World

_SLOTS = QueueSlots({"default": SLOTS, "other": 2}, [])
WORKER = WorkerInfo("worker", "worker", tuple(_SLOTS), SLOTS, (), False, "", 0.0)
_COUNTING_CLOCK = {
    "local clock = redis.call('TIME')": "local ticks = redis.call('INCR', KEYS[1] .. 'clock')\n"
    "local clock = {tostring(1 + math.floor(ticks / 1000)), tostring(ticks % 1000 * 1000)}"
}


class _Died(Exception):
    pass


class _WatchedLink:
    """A link on which something may happen before each request."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.before: Callable[[], None] = lambda: None

    def __getattr__(self, name: str):
        return getattr(self._link, name)

    def send(self, commands):
        self.before()
        return self._link.send(commands)

    def send_each(self, commands):
        if commands:
            self.before()
        return self._link.send_each(commands)


class FleetWorld(World):
    STEPS: ClassVar = {
        "work": 30,
        "coordinate": 10,
        "start_lane": 10,
        "take_turn": 10,
        "grant": 4,
        "tick": 3,
        "gather": 1,
        "finish": 1,
        "lose_lane": 3,
        "speak_late": 2,
        "stray_lane": 2,
        "put_to_sleep": 3,
        "deadlock": 2,
        "fail_over": 3,
        "orphan": 1,
        "stop": 1,
        "stop_during_a_commit": 1,
        "retry": 2,
    }
    LUA_EDITS: ClassVar[dict[str, str]] = {}

    def begin(self) -> None:
        small = sizes.SMALL_LUA if self.random.random() < 0.5 else {}
        sizes.edit_lua(self.patch, _COUNTING_CLOCK | small | self.LUA_EDITS)
        self.link, self.now = self.store.link, 1.0
        self._watched = _WatchedLink(self.link)
        self._coordinator_names = (f"coordinator{number}" for number in count())
        self._lanes: dict[str, LaneClient] = {}
        self._former_lanes: list[tuple[LaneClient, list]] = []
        self._messages: list[str] = []
        """The queues of the lanes that were sent, and have not started."""
        self._journal_read, self._is_stop_due = 0, False
        self._held_run: FleetRun | None = None
        self._client: CoordinatorClient | None = None
        self.me = ""
        if not self.durations:
            FleetBackend(self.store).submit(self.info, self.graph, None)
        else:
            self._new_coordinator()
            writer = RunWriter(initial_state(self.graph, self.fetch, self.durations))
            _, journal = self.store.create(self.info, writer, owner=self.me)
            self._hold_run(self.info, writer, len(journal))
            self._held_run.inbox, self._must_step = journal, True
        self.follow()

    def close(self) -> None:
        self.link.call("UNLINK", *self.link.call("KEYS", f"{self.link.key.prefix}*"))

    def new_events(self):
        key = self.link.key
        trimmed, journal = self.link.send(
            [("HGET", key("run", self.run), "trimmed"), ("LRANGE", key("journal", self.run), 1, -1)]
        )
        start, self._journal_read = self._journal_read - int(trimmed), int(trimmed) + len(journal)
        return decode_journal(journal[start:], self.fetch)

    @property
    def has_ended(self) -> bool:
        return self.store.info(self.run).finished is not None

    def work(self) -> bool:
        before = self.events, len(self._lanes)
        has_acted = self.coordinate() | self.grant()
        has_acted |= self.start_lane() | self.start_lane()
        has_acted |= self.take_turn()
        if self.judge.state.gathering_since is not None and not has_acted:
            self.gather()
        return has_acted or before != (self.events, len(self._lanes))

    # The coordinator

    def coordinate(self) -> bool:
        """Read what is new, and commit what follows from it."""
        if self._held_run is None:
            return self._adopt()
        run, news = self._held_run, self._client.wait(0)
        assert not news.damaged
        assert not news.lost
        self.now = news.now
        for _, after, entries in news.journals:
            assert after == run.events_read
            run.inbox += entries
            run.events_read += len(entries)
        if not (news.journals or self._must_step):
            return False
        entries, run.inbox, self._must_step = run.inbox, [], False
        commit = run.step(entries, _SLOTS, self.now)
        if run.halt:
            self._client.post(self.run, run.halt)
            self.follow()
        with self._amid_others():
            (loads,) = self._client.commit([commit])
            if loads is None and run.state.ending:
                assert self.judge.state.retries > run.state.retries
                return True  # A retry is yet to be read, so the run must be adopted afresh.
            assert isinstance(loads, Loads), loads
            is_up_to_date = run.events_read == self._journal_read
            self.check_commit(run.state, is_up_to_date=is_up_to_date)
            self._check_store(run, is_up_to_date)
            for queue, missing in sorted(run.lanes.shortfall(loads, _SLOTS, self.now).items()):
                self._messages += [queue] * missing
            self._held_run = None if run.state.ending else run
        return True

    def fail_over(self) -> None:
        """The coordinator's lease ends. If it is alive after all, nothing that it does counts."""
        run, client = self._held_run, self._client
        if run is None:
            return
        entries = run.inbox + [it for news in client.wait(0).journals for it in news.entries]
        self._disown()
        self._adopt()
        assert client.commit([run.step(entries, _SLOTS, self.now)]) == [None]
        client.post(self.run, events.StopRequested("fail_fast"))
        self._assert_nothing_happened()

    def orphan(self) -> None:
        """The coordinator dies, and another run takes this one's locks while nobody holds it."""
        self._disown()
        awake = self._requests("waiting", "granted")
        RedisLocks(self.link, "other").set_state(awake, "asleep", orphaned=True)
        self.follow()

    def tick(self) -> None:
        if self._held_run and (due := self._held_run.driver.scheduler.next_due) is not None:
            milliseconds = int(1000 * max(0.0, min(due - self.now, 3))) + 1
            self.link.call("INCRBY", f"{self.link.key.prefix}clock", milliseconds)
            self._client.post(self.run, events.Tick())
            self.follow()

    def _adopt(self) -> bool:
        self._disown()
        self._new_coordinator()
        (found,) = self._client.adopt([self.run])
        if found.answer == "finished":
            return False
        assert found.answer == "adopted"
        if adoption.is_ready(found):
            info, state = adoption.load(self.store, found)
            self._hold_run(info, RunWriter(state), int(found.fields["trimmed"]))
        else:
            with self._amid_others():
                assert adoption.make_ready(self.store, self._client, found, self.me)
        return True

    def _new_coordinator(self) -> None:
        self.me = next(self._coordinator_names)
        self._client = CoordinatorClient(self._watched, self.me)
        self._locks = RedisLocks(self.link, self.me)
        self._granting = Granting(self._locks, self.run.__eq__, MetricsBuffer())

    def _hold_run(self, info, writer: RunWriter, events_before: int) -> None:
        self._must_step = False
        self._held_run = FleetRun(
            info, writer, self.observer(), MetricsBuffer(), self.durations, events_before
        )

    def _disown(self) -> None:
        self._held_run = None
        if self.me:
            self.store.presence.remove_coordinator(self.me, is_leaving=False)

    @contextmanager
    def _amid_others(self) -> Iterator[None]:
        """Before each of the coordinator's requests, someone else may act, or it may die."""

        def before() -> None:
            self.follow()
            if self.random.random() < 0.02:
                raise _Died
            if self._is_stop_due and self.random.random() < 0.5:
                self._is_stop_due = False
                self.stop()
            if step := sometimes(self.random, 0.1, self.take_turn, self.stray_lane, self._look):
                step()

        self._watched.before, self._held_run = before, None
        try:
            with suppress(_Died):
                yield
        finally:
            self._watched.before = lambda: None
        self.follow()

    def _look(self) -> None:
        """A user reads the run while a commit is half applied."""
        state = RunReader(self.store, self.run).snapshot()
        assert len(list(state.in_order())) >= state.declared

    def _check_store(self, run: FleetRun, is_up_to_date: bool) -> None:
        state, info = run.state, self.store.info(self.run)
        assert (info.total, info.done) == state.listed_counts
        assert info.finished == state.finished
        assert not (state.ending and self._requests()), "a lock request outlived its run"
        if is_up_to_date and not state.ending:
            self.check_requests(state)
        if is_up_to_date and self.held:
            assert set(self.link.run("renew", *self.held)) == {state.stop_level}

    def _assert_nothing_happened(self) -> None:
        before = self.events
        self.follow()
        assert self.events == before, "something late or repeated had an effect"

    # Locks

    def grant(self) -> bool:
        if self._held_run is None:
            return False
        self._locks.set_state(asleep := self._requests("asleep"), "waiting", orphaned=False)
        granted = self._granting.grant()
        self._locks.refuse(deadlocked := self._granting.deadlock())
        self.follow()
        return bool(asleep or granted or deadlocked)

    def put_to_sleep(self) -> None:
        """A task's queue has had no worker for a while."""
        if (request := self._pick_request("waiting", "granted", "claimed")) and request.queue:
            self._locks.set_state([request], "asleep", orphaned=False)
            self.follow()

    def deadlock(self) -> None:
        if request := self._pick_request("waiting", "granted"):
            self._locks.refuse([(request, "a cycle")])
            self.follow()

    def _requests(self, *states: str) -> list[LockRequest]:
        requests = sorted(
            self.store.locks.changes(None).requests.values(), key=lambda it: it.number
        )
        return [it for it in requests if it.state in states or not states]

    def _pick_request(self, *states: str) -> LockRequest | None:
        requests = [it for it in self._requests(*states) if it.task != WHOLE_RUN]
        return self.random.choice(requests) if requests and self._held_run else None

    # Lanes

    def start_lane(self) -> bool:
        if not self._messages:
            return False
        self._open_lane(self._messages.pop(self.random.randrange(len(self._messages))))
        return True

    def stray_lane(self) -> None:
        """A message is delivered that nobody counts on."""
        self._open_lane(self.random.choice(list(_SLOTS)))

    def take_turn(self) -> bool:
        if not self._lanes:
            return False
        lane = self.random.choice(list(self._lanes))
        if lane not in self.held:
            self._exchange(lane, None, "last", [])
            return True
        (stop_level,) = self.link.run("renew", lane)
        report, kept = self.perform(lane, stop_level, self.now)
        mode = sometimes(self.random, 0.3, "yield", "last", "close", otherwise="stay")
        self._exchange(lane, report, "keep" if kept else mode, kept)
        return True

    def lose_lane(self) -> None:
        if self._lanes:
            lane = self.random.choice(list(self._lanes))
            self.store.presence.revoke(lane, is_dead=True)
            self._former_lanes.append((self._lanes.pop(lane), self.held.pop(lane, [])))
            self.follow()

    def speak_late(self) -> None:
        """A lane that was taken for dead reports after all."""
        if self._former_lanes:
            client, assignments = self.random.choice(self._former_lanes)
            late = Report([Outcome(it.task, it.attempt, 1.0, 1.0) for it in assignments])
            answer, _ = client.exchange(late, self.random.choice(["stay", "keep"]))
            assert answer in ("revoked", "closed")
            self._assert_nothing_happened()

    def gather(self) -> None:
        self.link.run("gather", self.run)
        self.follow()

    def _open_lane(self, queue: str) -> None:
        lane = next(self._lane_names)
        self._lanes[lane] = LaneClient(self.store, self.run, queue, self.now, lane, WORKER, 60)
        self._exchange(lane, None, "stay", [])

    def _exchange(self, lane: str, report: Report | None, mode, kept: list) -> None:
        client, sizer = self._lanes[lane], self.sizer()
        chain = deepcopy(client.chain)
        answer, assignments = client.exchange(report, mode, sizer)
        assert answer != "revoked"
        assert (answer == "kept") == bool(kept)
        assert all(
            self.judge.state.nodes[it.task].task.spec.queue == client._queue for it in assignments
        )
        self.hold(lane, kept or assignments)
        self.follow()
        if answer == "closed":
            del self._lanes[lane]
        if (answer != "closed" or report) and self.random.random() < 0.15:
            client._turn, client.chain = client._turn - 1, chain  # Its reply was lost.
            again = client.exchange(report, mode, sizer)
            assert again == (answer, assignments) or answer == "closed"
            self._assert_nothing_happened()

    # The user

    def stop(self) -> None:
        self.store.request_stop(self.run, self.stop_request())
        self.follow()

    def post(self, answer: events.Answered) -> None:
        self.store.post_answer(self.run, answer)
        self.follow()

    def stop_during_a_commit(self) -> None:
        self._is_stop_due = True

    def retry(self) -> None:
        """Lanes and lock requests outlive a coordinator, and so does half a commit."""
        self._held_run = None
        FleetBackend(self.store).hand_over(self.run, self.plan_retry)
        self.follow()
