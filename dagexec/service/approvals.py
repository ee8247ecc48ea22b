"""Approving and rejecting the tasks that wait for that."""

import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from dagexec.errors import DagexecError, Fault, UsageError
from dagexec.model import limits
from dagexec.model.events import Answered
from dagexec.model.params import resolve
from dagexec.model.wording import some
from dagexec.records.codec import Action, RunInfo
from dagexec.records.reader import RunReader
from dagexec.records.store import ReadableStore
from dagexec.scheduler.commands import question_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState
from dagexec.service.why import command_to_approve

if TYPE_CHECKING:
    from dagexec.backends.fleet.redis.store import RedisStore
    from dagexec.backends.local.sqlite.store import SqliteStore

_PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.01
_NAMED = 5
_PARAMS_BYTES = 16 * 1024
_SEARCHED_RUNS = 20
_LARGEST_SEARCHED = 10_000


class Answer(Struct, frozen=True):
    """What became of an approval or a rejection."""

    task: str
    has_taken_effect: bool
    """If not, it is stored, and takes effect when a coordinator next acts on the run."""


def answer(
    store: "RedisStore | SqliteStore",
    run: str,
    task: str | None,
    user: str,
    *,
    approves: bool,
    note: str | None,
    params: Mapping[str, Any] | None = None,
) -> Answer:
    """Answer a task, or the only one that waits. Raises `UsageError` unless this answer counts."""
    check_note(note)
    reader = RunReader(store, run)
    node = _only_waiting(reader.state) if task is None else reader.state.find(task)
    if node.phase != "awaiting":
        raise UsageError(_why_not(reader.state, node))
    event = Answered(node.index, node.attempts, approves, user, note or None)
    event.params = _checked(node, params) if params else b""
    store.post_answer(run, event)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (is_open := _is_open(node, event)) and reader.info.is_live:
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
        node = reader.refresh().nodes[node.index]
    if is_open:
        posted = (it for it in store.posted_answers(run) if _is_open(node, it))
        if (first := next(posted, event)) != event:
            raise UsageError(_already_answered(node, first))
    elif not _has_counted(node, event):
        raise UsageError(_why_not(reader.state, node))
    store.record_action(run, action_of(event, node.task.id))
    return Answer(node.task.id, not is_open)


def open_questions(store: ReadableStore, runs: Iterable[RunInfo]) -> dict[str, tuple[str, str]]:
    """Return, for each of some runs that waits for approval, a question and how to approve it.

    Each costs a read, so only the first few that are under way are looked at, and no large one.
    """
    found = {}
    under_way = (it for it in runs if it.finished is None and it.total <= _LARGEST_SEARCHED)
    for info in islice(under_way, _SEARCHED_RUNS):
        with suppress(DagexecError, ValueError):  # A list must outlast a run that is damaged.
            state = RunReader(store, info.id).state
            if node := next(state.having("awaiting"), None):
                found[info.id] = question_of(state, node), command_to_approve(info.id, node)
    return found


def action_of(event: Answered, task: str) -> Action:
    """Return an answer as a run's record of who did what has it."""
    return Action("approved" if event.approves else "rejected", event.user, 0.0, task, event.note)


def check_note(note: str | None) -> None:
    """Raise `UsageError` for a note that cannot be kept."""
    if note and len(note) > limits.NOTE_LENGTH:
        raise UsageError(f"a note has at most {limits.NOTE_LENGTH:,} characters")
    if note and note.encode(errors="ignore").decode() != note:
        raise UsageError("a note must be valid UTF-8")


def _checked(node: Node, params: Mapping[str, Any]) -> bytes:
    declared, faults = node.task.spec.params, list[Fault]()
    for name in params.keys() - declared.keys():
        known = f"it has {some(list(declared), _NAMED)}" if declared else "it has none"
        raise UsageError(f"{node.task.id!r} has no param {name!r:.80}; {known}")
    chosen = json.dumps(resolve(declared, params, faults)).encode()
    if faults:
        raise UsageError(f"param {faults[0].path[-1]!r} {faults[0].message.partition('; give')[0]}")
    if len(chosen) > _PARAMS_BYTES:
        raise UsageError(f"an approval's params take at most {_PARAMS_BYTES:,} bytes")
    return chosen


def _is_open(node: Node, event: Answered) -> bool:
    return node.phase == "awaiting" and (node.index, node.attempts) == (event.task, event.attempt)


def _has_counted(node: Node, event: Answered) -> bool:
    return node.history is not None and node.history.answer == event


def _only_waiting(state: RunState) -> Node:
    waiting = list(islice(state.having("awaiting"), 2))
    if len(waiting) != 1:
        raise UsageError(f"name the task; {_waiting(state)}" if waiting else _waiting(state))
    return waiting[0]


def _waiting(state: RunState) -> str:
    ids = [node.task.id for node in islice(state.having("awaiting"), _NAMED + 1)]
    if not ids:
        return "no task of this run waits for approval"
    return f"waiting for approval: {', '.join(ids[:_NAMED])}{', and more' * (len(ids) > _NAMED)}"


def _already_answered(node: Node, earlier: Answered) -> str:
    task = node.task.id
    return f"{task!r} was already {action_of(earlier, task).action} by {earlier.user}"


def _why_not(state: RunState, node: Node) -> str:
    name, earlier = repr(node.task.id), node.history and node.history.answer
    if node.task.spec.approval is None or node.task.for_each is not None:
        return f"{name} is not an approval; {_waiting(state)}"
    if earlier:
        return _already_answered(node, earlier)
    if node.settled:
        return f"{name} no longer waits for approval: {node.error or f'it was {node.status}'}"
    return f"{name} does not wait for approval yet; `dagexec why` says what it waits for"
