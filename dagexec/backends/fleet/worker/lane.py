"""A lane: one Celery task that runs a run's ready tasks, one by one, until none is left."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import count

import msgspec

from dagexec.backends.fleet.messaging.lane_messages import LaneMessage, decode
from dagexec.backends.fleet.redis.claims import (
    LEASES_WITH_LOCKS,
    Answer,
    ClaimMode,
    LaneClient,
)
from dagexec.backends.fleet.redis.link import PERMANENT_ERRORS
from dagexec.backends.fleet.redis.membership import WorkerInfo
from dagexec.backends.fleet.redis.run_contexts import read_run_context
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.backends.fleet.worker.code import WorkerCode
from dagexec.backends.fleet.worker.intake import Intake
from dagexec.backends.fleet.worker.leases import Lease, LeaseRenewer
from dagexec.backends.fleet.worker.outages import retry_until_available
from dagexec.backends.fleet.worker.value_cache import ValueCache
from dagexec.backends.process.slot import ProcessSlot
from dagexec.engine.batching import BatchSizer
from dagexec.engine.slot_loop import Refill, run_lane
from dagexec.engine.stopping import StopReason, stop_by_run
from dagexec.errors import NewerFormat, StoreFull, UnknownRun
from dagexec.logs import about
from dagexec.model.refs import is_small_value
from dagexec.model.resources import SubQueue, with_priority
from dagexec.model.specs import TaskSpec
from dagexec.records.cache import CacheStore
from dagexec.records.reader import StoredState
from dagexec.records.report import Report
from dagexec.runtime.host import RunContext
from dagexec.runtime.queries import StateQueries
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.nodes import Claim
from dagexec.scheduler.state import RunState
from dagexec.storage.objects import RunObjects

log = logging.getLogger("dagexec.worker")

_TURN_SECONDS = 1.0
"""How long a lane keeps its slot while other runs wait."""
_LINGER_SECONDS = 0.1
_GIVE_WAY_SECONDS = 0.25
"""How long a slot stays away, so that a worker with the run's version gets the lane."""
_TELL_AT, _KILL_AT = 0.8, 0.9
"""Shares of its lease without renewal, after which a task that holds locks is stopped."""
_MOST_LOADED_TASKS = 10_000


class Lanes:
    """Serves one worker's lanes, each on the thread that calls `serve`."""

    def __init__(
        self,
        store: RedisStore,
        worker: WorkerInfo,
        lease: float,
        is_draining: Callable[[], bool],
        code: WorkerCode,
        intake: Intake,
    ) -> None:
        self._code, self.intake = code, intake
        self.store, self.worker, self.lease, self.is_draining = store, worker, lease, is_draining
        self.leases = LeaseRenewer(store.link)
        self.values = ValueCache(lambda *it: retry_until_available(partial(store.values, *it)))
        self._batch_sizer = lru_cache(maxsize=32 * worker.slots)(lambda run, slot: BatchSizer())
        self._run_context = lru_cache(maxsize=32)(self._read_run_context)
        self._numbers = count()

    def serve(
        self, message: LaneMessage, slot: ProcessSlot, *, has_room: bool, goes_on: bool
    ) -> LaneMessage | None:
        """Run a run's ready tasks of one queue on a slot. Whatever goes wrong is only logged.

        Without room for the queue's tasks, the lane only closes, so that another is sent. With
        `goes_on`, it may return the next lane for the slot, which it took as it closed.
        """
        run, queue, sent_at, context = message
        store, name = self.store, f"{self.worker.id}.{os.getpid()}.{next(self._numbers)}"
        client = LaneClient(store, run, queue, sent_at, name, self.worker, self.lease)
        fields = about(run)
        try:
            client.goes_on = goes_on and queue in self.worker.queues
            source = _Lane(self, client, run, queue, has_room)
            run_context = self._run_context(run, context)
            fields = about(run, run_context.settings.name)
            client.code, sizer = self._code.for_lane(run_context), self._batch_sizer(run, id(slot))
            run_lane(run_context, source, self._code.slot_for(run_context, slot), sizer)
            # The coordinator sends another lane in place of one that had the wrong code.
            if source.answer == "outdated":
                self._run_context.cache_clear()
            elif source.answer == "mismatched":
                take_over = partial(self._code.take_over, run, with_priority(queue, 0), client.code)
                if not retry_until_available(take_over):
                    time.sleep(_GIVE_WAY_SECONDS)
                    self.intake.demote(queue)
            if source.has_declined:
                self.intake.demote(queue)
            return decode(client.next_message) if client.next_message else None
        except (NewerFormat, UnknownRun) as error:
            log.warning("%s", error, extra=fields)
        except PERMANENT_ERRORS as error:
            log.error("run %s is set aside as failed: %s", run, error, extra=fields)
            with suppress(*PERMANENT_ERRORS):
                retry_until_available(partial(store.set_aside, run, str(error)))
        except Exception:
            log.exception("a lane of run %s broke", run, extra=fields)
        finally:
            self.leases.held.pop(name, None)
        with suppress(*PERMANENT_ERRORS):
            retry_until_available(partial(store.presence.revoke, name, is_dead=True))
        self.intake.demote(queue)
        return None

    def _read_run_context(self, run: str, carried: str) -> RunContext:
        fetch = partial(self.values.get, run)
        return retry_until_available(partial(read_run_context, self.store, run, fetch, carried))


class _Lane:
    """The `TaskSource` of a slot, for as long as one lane lasts."""

    def __init__(
        self, lanes: Lanes, client: LaneClient, run: str, queue: str, has_room: bool
    ) -> None:
        self._lanes, self._client, self._run, self._queue = lanes, client, run, queue
        self._sub_queue, self._has_room = SubQueue.named(queue), has_room
        self._fetch = partial(lanes.values.get, run)
        self.queries = StateQueries(self._state_for, self._fetch)
        self.answer: Answer = "wait"
        """What Redis last said to a claim."""
        self._began = time.monotonic()
        self._lease = Lease()
        self._assignments: list[Assignment] = []
        self._specs: dict[str, TaskSpec] = {}
        self._state: StoredState | None = None
        self._rest = 0.0
        """How long to stay out of the way, after handing back what this worker cannot run."""

    @property
    def has_declined(self) -> bool:
        return self._rest > 0

    def cache(self) -> CacheStore:
        return self._lanes.store.cache

    def exchange(self, report: Report | None, sizer: BatchSizer) -> list[Assignment]:
        lanes, idle_since, wait = self._lanes, time.monotonic(), 0.0
        if report is not None:
            self._prepare(report)
        while True:
            now = time.monotonic()
            mode: ClaimMode = "yield" if now - self._began > _TURN_SECONDS else "stay"
            if lanes.is_draining() or self._rest or not self._has_room:
                mode, wait = "close", 0.0
            elif wait and now - idle_since > _LINGER_SECONDS:
                mode, wait = "last", 0.0
            answer, assignments = retry_until_available(
                partial(self._send, report, mode, sizer, wait)
            )
            if answer != "wait":
                break
            report, wait = None, _LINGER_SECONDS
        self._assignments, self.answer = assignments, answer
        self._fetch_specs(assignments)
        if not assignments and self._rest:
            time.sleep(self._rest)
        return assignments

    def report(self, report: Report) -> None:
        self._prepare(report)
        answer, _ = retry_until_available(partial(self._send, report, "keep", BatchSizer(), 0))
        self._lease.is_revoked |= answer != "kept"

    def refill(self, report: Report, wanted: Refill) -> list[Assignment]:
        self._prepare(report)
        if self._lanes.is_draining() or self._rest:
            wanted = wanted._replace(room=0)
        has_had_its_turn = time.monotonic() - self._began > _TURN_SECONDS
        mode: ClaimMode = "refill_or_yield" if has_had_its_turn else "refill"
        answer, assignments = retry_until_available(partial(self._send, report, mode, wanted, 0))
        self._lease.is_revoked |= answer == "revoked"
        self._fetch_specs(assignments)
        return assignments

    def reason_to_stop(self, assignment: Assignment) -> StopReason | None:
        lease, silence = self._lease, 0.0
        if assignment.fence:
            silence = (time.monotonic() - lease.renewed) / (self._lanes.lease * LEASES_WITH_LOCKS)
        if lease.is_revoked or silence > _KILL_AT:
            return "revoked"
        if silence > _TELL_AT:
            return "lease"
        return stop_by_run(assignment, lease.stop_level, self._client.clock_offset)

    def _send(
        self, report: Report | None, mode: ClaimMode, sizer: BatchSizer | Refill, wait: float
    ) -> tuple[Answer, list[Assignment]]:
        client, held, asked = self._client, self._lanes.leases.held, time.monotonic()
        client.rivals = self._lanes.intake.rivals(self._sub_queue)
        client.is_stopping = (
            self._lease.is_revoked
            or self._lease.stop_level > 0
            or any(it.outlook in ("cancelled", "timed_out") for it in self._assignments[:1])
        )
        if self._lease.is_revoked and report:  # It will be refused, so it need store nothing.
            report.shrink("its lease was revoked")
            report.logs = []
        try:
            answer, assignments = client.exchange(report, mode, sizer, wait)
        except StoreFull as error:
            self._lanes.store.pause(self._run, str(error))
            raise
        if mode in ("keep", "refill", "refill_or_yield"):
            return answer, assignments
        if assignments:
            self._lease = held[client.lane] = Lease(asked)
        else:
            held.pop(client.lane, None)
        return answer, assignments

    def _prepare(self, report: Report) -> None:
        """Put a report's times on Redis's clock, and hand back what other workers may run."""
        offset, unable = self._client.clock_offset, []
        if report.values:  # The tasks that take them may well run here next.
            small = {key: it for key, it in report.values.items() if is_small_value(key)}
            self._lanes.values.keep(self._run, small)
        for outcome in report.outcomes:
            outcome.started += offset
            outcome.finished += offset
            if outcome.ending == "unable":
                unable.append(outcome)
        for chunk in report.logs:
            chunk.marks = [(start, at + offset, stream) for start, at, stream in chunk.marks]
        for outcome in unable:
            if not self._is_unanimous(outcome.task):
                report.outcomes.remove(outcome)
                report.returned.append(outcome.task)

    def _is_unanimous(self, task: int) -> bool:
        """Decline a task, and return whether every worker of its queue has."""
        others = [
            worker.id
            for worker in retry_until_available(self._lanes.store.presence.membership).workers
            if worker.serves(self._queue)
            and not worker.is_draining
            and worker.format == self._lanes.worker.format
        ]
        first = self._assignments[0]  # It stands for any that joined it in a shared slot.
        assignment = next((it for it in self._assignments if it.task == task), first)
        spec, given = assignment.spec, [*(assignment.args or ()), *(assignment.inputs or ())]
        what = f"{spec.call} {given} {list(spec.env)} {spec.cwd} {spec.run_as} {spec.secrets}"
        what += f" {self._client.code.generation}"
        times, is_unanimous = retry_until_available(partial(self._client.decline, what, others))
        if not is_unanimous:
            self._rest = min(0.05 * times, 1.0)
        return is_unanimous

    def _fetch_specs(self, assignments: list[Assignment]) -> None:
        for assignment in assignments:
            if assignment.spec_key:
                assignment.spec, assignment.spec_key = self._spec(assignment.spec_key), None

    def _spec(self, key: str) -> TaskSpec:
        if key not in self._specs:
            self._specs = {key: msgspec.msgpack.decode(self._fetch([key])[0], type=TaskSpec)}
        return self._specs[key]

    @contextmanager
    def _state_for(self, task: int) -> Iterator[RunState]:
        """Yield a state in which a running task's ancestors are as they will stay."""
        source = _Patient(self._lanes.store)
        fresh, kept = StoredState.read(source, self._run, self._fetch), self._state
        node = kept and kept.retries == fresh.retries and kept.nodes.get(task)
        state = kept if kept and node and node.phase in ("offered", "running") else fresh
        worker, client = self._lanes.worker, self._client
        claim = Claim(client.lane, worker.name, worker.label, 0.0, client.code.fingerprint)
        client.chain.add_to(state, claim)
        try:
            yield state
        finally:
            is_reusable = len(state.nodes) <= _MOST_LOADED_TASKS and "column" not in vars(state)
            self._state = state if is_reusable else None


class _Patient:
    """A `RunSource` that waits out outages."""

    def __init__(self, store: RedisStore) -> None:
        self._store = store

    def checkpoint(self, run: str) -> tuple[bytes, bytes]:
        return retry_until_available(partial(self._store.checkpoint, run))

    def chunks(self, run: str, first: int, last: int) -> list[bytes]:
        return retry_until_available(partial(self._store.chunks, run, first, last))

    def phases(self, run: str) -> bytes:
        return retry_until_available(partial(self._store.phases, run))

    def values(self, run: str, keys: list[str]) -> list[bytes]:
        return retry_until_available(partial(self._store.values, run, keys))

    def objects(self, run: str) -> RunObjects:
        return RunObjects(partial(self.values, run))
