"""One run of a fleet, as its coordinator holds it: journal entries in, commits out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw

from dagexec.backends.fleet.coordinator.lane_counts import LaneCounts
from dagexec.backends.fleet.coordinator.stalls import Stalls
from dagexec.backends.fleet.redis.claims import MIDDLE_RANK
from dagexec.backends.fleet.redis.commits import Commit, Loads
from dagexec.engine.driver import RunDriver
from dagexec.engine.metrics import MetricsBuffer, tally_of_run
from dagexec.engine.observer import Observer
from dagexec.model.events import Event, StopRequested
from dagexec.model.graph import gc_paused
from dagexec.model.resources import QueueSlots
from dagexec.model.specs import Task, TaskSpec
from dagexec.records.codec import RunInfo, decode_journal, pack
from dagexec.records.signals import Notice, Signals
from dagexec.records.writer import RunWriter
from dagexec.scheduler.assignments import Assignment, Step
from dagexec.scheduler.commands import Commands, sub_queue_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import CODES, Phase

_NO_CAP = 2**31
_BLANK_SPEC = TaskSpec()
_SMALL_RUN = 5000
_FEW_BYTES = 256 * 1024
_CHAIN_BYTES = 96 * 1024
_DORMANT_SECONDS = 5.0
_QUIET_WHILE_OFFERING, _LONGEST_QUIET = 0.005, 0.1
_NEEDING_ATTENTION: tuple[Phase, ...] = ("offered", "locking", "backlogged", "throttled")


class FleetRun:
    """The `CommandExecutor` of a fleet, which gathers commands into a commit."""

    def __init__(
        self,
        info: RunInfo,
        writer: RunWriter,
        observer: Observer,
        metrics: MetricsBuffer,
        durations: Mapping[str, float],
        events_before: int,
    ) -> None:
        self.id, self.state, self.observer = info.id, writer.state, observer
        self._notices: list[Notice] = []
        self.driver = RunDriver(
            info,
            self.state,
            observer,
            writer,
            metrics,
            durations,
            chords=True,
            outbox=self._notices.extend,
        )
        self.lanes = LaneCounts(self.state.settings.lane_priority)
        self.stalls = Stalls(observer)
        self.tick_at: float | None = None
        """The time for which the coordinator has set a `Tick`."""
        self.inbox: list[bytes] = []
        """Journal entries that the next step acts on."""
        self.events_read, self.stepped_at = events_before, 0.0
        self.halt: StopRequested | None = None
        """What the last step's error handler asked for, which is journalled before its commit."""
        self._writer = writer
        self._commands = Commands()
        self._fields: dict[str, object] = {}
        self._spec_keys: dict[int, str | None] = {}
        self._wave_offered = 0
        self._trickles = self._has_lost_offers = self._suits_one_lane = False
        state = self.state
        self._may_fan_out = state.total > _SMALL_RUN or any(
            _may_be_costly(state.nodes[index].task) for index in range(state.declared)
        )

    @property
    def may_be_slow(self) -> bool:
        """Whether its next step could take long enough to delay other runs."""
        if self._may_fan_out or self.state.size > self.state.declared:
            return True
        is_by_key = any(not entry.startswith(_ARRAYS, 10) for entry in self.inbox)
        return is_by_key or sum(map(len, self.inbox)) > _FEW_BYTES

    def is_dormant(self, now: float) -> bool:
        """Whether nothing will happen to it for a while, unless somebody outside acts."""
        state = self.state
        if state.claims or self.lanes.ready or self.inbox or not state.released:
            return False
        if state.withdrawing or state.lacks_locks or state.gathering_since is not None:
            return False
        if self.tick_at is not None and self.tick_at < now + _DORMANT_SECONDS:
            return False
        has_timer = self.tick_at is not None or self.driver.scheduler.next_due is None
        return has_timer and not any(state.having(*_NEEDING_ATTENTION))

    def step(self, entries: list[bytes], slots: QueueSlots, now: float) -> Commit:
        """Act on journal entries, and return the commit that follows."""
        state, apply = self.state, self.driver.apply
        before = state.ending, state.retries
        with gc_paused():
            for at, event in decode_journal(entries, state.fetch):
                apply(at, event)
            if self._has_lost_offers:
                self._has_lost_offers = False
                self.driver.scheduler.offer_afresh()
            self.driver.act(self, now)
            commands = self._commands
            offers, offered_on = self._offers(commands.offers)
            lane, further = self.driver.scheduler.chains.further()
            steps = self._as_sent(further)
            changes = self._writer.changes()
        queues = self.lanes.queues_to_watch(offered_on, slots)
        most = 1 if self._suits_one_lane else state.concurrency or _NO_CAP
        fields = self._summary() | {f"width:{it}": min(slots.of(it) or 0, most) for it in queues}
        changed = {name: it for name, it in fields.items() if self._fields.get(name) != it}
        if quiet := self._quiet_seconds(now):
            changed["quiet_until"] = now + quiet
        self._fields, self.stepped_at = fields, now
        has_ended = state.ending is not None and before != (state.ending, state.retries)
        signals = Signals(self._notices[:], tally_of_run(state) if has_ended else None)
        self._notices.clear()
        return Commit(
            self.id,
            len(entries),
            state.stop_level,
            commands.withdraw,
            state.ending is not None,
            changed,
            changes,
            commands.lock_requests,
            offers,
            queues,
            signals,
            commands.releases,
            steps=(lane, pack(steps)) if steps else None,
        )

    def execute(self, commands: Commands, halt: StopRequested | None) -> Sequence[Event]:
        self._commands, self.halt = commands, halt
        return ()

    @property
    def has_asked_for_locks(self) -> bool:
        return bool(self._commands.lock_requests)

    @property
    def failures(self) -> list[Node]:
        """The tasks that failed for good in the last step."""
        return self._commands.failures

    def notice_lost_offers(self, loads: Loads) -> bool:
        """Whether Redis lacks offers that nobody claimed. The next step then makes them again."""
        state = self.state
        is_empty = not (loads.ready or loads.unread_events or state.lacks_locks)
        self._has_lost_offers = is_empty and CODES["offered"] in state.phases
        return self._has_lost_offers

    def _quiet_seconds(self, now: float) -> float:
        """Return how long lanes that find more work need not wake the coordinator.

        That is a fraction of the time for which their offers will last.
        """
        commands, loads = self._commands, self.lanes.loads.values()
        if not (loads and all(it.busy for it in loads)):
            return 0.0
        ready = min(it.ready for it in loads) - len(commands.started)
        taken = max(len(commands.settled), *(it.busy for it in loads))
        longest = _QUIET_WHILE_OFFERING if commands.offers else _LONGEST_QUIET
        return min(longest, (now - self.stepped_at) * ready / taken / 4) if ready > 4 * taken else 0

    def _offers(self, nodes: list[Node]) -> tuple[list[bytes], set[str]]:
        """Return offers as `lua/shared/ready.lua` describes them, and their queues."""
        state, score, scheduler = self.state, self.driver.score, self.driver.scheduler
        assignments = list(map(scheduler.assignment, nodes))
        self._add_chains(nodes, assignments)
        offers, queues = [], set()
        spec, spec_key, queue = None, None, ""
        for node, assignment in zip(nodes, assignments, strict=True):
            if assignment.spec is not spec or "{" in spec.queue:
                spec, queue = assignment.spec, sub_queue_of(state, node)
                spec_key = self._key_if_large(spec)
                queues.add(queue)
            if spec_key:
                assignment.spec, assignment.spec_key = _BLANK_SPEC, spec_key
            offers.append(pack((queue, MIDDLE_RANK + score(node), assignment)))
        if nodes:
            self._trickles, self._wave_offered = state.wave == self._wave_offered, state.wave
        return offers, queues

    def _add_chains(self, nodes: list[Node], assignments: list[Assignment]) -> None:
        """Have offers carry the steps that follow them: all together, or each by itself."""
        chains = self.driver.scheduler.chains
        self._suits_one_lane = chains.suit_one_lane(nodes, assignments, self._commands.settled)
        if self._suits_one_lane:
            assignments[0].steps = self._as_sent(chains.after_all(nodes, assignments))
        elif length := chains.length_for(len(nodes)):
            for node, first in zip(nodes, assignments, strict=True):
                first.steps = self._as_sent(chains.steps([node], [first], length))

    def _as_sent(self, steps: Iterator[Step]) -> list[Any] | None:
        """Return as many steps as may be sent at once, each already encoded."""
        sent, size, spec, key = [], 0, None, None
        for step in steps:
            for assignment in step.assignments:
                if assignment.spec is not spec:
                    key = self._key_if_large(spec := assignment.spec)
                if key:
                    assignment.spec, assignment.spec_key = _BLANK_SPEC, key
            if (size := size + len(packed := pack(step))) > _CHAIN_BYTES:
                break
            sent.append(Raw(packed))
        return sent or None

    def _key_if_large(self, spec: TaskSpec) -> str | None:
        if id(spec) not in self._spec_keys:
            ref = self._writer.values.shorten(pack(spec))
            self._spec_keys[id(spec)] = ref if isinstance(ref, str) else None
        return self._spec_keys[id(spec)]

    def _summary(self) -> dict[str, object]:
        state = self.state
        # Waiting for more is worth a lane's while only where work keeps coming. Without `linger`,
        # a lane claims no step of a chain either.
        expects_more = state.settings.mode == "eager" or (
            self._trickles and not state.gathering_since
        )
        total, done = state.listed_counts
        fields: dict[str, object] = {
            "status": state.status,
            "total": total,
            "done": done,
            "cap": state.concurrency or _NO_CAP,
            "deadline": state.deadline or 0,
            "linger": int(expects_more and state.unsettled > 1 and not state.halt),
        }
        if traceparent := self.driver.traceparent:
            fields["traceparent"] = traceparent
        return fields if state.finished is None else fields | {"finished": state.finished}


def _may_be_costly(task: Task) -> bool:
    """Whether deciding on a task can take long, as adding members or reading values can."""
    return task.for_each is not None or bool(task.spec.workflow or task.spec.only_if)


_ARRAYS = tuple(bytes([mark]) for mark in range(0x90, 0xA0))
"""How an event starts, after its entry's header and time, unless it is stored by key."""
