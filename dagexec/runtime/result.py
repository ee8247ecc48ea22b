"""One task's result, as users see it."""

from collections.abc import Callable
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec

from dagexec.model.events import Progress, TaskError
from dagexec.model.refs import Fetch, Held
from dagexec.model.trees import is_tree
from dagexec.runtime.arguments import return_type
from dagexec.runtime.data import reading
from dagexec.runtime.functions import loaded_function
from dagexec.runtime.signatures import signature_of
from dagexec.runtime.task_view import TaskView
from dagexec.scheduler.phases import TaskStatus

T_co = TypeVar("T_co", covariant=True)

_UNREAD = object()
_NEVER_CONVERTED = (Any, int, str, bool)
_identity = attrgetter("id", "status", "attempts", "worker", "started", "finished", "error")


class ValueReader:
    """Reads a run's values as the types that their functions return."""

    def __init__(self, fetch: Fetch, find: Callable[[str], Any] = loaded_function) -> None:
        """A name comes from the store, so unless `find` is a worker's, it imports nothing."""
        self.fetch, self._find = fetch, find
        self._returns: dict[str, Any] = {}

    def read(self, view: TaskView) -> Any:
        """Return a task's value."""
        ref, call = view.value, view.call
        if ref is None or (type(ref) is Held and not ref.has_data):
            return ref and ref.value
        if type(call) is not str:
            returns = signature_of(call).returns if call else Any
        elif (returns := self._returns.get(call)) is None:
            returns = self._returns_of(call)
        if type(ref) is bytes and returns in _NEVER_CONVERTED and not is_tree(ref):
            return msgspec.json.decode(ref)
        return reading.read_as_returned(ref, returns, self.fetch)

    def read_item(self, view: TaskView) -> Any:
        """Return what an item was made from."""
        return reading.read_as_returned(view.item, Any, self.fetch)

    def _returns_of(self, call: str) -> Any:
        found: dict[str, Any] = {}
        returns = return_type(call, lambda name: found.setdefault(name, self._find(name)))
        if all(found.values()):  # Or its module may yet be imported.
            self._returns[call] = returns
        return returns


class TaskResult(Generic[T_co]):
    """How a task ended, or how it stands so far. It is immutable."""

    __slots__ = ("_reader", "_value", "_view")

    def __init__(self, view: TaskView, reader: ValueReader) -> None:
        self._view, self._reader = view, reader
        self._value: Any = _UNREAD

    def __repr__(self) -> str:
        because = self.skipped_because and f"because of {self.skipped_because!r}"
        cause = self.error or because or self.skip_reason
        return f"<TaskResult {self.id!r}: {self.status}{f', {cause}' if cause else ''}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskResult) and _identity(self._view) == _identity(other._view)

    def __hash__(self) -> int:
        return hash(_identity(self._view))

    @property
    def id(self) -> str:
        """The task's id."""
        return self._view.id

    @property
    def status(self) -> TaskStatus:
        """`pending` or `running`; then `succeeded`, `failed`, `skipped` or `cancelled`."""
        return self._view.status

    @property
    def ok(self) -> bool:
        """Whether it succeeded."""
        return self._view.status == "succeeded"

    @property
    def cached(self) -> bool:
        """Whether it reused an earlier success, and so did not run; for a fan-out, every item."""
        return self._view.cached

    @property
    def attempts(self) -> int:
        """How often it was started."""
        return self._view.attempts

    @property
    def wave(self) -> int:
        """One more than the highest wave of its prerequisites."""
        return self._view.wave

    @property
    def worker(self) -> str | None:
        """The worker that ran its last attempt."""
        return self._view.worker

    @property
    def label(self) -> str | None:
        """That worker's `--label`."""
        return self._view.label

    @property
    def code(self) -> str | None:
        """The fingerprint of the code that its last attempt ran, in a recorded run."""
        return self._view.code

    @property
    def progress(self) -> Progress | None:
        """While it runs, the `(done, total)` that it last gave to `ctx.progress`."""
        return self._view.progress

    @property
    def started(self) -> datetime | None:
        """When its last attempt, or the first of its members, started."""
        return moment(self._view.started)

    @property
    def finished(self) -> datetime | None:
        """When its last attempt, or the last of its members, ended."""
        return moment(self._view.finished)

    @property
    def skipped_because(self) -> str | None:
        """The failed ancestor that kept it from running."""
        return self._view.skipped_because

    @property
    def skip_reason(self) -> str | None:
        """Why it was skipped, if that was by `only_if`, by `Skip`, or after a task that was."""
        return self._view.skip_reason

    @property
    def error(self) -> TaskError | None:
        """Why its last attempt failed."""
        return self._view.error

    @property
    def value(self) -> T_co:
        """What it returned, or None unless it succeeded. A large value is read on first use."""
        if self._value is _UNREAD:
            self._value = self._reader.read(self._view)
        value: T_co = self._value
        return value

    @property
    def item(self) -> Any:
        """For an item of a fan-out, what it was made from."""
        return self._reader.read_item(self._view)


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
