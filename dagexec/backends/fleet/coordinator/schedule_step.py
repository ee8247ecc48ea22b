"""One step of a registered workflow: at most one new run, stored together with its new state."""

import logging
from contextlib import AbstractContextManager, suppress
from itertools import islice
from math import inf

from msgspec.structs import replace

from dagexec.backends.fleet import registered
from dagexec.backends.fleet.redis.registry import Change, Registry
from dagexec.backends.fleet.redis.signals import of_missed
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.errors import (
    DagexecError,
    RequestRefused,
    StoreFull,
    StoreUnavailable,
    WorkflowChanged,
)
from dagexec.logs import about
from dagexec.model.schedules import Backfill, MissedTime
from dagexec.model.timetable import format_time
from dagexec.records.codec import new_run_id
from dagexec.records.workflows import Registration
from dagexec.scheduler import backfills, schedules

log = logging.getLogger("dagexec.coordinator")

_MOST_TAKES = 5
_SKIPPED_AT_ONCE = 200
_PROBLEM_CHARACTERS = 500
_AGAIN_SECONDS = 0.5
"""Until another look at what no event announces: a free slot, or room in Redis."""
_FALLBACK_SECONDS = 60.0
"""Until another look at a run whose end is announced, unless it is damaged or evicted."""


class _CannotStart(Exception):
    """Trying this run again would fail in the same way."""


class ScheduleStep:
    """Acts on a workflow that was taken. `room` is held while its graph is in memory."""

    def __init__(
        self,
        store: RedisStore,
        workflow: Registration,
        takes: int,
        now: float,
        room: AbstractContextManager[object],
    ) -> None:
        self._store, self._registry, self._workflow = store, Registry(store), workflow
        self._takes, self._now, self._room = takes, now, room
        self._name, self._schedule = workflow.name, workflow.definition.schedule
        self._state = workflow.state
        self._missed: tuple[MissedTime, ...] = ()
        self._due = inf
        self._is_running = False

    def run(self) -> None:
        """Take the step. If the workflow has changed since it was taken, nothing is stored."""
        state = self._state
        runs = [*filter(None, [state.run]), *(run for it in state.backfills for run in it.running)]
        endings = self._registry.endings(runs)
        self._is_running = state.run is not None and state.run not in endings
        counted = tuple(backfills.count_ended(it, endings) for it in state.backfills)
        self._state = replace(state, backfills=counted)
        try:
            with suppress(WorkflowChanged):
                if not (self._follow_schedule() or any(map(self._backfill, range(len(counted))))):
                    self._commit(None)
        except StoreFull:
            later = Change(self._workflow.revision, state, self._now + _AGAIN_SECONDS)
            self._registry.change(self._name, later)
            raise

    def _follow_schedule(self) -> bool:
        """Act on the times that have come. Returns whether that started a run."""
        if (schedule := self._schedule) is None:
            return False
        decision = schedules.decide(schedule, self._state, self._now, is_running=self._is_running)
        self._state, self._missed = decision.state, decision.missed
        if decision.start is None:
            return False
        run, before = new_run_id(), (self._state, self._is_running)
        self._state, self._is_running = replace(self._state, run=run), True
        try:
            self._commit(registered.Start(run, self._workflow.definition.user, time=decision.start))
        except _CannotStart as error:
            self._state, self._is_running = before
            self._missed += (MissedTime.of(decision.start, "error", str(error)),)
            return False
        return True

    def _backfill(self, position: int) -> bool:
        """Move one backfill on. Returns whether that started a run."""
        backfill = self._state.backfills[position]
        if not backfills.wants_a_run(backfill):
            return False
        ahead = min(_SKIPPED_AT_ONCE, 8 + backfill.skipped)  # Each time is dear to work out.
        times = list(islice(backfills.times_left(backfill), ahead)) or [backfill.last]
        succeeded, others = self._registry.runs_for(self._name, times)
        for each in self._state.backfills:  # Runs for old times are listed only here.
            others |= each.running
        backfill, time = backfills.skip_succeeded(backfill, times, succeeded)
        if time is None:
            self._put(position, backfill, due=self._now)
        elif why := self._obstacle(time, [run for run, it in others.items() if it == time]):
            self._put(position, replace(backfill, problem=why))
        else:
            run = new_run_id()
            self._put(position, backfills.with_run(backfill, run, time), due=self._now)
            try:
                self._commit(registered.Start.of_backfill(run, backfill, time))
            except _CannotStart as error:
                self._put(position, replace(backfill, status="failed", problem=str(error)))
                fields = about(None, self._name)
                log.error("backfill %s has failed: %s", backfill.id, error, extra=fields)
            else:
                return True
        return False

    def _obstacle(self, time: int, runs: list[str]) -> str | None:
        """Say what a backfill's run for a time must wait for. `runs` are for the same time."""
        state, schedule = self._state, self._schedule
        if state.paused:
            return "the workflow is paused"
        if schedule and (time > state.cursor or time == state.waiting):
            return "the schedule has yet to act on its next time"
        if schedule and self._is_running and schedule.overlap != "allow":
            return f"the scheduled run {state.run} goes first"
        endings = self._registry.endings(runs)
        for run in runs:
            if endings.get(run) in (None, "succeeded"):  # It may have, since `runs` was read.
                return f"run {run} is under way for its next time"
        for queue in self._workflow.definition.queues:
            if self._store.presence.queue(queue).messages:
                return f"other runs wait for a slot on the queue {queue!r}"
        return None

    def _put(self, position: int, backfill: Backfill, due: float = inf) -> None:
        every = self._state.backfills
        every = (*every[:position], backfill, *every[position + 1 :])
        self._state, self._due = replace(self._state, backfills=every), min(self._due, due)

    def _commit(self, start: registered.Start | None) -> None:
        news = of_missed(self._workflow, self._missed, self._now)
        change = Change(self._workflow.revision, self._state, self._next_look(), self._missed, news)
        if start is not None:
            self._start(start, change)
        elif not self._registry.change(self._name, change):
            return
        if missed := self._missed:
            more = f" and {len(missed) - 1:,} earlier" if missed[1:] else ""
            when = format_time(self._schedule, missed[-1].time)
            fields = about(None, self._name)
            log.warning(
                "%s missed %s%s: %s", self._name, when, more, missed[-1].detail, extra=fields
            )

    def _start(self, start: registered.Start, change: Change) -> None:
        if self._takes > _MOST_TAKES:
            raise _CannotStart(f"{_MOST_TAKES} attempts in a row lost their coordinator or Redis")
        try:
            with self._room:
                graph = registered.read_graph(self._store, self._workflow)
                registered.start(self._store, self._workflow, graph, start, change)
        except Exception as error:
            is_outage = isinstance(error, StoreUnavailable) and type(error) is not RequestRefused
            if is_outage or isinstance(error, WorkflowChanged):
                raise
            kind = "" if isinstance(error, DagexecError) else f"{type(error).__name__}: "
            raise _CannotStart(f"{kind}{error}"[:_PROBLEM_CHARACTERS]) from error
        when = format_time(self._schedule, start.time or 0)
        fields = about(start.run, self._name)
        log.info("run %s (%s) starts for %s", start.run, self._name, when, extra=fields)

    def _next_look(self) -> float | None:
        state, times = self._state, [self._due]
        is_blocked = self._is_running and self._schedule and self._schedule.overlap != "allow"
        if state.is_catching_up and is_blocked:
            times.append(self._now + _FALLBACK_SECONDS)
        elif (time := schedules.next_time(self._schedule, state)) is not None:
            times.append(time)
        if state.waiting is not None or any(it.running for it in state.backfills):
            times.append(self._now + _FALLBACK_SECONDS)
        if any(backfills.wants_a_run(it) and not state.paused for it in state.backfills):
            times.append(self._now + _AGAIN_SECONDS)
        return None if min(times) == inf else min(times)
