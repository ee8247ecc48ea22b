"""What a lane reads and writes."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from dagexec.backends.fleet.redis import writes
from dagexec.backends.fleet.redis.link import Command
from dagexec.backends.fleet.redis.membership import WorkerInfo
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.backends.process.wire import take_frames
from dagexec.engine.batching import BatchSizer
from dagexec.engine.slot_loop import Refill
from dagexec.errors import StoreFull, StoreUnavailable
from dagexec.model import limits
from dagexec.model.events import Claimed, Outcome
from dagexec.model.refs import new_key
from dagexec.model.resources import with_priority
from dagexec.records.codec import (
    INLINE_BYTES,
    RUN_LOG_CUT,
    pack,
)
from dagexec.records.report import Report
from dagexec.scheduler.assignments import Assignment, Step
from dagexec.scheduler.chains import Chain
from dagexec.scheduler.ranking import best_score

ClaimMode: TypeAlias = Literal[
    "keep", "stay", "yield", "last", "close", "refill", "refill_or_yield"
]
Answer: TypeAlias = Literal[
    "claimed", "kept", "wait", "closed", "revoked", "outdated", "mismatched"
]

LEASES_WITH_LOCKS = 6
"""A lane that holds locks must kill its task before its lease ends, so it gets a longer one."""
MIDDLE_RANK = 2**63
"""Added to a score, so that ranks are all of one length and sort as their bytes do."""

_assignments = msgspec.msgpack.Decoder(list[Assignment])
_steps = msgspec.msgpack.Decoder(list[Step])
_CUT_MARK = pack(RUN_LOG_CUT)
_NOTHING, _SINGLY = Report(), BatchSizer()


class LaneCode(NamedTuple):
    """The code that a lane gives its tasks."""

    generation: int | None = None
    """The retry of the run that it is for; None for any."""
    fingerprint: str = ""
    build: str = ""
    """Empty if the run need not keep to one version on its account."""


class Rivals(NamedTuple):
    """The queues and sub-queues whose messages a lane gives its slot to."""

    higher: Sequence[str]
    """After any task."""
    equal: Sequence[str]
    """Once it has had its turn."""


class LaneClient:
    """One lane's side of `lua/exchange.lua`. A call that fails can be made again as it was."""

    def __init__(
        self,
        store: RedisStore,
        run: str,
        queue: str,
        sent_at: float,
        lane: str,
        worker: WorkerInfo,
        lease: float,
    ) -> None:
        self.lane = lane
        self.code = LaneCode()
        self.rivals = Rivals((), worker.queues)
        self.clock_offset = 0.0
        """What to add to this machine's time to get Redis's. It errs towards earlier."""
        self.is_stopping = False
        """The run is coming to its end, so its reports go through even if Redis is full."""
        self.chain = Chain()
        self.goes_on = False
        """As it closes, it takes the next message for its slot, if that is a plain lane's."""
        self.next_message = b""
        self._store, self._link = store, store.link
        self._run, self._worker, self._head = run, worker, (queue, sent_at)
        self._queue = with_priority(queue, 0)
        self._leases = b"%r" % lease, b"%r" % (lease * LEASES_WITH_LOCKS)
        self._turn = 1
        self._counted: set[str] = set()

    def exchange(
        self,
        report: Report | None,
        mode: ClaimMode,
        sizer: BatchSizer | Refill = _SINGLY,
        wait: float = 0,
    ) -> tuple[Answer, list[Assignment]]:
        """Record a report and ask for assignments, after waiting to be woken if asked to.

        A report that would take its run past its limit is shrunk first.
        """
        link, report = self._link, report or _NOTHING
        command = self._command(report, mode, sizer, counts=True)
        commands = [command] if command else []
        if self._turn == 1:
            commands.insert(0, ("HSET", link.key("heads"), *self._head))
        if wait:
            commands.insert(0, ("BLPOP", link.key("idle_lanes", self._run, self._queue), wait))
        reply: Any = link.send_each(commands)[-1] if command else [b"over"]
        if reply == [b"over"]:
            report.shrink(f"its value cannot be recorded: {self._store.limits.describe()}")
            (reply,) = link.send_each([self._command(report, mode, sizer, counts=False) or ()])
        if isinstance(reply, Exception):
            raise reply
        assignments = []
        if reply[0] == b"claimed":
            assignments = self._take(reply, report.outcomes)
        elif reply[0] == b"closed" and reply[1:]:
            self.next_message = reply[1]
        elif reply[0] == b"wait":
            self.chain.begin([])
        self._turn += 1
        return reply[0].decode(), assignments

    def _take(self, reply: list[Any], outcomes: list[Outcome]) -> list[Assignment]:
        """Return what a turn has claimed. The chain moves only once nothing more can fail."""
        _, claimed, seconds, microseconds, *further = reply
        self.clock_offset = int(seconds) + int(microseconds) / 1e6 - time.time()
        is_step = claimed == b"step"
        assignments = self.chain.upcoming if is_step else _assignments.decode(claimed)
        if assignments and _needs_replica(assignments[0]):
            self._link.send(self._link.replication())
        if is_step:
            steps = map(_steps.decode, take_frames(bytearray(*further)))
            self.chain.move_on(outcomes, chain.from_iterable(steps))
        else:
            self.chain.begin(assignments)
        return assignments

    def decline(self, what: str, others: list[str]) -> tuple[int, bool]:
        """Note that this worker cannot run something.

        Returns how often it has said so, and whether all the other given workers have too.
        """
        declined = self._link.key("declined", self._run)
        fields = [f"{worker} {what}" for worker in [self._worker.id, *others]]
        times, counts, _ = self._link.send(
            [
                ("HINCRBY", declined, fields[0], 1),
                ("HMGET", declined, *fields),
                ("EXPIRE", declined, 3600),
            ]
        )
        return times, all(counts)

    def _command(
        self, report: Report, mode: ClaimMode, sizer: BatchSizer | Refill, *, counts: bool
    ) -> Command | None:
        """Return a turn, having stored its large values; or None if they pass the run's limit."""
        outcomes, worker = report.outcomes, self._worker
        generation, fingerprint, build = self.code
        event = pack(reported) if (reported := report.as_event(self.lane)) else b""
        values, size = report.values, report.bytes_besides_values() if counts else 0
        step = self.chain.next_after(outcomes)
        if len(event) > INLINE_BYTES:
            key = new_key(event)
            values, event, step = values | {key: event}, pack(key), None
        if values and sum(map(len, values.values())) > INLINE_BYTES:
            if not self._upload(values, counts):
                return None
            values = {}
        size += sum(map(len, values.values())) if counts and values else 0
        limit = self._store.limits.run_bytes() if size or report.logs else 0
        heeded_cancel = "stopped" in [outcome.ending for outcome in outcomes]
        logs = [it for chunk in report.logs for it in (chunk.task, pack(chunk))]
        return self._link.script(
            "exchange",
            *(self._run, self._queue, self.lane, self._turn, worker.name, worker.label),
            *("" if generation is None else generation, fingerprint, build, worker.id),
            *(*self._leases, mode, *_wanted(sizer)),
            *(event, int(report.may_halt), int(heeded_cancel)),
            *(*self._asking_for(step, sizer), int(self.goes_on)),
            *(size, limit, 2 * len(values), *writes.flat(values.items())),
            *(min(limits.RUN_LOG_BYTES, limit // 4), _CUT_MARK, len(report.logs), *logs),
            *(len(self.rivals.higher), *self.rivals.higher, *self.rivals.equal),
            needs_room=bool(size or report.logs) and not self.is_stopping,
        )

    def _asking_for(
        self, step: Step | None, sizer: BatchSizer | Refill
    ) -> tuple[bytes, float, int]:
        """Return the arguments that claim a chain's next step, if it suits this lane."""
        if not (step and isinstance(sizer, BatchSizer) and sizer.would_take(step.assignments)):
            return b"", 0, 0
        tasks, worker = [it.task for it in step.assignments], self._worker
        claim = Claimed(self.lane, worker.name, tasks, worker.label, self.code.fingerprint)
        return pack(claim), step.deadline or 0, int(step.is_urgent)

    def _upload(self, values: dict[str, bytes], counts: bool) -> bool:
        """Store values a part at a time. Returns False if they pass the run's limit."""
        link, run, memory = self._link, self._run, self._store.limits
        size = sum(len(data) for key, data in values.items() if key not in self._counted)
        if size and counts:
            if memory.would_pass(run, size):
                return False
            if not self.is_stopping:
                memory.require_room(size)
            if link.run("write", run, size, memory.run_bytes(), 0) == b"over":
                return False
            self._counted = set(values)
        fields = writes.of_values(values)
        try:
            for part in writes.in_parts([("values", fields)]):
                arguments = writes.as_arguments(part)
                link.run("write", run, 0, 0, *arguments, needs_room=not self.is_stopping)
        except StoreFull:
            with suppress(StoreUnavailable):  # Half a value would only take others' room.
                own = [it for it in fields[::2] if it.partition("+")[0] in self._counted]
                link.call("HDEL", link.key("values", run), *own, "")
            raise
        return True


def _needs_replica(assignment: Assignment) -> bool:
    """Whether a task may be one that must not run twice. A spec stored by key is still unread."""
    return bool(assignment.fence or assignment.spec_key or assignment.spec.on_worker_lost == "fail")


def _wanted(sizer: BatchSizer | Refill) -> tuple[int, int, bytes]:
    """Return the arguments that say which offers a lane may take, and how many."""
    if isinstance(sizer, BatchSizer):
        return sizer.most, sizer.least, b"".join(sizer.quick_kinds)
    best_rank = pack(MIDDLE_RANK + best_score(sizer.first.spec.priority))
    return sizer.room, sizer.held, sizer.first.kind + best_rank
