"""Inputs, and sources of items, that are written as `task.field` or `a | b`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from dagexec.errors import Fault
from dagexec.model.cleanups import last_tasks
from dagexec.model.graph import Graph, link
from dagexec.model.specs import EITHER, Task, TaskSpec
from dagexec.model.suggest import did_you_mean


def is_compound(source: str) -> bool:
    """Return whether a source may be more than a task's id."""
    return "." in source or "|" in source


class FieldResolver:
    """Turns `task.field` into an input from `task`, and a note in the spec of which field."""

    def __init__(self, is_task: Callable[[str], bool]) -> None:
        self._is_task = is_task
        self._specs: dict[tuple[int, str, int | None], TaskSpec] = {}

    def resolved(self, task: Task) -> Task:
        """Return a task whose inputs and `for_each` name only tasks."""
        inputs, fields = dict(task.inputs or {}), {}
        owners: dict[str, str] = {}
        for name, source in inputs.items():
            written = [source] if isinstance(source, str) else source
            found = list(map(self._split, written))
            if (ids := [it for it, _ in found]) != written:
                inputs[name] = ids[0] if isinstance(source, str) else ids
                owners |= zip(written, ids, strict=True)
            if any(field for _, field in found):
                fields[name] = [field for _, field in found]
        items = task.for_each
        if isinstance(items, str) and (split := split_source(items, self._is_task))[1]:
            owners[items], fields[task.spec.item_name] = split[0], [split[1]]
            items = split[0]
        if not owners:
            return task
        each_need = (it for need in task.needs for it in owners.get(need, need).split(EITHER))
        needs = tuple(dict.fromkeys(each_need))
        named = task.spec.named_needs
        named = named if named and named < len(needs) else None
        key = id(task.spec), repr(fields), named
        if key not in self._specs:
            self._specs[key] = replace(task.spec, fields=fields, named_needs=named)
        return replace(
            task, spec=self._specs[key], needs=needs, inputs=inputs or None, for_each=items
        )

    def _split(self, source: str) -> tuple[str, str | None]:
        """Return the task or the tasks that an input takes one value from, and the field."""
        if "|" in source and not self._is_task(source):
            options = [split_source(it.strip(), self._is_task) for it in source.split("|")]
            if len({field for _, field in options}) > 1:
                return source, None  # It is reported as an unknown task.
            return EITHER.join(task for task, _ in options), options[0][1]
        return split_source(source, self._is_task)


def field_faults(graph: Graph, tasks: Iterable[Task]) -> Iterator[Fault]:
    """Check the fields that some tasks take against what their sources are known to have."""
    known: dict[int, tuple[str, list[str]]] = {}
    for task in tasks:
        for name, fields in task.spec.fields.items():
            is_input = name in (task.inputs or ())
            if is_input and task.for_each is not None and name == task.spec.item_name:
                continue  # That conflict is reported by itself.
            named: Any = (task.inputs or {}).get(name, task.for_each)
            path = ("tasks", task.id, *(("inputs", name) if is_input else ("for_each",)))
            for each, field in zip(
                [named] if isinstance(named, str) else named, fields, strict=True
            ):
                if field is None or each not in graph.index:
                    continue
                source = graph.tasks[graph.index[each]]
                if id(source.spec) not in known:
                    known[id(source.spec)] = _fields_of(source.spec)
                what, names = known[id(source.spec)]
                if not is_input and source.for_each is not None:
                    message = (
                        f"{each!r} is a fan-out; write for_each: {each}, and take "
                        f"{{item.{field}}} from each of its values"
                    )
                    yield Fault(message, path)
                elif names and field not in names:
                    hint = did_you_mean(field, names) or f"; it has {', '.join(names):.300}"
                    yield Fault(f"{each!r} has no {what} {field!r}{hint}", path)


def _fields_of(spec: TaskSpec) -> tuple[str, list[str]]:
    """Return what the fields of a task's value are, and their names if those are known."""
    if spec.workflow is None:
        return "output", list(spec.outputs)
    inner, _ = link(spec.workflow.settings, spec.workflow.tasks)
    return "last task", [inner.tasks[index].id for index in last_tasks(inner)]


def split_source(source: str, is_task: Callable[[str], bool]) -> tuple[str, str | None]:
    """Return the longest id that a source starts with, and the field that follows it, if any."""
    task_id = source
    while "." in task_id and not is_task(task_id):
        task_id = task_id.rpartition(".")[0]
    field = source[len(task_id) + 1 :]
    return (task_id, field) if field and is_task(task_id) else (source, None)
