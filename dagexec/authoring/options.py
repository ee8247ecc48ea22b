"""Laying a task's options over `defaults`, and telling when two tasks have the same ones."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import PurePath
from typing import Any, TypeVar

from msgspec.structs import astuple, replace

from dagexec.model.keys import key_fields
from dagexec.model.policies import Retry
from dagexec.model.specs import Settings, TaskSpec

S = TypeVar("S", TaskSpec, Settings)

_COMPARED_AS_IS = frozenset({int, bool, timedelta, type(None)})
_CONTAINERS = frozenset({dict, list, tuple, set})
_CACHED_DEPTH = 3


def merge(base: S, given: Mapping[str, Any]) -> S:
    """Lay checked keys over a base. Null switches one off, or gives it the product's default."""
    declared, changes = key_fields(type(base)), dict(given)
    for name, value in given.items():
        if value is None and not declared[name].can_be_none:
            changes[name] = getattr(type(base)(), name)
        elif value and declared[name].key.adds_up:
            changes[name] = _added(getattr(base, name), value)
    return replace(base, **changes)


def task_options(defaults: TaskSpec, own: Mapping[str, Any]) -> TaskSpec:
    """Lay a task's options over `defaults`. One that polls takes no `cache` from them."""
    return merge(defaults, {"cache": None, **own} if own.get("poll") else own)


def copied_mappings(mapping: Mapping[str, Any], copies: dict[int, Any] | None = None) -> Any:
    """Copy a mapping, and the dicts and lists that are its values or theirs."""
    copies = {} if copies is None else copies
    copy = copies[id(mapping)] = dict(mapping)
    for key, value in copy.items():
        if type(value) is dict:
            copy[key] = copies[id(value)] if id(value) in copies else copied_mappings(value, copies)
        elif type(value) is list:
            copy[key] = list(value)
    return copy


def _added(below: Any, own: Any) -> Any:
    return below | own if isinstance(own, dict) else tuple(dict.fromkeys(below + own))


def cache_key(value: Any, depth: int = 0) -> object:
    """Return a key that is equal only for values that mean the same.

    Neither `repr` nor `==` would do: a secret may print as stars, and 1 equals True.
    """
    kind = type(value)
    if kind in _COMPARED_AS_IS or isinstance(value, type):
        return kind, value
    if kind in _CONTAINERS and depth < _CACHED_DEPTH:
        parts = [*value, *value.values()] if kind is dict else value
        return kind, *[it if type(it) is str else cache_key(it, depth + 1) for it in parts]
    if isinstance(value, str):
        return kind, str.__str__(value)
    if kind is Retry:
        return kind, cache_key(astuple(value), depth)
    if kind is float or isinstance(value, PurePath):
        return kind, str(value)
    return object()  # Equal to no other.
