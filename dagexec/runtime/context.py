"""A task's view of its own run."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, Unpack, overload

from msgspec.structs import replace

from dagexec.authoring.keywords import TaskKeys
from dagexec.model.containers import copied
from dagexec.model.events import Progress, TaskError
from dagexec.model.names import plain_text
from dagexec.model.params import as_objects
from dagexec.model.specs import Function, Handle, Settings, Task
from dagexec.runtime import progress
from dagexec.runtime.arguments import read_binding
from dagexec.runtime.host import Host, RunContext
from dagexec.runtime.problems import Problem
from dagexec.runtime.result import TaskResult, ValueReader
from dagexec.runtime.scope import ITEM, Params
from dagexec.runtime.signatures import ContextBase
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.state import RunStatus

if TYPE_CHECKING:
    from dagexec.authoring.builder import GraphBuilder

T = TypeVar("T")


class Context(ContextBase):
    """Passed to any parameter of a task function that is annotated `Context`."""

    def __init__(self, assignment: Assignment, host: Host) -> None:
        self._assignment = assignment
        self._host = host
        self._builder: GraphBuilder | None = None
        self._spawned_keys: dict[str, dict[str, Any]] = {}
        self.run_id: str = host.run_context.run
        self.task_id: str = assignment.id
        self.attempt: int = assignment.attempt
        """Counts from 1."""
        self.user: str = host.run_context.user
        """Who submitted the run."""
        self.run_status: RunStatus = assignment.outlook or "running"
        """`running`; or for a cleanup, how the run ends if nothing more goes wrong."""
        self.fence: int | None = assignment.fence
        """A number that grows with each grant of locks, or None if neither task nor run has any."""
        self.last_progress: Progress | None = None
        """The `(done, total)` that was last given to `progress`."""

    @classmethod
    def for_test(
        cls,
        *,
        params: Mapping[str, Any] | None = None,
        results: Mapping[str, Any] | None = None,
        failures: Mapping[str, TaskError | BaseException | str] | None = None,
        cancelled: bool | threading.Event = False,
        task_id: str = "task",
        run_id: str = "test",
        attempt: int = 1,
        user: str = "test",
        run_status: RunStatus = "running",
        fence: int | None = None,
        scheduled_for: datetime | None = None,
    ) -> Self:
        """Make a context with no run behind it, to call a task's function in a unit test.

        `results` and `failures` are its ancestors' values and errors, by id. Afterwards,
        `spawned` and `last_progress` show what the function did with it.
        """
        from dagexec.runtime.fake_run import FakeHost, FakeQueries, assignment_of

        time = scheduled_for.isoformat() if scheduled_for else None
        settings = Settings(params=dict(params or {}), scheduled_for=time)
        run_context = RunContext(run_id, user, settings)
        host = FakeHost(run_context, FakeQueries(results or {}, failures or {}), cancelled)
        return cls(assignment_of(task_id, attempt, fence, run_status), host)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Context cannot be copied or sent to another process")

    @cached_property
    def params(self) -> Mapping[str, Any]:
        """The params of its workflow and any around that, each as its declared type."""
        settings = self._host.run_context.settings
        params = as_objects(settings.params, settings.param_specs)
        read = partial(read_binding, annotation=Any, host=self._host)
        return Params(params, self._assignment.scope or {}, read, copied)

    @property
    def scheduled_for(self) -> datetime | None:
        """The time that a schedule or a backfill started this run for, in the schedule's zone."""
        time = self._host.run_context.settings.scheduled_for
        return datetime.fromisoformat(time) if time else None

    @property
    def cancelled(self) -> bool:
        """Whether the attempt has been told to stop. Whatever it returns then is discarded."""
        return self._host.is_told(self._assignment)

    @property
    def traceparent(self) -> str | None:
        """The W3C `traceparent` of this attempt's span, or None if the run is not traced."""
        return self._host.traceparent(self._assignment)

    @cached_property
    def failures(self) -> Mapping[str, TaskError]:
        """The error of each failed ancestor, and of their failed items and spawned tasks, by id."""
        failed = (
            self._host.queries.failures(self._assignment.task)
            if self._assignment.may_see_failures
            else []
        )
        return MappingProxyType({each.id: each.error for each in failed if each.error})

    @overload
    def outcome(self, task: Handle[T]) -> TaskResult[T]: ...
    @overload
    def outcome(self, task: str) -> TaskResult[Any]: ...
    def outcome(self, task: str) -> TaskResult[Any]:
        """How an ancestor ended. Raises LookupError for any other task."""
        view = self._host.queries.ancestor(self._assignment.task, plain_text(task))
        return TaskResult(view, ValueReader(self._host.objects, self._host.function))

    @overload
    def result(self, task: Handle[T]) -> T: ...
    @overload
    def result(self, task: str) -> Any: ...
    def result(self, task: str) -> Any:
        """An ancestor's value, or None if it did not succeed."""
        return self.outcome(task).value

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far this attempt has got. It is cheap enough to call for every row."""
        self.last_progress = amounts = progress.checked(done, total)
        self._host.report_progress(self._assignment, amounts)

    @property
    def spawned(self) -> Mapping[str, Mapping[str, Any]]:
        """The keywords, with `call`, of each task that this attempt has spawned so far, by id."""
        return MappingProxyType(self._spawned_keys)

    def spawn(
        self, task_id: str, call: Function | str | None = None, **keys: Unpack[TaskKeys]
    ) -> Handle[Any]:
        """Add the task `<this task>/<task_id>`, to run if this attempt succeeds.

        Takes what `Workflow.add` takes. It may need other tasks spawned here, and this task's
        ancestors. This task settles after all that it spawned.
        """
        self._builder = self._builder or self._new_builder()
        if len(self._builder.tasks) >= (most := self._builder.settings.max_tasks):
            raise Problem("value", f"spawn: more tasks would take the run past max_tasks, {most:,}")
        # Copied now, since a loop may refill one list for each task that it spawns.
        self._spawned_keys[plain_text(task_id)] = given = copied({"call": call, **keys})
        self._builder.add(task_id, given)
        return Handle(plain_text(task_id))

    def _new_builder(self) -> "GraphBuilder":
        from dagexec.authoring.python import python_builder

        settings, scope = self._host.run_context.settings, self._assignment.scope
        if scope is not None:
            defaults, pools = self._host.queries.defaults(self._assignment.task)
            names = scope.keys() - {ITEM}  # Their values are not read just to check a task.
            declared = {it: spec for it, spec in settings.param_specs.items() if it not in names}
            settings = replace(
                settings,
                params=settings.params | dict.fromkeys(names),
                param_specs=declared,
                defaults=defaults,
                pools=pools,
            )
        builder = python_builder({}, settings)
        builder.args_are_data, builder.sees_item = True, ITEM in (scope or ())
        return builder

    def _is_ancestor(self, task: str) -> bool:
        with suppress(LookupError):
            return bool(self._host.queries.ancestor(self._assignment.task, task))
        return False

    def _spawned(self) -> list[Task] | None:
        if self._builder is None:
            return None
        from dagexec.runtime.checks import function_faults

        tasks = self._builder.resolved_tasks(self._is_ancestor)
        outside = {need for task in tasks for need in task.needs} - {task.id for task in tasks}
        try:
            check = partial(function_faults, sees_item=self._builder.sees_item)
            graph = self._builder.compile(outside=outside, check=check, params_required=False)
            return self._host.pack_tasks(graph.tasks)
        except ValueError as error:
            raise Problem("value", f"spawn: {error}") from None
