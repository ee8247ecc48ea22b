"""Telling a run's caller what is happening."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import iscoroutinefunction
from math import inf
from shlex import quote
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from dagexec.errors import UsageError
from dagexec.logs import about
from dagexec.model.durations import format_duration
from dagexec.model.events import Outcome, Progress, StopRequested, TaskError
from dagexec.model.resources import SLOTS, SubQueue, describe_queue, format_amounts
from dagexec.scheduler.ancestry import lineage
from dagexec.scheduler.commands import Commands, question_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import CODES, FINAL, HAS_MEMBERS, Final
from dagexec.scheduler.rules import dooms_run
from dagexec.scheduler.state import RunState

log = logging.getLogger("dagexec")

WarningKind: TypeAlias = Literal["slow", "unserved", "outage", "unattended"]


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run, as `on_event` receives it.

    A task is `started`, perhaps `retrying`, and at last `succeeded`, `failed`, `skipped` or
    `cancelled`. The rest are warnings, with a `message`: a `slow` task, an `unserved` queue, an
    `outage` of Redis, a run left `unattended` by any coordinator. A task that calls
    `ctx.progress` also has `progress` events, with its `(done, total)`. One that begins to wait
    for `approval` has its question as the `message`.
    """

    kind: Literal["started", "progress", "retrying", "approval", Final, WarningKind]
    run: str
    task: str | None = None
    attempt: int = 0
    error: TaskError | None = None
    message: str = ""
    progress: Progress | None = None


class Hooks(Struct, frozen=True):
    """A caller's callbacks. They are never called two at a time."""

    on_progress: Callable[[int, int], object] | None = None
    on_event: Callable[[Event], object] | None = None
    on_error: Callable[[str, TaskError], str | None] | None = None
    on_state: Callable[[str, RunState], object] | None = None
    """For displays: called often, with the run's id and a state that must not be kept."""

    def __post_init__(self) -> None:
        for hook in filter(None, (self.on_progress, self.on_event, self.on_error)):
            if iscoroutinefunction(hook):
                raise UsageError(f"a callback is never awaited, so {hook!r} must not be async")


class Observer:
    """Calls one run's hooks, and warns of slow tasks. A hook that raises is only logged.

    It tells each thing once, even if the run is read again or is driven by another process.
    """

    def __init__(self, run: str, hooks: Hooks) -> None:
        self.run = run
        self.workflow: str | None = None
        """Its name, once a driver has the run."""
        self.hooks = hooks
        self.has_hooks = hooks != _NO_HOOKS
        self._started: dict[int, int] = {}
        self._retried: dict[int, int] = {}
        """For a task, the last attempt of which that was told."""
        self._settled: bytearray | None = None
        """For each task, 1 if its outcome was told, or came before this observer."""
        self._retries = 0
        self._warned: set[tuple[int, int]] = set()
        self._progress = (0, 0)
        self._task_progress: dict[int, tuple[int, Progress]] = {}

    def begin_at(self, state: RunState) -> None:
        """Have all that happens after this state told, however late the run is first read."""
        self._settled, self._retries = state.phases.translate(_IS_SETTLED), state.retries
        if state.retries:
            self._retried = {it.index: it.attempts for it in state.in_order() if it.attempts}

    def catch_up(self, state: RunState) -> None:
        """Tell what a state that was read from the store shows to have happened since the last."""
        if not self.hooks.on_event:
            return
        settled = state.phases.translate(_IS_SETTLED)
        if self._settled is None or self._retries != state.retries:
            self._settled, self._retries = settled, state.retries
            self._tell_questions(state, state.having("awaiting"))
            return
        _safely(self.hooks.on_state, self.run, state)  # A display looks the events' tasks up in it.
        size = len(settled)
        new = int.from_bytes(settled, "little") & ~int.from_bytes(self._settled, "little")
        ended = (state.nodes[it.start()] for it in re.finditer(b"\1", new.to_bytes(size, "little")))
        news = Commands(settled=_members_first(state, list(ended)))
        moved = [*news.settled, *state.having("running", "delayed")]
        news.progressed, news.awaiting = moved, list(state.having("awaiting"))
        news.started = [node for node in moved if node.claim]
        news.retrying = [node for node in moved if node.history]
        self._tell_events(state, news)

    def tell(self, state: RunState, commands: Commands) -> None:
        """Tell what the scheduler has just decided."""
        hooks = self.hooks
        if hooks.on_event:
            self._tell_events(state, commands)
        progress = state.total - state.unsettled, state.total
        if hooks.on_progress and progress != self._progress and progress[0]:
            self._progress = progress
            _safely(hooks.on_progress, *progress)
        if hooks.on_state:
            _safely(hooks.on_state, self.run, state)

    def ask_error_handler(self, state: RunState, failures: list[Node]) -> StopRequested | None:
        """Ask `on_error` about failures. Where it has no answer, the workflow's policy holds."""
        request = None
        for node in failures:
            answer = _safely(self.hooks.on_error, node.task.id, node.error)
            if answer not in ("continue", "fail_fast"):
                if answer is not None:
                    log.error("on_error returned %r, not 'continue' or 'fail_fast'", answer)
                answer = state.settings.on_failure if dooms_run(state, node) else "continue"
            if answer == "fail_fast" and not (request or state.halt or state.ending):
                request = StopRequested("fail_fast", cause=node.task.id)
        return request

    def watch(self, state: RunState, now: float) -> None:
        """Warn once of each attempt that has outlasted its `warn_after`."""
        for node in state.running():
            limit, attempt = node.task.spec.warn_after, (node.index, node.attempts)
            is_slow = limit and node.claim and now - node.claim.at > limit
            if limit and is_slow and attempt not in self._warned:
                self._warned.add(attempt)
                message = f"task {node.task.id} has been running for over {format_duration(limit)}"
                self.warn("slow", message, node)
        if self.hooks.on_state:
            _safely(self.hooks.on_state, self.run, state)

    def warn(self, kind: WarningKind, message: str, node: Node | None = None) -> None:
        task, attempt = (node.task.id, node.attempts) if node else (None, 0)
        log.warning("run %s: %s", self.run, message, extra=about(self.run, self.workflow, task))
        _safely(self.hooks.on_event, Event(kind, self.run, task, attempt, message=message))

    def _tell_events(self, state: RunState, news: Commands) -> None:
        if self._settled is None or self._retries != state.retries:
            self._settled, self._retries = state.phases.translate(_IS_SETTLED), state.retries
            for node in news.settled:
                self._settled[node.index] = 0
        told = self._settled
        told += bytes(max(0, len(state.phases) - len(told)))
        retrying = {node.index: node for node in news.retrying}
        started = {node.index: node for node in news.started}
        for node in news.settled:  # First, since what has started may have waited for these.
            if retrying.pop(node.index, None):
                self._tell_retry(node)
            if started.pop(node.index, None):
                self._tell_start(node, node.attempts)
            if node.settled and not told[node.index]:
                told[node.index] = 1
                error = node.error if node.phase == "failed" else None
                self._emit(node.status, node, node.attempts, error)
        for node in retrying.values():
            self._tell_retry(node)
        for node in started.values():
            self._tell_start(node, node.attempts)
        self._tell_questions(state, news.awaiting)
        for node in news.progressed:
            self._tell_progress(node)

    def _tell_retry(self, node: Node) -> None:
        failed = _last_retried(node)
        if failed and self._retried.get(node.index, 0) < failed.attempt:
            self._retried[node.index] = failed.attempt
            self._tell_start(node, failed.attempt)
            self._emit("retrying", node, failed.attempt, failed.error)

    def _tell_start(self, node: Node, attempt: int) -> None:
        # A task that comes back from a batch unstarted is claimed a second time.
        if self._started.get(node.index, 0) < attempt:
            self._started[node.index] = attempt
            self._emit("started", node, attempt, None)

    def _tell_questions(self, state: RunState, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.phase == "awaiting" and self._started.get(node.index, 0) < node.attempts:
                self._started[node.index] = node.attempts
                question = question_of(state, node)
                event = Event("approval", self.run, node.task.id, node.attempts, message=question)
                _safely(self.hooks.on_event, event)

    def _tell_progress(self, node: Node) -> None:
        progress = node.claim.progress if node.claim and node.phase == "running" else None
        if progress and self._task_progress.get(node.index) != (node.attempts, progress):
            self._task_progress[node.index] = node.attempts, progress
            event = Event("progress", self.run, node.task.id, node.attempts, progress=progress)
            _safely(self.hooks.on_event, event)

    def _emit(self, kind: Any, node: Node, attempt: int, error: TaskError | None) -> None:
        _safely(self.hooks.on_event, Event(kind, self.run, node.task.id, attempt, error))


_NO_HOOKS = Hooks()
_IS_SETTLED = bytes(code % HAS_MEMBERS in map(CODES.get, FINAL) for code in range(256))


def describe_unserved(queue: str) -> str:
    """Say that a queue has no worker, and what to do."""
    command = f"dagexec worker {worker_options(queue)}"
    return f"no worker serves queue {describe_queue(queue)}; start one with: {command}"


def worker_options(name: str) -> str:
    """Return the options of a worker that would serve a queue or sub-queue."""
    queue, needs, _ = SubQueue.named(name)
    others = format_amounts({it: needs[it] for it in needs if it != SLOTS})
    options = {"-Q": quote(queue), "-c": needs.get(SLOTS), "--resources": others}
    return " ".join(f"{option} {value}" for option, value in options.items() if value)


def _members_first(state: RunState, nodes: list[Node]) -> list[Node]:
    """Put tasks in the order of declaration, but each after its members, as it settled."""
    if any(node.expansion for node in nodes):
        nodes.sort(key=lambda node: [inf, *(it.index for it in lineage(state, node))][::-1])
    return nodes


def _last_retried(node: Node) -> Outcome | None:
    """Return the latest attempt that failed or was lost, and was not the task's last."""
    if node.outcome and node.outcome.error and not node.settled:
        return node.outcome
    history = node.history
    was_retried = history and (
        history.failures or history.losses or history.runs_alone or history.per_slot
    )
    return history.earlier[-1][0] if history and was_retried and history.earlier else None


def _safely(hook: Callable[..., Any] | None, *arguments: object) -> Any:
    try:
        return hook(*arguments) if hook else None
    except (Exception, SystemExit):
        log.exception("a callback raised; the run goes on")
        return None
