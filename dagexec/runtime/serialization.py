"""Making tasks independent of the objects that their author still holds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import replace

from dagexec.errors import Fault
from dagexec.model.containers import copied
from dagexec.model.refs import Held, Ref
from dagexec.model.specs import Settings, SubWorkflow, Task, TaskSpec
from dagexec.runtime import values
from dagexec.runtime.data import writing
from dagexec.runtime.data.formats import format_name
from dagexec.runtime.data.writing import pack_argument
from dagexec.runtime.functions import name_of
from dagexec.runtime.signatures import signature_of

Pack: TypeAlias = Callable[[Any, Any], bytes | None]
_Encoded: TypeAlias = dict[tuple[int, Any, bool, bool], bytes]
"""The JSON of large objects, which many tasks may be given."""
_WORTH_SHARING = 1024


def serialize_tasks(tasks: list[Task], faults: list[Fault]) -> list[Task]:
    """Return the tasks in a form that can be stored and sent: functions by name, values as JSON."""
    specs: dict[int, TaskSpec] = {}
    bodies: dict[int, SubWorkflow] = {}
    serialized = []
    large: _Encoded = {}
    for task in tasks:
        spec = specs.get(id(task.spec))
        if spec is None:
            spec = _named(task, faults)
            if body := spec.workflow:
                if id(body) not in bodies:
                    bodies[id(body)] = _serialized_body(task.id, body, faults)
                spec = replace(spec, workflow=bodies[id(body)])
            specs[id(task.spec)] = spec
        if task.args or type(task.for_each) is list:
            task = _with_literals(task, _encoder(task, faults, large))
        serialized.append(Task(task.id, spec, task.needs, task.args, task.inputs, task.for_each))
    return serialized


def serialize_params(settings: Settings, faults: list[Fault]) -> Settings:
    """Return settings whose params are plain JSON data."""
    params = {}
    for name, value in settings.params.items():
        try:
            value = value.item() if format_name(type(value)) == "numpy scalar" else value
            data = pack_plainly(value, Any, values.encode) or b"null"
            values.check_size(len(data))
            params[name] = values.as_object(data)
            msgspec.msgpack.encode(params[name])
        except ValueError as error:
            faults.append(Fault(f"cannot be recorded: {error}", ("params", name)))
        except OverflowError:
            faults.append(Fault("is a number of over 64 bits; give it as text", ("params", name)))
    return replace(settings, params=params) if params else settings


def snapshot(tasks: list[Task]) -> list[Task]:
    """Return the tasks with their own copies of lists, dicts and sets, for a run in process."""
    specs: dict[int, TaskSpec] = {}

    def copy(task: Task) -> Task:
        if body := task.spec.workflow:
            if id(task.spec) not in specs:
                settings = replace(body.settings, params=copied(body.settings.params))
                body = SubWorkflow(settings, snapshot(body.tasks))
                specs[id(task.spec)] = replace(task.spec, workflow=body)
            task = replace(task, spec=specs[id(task.spec)])
        return _with_literals(task, lambda _, value: Held(copied(value)))

    return [
        copy(task) if task.args or type(task.for_each) is list or task.spec.workflow else task
        for task in tasks
    ]


def pack_plainly(value: Any, annotation: Any, pack: Pack) -> bytes | None:
    """Pack a value for a reader of JSON data. With no annotation, its own type may guide that."""
    if annotation is not Any:
        return pack(value, annotation)
    with suppress(ValueError):
        return pack(value, Any)
    try:
        return pack(value, values.type_of(value))
    except RecursionError:
        return pack(value, Any)


def _serialized_body(task_id: str, body: SubWorkflow, faults: list[Fault]) -> SubWorkflow:
    found: list[Fault] = []
    body = SubWorkflow(serialize_params(body.settings, found), serialize_tasks(body.tasks, found))
    faults += [it._replace(path=("tasks", task_id, "workflow", *it.path)) for it in found]
    return body


def _named(task: Task, faults: list[Fault]) -> TaskSpec:
    spec = task.spec
    try:
        return replace(spec, call=name_of(spec.call)) if callable(spec.call) else spec
    except ValueError as error:
        faults.append(Fault(str(error), ("tasks", task.id, "call")))
        return spec


def _encoder(task: Task, faults: list[Fault], large: _Encoded) -> Callable[[str, Any], Ref]:
    call = task.spec.call
    annotations = signature_of(call).parameters if callable(call) else {}

    def encode(name: str, value: Any) -> Ref:
        annotation = annotations.get(name, Any)
        known = id(value), annotation, callable(call), bool(task.spec.workflow)
        if large and known in large:
            return large[known]
        try:
            data = (
                pack_argument(value, annotation, names_classes=True)
                if callable(call)
                else pack_plainly(value, Any, pack_argument)
            )
        except ValueError as error:
            key = ("args", name) if name in (task.args or ()) else ("for_each",)
            faults.append(Fault(f"cannot be sent: {error}", ("tasks", task.id, *key)))
            return None
        if task.spec.workflow:  # Its functions may each annotate the param in their own way.
            data = writing.with_classes(value, data)
        if data and len(data) > _WORTH_SHARING:
            large[known] = data
        return data

    return encode


def _with_literals(task: Task, convert: Callable[[str, Any], Ref]) -> Task:
    def converted(name: str, ref: Ref) -> Ref:
        return convert(name, ref.value) if isinstance(ref, Held) else ref

    args = task.args and {name: converted(name, ref) for name, ref in task.args.items()}
    items = task.for_each
    items = (
        [converted(task.spec.item_name, ref) for ref in items] if isinstance(items, list) else items
    )
    return Task(task.id, task.spec, task.needs, args, task.inputs, items)
