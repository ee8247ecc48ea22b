"""Telling from a type whether its values can travel."""

import inspect
from collections import abc
from typing import Any, get_args, get_origin, is_typeddict

from dagexec.model import containers
from dagexec.runtime import values
from dagexec.runtime.data.codecs import registered
from dagexec.runtime.data.formats import format_name

_SURELY = (str, int, float, list, tuple, set, frozenset, dict, type(None))


def can_travel(kind: type) -> bool:
    """Return whether a class's values can, supposing that all they hold can."""
    if issubclass(kind, _SURELY) or containers.is_record(kind) or format_name(kind):
        return True
    return kind is not object and values.has_json_form(kind)


def obstacle(annotation: Any, seen: set[type] | None = None) -> type | None:
    """Return a class in an annotation of which no value can ever travel, if there is one."""
    seen = set() if seen is None else seen
    if hasattr(annotation, "__value__"):  # An alias may contain itself.
        if annotation in seen:
            return None
        seen.add(annotation)
    for each in values.alternatives(annotation):
        kind = get_origin(each) or each
        if not isinstance(kind, type) or kind is Any or kind is object or kind in seen:
            continue
        if format_name(kind):
            continue
        if containers.is_record(kind) or containers.is_named_tuple(kind) or is_typeddict(kind):
            seen.add(kind)
            # A model may have its own way to write a field.
            parts = () if values.has_json_form(kind) else containers.field_types(kind).values()
        elif issubclass(kind, _SURELY) or kind in (abc.Sequence, abc.Mapping, abc.Iterable):
            parts = () if values.has_json_form(each) else get_args(each)
        elif _may_stand_for_another(kind) or can_travel(kind):
            continue
        else:
            return None if values.has_json_form(annotation) else kind
        if found := next(filter(None, (obstacle(part, seen) for part in parts)), None):
            return found
    return None


def _may_stand_for_another(kind: type) -> bool:
    """Return whether a value of a class may be of a subclass that travels."""
    if inspect.isabstract(kind) or getattr(kind, "_is_protocol", False):
        return True
    if issubclass(kind, abc.Iterator):  # For a fan-out, it is read into a list.
        return True
    if any(issubclass(codec.type, kind) for codec in registered()):
        return True
    waiting: list[type] = type.__subclasses__(kind)
    while waiting:
        each = waiting.pop()
        if issubclass(each, _SURELY) or containers.is_record(each) or format_name(each):
            return True
        waiting += type.__subclasses__(each)
    return False
