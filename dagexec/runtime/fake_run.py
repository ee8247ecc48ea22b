"""What stands in for a run behind a `Context` that is made for a unit test."""

import threading
from collections.abc import Mapping
from typing import Any

from dagexec.model.events import TaskError
from dagexec.model.policies import Pools
from dagexec.model.refs import Held, Ref
from dagexec.model.specs import Function, Task, TaskSpec
from dagexec.runtime.functions import find_function
from dagexec.runtime.host import Host, RunContext
from dagexec.runtime.task_view import TaskView
from dagexec.scheduler.assignments import ALONE, Assignment
from dagexec.scheduler.state import RunStatus
from dagexec.storage.objects import RunObjects


class FakeQueries:
    """`RunQueries` for ancestors that a test has made up."""

    def __init__(
        self, results: Mapping[str, Any], failures: Mapping[str, TaskError | BaseException | str]
    ) -> None:
        self._views = {str(it): _view(str(it), Held(value), None) for it, value in results.items()}
        self._views |= {str(it): _view(str(it), None, _error(why)) for it, why in failures.items()}

    def values(self, keys: list[str]) -> list[bytes]:
        return []

    def ancestor(self, task: int, name: str) -> TaskView:
        if name not in self._views:
            raise LookupError(f"{name!r} is not an ancestor; give it in 'results' or 'failures'")
        return self._views[name]

    def failures(self, task: int) -> list[TaskView]:
        return [view for view in self._views.values() if view.error]

    def defaults(self, task: int) -> tuple[TaskSpec, Pools]:
        return TaskSpec(), {}


class FakeHost(Host):
    """Keeps every value as it is, and is told to stop by an event."""

    def __init__(
        self, run_context: RunContext, queries: FakeQueries, cancelled: bool | threading.Event
    ) -> None:
        self.run_context, self.queries, self._cancelled = run_context, queries, cancelled
        self.objects = RunObjects(queries.values)

    def function(self, call: Any) -> Function:
        return find_function(call) if isinstance(call, str) else call

    def invoke(self, function: Function, arguments: dict[str, Any], watches: bool) -> Any:
        return function(**arguments)

    def pack(self, value: Any, annotation: Any) -> Ref:
        return Held(value)

    def pack_tasks(self, spawned: list[Task]) -> list[Task]:
        return spawned

    def is_told(self, assignment: Assignment) -> bool:
        cancelled = self._cancelled
        return cancelled.is_set() if isinstance(cancelled, threading.Event) else cancelled


def assignment_of(task_id: str, attempt: int, fence: int | None, status: RunStatus) -> Assignment:
    """Return the assignment of a task that is in no run."""
    return Assignment(
        task=0,
        fence=fence,
        rates=None,
        id=task_id,
        attempt=attempt,
        spec=TaskSpec(),
        spec_key=None,
        args=None,
        inputs=None,
        sources=None,
        scope=None,
        is_retry=attempt > 1,
        is_item=False,
        cleanup=False,
        may_see_failures=True,
        feeds=False,
        may_halt=False,
        outlook=status,
        no_cache=True,
        failures=0,
        deadline=None,
        per_slot=1,
        steps=None,
        kind=ALONE,
    )


def _error(why: TaskError | BaseException | str) -> TaskError:
    if isinstance(why, BaseException):
        return TaskError("exception", str(why), type(why).__name__)
    return why if isinstance(why, TaskError) else TaskError("exception", why)


def _view(task_id: str, value: Ref, error: TaskError | None) -> TaskView:
    return TaskView(
        id=task_id,
        status="failed" if error else "succeeded",
        attempts=1,
        wave=1,
        worker=None,
        label=None,
        started=None,
        finished=None,
        skipped_because=None,
        error=error,
        value=value,
        is_item=False,
        item=None,
        call=None,
    )
