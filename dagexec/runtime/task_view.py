"""Where one task stands, in a form that can be sent to another process."""

from typing import Any

from msgspec import Struct

from dagexec.model.events import Progress, TaskError
from dagexec.model.refs import Ref
from dagexec.scheduler.inputs import call_of, item_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import CODES, FINAL, TaskStatus
from dagexec.scheduler.rules import skipped_because
from dagexec.scheduler.state import RunState

_LOADED_ITEMS = 4096


class TaskView(Struct, array_like=True, gc=False):
    """All that users may read of a task."""

    id: str
    status: TaskStatus
    attempts: int
    wave: int
    worker: str | None
    label: str | None
    started: float | None
    finished: float | None
    skipped_because: str | None
    error: TaskError | None
    value: Ref
    is_item: bool
    item: Ref
    call: Any
    """Its function or that function's name, for the annotation of its value."""
    code: str | None = None
    progress: Progress | None = None
    cached: bool = False
    skip_reason: str | None = None


def view_of(state: RunState, node: Node, *, with_value: bool = True) -> TaskView:
    """Return a task's view. A fan-out's value is costly, since it loads all of its items."""
    outcome, claim, phase, members = node.outcome, node.claim, node.phase, node.expansion
    started = finished = worker = label = None
    if claim is not None:
        worker, label = claim.worker, claim.label or None
        if phase == "running":
            started = claim.at
        elif outcome is not None:
            started, finished = outcome.started, outcome.finished
    elif node.task.spec.approval is not None and node.history and node.history.since:
        started, finished = node.history.since, outcome.finished if outcome else None
    if members and members.started and members.finished:
        started = min(started or members.started, members.started)
        finished = max(finished or members.finished, members.finished)
    task, is_settled, has_succeeded = node.task, phase in FINAL, phase == "succeeded"
    view = TaskView(
        task.id,
        phase if is_settled else node.status,  # type: ignore[arg-type]
        node.attempts,
        node.wave,
        worker,
        label,
        started,
        finished if is_settled else None,
        skipped_because(state, node) if phase == "skipped" else None,
        None if has_succeeded or phase == "skipped" else node.error,
        state.value(node) if has_succeeded and with_value else None,
        node.is_item,
        item_of(state, node) if node.is_item else None,
        call_of(state, task.spec) if task.spec.workflow else task.spec.call,
        (claim and claim.code) or None,
        claim.progress if claim and phase == "running" else None,
        False,
        node.skip_reason,
    )
    if has_succeeded and task.spec.cache:
        view.cached = node.is_cached or _has_only_cached_items(state, node, with_value)
    return view


def _has_only_cached_items(state: RunState, node: Node, may_load: bool) -> bool:
    if not (node.expansion and node.task.for_each is not None):
        return False
    items = node.expansion.members
    if len(items) > _LOADED_ITEMS and not may_load:  # Only a run that is all cached shows it then.
        return state.cached == state.phases.count(CODES["succeeded"])
    return bool(items) and all(state.nodes[index].is_cached for index in items)
