"""One task's result, as users see it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from msgspec import Struct

from dagexec.attempt import values
from dagexec.attempt.functions import find_function
from dagexec.graph.refs import Held, Ref
from dagexec.schedule.events import TaskError
from dagexec.schedule.families import item_of
from dagexec.schedule.state import Node, RunState, TaskStatus

T_co = TypeVar("T_co", covariant=True)


class Facts(Struct, array_like=True, gc=False):
    """Where a task stands, in a form that can be sent to another process."""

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


def facts_of(state: RunState, node: Node) -> Facts:
    outcome, claim = node.outcome, node.claim
    started = finished = None
    if node.phase == "running":
        started = node.claimed_at
    elif outcome is not None and claim is not None:
        started, finished = outcome.started, outcome.finished
    if node.family is not None:
        ended = [each.outcome for each in state.in_order([node]) if each.outcome and each.claim]
        started = min((each.started for each in ended), default=None)
        finished = max((each.finished for each in ended), default=None)
    return Facts(
        node.task.id,
        node.status,
        node.attempts,
        node.wave,
        claim.worker if claim else None,
        (claim.label or None) if claim else None,
        started,
        finished if node.settled else None,
        skipped_because(state, node),
        node.error if node.phase not in ("succeeded", "skipped") else None,
        state.value(node),
        node.is_item,
        item_of(state, node) if node.is_item else None,
        node.task.recipe.call,
    )


def skipped_because(state: RunState, node: Node) -> str | None:
    """The failed task that caused a skip. A rollback that was not needed has none."""
    if node.phase != "skipped" or (node.cleanup and node.task.recipe.when == "failure"):
        return None
    return node.blocked_by or (state.halt_cause if state.halt == "fail_fast" else None)


@dataclass(frozen=True)
class TaskResult(Generic[T_co]):
    """How a task ended, or how it stands so far."""

    id: str
    status: TaskStatus
    attempts: int
    wave: int
    worker: str | None
    label: str | None
    """The `--label` of the worker that ran its last attempt."""
    started: datetime | None
    finished: datetime | None
    skipped_because: str | None
    """The failed ancestor that kept it from running."""
    error: TaskError | None
    _facts: Facts = field(repr=False, compare=False)
    _fetch: values.Fetch = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether it succeeded."""
        return self.status == "succeeded"

    @cached_property
    def value(self) -> T_co:
        """What it returned, or None unless it succeeded. A large value is read on first use."""
        facts = self._facts
        if facts.value is None:
            return cast(T_co, None)
        loaded = values.load(facts.value, self._fetch)
        if isinstance(loaded, Held):
            return cast(T_co, loaded.value)
        try:
            returns = _returns(facts.call)
            annotation = list[returns | None] if isinstance(facts.value, list) else returns  # type: ignore[valid-type]
            return cast(T_co, values.decode(loaded, Any if returns is Any else annotation))
        except Exception:  # The function is not importable here, or has changed since.
            return cast(T_co, values.decode(loaded))

    @cached_property
    def item(self) -> Any:
        """For an item of a fan-out, what it was made from."""
        return values.as_object(values.load(self._facts.item, self._fetch))


def task_result(facts: Facts, fetch: values.Fetch) -> TaskResult[Any]:
    return TaskResult(
        facts.id,
        facts.status,
        facts.attempts,
        facts.wave,
        facts.worker,
        facts.label,
        moment(facts.started),
        moment(facts.finished),
        facts.skipped_because,
        facts.error,
        facts,
        fetch,
    )


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _returns(call: Any) -> Any:
    import sys

    from dagexec.attempt.signatures import signature_of

    if isinstance(call, str):
        # A name comes from the store, so reading a value must never import it.
        module, _, path = call.partition(":")
        main = sys.modules["__main__"]
        if module not in sys.modules and not hasattr(main, path):
            return Any
        call = find_function(call if module in sys.modules else f"__main__:{path}")
    return Any if call is None else signature_of(call).returns
