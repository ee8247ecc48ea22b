"""What an unfinished task is waiting for, in words."""

import shlex
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Protocol

from msgspec.structs import asdict

from dagexec.engine.backend import Conditions
from dagexec.model.durations import format_duration
from dagexec.model.events import WHOLE_RUN
from dagexec.model.params import as_texts
from dagexec.model.refs import Held, as_text
from dagexec.model.resources import describe_queue, format_amounts, plain_queue
from dagexec.model.specs import takes_locks
from dagexec.records.codec import RunInfo
from dagexec.records.pages import PAGE
from dagexec.records.reader import RunReader
from dagexec.records.store import ReadableStore
from dagexec.runtime import progress
from dagexec.scheduler.commands import question_of, rates_of, sub_queue_of
from dagexec.scheduler.locks import LockRequest, LockTable, request_id
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import CODES, FINAL, PHASES, SETTLED_CODES
from dagexec.scheduler.rules import MOST_LOCK_REQUESTS, concurrency_of, name_of_members, parent_of
from dagexec.scheduler.state import RunState
from dagexec.service import listing
from dagexec.service.items import item_label
from dagexec.service.per_slot_hints import could_share

_SEARCHED = 10_000
"""How many of a task's prerequisites are looked through for some to name."""
_NAMED = 3
_WAITS_SHOWN = 8
_SAMPLED_PAGES = 3
_NO_CAUSE = {*FINAL, "dropped", "waiting", "expanded", "running", "awaiting"}
"""Tasks in these phases wait for nothing, only for other tasks, or for an approval of their own."""


class Wait(NamedTuple):
    """One thing that a run waits for."""

    why: str
    tasks: list[str]
    """A few of those that wait for it."""
    items_text: list[str | None]
    """The item that each of those is, or is within."""
    has_more: bool
    blocked: bool
    """It lasts until somebody acts."""


class Observable(Protocol):
    """A backend, or a service in front of one."""

    @property
    def store(self) -> ReadableStore: ...

    def conditions(self, info: RunInfo) -> Conditions: ...


def lock_table(store: ReadableStore) -> LockTable:
    """Read every lock request of every run."""
    table = LockTable()
    for request in store.locks.changes(None).requests.values():
        if request is not None:
            table.put(request)
    return table


def describe_wait(table: LockTable, request: LockRequest) -> str:
    """Say why a request has not been granted."""
    if request.state == "asleep":
        return "is set aside, since no worker or coordinator is there to use it"
    obstacle = table.obstacle(request) if request.state == "waiting" else None
    if obstacle is None:
        return "is being granted its locks"
    who = f"{'held by' if obstacle.first.holds else 'behind'} {obstacle.first}"
    others = f", with {obstacle.ahead - 1:,} more ahead of it" if obstacle.ahead > 1 else ""
    return f"waits for {obstacle.kind} {obstacle.name}, {who}{others}"


def lock_wait(store: ReadableStore, run: str, state: RunState) -> str | None:
    """Say what the first of a run's waiting requests waits for, if it has any."""
    if not takes_locks(state.settings) and not state.lock_requests:
        return None
    table = lock_table(store)
    for request in table.requests.values():
        if request.run == run and request.state == "waiting":
            return f"{request.name or 'the run'} {describe_wait(table, request)}"
    return None


def command_to_approve(run: str, node: Node) -> str:
    """Return the command that approves a task, with the default of each param that it takes."""
    defaults = as_texts({name: param.default for name, param in node.task.spec.params.items()})
    options = [word for name, text in defaults.items() for word in ("-p", f"{name}={text}")]
    return shlex.join(["dagexec", "approve", run, node.task.id, *options])


def not_ready(node: Node) -> str:
    """Say how often a poll has found that it must wait, and what it saw last."""
    note, tries = node.outcome and node.outcome.note, node.past.waits
    return (
        f"not ready after {tries:,} {'try' if tries == 1 else 'tries'}{f': {note}' if note else ''}"
    )


class Explainer:
    """Looks at the fleet once, however many tasks it explains."""

    def __init__(self, backend: Observable, reader: RunReader) -> None:
        self._backend, self._info, self._state = backend, reader.info, reader.state

    def explain(self, node: Node) -> str:
        """Say what an unfinished task is waiting for."""
        reason, run = self._own_reason(node), self._info.id
        if paused := [it for it, kind in self._conditions.obstacles.items() if kind == "outage"]:
            return f"{reason}; {paused[0]}"
        other_formats = [
            it for it, kind in self._conditions.obstacles.items() if kind == "unserved"
        ]
        if other_formats and reason.startswith(("waits for a worker", "waits for a free slot")):
            reason += f"; {other_formats[0]}"
        if self._info.is_live:
            return reason
        if self._info.needs_retry:
            return f"its run was interrupted; resume it with: dagexec retry {run}"
        return f"{reason}; no coordinator has its run (dagexec coordinator)"

    @property
    def now(self) -> float:
        """The time by the store's clock."""
        return self._conditions.now

    def obstacles(self) -> list[str]:
        """Say what keeps the whole run from going on, or from being cancelled."""
        info = self._info
        if info.finished is not None:
            return []
        if info.needs_retry:
            ways = f"resume it with `dagexec retry {info.id}`, or end it with `dagexec cancel`"
            return [f"the run's process is gone, so nothing here can finish it; {ways}"]
        found = self._conditions.obstacles
        unattended = "; until then the run can neither go on nor finish being cancelled"
        return [text + unattended * (kind == "unattended") for text, kind in found.items()]

    def waits(self) -> list[Wait]:
        """Say what the run waits for besides running tasks and approvals, from a sample."""
        state = self._state
        if state.ending or self._info.needs_retry:
            return []
        nodes = [
            it for phase in PHASES if phase not in _NO_CAUSE for it in self._sample(CODES[phase])
        ]
        if not (nodes or CODES["running"] in state.phases or CODES["awaiting"] in state.phases):
            nodes = [it for it in self._sample(CODES["waiting"]) if not it.waiting][:_NAMED]
        by_reason: dict[str, list[Node]] = {}
        for node in nodes:
            if not node.settled:
                by_reason.setdefault(self._own_reason(node), []).append(node)
        reasons = sorted(by_reason.items(), key=lambda it: not self._is_blocked(it[1][0]))
        return [
            Wait(
                why,
                [it.task.id for it in waiting[:_NAMED]],
                [item_label(state, it) for it in waiting[:_NAMED]],
                len(waiting) > _NAMED,
                self._is_blocked(waiting[0]),
            )
            for why, waiting in reasons[:_WAITS_SHOWN]
        ]

    def approval(self, node: Node) -> dict[str, Any]:
        """Describe what a task that waits for approval asks, and how long it will wait."""
        ends = node.past.retry_at
        left = max(0.0, ends - self.now) if ends else None
        params = {
            name: asdict(it)
            | {
                "default_text": as_text(Held(it.default)),
                "choices_text": it.choices and [as_text(Held(choice)) for choice in it.choices],
            }
            for name, it in node.task.spec.params.items()
        }
        return {"prompt": question_of(self._state, node), "seconds_left": left, "params": params}

    def _sample(self, code: int) -> list[Node]:
        """Return some of the tasks with a phase's code, from its first pages and its last."""
        state = self._state
        if code not in state.phases:
            return []
        mask = listing.with_codes(state.phases, [code])
        pages = {*islice(listing.pages_of(mask), _SAMPLED_PAGES - 1), mask.rfind(1) // PAGE}
        spans = (range(page * PAGE, (page + 1) * PAGE) for page in sorted(pages))
        return [state.nodes[it] for span in spans for it in islice(listing.chosen(mask, span), 100)]

    def _is_blocked(self, node: Node) -> bool:
        served = self._conditions.queues
        is_ready = node.phase in ("offered", "locking") and node.sub_workflow is None
        if not is_ready or served is None:
            return False
        queue = sub_queue_of(self._state, node)
        return self._conditions.is_unserved(queue) or plain_queue(queue) in self._conditions.pauses

    @cached_property
    def _conditions(self) -> Conditions:
        return self._backend.conditions(self._info)

    @cached_property
    def _table(self) -> LockTable:
        return lock_table(self._backend.store)

    def _own_reason(self, node: Node) -> str:
        state, now = self._state, self._conditions.now
        if takes_locks(state.settings) and state.fence is None and node.phase != "running":
            return f"its run {self._lock_wait(WHOLE_RUN)}"
        if node.phase == "running" and node.claim:
            claim = node.claim
            so_far = f", {progress.describe(claim.progress)}" if claim.progress else ""
            so_far += f"; waits for {claim.waits_for}" if claim.waits_for else ""
            return f"running on {claim.worker} for {self._span(now - claim.at)}{so_far}"
        if node.phase == "awaiting":
            return self._approval_wait(node)
        if node.phase == "delayed":
            return self._delay(node)
        if node.phase == "throttled":
            pools = ", ".join(rate.pool for rate in rates_of(state, node) or ())
            return f"waits for the rate of pool {pools}"
        if node.phase == "expanded" and node.expansion and node.expansion.unsettled:
            return f"waits for {node.expansion.unsettled:,} of its {name_of_members(node)}"
        if node.phase == "held":
            serial, items = node.task.spec.serial, parent_of(state, node).expansion
            if serial and items and node.index >= items.batch_end(serial):
                return f"waits for the items before it, which go {serial:,} at a time"
            return f"waits for its fan-out's concurrency of {concurrency_of(node):,}"
        if node.phase == "backlogged":
            return f"waits to ask for its locks, behind {MOST_LOCK_REQUESTS:,} tasks of its run"
        if node.phase in ("offered", "locking"):
            return self._ready_reason(node)
        if prerequisites := self._unsettled_prerequisites(node):
            return f"waits for prerequisite {prerequisites}"
        needs_a_slot = node.task.for_each is None and (node.task.spec.run or node.task.spec.call)
        if not state.begun and needs_a_slot:
            return self._ready_reason(node)
        if not state.begun:
            return "waits for its run to begin"
        if node.wave > state.wave:
            return f"waits at the wave barrier: it is in wave {node.wave}, the run in {state.wave}"
        return "waits for the task that it belongs to"

    def _approval_wait(self, node: Node) -> str:
        asked = self.approval(node)
        limit = (
            "" if asked["seconds_left"] is None else f" {self._span(asked['seconds_left'])} more"
        )
        command = command_to_approve(self._info.id, node)
        return f"waits{limit} for approval: {' '.join(asked['prompt'].split())} ({command})"

    def _delay(self, node: Node) -> str:
        left = self._span(node.past.retry_at - self.now)
        if node.outcome is None and node.error is None:
            return f"waits {left} more of its delay"
        if node.outcome is None or node.outcome.ending != "later":
            return f"waits {left} more to retry, after: {node.error}"
        return f"waits {left} more to try again; {not_ready(node)}"

    def _unsettled_prerequisites(self, node: Node) -> str:
        state = self._state
        parents = islice(node.parents, _SEARCHED)
        known = len(state.phases)  # A task's page may be ahead of these, and name newer tasks.
        found = [it for it in parents if it >= known or state.phases[it] not in SETTLED_CODES]
        named = [state.nodes[index].task.id for index in found[:_NAMED]]
        more = (len(found) if len(node.parents) <= _SEARCHED else node.waiting) - len(named)
        if not named:
            return f"tasks, {more:,} of them" if more else ""
        return ", ".join(named) + (f" and {more:,} more" if more else "")

    def _ready_reason(self, node: Node) -> str:
        if node.sub_workflow:  # It needs no worker.
            return self._lock_wait(node.index)
        state, queue = self._state, sub_queue_of(self._state, node)
        served = self._conditions.queues
        if pause := self._conditions.pauses.get(plain_queue(queue)):
            return f"waits because {pause}"
        if self._conditions.is_unserved(queue):
            return f"waits for a worker: none serves queue {describe_queue(queue)}"
        if node.phase != "offered" and takes_locks(node.task.spec):
            return self._lock_wait(node.index)
        if state.concurrency and state.attempts_at_once() >= state.concurrency:
            return f"waits for the run's concurrency cap of {state.concurrency}"
        if needs := node.task.spec.resources:
            where = "" if served is None else f" on one worker of queue {plain_queue(queue)!r}"
            return f"waits for {format_amounts(needs)} to be free{where}"
        where = f" on queue {queue!r}" if served is not None else ""
        hint = "; it is async, so per_slot would let many share one" * could_share(state, node)
        return f"waits for a free slot{where}{hint}"

    def _lock_wait(self, task: int) -> str:
        request = self._table.requests.get(request_id(self._info.id, task))
        return describe_wait(self._table, request) if request else "is about to ask for its locks"

    @staticmethod
    def _span(seconds: float) -> str:
        return format_duration(max(0.0, seconds))
