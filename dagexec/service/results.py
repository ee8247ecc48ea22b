"""`RunResult`: how a run ended."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from datetime import datetime
from types import MappingProxyType
from typing import Any, NamedTuple, Self, TypeVar, overload

from dagexec.errors import RunFailed
from dagexec.model.params import as_objects
from dagexec.model.refs import Held, Ref
from dagexec.model.specs import Handle, Mode
from dagexec.model.trees import is_tree
from dagexec.records.codec import RunInfo
from dagexec.runtime.result import TaskResult, moment
from dagexec.runtime.task_view import view_of
from dagexec.scheduler.state import RunState, RunStatus
from dagexec.service.read_ahead import ReadAhead
from dagexec.service.report import encode_run

T = TypeVar("T")


class Wave(NamedTuple):
    """The tasks that were released together."""

    tasks: tuple[str, ...]
    settled_by: str | None
    """`chord` or `coordinator`; None until it has settled."""


class RunResult(Mapping[str, TaskResult[Any]]):
    """An immutable mapping from each task's id to its `TaskResult`, in the order of declaration."""

    __slots__ = ("_abandoned", "_info", "_made", "_reader", "_state")

    def __init__(self, info: RunInfo, state: RunState, abandoned: tuple[str, ...] = ()) -> None:
        self._info, self._state, self._abandoned = info, state, abandoned
        self._reader = ReadAhead(state)
        self._made: dict[str, TaskResult[Any]] = {}

    @overload
    def __getitem__(self, task: Handle[T], /) -> TaskResult[T]: ...
    @overload
    def __getitem__(self, task: str, /) -> TaskResult[Any]: ...
    def __getitem__(self, task: str, /) -> TaskResult[Any]:
        made, state = self._made.get(task), self._state
        if made is None:
            view = view_of(state, state.node(task))
            made = TaskResult(view, self._reader)
            if _is_costly(view.value):
                self._made[task] = made
        return made

    def __contains__(self, task: object) -> bool:
        return isinstance(task, str) and self._state.lookup(task) is not None

    def __iter__(self) -> Iterator[str]:
        return (node.task.id for node in self._state.in_order())

    def __len__(self) -> int:
        return self._state.total

    def values(self) -> ValuesView[TaskResult[Any]]:
        """Return each task's result."""
        return _Values(self)

    def items(self) -> ItemsView[str, TaskResult[Any]]:
        """Return each task's id and result."""
        return _Items(self)

    def __repr__(self) -> str:
        counts = "".join(f", {count:,} {status}" for status, count in self.counts.items() if count)
        return f"<RunResult {self.id} of {self.name!r}: {self.status}{counts}>"

    @property
    def id(self) -> str:
        """The run's id."""
        return self._info.id

    @property
    def name(self) -> str:
        """The workflow's name."""
        return self._info.name

    @property
    def status(self) -> RunStatus:
        """`succeeded`, `failed`, `cancelled` or `timed_out`, once the run has ended."""
        return self._state.ending or self._info.status

    @property
    def ok(self) -> bool:
        """Whether the run succeeded."""
        return self.status == "succeeded"

    @property
    def mode(self) -> Mode:
        """`waves` or `eager`."""
        return self._info.mode

    @property
    def user(self) -> str:
        """Who started or submitted it."""
        return self._info.user

    @property
    def params(self) -> Mapping[str, Any]:
        """The params that it ran with."""
        settings = self._state.settings
        return MappingProxyType(as_objects(settings.params, settings.param_specs))

    @property
    def started(self) -> datetime | None:
        """When it was started or submitted."""
        return moment(self._state.begun or self._info.created)

    @property
    def finished(self) -> datetime | None:
        """When it ended."""
        return moment(self._state.finished)

    @property
    def counts(self) -> Mapping[str, int]:
        """How many tasks have succeeded, failed, been skipped and been cancelled."""
        return MappingProxyType(self._state.counts)

    @property
    def waves(self) -> tuple[Wave, ...]:
        """Its waves in order. An eager run has none."""
        nodes = self._state.nodes
        if self.mode == "eager":
            return ()
        return tuple(
            Wave(tuple(nodes[task].task.id for task in tasks), nodes[tasks[0]].wave_settled_by)
            for tasks in self._state.waves
        )

    @property
    def failures(self) -> tuple[TaskResult[Any], ...]:
        """The tasks that failed, allowed to or not."""
        nodes = self._state.in_order() if self._state.counts["failed"] else ()
        return tuple(self[node.task.id] for node in nodes if node.phase == "failed")

    @property
    def reason(self) -> str | None:
        """Why a run timed out, or was set aside as failed."""
        state = self._state
        return state.problem or (state.halt_cause if state.halt == "timed_out" else None)

    @property
    def abandoned(self) -> tuple[str, ...]:
        """Tasks on threads that were told to stop and had not by the end of their grace."""
        return self._abandoned

    def raise_for_status(self) -> Self:
        """Raise `RunFailed`, saying what went wrong, unless the run succeeded."""
        if self.ok:
            return self
        failures = self.failures
        lines = [f"run {self.id} of {self.name!r}: {self.status}", self.reason or ""]
        lines += [f"{task.id}: {task.error}" for task in failures[:10]]
        lines += [f"and {len(failures) - 10:,} more"] * (len(failures) > 10)
        lines += [task.error.traceback or "" for task in failures[:1] if task.error]
        raise RunFailed("\n".join(filter(None, lines)).rstrip())

    def to_json(self) -> str:
        """Return the report that `dagexec run --json` prints."""
        return encode_run(self._state, self._summary()).decode()

    def _summary(self) -> dict[str, Any]:
        return {
            "run": self.id,
            "name": self.name,
            "status": self.status,
            "mode": self.mode,
            "user": self.user,
            "params": self._state.settings.params,
            "started": self.started,
            "finished": self.finished,
            "reason": self.reason,
            "waves": [wave._asdict() for wave in self.waves],
        }


def _is_costly(ref: Ref) -> bool:
    """Return whether a value is worth keeping once it has been read."""
    if type(ref) is Held:
        return ref.has_data
    return type(ref) in (str, list, dict) or (type(ref) is bytes and is_tree(ref))


def state_of(result: RunResult) -> RunState:
    """Return what is behind a result, for dagexec's own reports."""
    return result._state


class _Values(ValuesView[TaskResult[Any]]):
    """Walks the tasks rather than looking each one up, and keeps none."""

    _mapping: RunResult

    def __iter__(self) -> Iterator[TaskResult[Any]]:
        state, reader = self._mapping._state, self._mapping._reader
        return (TaskResult(view_of(state, node), reader) for node in state.in_order())


class _Items(ItemsView[str, TaskResult[Any]]):
    _mapping: RunResult

    def __iter__(self) -> Iterator[tuple[str, TaskResult[Any]]]:
        return zip(self._mapping, self._mapping.values(), strict=True)
