"""Faults that show once a graph's functions are imported: signatures, and types that cannot fit."""

from collections.abc import Iterator
from functools import cached_property
from itertools import cycle
from types import NoneType
from typing import Any, get_args, get_origin

from dagexec.authoring.params import spelled_value_advice
from dagexec.errors import Fault
from dagexec.model.containers import is_record
from dagexec.model.graph import Graph
from dagexec.model.nesting import KeyPath, Level, first_users, levels
from dagexec.model.refs import Held
from dagexec.model.specs import Handle, Task
from dagexec.model.suggest import did_you_mean
from dagexec.model.templates import is_implied
from dagexec.runtime import providers, values
from dagexec.runtime.celery_tasks import ignored_features
from dagexec.runtime.data import codecs, travel
from dagexec.runtime.data.fields import field_type
from dagexec.runtime.functions import NoSuchFunction, body_of, find_function, loaded_function
from dagexec.runtime.signatures import Signature, signature_of

_SCALARS = (str, bytes, bool, int, float, NoneType)


def function_faults(
    graph: Graph,
    missing: list[Fault] | None = None,
    unimportable: list[Fault] | None = None,
    *,
    sees_item: bool = False,
) -> list[Fault]:
    """Check each task against its function, in sub-workflows too.

    A function that its module lacks goes to `missing`, and a module that cannot be imported to
    `unimportable`. Whether those are faults depends on where the tasks are to run.
    """
    missing = [] if missing is None else missing
    unimportable = [] if unimportable is None else unimportable
    signatures: dict[int, Signature | None] = {}
    by_call: dict[object, Signature | None] = {}
    for path, task in first_users(graph.tasks):
        call = task.spec.call
        name = call if isinstance(call, str) else id(call)
        if name not in by_call:
            by_call[name] = _signature(call, (*path, "call"), missing, unimportable)
        signatures[id(task.spec)] = by_call[name]
    return [
        fault
        for level in levels(graph, sees_item)
        for fault in level.placed(_argument_faults(level, signatures))
    ]


def _argument_faults(level: Level, signatures: dict[int, Signature | None]) -> list[Fault]:
    faults: list[Fault] = []
    checker = _Checker(level, signatures)
    checked: set[object] = set()
    for task in level.graph.tasks:
        is_given_nothing = not (task.args or task.inputs) and task.for_each is None
        likeness = id(task.spec) if is_given_nothing else checker.likeness(task)
        if likeness in checked:
            continue
        signature, known = signatures[id(task.spec)], len(faults)
        if signature and (signature.parameters or signature.required or not is_given_nothing):
            faults += checker.faults(task, signature)
        if is_given_nothing or len(faults) == known:
            checked.add(likeness)
    return faults


def travel_faults(graph: Graph) -> Iterator[Fault]:
    """Refuse return types that a recorded run could never store. This imports no function."""
    paths: dict[int, tuple[KeyPath, Any]] = {}
    for path, task in first_users(graph.tasks):
        paths.setdefault(id(task.spec.call), (path, task.spec.call))
    for path, call in paths.values():
        function = loaded_function(call) if isinstance(call, str) else call
        if function is not None and (kind := travel.obstacle(signature_of(function).returns)):
            message = f"returns a {kind.__name__}, which cannot travel; {codecs.advice(kind)}"
            yield Fault(message, (*path, "call"))


def celery_warnings(graph: Graph) -> Iterator[Fault]:
    """Say what the graph's Celery tasks rely on that has no effect. This imports nothing."""
    for path, task in first_users(graph.tasks):
        call = task.spec.call
        function = loaded_function(call) if isinstance(call, str) else call
        if function is not None and body_of(function) is not function:
            for message in ignored_features(function, task.spec):
                yield Fault(message, (*path, "call"))


def untyped_param_warnings(graph: Graph) -> Iterator[Fault]:
    """Find functions that would get text for what looks like a list. This imports nothing."""
    settings = graph.settings
    advice = {name: it for name in settings.params if (it := spelled_value_advice(settings, name))}
    for path, task in first_users(graph.tasks) if advice else ():
        call = task.spec.call
        function = loaded_function(call) if isinstance(call, str) else call
        for name, annotation in signature_of(function).parameters.items() if function else ():
            given = (task.args or {}).get(name, placeholder := b'"{params.%b}"' % name.encode())
            takes_it = given == placeholder and name not in (task.inputs or ())
            if name in advice and annotation is Any and takes_it:
                yield Fault(advice[name], (*path, "call"))


def _signature(
    call: Any, path: KeyPath, missing: list[Fault], unimportable: list[Fault]
) -> Signature | None:
    try:
        return call and signature_of(find_function(call) if isinstance(call, str) else call)
    except NoSuchFunction as error:
        missing.append(Fault(str(error), path))
    except (Exception, SystemExit) as error:
        hint = f"; write {call.replace('.py:', ':')}" if ".py:" in str(call) else ""
        message = f"cannot be imported: {type(error).__name__}: {error}{hint}"
        unimportable.append(Fault(message, path))
    return None


class _Checker:
    def __init__(self, level: Level, signatures: dict[int, Signature | None]) -> None:
        self._graph, self._sees_item = level.graph, level.sees_item
        self._signatures = signatures

    def likeness(self, task: Task) -> object:
        """Return a key that two tasks share only if the arguments of both fit, or of neither."""
        if task.for_each is not None or (task.args and task.spec.as_typed):
            return object()  # Each of its literals is checked.
        key: list[object] = [id(task.spec)]
        for name, literal in task.args.items() if task.args else ():
            key += name, type(literal) is Held and type(literal.value) is Handle
        for name, source in task.inputs.items() if task.inputs else ():
            kind = self._kinds.get
            key += name, kind(source) if isinstance(source, str) else tuple(map(kind, source))
        return tuple(key)

    @cached_property
    def _kinds(self) -> dict[str, int]:
        """By id, a number that tasks share only if their values have the same type."""
        return {it.id: 2 * id(it.spec) + (it.for_each is None) for it in self._graph.tasks}

    def faults(self, task: Task, signature: Signature) -> Iterator[Fault]:
        """Yield each way in which a task's arguments do not fit its function."""
        path = ("tasks", task.id)
        params, annotations = self._graph.settings.params, signature.parameters
        given = {name: ("args", name) for name in task.args or ()}
        given |= {name: ("inputs", name) for name in task.inputs or () if not is_implied(name)}
        places: dict[str, tuple[str, ...]] = {**given}
        item, fills = task.spec.item_name, task.spec.fills
        is_optional = fills and fills.item and not task.spec.item_as
        if task.for_each is not None and (item in annotations or not is_optional):
            places[item] = ("item_as" if task.spec.item_as else "for_each",)
        for name, place in places.items():
            if name not in annotations and not signature.takes_any_name:
                hint = did_you_mean(name, annotations)
                if place == ("for_each",) and annotations:
                    hint = hint or "; name the one that takes the item with item_as"
                yield Fault(f"the function has no parameter {name!r}{hint}", (*path, *place))
            elif _has_stray_handle(task, name, signature):
                advice = "pass its value with inputs, or its id as handle.id"
                yield Fault(
                    f"is given a task's handle, which is only text; {advice}", (*path, *place)
                )
            elif message := self._misfit(task, name, annotations.get(name, Any)):
                yield Fault(message, (*path, *place))
        for name in sorted(signature.required - places.keys() - set(signature.contexts)):
            if name not in annotations:
                yield Fault(f"parameter {name!r} cannot be passed by name", (*path, "call"))
            elif name == "item" and self._sees_item:
                continue
            elif name not in params and not providers.is_provided(annotations[name]):
                message = f"nothing sets parameter {name!r}; use args, inputs or a param"
                yield Fault(message, (*path, "call"))
        for name in params.keys() & annotations.keys() - places.keys() - set(signature.contexts):
            try:
                if params[name] is not None:
                    values.convert_param(params[name], annotations[name])
            except ValueError as error:
                yield Fault(f"param {name!r}: {error}", (*path, "call"))

    def _misfit(self, task: Task, name: str, annotation: Any) -> str | None:
        if annotation is Any or (task.spec.fills and name in task.spec.fills.args):
            return None
        if source := (task.inputs or {}).get(name):
            fields = task.spec.fields.get(name) or [None]
            if isinstance(source, str):
                return _conflict(source, self._value_type(source, fields[0]), annotation)
            unlike: dict[object, tuple[str, str | None]] = {}
            for each, field in zip(source, cycle(fields)):
                unlike.setdefault((self._kinds.get(each), field), (each, field))
            conflicts = (
                _conflict(it, list[self._value_type(it, field)], annotation)  # type: ignore[misc]
                for it, field in unlike.values()
            )
            return next(filter(None, conflicts), None)
        if name in (task.args or ()):
            literals = [(task.args or {})[name]]
        elif isinstance(task.for_each, str):
            (field,) = task.spec.fields.get(name) or [None]
            items = self._value_type(task.for_each, field)
            return _conflict(task.for_each, values.element_type(items), annotation)
        else:
            literals = task.for_each or []
        try:
            for literal in literals if task.spec.as_typed else ():
                values.decode_as_typed(literal, annotation)
        except ValueError as error:
            return str(error)
        return None

    def _value_type(self, task_id: str, field: str | None = None) -> Any:
        if task_id not in self._graph.index:
            return Any
        task = self._graph.tasks[self._graph.index[task_id]]
        signature = self._signatures[id(task.spec)]
        returns = field_type(signature.returns, field) if signature else Any
        return returns if task.for_each is None else list[returns]  # type: ignore[valid-type]


def _has_stray_handle(task: Task, name: str, signature: Signature) -> bool:
    """Return whether an argument is a task's handle where its value was meant.

    A function that takes a `Context` or asks for text may well want a task's id.
    """
    literal = (task.args or {}).get(name)
    is_handle = type(literal) is Held and type(literal.value) is Handle
    return is_handle and not signature.contexts and not _asks_for_text(signature, name)


def _asks_for_text(signature: Signature, name: str) -> bool:
    kinds = values.alternatives(signature.parameters.get(name, Any))
    return any((get_origin(kind) or kind) in (str, Handle) for kind in kinds)


def _conflict(source: str, given: Any, wanted: Any) -> str | None:
    if _may_fit(given, wanted):
        return None
    return f"{source!r} gives {values.type_name(given)}, which cannot be {values.type_name(wanted)}"


def _may_fit(given: Any, wanted: Any, depth: int = values.DEEPEST_TYPE) -> bool:
    """False only when no value of the one type can pass for the other."""
    return not depth or any(
        _one_may_fit(each, target, depth - 1)
        for each in values.alternatives(given)
        for target in values.alternatives(wanted)
    )


def _one_may_fit(given: Any, wanted: Any, depth: int) -> bool:
    source, target = get_origin(given) or given, get_origin(wanted) or wanted
    if source in values.COLLECTIONS and target in values.COLLECTIONS:
        return _may_fit(values.element_type(given), values.element_type(wanted), depth)
    if source is dict and target is dict:
        return _may_fit((get_args(given) or [Any])[-1], (get_args(wanted) or [Any])[-1], depth)
    known = (*_SCALARS, *values.COLLECTIONS, dict)
    if source in known and target in known:
        return issubclass(source, target) or (source is int and target is float)
    if is_record(source) != is_record(target):
        other = target if is_record(source) else source
        return other is dict or other not in known
    return True
