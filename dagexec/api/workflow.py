"""`Workflow`: a graph of tasks, defined in Python or loaded from a file."""

import threading
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextvars import copy_context
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, Unpack, overload

from dagexec.authoring.builder import GraphBuilder
from dagexec.authoring.keywords import SingleTaskKeys, TaskKeys, WorkflowKeys
from dagexec.authoring.python import python_builder
from dagexec.engine.controls import Controls
from dagexec.engine.observer import Event, Hooks
from dagexec.engine.threads import in_background
from dagexec.errors import Fault, InvalidWorkflow, UsageError
from dagexec.model.events import TaskError
from dagexec.model.names import plain_text
from dagexec.model.specs import Function, Handle
from dagexec.model.templates import sole_key
from dagexec.service import execution
from dagexec.service.preparation import Choices, note_ignored_queues
from dagexec.service.prompts import OnApproval, asker
from dagexec.service.results import RunResult
from dagexec.service.runs import RunService

T = TypeVar("T")

GroupTask: TypeAlias = Function | str | Mapping[str, Any]


class RunKeys(TypedDict, total=False):
    """The keywords of `Workflow.run`."""

    only: Collection[str] | None
    no_cache: bool
    broker: str | None
    ship: bool | None
    priority: int | None
    executor: Executor | None
    cancel: threading.Event | None
    on_progress: Callable[[int, int], object] | None
    on_event: Callable[[Event], object] | None
    on_error: Callable[[str, TaskError], str | None] | None
    on_approval: OnApproval | None


class Workflow:
    """A graph of tasks. Its keywords are the top-level keys of a workflow file.

    Nothing is refused while it is built: `check` and `run` report every fault together.
    """

    def __init__(self, name: str = "workflow", **keys: Unpack[WorkflowKeys]) -> None:
        self._builder = python_builder({"name": name, **keys})
        self._last_step: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r} of {len(self._builder.tasks):,} tasks>"

    @classmethod
    def load(cls, source: str | PathLike[str]) -> "Workflow":
        """Read a YAML or JSON file, or import `path.py:name` or `package.module:name`."""
        from dagexec.api.loading import import_workflow, is_workflow_file
        from dagexec.authoring.files import read_file

        name = fspath(source)
        if is_workflow_file(name):
            return cls._of(read_file(Path(name)))
        flow, folder = import_workflow(name, Workflow)
        flow._builder.folder = flow._builder.folder or folder
        return flow

    @classmethod
    def loads(cls, text: str | bytes, filename: str = "workflow.yaml") -> "Workflow":
        """Read YAML or JSON text. The file name serves for messages and as the default name."""
        from dagexec.authoring.files import read_text

        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        return cls._of(read_text(data, filename))

    @classmethod
    def _of(cls, builder: GraphBuilder) -> "Workflow":
        flow = cls()
        flow._builder = builder
        return flow

    @property
    def name(self) -> str:
        """The name under which its runs are listed and its durations remembered."""
        return self._builder.settings.name

    @overload
    def add(
        self,
        task_id: str,
        call: Callable[..., Coroutine[Any, Any, T]],
        **keys: Unpack[SingleTaskKeys],
    ) -> Handle[T]: ...
    @overload
    def add(
        self, task_id: str, call: Callable[..., T], **keys: Unpack[SingleTaskKeys]
    ) -> Handle[T]: ...
    @overload
    def add(
        self,
        task_id: str,
        call: Callable[..., Coroutine[Any, Any, T]],
        *,
        for_each: str | Iterable[Any],
        **keys: Unpack[SingleTaskKeys],
    ) -> Handle[list[T | None]]: ...
    @overload
    def add(
        self,
        task_id: str,
        call: Callable[..., T],
        *,
        for_each: str | Iterable[Any],
        **keys: Unpack[SingleTaskKeys],
    ) -> Handle[list[T | None]]: ...
    @overload
    def add(
        self, task_id: str, call: str | None = None, **keys: Unpack[TaskKeys]
    ) -> Handle[Any]: ...
    def add(self, task_id: str, call: Any = None, **keys: Any) -> Handle[Any]:
        """Add a task: a function, its `module:function` name, or with `run=` a command.

        With `workflow=` it runs another workflow, and with `approval=` it waits for a person.

        The keywords are a task's keys in a workflow file. The handle can stand for the task's id
        anywhere, and gives `result[handle].value` its type.
        """
        self._builder.add_from_python(task_id, call, keys)
        return Handle(task_id if type(task_id) is str else plain_text(task_id))

    def then(
        self, task_id: str, call: Function | str | None = None, **keys: Unpack[TaskKeys]
    ) -> Self:
        """Add a task that needs the step or group before it. `add` makes no step."""
        is_placed = self._last_step or keys.keys() & {"needs", "inputs"}
        has_source = isinstance(items := keys.get("for_each"), str) and not sole_key(items)
        if self._builder.tasks and not (is_placed or has_source):
            message = (
                "then() follows only then() and parallel(), so this would wait for nothing; "
                f"give needs=[{self._builder.tasks[-1].id!r}], or needs=[]"
            )
            self._builder.faults.append(Fault(message, ("tasks", str(task_id))))
        return self._add_step((task_id, {"call": call, **keys}))

    def parallel(self, tasks: Mapping[str, GroupTask] | None = None, /, **keywords: Any) -> Self:
        """Add a group of tasks that each need the step or group before it.

        Each is `id=function` or `id={"call": function, "retry": 1}`. A keyword that is a task
        option, such as `retry=3`, applies to each task that does not set it itself.
        """
        if tasks is not None and not isinstance(tasks, Mapping):
            raise InvalidWorkflow([Fault("parallel() takes its tasks by id: parallel(a=f, b=g)")])
        shared = {
            key: list(value) if isinstance(value, Iterator) else value  # Every task reads it.
            for key, value in keywords.items()
            if not _is_task(key, value)
        }
        group = [*(tasks or {}).items(), *(it for it in keywords.items() if it[0] not in shared)]
        if not group:
            raise InvalidWorkflow([Fault("parallel() needs at least one task")])
        return self._add_step(
            *(
                (name, {**shared, **(task if isinstance(task, Mapping) else {"call": task})})
                for name, task in group
            )
        )

    def check(self, params: Mapping[str, Any] | None = None) -> None:
        """Raise `InvalidWorkflow` if `run` would."""
        Choices(params).for_threads(self._builder)

    def run(
        self,
        params: Mapping[str, Any] | None = None,
        *,
        only: Collection[str] | None = None,
        no_cache: bool = False,
        broker: str | None = None,
        ship: bool | None = None,
        priority: int | None = None,
        executor: Executor | None = None,
        cancel: threading.Event | None = None,
        on_progress: Callable[[int, int], object] | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_error: Callable[[str, TaskError], str | None] | None = None,
        on_approval: OnApproval | None = None,
    ) -> RunResult:
        """Run the workflow and return its result, whether or not it succeeded.

        Tasks run on threads of this process; or on `executor`, which is never shut down; or on
        the fleet at `broker`, with this process as coordinator. `only` names the tasks to run,
        with their ancestors and cleanups. Setting `cancel` cancels the run, as Ctrl-C does.
        `on_error` is told of each final failure, and may answer "continue" or "fail_fast".
        `on_approval` is given an approval's id and question, on a thread of its own, and returns
        True or False; without it, a terminal is asked.
        `ship` says whether to send a fleet the code, whatever the workflow's own `ship` says.
        `priority` likewise replaces its own.
        With `no_cache`, cached tasks run anyway.

        Raises `InvalidWorkflow`, before any task runs.
        """
        hooks = Hooks(on_progress, on_event, on_error)
        choices = Choices(params, only, no_cache=no_cache, ship=ship).with_priority(priority)
        return self._run(choices, broker, executor, on_approval, hooks, Controls(cancel))

    async def arun(
        self, params: Mapping[str, Any] | None = None, **keys: Unpack[RunKeys]
    ) -> RunResult:
        """Run without blocking the event loop. Cancelling this cancels the run, and awaits that."""
        import asyncio

        choices = Choices(
            params,
            keys.pop("only", None),
            no_cache=keys.pop("no_cache", False),
            ship=keys.pop("ship", None),
        ).with_priority(keys.pop("priority", None))
        where = keys.pop("broker", None), keys.pop("executor", None), keys.pop("on_approval", None)
        controls = Controls(keys.pop("cancel", None))
        hooks = Hooks(**keys)  # type: ignore[misc]
        context = copy_context()  # It holds the active span.
        running = asyncio.wrap_future(
            in_background(lambda: context.run(self._run, choices, *where, hooks, controls))
        )
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            controls.cancel()
            await asyncio.wait([running])
            raise

    def _run(
        self,
        choices: Choices,
        broker: str | None,
        executor: Executor | None,
        on_approval: OnApproval | None,
        hooks: Hooks,
        controls: Controls,
    ) -> RunResult:
        if broker is not None and executor is not None:
            raise UsageError("give a broker or an executor, not both")
        # Before Ctrl-C is taken over, so that it can still end an import that hangs.
        graph = (choices.for_threads if broker is None else choices.for_fleet)(self._builder)
        ask = asker(on_approval, graph, is_recorded=broker is not None)
        with execution.interruptible(controls):
            if broker is None:
                note_ignored_queues(graph)
                return execution.run_on_threads(graph, executor, hooks, controls, ask)
            service = RunService(execution.shared_store(broker))
            with service.asking(hooks, ask) as hooks:
                return service.run_to_end(graph, hooks, controls)

    def _add_step(self, *tasks: tuple[str, dict[str, Any]]) -> Self:
        for task_id, keys in tasks:
            own = keys.get("needs") or ()
            own = [own] if isinstance(own, str) else list(own)
            keys["needs"] = [*(it for it in self._last_step if it not in own), *own]
            self._builder.add_from_python(task_id, keys.pop("call", None), keys)
        self._last_step = tuple(task_id for task_id, _ in tasks)
        return self


def _is_task(key: str, value: object) -> bool:
    """Tell a task from an option. A number is an option, so that `retries=3` gets its hint."""
    is_option = key in TaskKeys.__annotations__ or isinstance(value, int | float)
    return callable(value) or not is_option
