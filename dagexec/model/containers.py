"""Looking into, and making again, the lists, dicts, dataclasses and models that hold data."""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, get_type_hints

LISTS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_FACTORIES = (int, float, str, list, set, dict)
MAPPINGS: dict[str, Callable[[dict[Any, Any]], dict[Any, Any]]] = {
    "Counter": Counter,
    "OrderedDict": OrderedDict,
    **{f"defaultdict({it.__name__})": partial(defaultdict, it) for it in _FACTORIES},
}
"""The subclasses of `dict` that stay what they are."""
_ALWAYS_JSON = frozenset({str, int, bool, type(None)})
_LIST_TYPES = tuple(LISTS.values())


def is_record(kind: Any) -> bool:
    """Return whether a class is a dataclass or a pydantic model."""
    return hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__")


def is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def list_kind(value: Any) -> Any:
    """Return the key in `LISTS` of what a value is, or None."""
    return next((name for name, kind in LISTS.items() if isinstance(value, kind)), None)


def mapping_kind(value: dict[Any, Any]) -> str:
    """Return the key in `MAPPINGS` of what a dict is, or ''."""
    if type(value) is defaultdict and (factory := value.default_factory) in _FACTORIES:
        return f"defaultdict({factory.__name__})"
    return type(value).__name__ if type(value) in (Counter, OrderedDict) else ""


def contents(value: Any, is_leaf: Callable[[Any], object] = lambda _: False) -> Iterator[Any]:
    """Yield a value and all that it holds at any depth, but for what is plainly JSON."""
    waiting, seen = [value], set()
    while waiting:
        yield (each := waiting.pop())
        if id(each) not in seen and not is_leaf(each) and (parts := _parts_of(each)):
            seen.add(id(each))
            kinds = set(map(type, parts)) - _ALWAYS_JSON
            if kinds == {float}:
                waiting += [it for it in parts if type(it) is float and not math.isfinite(it)]
            elif kinds:
                waiting += [it for it in parts if type(it) in kinds]


def _parts_of(value: Any) -> Collection[Any]:
    """Return all that a container holds, and nothing for any other value."""
    if isinstance(value, _LIST_TYPES):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    return fields_of(value).values() if is_record(type(value)) else ()


def fields_of(record: Any) -> dict[str, Any]:
    """Return a record's attributes, by the names that they have in JSON."""
    kind: Any = type(record)
    if _is_model(kind):
        aliases = _aliases(kind)
        own = vars(record) | (record.__pydantic_extra__ or {}) | (record.__pydantic_private__ or {})
        return {aliases.get(name, name): each for name, each in own.items()}
    slots = {name: getattr(record, name) for name in _slots(kind) if hasattr(record, name)}
    return slots | getattr(record, "__dict__", {})


def unset_fields(record: Any) -> list[str]:
    """Return the fields that a model was not given, which `exclude_unset` leaves out."""
    kind = type(record)
    return (
        sorted(kind.__pydantic_fields__.keys() - record.model_fields_set) if _is_model(kind) else []
    )


def hides_state(record: Any) -> bool:
    """Return whether it is a model that keeps some of its state out of its JSON form."""
    kind = type(record)
    return _is_model(kind) and bool(
        kind.__private_attributes__ or any(it.exclude for it in kind.__pydantic_fields__.values())
    )


def other_attributes(record: Any) -> dict[str, Any]:
    """Return the attributes of a dataclass that are not its fields."""
    fields, own = getattr(record, "__dataclass_fields__", None), getattr(record, "__dict__", {})
    return {name: own[name] for name in own.keys() - fields.keys()} if fields is not None else {}


def restore(kind: Any, fields: dict[str, Any], unset: Iterable[str]) -> Any:
    """Return the record that `fields_of` was given. It was validated when it was first made."""
    if not _is_model(kind):
        record = object.__new__(kind)
        for name, each in fields.items():
            object.__setattr__(record, name, each)
        return record
    names = {alias: name for name, alias in _aliases(kind).items()}
    private = {name: fields[name] for name in kind.__private_attributes__ if name in fields}
    record = kind.model_construct(
        **{names.get(key, key): each for key, each in fields.items() if key not in private}
    )
    for name, each in private.items():
        setattr(record, name, each)
    record.model_fields_set.difference_update(unset)
    return record


def convert(kind: Any, fields: dict[str, Any]) -> Any:
    """Return a record made from the fields of something else, or raise ValueError or TypeError."""
    if _is_model(kind):
        return kind.model_validate(fields)
    from dagexec.model.annotations import inspect_signature

    taken = inspect_signature(kind).parameters
    return kind(**{name: each for name, each in fields.items() if name in taken})


@lru_cache(maxsize=1024)
def field_types(kind: Any) -> dict[str, Any]:
    """Return the annotations of a record, a named tuple or a `TypedDict`, by their JSON names."""
    if _is_model(kind):
        aliases, fields = _aliases(kind), kind.__pydantic_fields__
        return {aliases.get(name, name): field.annotation for name, field in fields.items()}
    with suppress(Exception):  # Some may name what only type checkers import.
        return get_type_hints(kind)
    return {}


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a container with `change` applied to what it holds, or any other value as it is."""
    kind = type(value)
    if isinstance(value, dict):
        own = value.copy()
        for key, each in value.items():
            own[key] = change(each)
        return own
    if is_named_tuple(kind):
        return value._make(map(change, value))
    if kind in _LIST_TYPES:
        return kind(map(change, value))
    if is_record(kind):
        fields = {name: change(each) for name, each in fields_of(value).items()}
        return restore(kind, fields, unset_fields(value))
    return value


def _is_model(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_fields__") and not hasattr(kind, "__dataclass_fields__")


def _aliases(model: Any) -> dict[str, str]:
    fields = model.__pydantic_fields__.items()
    return {name: field.serialization_alias for name, field in fields if field.serialization_alias}


@lru_cache(maxsize=1024)
def _slots(dataclass: Any) -> list[str]:
    from dataclasses import fields

    return [field.name for field in fields(dataclass)]


def copied(value: Any) -> Any:
    """Copy plain containers at every depth. Any other object is shared."""
    try:
        return _copy(value)
    except RecursionError:  # It contains itself, so it is shared too.
        return value


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy(each) for key, each in value.items()}
    return type(value)(map(_copy, value)) if type(value) in (list, set, tuple) else value
