"""Reading the body of each `workflow` task, and checking it with the workflow around it."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from dagexec.authoring import inheritance, placeholders
from dagexec.authoring.definition import Body, WorkflowDefinition, source_key, within
from dagexec.authoring.linking import link_checked
from dagexec.authoring.options import cache_key, merge
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model import limits
from dagexec.model.nesting import given_params, seen_inside
from dagexec.model.specs import Settings, SubWorkflow, Task, TaskSpec

_NAMES_OF_OPTIONS = 400
"""About how many bytes a stored spec has when it sets nothing."""


class _Outer(NamedTuple):
    """The workflow around a sub-workflow."""

    written: WorkflowDefinition
    settings: Settings
    """With every param that its tasks see."""
    sees_item: bool
    folder: Path
    chain: tuple[tuple[object, str], ...]
    """The identity and the name of each workflow, from the outermost to this one."""
    item_places: inheritance.Places = frozenset()


class _Compiled(NamedTuple):
    body: SubWorkflow
    written: WorkflowDefinition
    tasks: int
    """With those of its own sub-workflows, as is `size`."""
    size: int


class _Refused(Exception):
    """A sub-workflow cannot be included at all."""


class _TooLarge(Exception):
    """The sub-workflows together are past a limit."""


def with_sub_workflows(
    written: WorkflowDefinition,
    settings: Settings,
    tasks: list[Task],
    sees_item: bool,
    faults: list[Fault],
) -> list[Task]:
    """Return the tasks of a workflow with their sub-workflows compiled."""
    if not written.bodies:
        return tasks
    chain = ((_identity(written), _name(written)),)
    outer = _Outer(written, settings, sees_item, written.folder or Path.cwd(), chain)
    try:
        return _Compiler(settings).with_bodies(outer, tasks, faults)
    except _TooLarge as error:
        faults.append(Fault(str(error), ("tasks",)))
        return tasks


class _Compiler:
    """Compiles the sub-workflows of one run. It reads each file once, and bounds their size."""

    def __init__(self, run: Settings) -> None:
        self._run = run
        self._read: dict[object, WorkflowDefinition] = {}
        self._tasks = self._size = 0

    def with_bodies(self, outer: _Outer, tasks: list[Task], faults: list[Fault]) -> list[Task]:
        compiled: dict[object, _Compiled | None] = {}
        specs: dict[tuple[int, int], TaskSpec] = {}
        tasks, ids = list(tasks), {task.id for task in tasks}
        for position, task in enumerate(tasks):
            if task.spec.workflow is None or len(faults) >= limits.FAULTS:
                continue
            body = outer.written.bodies[id(task.spec.workflow)]
            use = (
                *(source_key(body.source), cache_key(body.passed_down)),
                *(frozenset(given_params(task)), task.for_each is None),
            )
            if is_new := use not in compiled:
                compiled[use] = self._compiled(outer, task, body, ids, faults)
            if (found := compiled[use]) is None:
                continue
            key = id(task.spec), id(found.body)
            # The outermost tasks share stored specs. Each of the others is stored with its own.
            if not is_new and (key not in specs or len(outer.chain) > 1):
                self._spend(found.tasks, found.size)
            if key not in specs:
                specs[key] = replace(task.spec, workflow=found.body)
            tasks[position] = replace(task, spec=specs[key])
            outer.written.included[task.id] = found.written
            faults += inheritance.param_faults(task, found.body.settings, outer.settings)
        return tasks

    def _compiled(
        self, outer: _Outer, task: Task, body: Body, ids: Collection[str], faults: list[Fault]
    ) -> _Compiled | None:
        try:
            source = self._written(outer, body.source)
        except _Refused as error:
            faults.append(Fault(str(error), ("tasks", task.id, "workflow")))
            return None
        except InvalidWorkflow as error:
            faults += within(task.id, list(error.faults))
            return None
        tasks_before, size_before = self._tasks, self._size
        sees_item = outer.sees_item or task.for_each is not None
        found: list[Fault] = []
        own = inheritance.own_settings(source.settings, outer.settings, task, found)
        seen = seen_inside(outer.settings, own, given_params(task))

        passed_down = body.passed_down
        if wrong := list(_passed_faults(task, passed_down, seen, sees_item)):
            faults += wrong
            passed_down = {}  # Or each of its tasks would repeat them.
        inherited = merge(outer.settings.defaults, passed_down)
        self._spend(len(source.tasks) or 1, _size(source, own, inherited))
        inner = source.under(inherited)
        places = inheritance.naming_the_item(outer.item_places, passed_down)
        places = inheritance.still_inherited(places, inner.own_defaults)

        found += inner.faults
        if not inner.tasks and not found:
            found.append(Fault("a sub-workflow needs at least one task", ("tasks",)))
        is_inline = isinstance(body.source, Mapping)
        found += inheritance.run_key_faults(inner.settings, self._run, is_inline)
        found += inheritance.shadowed_item_faults(inner, places)
        seen = replace(seen, defaults=inner.settings.defaults)
        tasks = inner.resolved_tasks()
        if inner.bodies:
            chain = (*outer.chain, (_identity(source), _name(source)))
            around = _Outer(inner, seen, sees_item, inner.folder or outer.folder, chain, places)
            tasks = self.with_bodies(around, tasks, found)
        found += link_checked(inner, seen, tasks, sees_item, enclosing=ids)[1]
        faults += within(task.id, inner.locate(found))
        compiled = SubWorkflow(replace(own, defaults=inner.settings.defaults), tasks)
        return _Compiled(compiled, inner, self._tasks - tasks_before, self._size - size_before)

    def _written(self, outer: _Outer, source: Any) -> WorkflowDefinition:
        if isinstance(source, str):
            inner = self._file(outer, source)
        elif isinstance(source, WorkflowDefinition):
            inner = source
        elif (inner := self._read.get(id(source))) is None:  # type: ignore[assignment]
            inner = self._read[id(source)] = outer.written.read_mapping(source)
            inner.read_file = outer.written.read_file
        identities = [identity for identity, _ in outer.chain]
        if _identity(inner) in identities:
            names = [name for _, name in outer.chain[identities.index(_identity(inner)) :]]
            raise _Refused(f"cycle: {' -> '.join([*names, names[0]])} (each includes the next)")
        if len(outer.chain) > limits.SUB_WORKFLOW_DEPTH:
            raise _Refused(f"sub-workflows nest more than {limits.SUB_WORKFLOW_DEPTH} deep")
        return inner

    def _file(self, outer: _Outer, name: str) -> WorkflowDefinition:
        if outer.written.read_file is None:
            raise _Refused(
                "a workflow that is given as text cannot include files; write it inline, or "
                "run or submit the file itself"
            )
        path = Path(os.path.realpath(outer.folder / os.path.expanduser(name)))
        if path not in self._read:
            if not os.path.isfile(path):
                raise _Refused(f"there is no file {name!r:.300} in {outer.folder}")
            self._read[path] = outer.written.read_file(_shortened(path))
        return self._read[path]

    def _spend(self, tasks: int, size: int) -> None:
        self._tasks += tasks
        self._size += size
        if self._tasks > limits.SUB_WORKFLOW_TASKS or self._size > limits.SUB_WORKFLOW_BYTES:
            raise _TooLarge(
                f"its sub-workflows come to over {limits.SUB_WORKFLOW_TASKS:,} tasks or "
                f"{limits.SUB_WORKFLOW_BYTES >> 20} MiB when each use is written out; "
                "repeat one with for_each"
            )


def _passed_faults(
    task: Task, passed_down: Mapping[str, Any], seen: Settings, sees_item: bool
) -> Iterator[Fault]:
    if passed_down:
        holder = Task(task.id, inheritance.passed_spec(passed_down), for_each=task.for_each)
        yield from placeholders.task_faults(seen, [holder], [holder], sees_item)


def _size(inner: WorkflowDefinition, own: Settings, inherited: TaskSpec) -> int:
    """Estimate the bytes in which a sub-workflow is stored. Python's objects are left out."""

    def encoded(value: object) -> int:
        return len(msgpack.encode(value, enc_hook=lambda _: None))

    specs = {id(it.spec): encoded(replace(it.spec, call=None)) for it in inner.first_users()}
    size = encoded(inherited) * len(inner.tasks) + encoded((own.pools, own.locks, own.defaults))
    size += sum(len(it) if isinstance(it, str) else 8 for it in own.params.values())
    for task in inner.tasks:
        items = task.for_each if isinstance(task.for_each, list) else ()
        literals = [*(task.args or {}).values(), *items]
        size += _NAMES_OF_OPTIONS + specs[id(task.spec)] + len(task.id) + sum(map(len, task.needs))
        size += sum(len(it) + 2 if type(it) is bytes else 2 for it in literals)
    return size


def _identity(written: WorkflowDefinition) -> object:
    return written.file or id(written)


def _name(written: WorkflowDefinition) -> str:
    return written.file.name if written.file else written.settings.name


def _shortened(path: Path) -> Path:
    """Return a path as messages show it: from the working folder, if it is under that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
