"""One value that a function is given, as the type that its parameter asks for."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import cycle
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from dagexec.model import containers, trees
from dagexec.model.fields import select
from dagexec.model.params import Param, as_object
from dagexec.model.refs import NESTED, Held, Ref, with_lists
from dagexec.runtime import values
from dagexec.runtime.data import fields, reading
from dagexec.runtime.host import Host
from dagexec.runtime.signatures import signature_of
from dagexec.scheduler.inputs import InputSource
from dagexec.scheduler.scopes import Binding

_CONTAINERS = (*values.COLLECTIONS, dict, Iterable, Collection, Mapping)


def read_param(value: Any, annotation: Any, declared: Param | None) -> Any:
    """Return a param's value. Like each reader here, it raises ValueError if that does not fit."""
    value = containers.copied(value)  # Or a change to it would reach the process's later tasks.
    if annotation in (Any, object):
        return as_object(value, declared)
    return values.convert_param(value, annotation)


def read_argument(ref: Ref, annotation: Any, host: Host, *, as_typed: bool) -> Any:
    """Return a literal, which with `as_typed` comes from a file."""
    loaded = values.load(ref, host.queries.values)
    if isinstance(loaded, Held):
        return loaded.value
    if as_typed:
        return values.decode_as_typed(loaded, annotation)
    return reading.read_argument(loaded, annotation, host.objects)


def read_input(
    ref: Ref,
    annotation: Any,
    host: Host,
    source: InputSource | None,
    selected: list[str | None] | None,
) -> Any:
    """Return the value of other tasks, or the `selected` field of each."""
    if not selected:
        if not is_open(annotation) and (json := trees.plain_json(ref)):
            return values.decode(json, annotation)
        if type(ref) is Held and not ref.has_data:
            return ref.value
    ref = with_lists(ref, host.queries.values)
    if selected:
        ref = select(ref, selected, host.queries.values)
    if annotation is Any:
        return _as_made(ref, source, selected, host)
    if _has_sub_workflow(ref):  # Its parts have types of their own, which `dict` does not give.
        with suppress(ValueError):
            return values.convert_param(_as_made(ref, source, selected, host), annotation)
    if source and is_open(annotation) and not _says_it_all(annotation, source, host):
        with suppress(ValueError):
            return values.as_type(_as_made(ref, source, selected, host), annotation)
    return _as_annotated(ref, annotation, source, host)


@lru_cache(maxsize=1024)
def is_open(annotation: Any, depth: int = values.DEEPEST_TYPE) -> bool:
    """Return whether a type admits classes that it does not name: anything, or subclasses."""
    for each in values.alternatives(annotation) if depth else ():
        kind, parts = get_origin(each) or each, get_args(each)
        if kind in (Any, object) or isinstance(kind, TypeVar) or containers.is_record(kind):
            return True
        if getattr(kind, "_is_protocol", False) or (inspect.isabstract(kind) and not parts):
            return True
        if kind in _CONTAINERS and (not parts or any(is_open(it, depth - 1) for it in parts)):
            return True
    return False


def _says_it_all(annotation: Any, source: InputSource, host: Host) -> bool:
    """Return whether the types that an input's functions return add nothing to its own."""
    returns = return_types(source, host)
    return all(
        type(it) not in NESTED and (it == annotation or values.is_plain(it)) for it in returns
    )


def read_binding(binding: Binding, annotation: Any, host: Host) -> Any:
    """Return a param or the item of a sub-workflow."""
    ref, given_as = binding.ref, binding.given_as
    if given_as == "input":
        return read_input(ref, annotation, host, binding.source, binding.fields)
    loaded = values.load(ref, host.queries.values)
    if given_as != "param" and isinstance(loaded, bytes):
        with suppress(ValueError):  # As a param, text may also spell a number.
            return read_argument(loaded, annotation, host, as_typed=given_as == "literal")
        reading.refuse_in_argument(loaded)
    return read_param(values.as_object(loaded), annotation, Param(binding.type))


def return_types(source: InputSource, host: Host) -> list[Any]:
    """Return what each function of an input's source returns, having imported its module."""
    calls = with_lists(source.calls, host.queries.values)
    returns = {call: return_type(call, host.function) for call in set(calls)}
    return [returns[call] for call in calls]


def return_type(call: Any, find: Callable[[Any], Any]) -> Any:
    """Return what a function is annotated to return, as far as `find` knows it.

    For a sub-workflow, it is a dict with the same for each last task, in a list for a fan-out.
    """
    if fields.is_sub_workflow(call):
        call = msgspec.json.decode(call)
    if type(call) is dict:
        return {task: return_type(each, find) for task, each in call.items()}
    if type(call) is list:
        return [return_type(call[0], find)]
    try:
        function = call and find(call)
        return signature_of(function).returns if function else Any
    except Exception:  # This worker does not have it.
        return Any


def _as_annotated(ref: Ref, annotation: Any, source: InputSource | None, host: Host) -> Any:
    if _has_unwelcome_none(ref, annotation):
        what = "its input" if ref is None else f"element {ref.index(None)} of its input"
        raise ValueError(
            f"{what} is None, as it is for a task that did not succeed, and "
            f"{values.type_name(annotation)} does not admit that; add '| None' to its type"
        )
    loaded = reading.load(ref, host.objects)
    if source and isinstance(loaded, bytes) and trees.names_a_class(loaded):
        return_types(source, host)  # Their modules define the classes, and register the codecs.
    return reading.read(loaded, annotation, host.objects)


def _as_made(
    ref: Ref, source: InputSource | None, selected: list[str | None] | None, host: Host
) -> Any:
    """Return an input as the type that its source returned, so that no date arrives as text."""
    returns = return_types(source, host) if source else []
    if source is None or all(annotation is Any for annotation in returns):
        return _as_annotated(ref, Any, None, host)
    refs, made = ref if source.form == "values" else [ref], []
    for each, whole, field in zip(refs, cycle(returns), cycle(selected or [source.field])):
        annotation = fields.field_type(whole, field)
        if source.form == "element":
            annotation = fields.item_type(annotation)
        made.append(reading.read_as_returned(each, annotation, host.objects))
    return made if source.form == "values" else made[0]


def _has_sub_workflow(ref: Ref) -> bool:
    if type(ref) is not list:
        return type(ref) is dict
    kinds = set(map(type, ref))
    return dict in kinds or (list in kinds and any(map(_has_sub_workflow, ref)))


def _has_unwelcome_none(ref: Ref, annotation: Any) -> bool:
    if ref is None:
        return not values.admits_none(annotation)
    if type(ref) is list and get_origin(annotation) is list and None in ref:
        return not values.admits_none(next(iter(get_args(annotation)), Any))
    return False
