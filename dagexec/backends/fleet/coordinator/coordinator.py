"""The loop that drives a fleet's runs: read journals, commit decisions, send lanes.

It keeps nothing that Redis does not. After any failure it forgets the runs concerned and adopts
them afresh, as another coordinator would, so there is one way to recover and not two.
"""

import logging
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from os import getpid
from typing import Any

from dagexec import settings
from dagexec.backends.fleet.coordinator import adoption as adopting
from dagexec.backends.fleet.coordinator.background import Background
from dagexec.backends.fleet.coordinator.commit_batch import CommitBatch
from dagexec.backends.fleet.coordinator.fair_shares import set_shares
from dagexec.backends.fleet.coordinator.fleet_run import FleetRun
from dagexec.backends.fleet.coordinator.fleet_view import FleetView
from dagexec.backends.fleet.coordinator.heartbeat import Heartbeat
from dagexec.backends.fleet.coordinator.held_runs import HeldRuns
from dagexec.backends.fleet.coordinator.locking import FleetLocks
from dagexec.backends.fleet.coordinator.step_log import log_step
from dagexec.backends.fleet.coordinator.warnings import Warnings
from dagexec.backends.fleet.messaging.dispatch import Dispatcher, LaneGroup
from dagexec.backends.fleet.redis import run_contexts
from dagexec.backends.fleet.redis.commits import (
    SUSPECT_ADOPTIONS,
    Adoption,
    CommitResult,
    CoordinatorClient,
    Loads,
    News,
)
from dagexec.backends.fleet.redis.link import Command
from dagexec.backends.fleet.redis.locks import RedisLocks
from dagexec.backends.fleet.redis.membership import CoordinatorInfo, Membership, MembershipClient
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.engine.metrics import MetricsBuffer
from dagexec.engine.observer import Observer
from dagexec.errors import (
    DagexecError,
    RunVanished,
    StoreUnavailable,
)
from dagexec.logs import about
from dagexec.model.graph import Graph
from dagexec.records.codec import FORMAT, RunInfo
from dagexec.records.writer import RunWriter
from dagexec.scheduler.state import initial_state

log = logging.getLogger("dagexec.coordinator")

_ROUND_SECONDS = 0.2
_PACE_SECONDS = 0.005  # While runs queue for slots, they are better stepped several at a time.
_ADOPTED_AT_ONCE = 100
_MOST_ADOPTIONS = SUSPECT_ADOPTIONS + 2
_INLINE_SECONDS = 0.01
"""How long the loop waits for a step on another thread before it turns to other runs."""


@lru_cache(maxsize=8)
def _dispatcher(url: str, namespace: str, pid: int) -> Dispatcher:
    """Return the one dispatcher for a fleet: kombu never lets go of an app."""
    return Dispatcher(RedisStore(url, namespace).link)


class Coordinator:
    """Used by one thread. A service also takes every run that has no owner.

    A service does what may be slow on other threads, so that one run cannot hold up the rest.
    """

    def __init__(
        self, store: RedisStore, *, is_service: bool, destinations: tuple[str, ...] = ()
    ) -> None:
        self.id = secrets.token_hex(6)
        self.observers: dict[str, Observer] = {}
        """For runs whose caller is in this process."""
        self._store, self._is_service, self._lease = store, is_service, settings.lease()
        self._client = CoordinatorClient(store.link, self.id)
        me = CoordinatorInfo(
            self.id, f"{socket.gethostname()}:{getpid()}", is_service, FORMAT, destinations
        )
        self._heartbeat = Heartbeat(MembershipClient(store.link.for_heartbeats()), me, self._lease)
        self._fleet = FleetView(store.presence, self._heartbeat, self._lease)
        self._dispatcher = _dispatcher(store.link.address.url, store.link.key.namespace, getpid())
        self._new_batch = partial(
            CommitBatch, store, self._client, self._fleet, self._dispatcher, is_service
        )
        self._metrics = MetricsBuffer()
        self._locks: FleetLocks | None = None
        self._warnings = Warnings(self.observers)
        held = self._held = HeldRuns(
            store, self._client, self._fleet, self._metrics, self.id, self.observers, self._warnings
        )
        self.runs, self.ended, self.postponed = held.loaded, held.ended, held.postponed
        self._timers = held.timers
        self._to_step: set[str] = set()
        self._background = Background(
            _INLINE_SECONDS if is_service else None, partial(_wake, self._client)
        )
        self._too_new: set[str] = set()
        self._has_orphans = is_service
        self._has_backlog = False
        """At the last round, several runs for each slot were waiting for one."""
        self._next_round = 0.0
        self._read_membership()

    def begin(self, info: RunInfo, graph: Graph) -> None:
        """Store a new run as this coordinator's own."""
        durations = self._store.durations(info.name)
        writer = RunWriter(initial_state(graph, self._store.objects(info.id), durations))
        _, journal = self._store.create(info, writer, owner=self.id, code=graph.code)
        self._held.hold(info, writer, durations, len(journal))
        self.runs[info.id].inbox = journal
        self._to_step.add(info.id)

    def adopt(self, runs: list[str]) -> None:
        """Take over runs that have no owner, or take up its own afresh."""
        durations = cache(self._store.durations)
        for adoption in self._client.adopt([it for it in runs if it not in self._background]):
            run = adoption.run
            if isinstance(adoption.answer, DagexecError):
                self._held.recover(run, adoption.answer)
            elif adoption.answer == "adopted":
                self._held.guarded(run, partial(self._restore, adoption, durations))
            elif adoption.answer == "newer":
                log.error(
                    "run %s is in a newer format, and is left for others", run, extra=about(run)
                )
                self._too_new.add(run)
            elif adoption.answer == "gone" and self._is_service:
                log.error("%s", RunVanished(run), extra=about(run))

    def step(self, patience: float) -> None:
        """Do all that is due, after waiting up to so long for something to be."""
        try:
            if self.is_cut_off or self._heartbeat.has_lapsed or self._heartbeat.is_failing:
                self._start_afresh()
            self._step_runs()
            if not self.ended:
                self._read_news(patience)
                self._step_runs()
        except StoreUnavailable as error:
            self._warnings.of_outage(str(error))
            time.sleep(min(patience, 0.2))

    @property
    def is_cut_off(self) -> bool:
        return self._warnings.is_in_outage

    def close(self) -> None:
        """Leave any unfinished runs for a service to adopt at once."""
        self._heartbeat.stop()
        with suppress(StoreUnavailable):
            self._store.presence.remove_coordinator(self.id, is_leaving=True)
            self._metrics.flush(self._store)

    # Taking runs

    def _restore(self, adoption: Adoption, durations: Callable[[str], dict[str, float]]) -> None:
        run, store = adoption.run, self._store
        is_suspect = int(adoption.fields.get("adoptions", 0)) >= SUSPECT_ADOPTIONS
        if not adopting.is_ready(adoption):
            prepare = partial(adopting.make_ready, store, self._client, adoption, self.id)
            self._in_thread(
                run, prepare, lambda is_done: self._held.postpone(run, 0 if is_done else 0.2)
            )
        elif is_suspect and self._client.count_adoption(run) > _MOST_ADOPTIONS:
            self._held.set_aside(
                run, f"{_MOST_ADOPTIONS} coordinators in a row died before acting on it"
            )
        else:
            info, state = adopting.load(store, adoption)
            events = int(adoption.fields["trimmed"])
            self._held.hold(info, RunWriter(state), durations(info.name), events)
            held = self.runs[run]
            if not state.any_started:
                traced = {"traceparent": held.driver.traceparent.encode()}
                held.lanes.context = run_contexts.to_carry(adoption.fields | traced)
            if adoption.has_lock_requests:
                self._use_locks().grant_soon()
            if is_suspect:  # By itself, so that if this process dies, no other run is blamed.
                self._take_in(self._client.wait(0))
                if run in self.runs:
                    self._after_commit(held, self._commit(held, self._take_inbox(held)))

    def _start_afresh(self) -> None:
        self._heartbeat.beat()
        self._heartbeat.has_lapsed = False
        known = {*self.observers, *self.runs, *self._client.owned()}
        self.runs.clear()
        self._background.discard_results(partial(self._held.postpone, seconds=0))
        self._locks = None
        self._read_membership()
        self.adopt(sorted(known - self._timers.unloaded.keys()))
        for run in list(self._timers.unloaded):
            self._held.postpone(run, 0)
        self._warnings.end_outage()

    # One pass of the loop

    def _read_news(self, patience: float) -> None:
        due = min([self._next_round, *self.postponed.values()])
        wait = 0.0 if self._has_orphans else min(patience, due - time.monotonic())
        pause = self._timers.pause_before_next(wait, self._fleet.now())
        of_locks = self._locks.questions() if self._locks else []
        of_round = self._round_commands() if time.monotonic() >= self._next_round else []
        news = self._client.wait(pause, of_locks + of_round)
        membership = self._read_membership(news.replies[-1]) if of_round else None
        self._take_in(news)
        for run, finish in self._background.take_finished():
            self._held.guarded(run, finish)
        self._has_orphans = self._is_service and news.orphans > len(self._too_new)
        if self._has_orphans:
            oldest = self._client.orphans(_ADOPTED_AT_ONCE + len(self._too_new))
            self.adopt([run for run in oldest if run not in self._too_new])
        now = time.monotonic()
        if again := [run for run, at in self.postponed.items() if at <= now][:_ADOPTED_AT_ONCE]:
            for run in again:
                del self.postponed[run]
            self.adopt(again)
        if self._locks and (after_grants := self._locks.grant(news.replies[: len(of_locks)])):
            self._take_in(after_grants)
        for run, event in self._timers.due(news.now, is_quiet=not news.journals):
            self._client.post(run, event)
        if membership:
            self._make_rounds(membership)

    def _take_in(self, news: News) -> None:
        self._fleet.set_clock(news.now)
        for run_id, after, entries in news.journals:
            if (run := self.runs.get(run_id)) and after == run.events_read:
                run.inbox += entries
                run.events_read += len(entries)
                self._to_step.add(run_id)
            elif run or run_id in self._timers.unloaded:
                # If it is loaded, a request that was given up on has moved its journal on.
                self._held.postpone(run_id, 0)
        for run_id, error in news.damaged.items():
            self._held.recover(run_id, error)
        for run_id in news.lost:
            self._held.forget(run_id)

    def _step_runs(self) -> None:
        ids = {run for run in self._to_step if run not in self._background}
        if not ids:
            return
        self._to_step -= ids
        runs = sorted(
            (self.runs[it] for it in ids if it in self.runs),
            key=lambda it: it.state.begun or it.driver.info.created,
        )
        batch = self._new_batch()
        for run in runs:
            is_slow = self._is_service and run.may_be_slow
            entries = self._take_inbox(run)
            if is_slow:
                commit = partial(self._commit, run, entries)
                self._in_thread(run.id, commit, partial(self._after_commit, run))
            else:
                self._held.guarded(run.id, partial(batch.add, run, entries))
        groups = [self._settle(*it) for it in batch.send().items()]
        if any(groups):
            self._dispatcher.send(list(filter(None, groups)), self._fleet.now())
        is_urgent = self.ended or any(it.state.any_started and not it.state.ending for it in runs)
        if runs and self._has_backlog and not is_urgent:
            time.sleep(_PACE_SECONDS)

    def _take_inbox(self, run: FleetRun) -> list[bytes]:
        entries, run.inbox = run.inbox, []
        return entries

    def _commit(self, run: FleetRun, entries: list[bytes]) -> CommitResult:
        """Take one run through a step by itself. Any thread may call this."""
        batch = self._new_batch()
        batch.add(run, entries)
        return batch.send()[run]

    def _after_commit(self, run: FleetRun, result: CommitResult) -> None:
        if group := self._settle(run, result):
            self._dispatcher.send([group], self._fleet.now())

    def _settle(self, run: FleetRun, result: CommitResult) -> LaneGroup | None:
        """Act on how a commit went, and return the lanes that its run needs."""
        if self._is_service and isinstance(result, Loads):
            log_step(run)
        if isinstance(result, DagexecError):
            self._held.recover(run.id, result)
        elif not isinstance(result, Loads):
            self._held.postpone(run.id, 0)  # Adopting it shows whether it is another's.
        elif run.state.ending is not None:
            self._held.retire(run)
        elif self.runs.get(run.id) is run:
            self._timers.set(run)
            if run.notice_lost_offers(result):
                self._to_step.add(run.id)
            if run.has_asked_for_locks:
                self._use_locks().grant_soon()
            counts = run.lanes.shortfall(result, self._fleet.slots, self._fleet.now())
            if run.lanes.lacks_share:
                self._next_round = 0.0
            if counts:
                return LaneGroup(run.id, counts, run.state.settings.mode == "waves")
        return None

    def _in_thread(self, run: str, work: Callable[[], Any], then: Callable[[Any], object]) -> None:
        if finish := self._background.start(run, work, then):
            self._held.guarded(run, finish)

    # Duties that no event prompts

    def _round_commands(self) -> list[Command]:
        """Return what a round sends. It goes with a request for news, and so delays no step."""
        store = self._store
        return [*store.counting(self._metrics.take()), store.presence.ask_for_membership()]

    def _make_rounds(self, membership: Membership) -> None:
        may_judge = self._heartbeat.may_judge_others
        if may_judge:
            self._fleet.remove_silent(membership)
        for mismatch in membership.of_other_formats():
            self._warnings.once(mismatch, mismatch)
        asleep = (
            self._locks.look_after(membership, may_judge_others=may_judge) if self._locks else {}
        )
        if self._too_new:
            self._too_new.intersection_update(self._client.orphans())
        look_at, now = cache(self._store.presence.queue), membership.now
        for run in [run for run in self.runs.values() if run.id not in self._background]:
            is_unlisted, slots = run.lanes.unserved is None, self._fleet.slots
            if is_unlisted and run.lanes.sort_out(self._store.backlog([run.id]), slots):
                self._to_step.add(run.id)
            has_new_slots = run.lanes.ready and not run.lanes.knows(slots)
            if run.lanes.forget_lost(now, look_at) or has_new_slots:
                self._to_step.add(run.id)
            self._held.guarded(run.id, partial(self._watch, run, asleep.get(run.id, set()), now))
            is_busy = run.id in self._to_step or run.id in self.observers
            if not is_busy and run.id in self.runs and run.is_dormant(now):
                self._timers.unloaded[run.id] = self.runs.pop(run.id).tick_at
        lanes = {it: run.lanes for it, run in self.runs.items() if run.lanes.loads}
        self._to_step.update(set_shares(lanes, self._fleet.slots))
        waiting = sum(bool(it.ready) for it in lanes.values())
        self._has_backlog = waiting > 4 * sum(self._fleet.slots.values())

    def _watch(self, run: FleetRun, asleep_on: set[str], now: float) -> None:
        run.observer.watch(run.state, now)
        demand = run.lanes.demand() | asleep_on
        run.stalls.tell_of_pauses(demand, self._fleet.pauses)
        if stop := run.stalls.check(run.state, demand, self._fleet.slots, now):
            self._store.request_stop(run.id, stop)
        may_be_paused = run.state.claims and now - run.stepped_at > _ROUND_SECONDS
        if run.id in self.observers and may_be_paused and (why := self._store.why_paused(run.id)):
            self._warnings.once(f"run {run.id} is paused", f"run {run.id} is paused: {why}")

    def _read_membership(self, reply: object = None) -> Membership:
        membership = self._fleet.read(reply)
        self._next_round = time.monotonic() + max(_ROUND_SECONDS, len(self.runs) / 20_000)
        return membership

    def _use_locks(self) -> FleetLocks:
        if self._locks is None:
            locks = RedisLocks(self._store.link, self.id)
            self._locks = FleetLocks(locks, self._client, self.runs, self._metrics, self._lease)
        return self._locks


def _wake(client: CoordinatorClient, _: object) -> None:
    with suppress(StoreUnavailable):
        client.wake()
