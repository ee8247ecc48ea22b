"""What the user's functions, classes and modules can reach, in this process as it is now."""

import builtins
import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import resolve_name
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from dagexec.model.annotations import annotations_of
from dagexec.runtime import origins
from dagexec.runtime.cache.errors import NotCacheable
from dagexec.runtime.cache.libraries import version_of
from dagexec.runtime.cache.references import (
    Dotted,
    Import,
    Setup,
    TopLevel,
    names_in,
    references_of,
    top_level_of,
)

Namespace: TypeAlias = dict[str, Any]

FINDS_CODE = frozenset(
    {"__import__", "import_module", "resolve_name", "import_string", "entry_points"}
    | {"run_path", "run_module", "exec_module", "load_module"}
    | {"__subclasses__", "__globals__", "f_globals"}
)
"""Ways to get at code that no name leads to."""

_ABOUT_A_MODULE = frozenset(
    {"__builtins__", "__cached__", "__loader__", "__spec__", "__path__", "__warningregistry__"}
)
_ABOUT_A_CLASS = frozenset(
    {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl", "__signature__"}
    | {"__annotations__", "__annotations_cache__"}  # Asking for them adds them.
    | {"__annotate__", "__annotate_func__", "__classdictcell__"}
    | {"__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"}
    | {"__pydantic_parent_namespace__", "__pydantic_setattr_handlers__", "__pydantic_decorators__"}
)
"""These follow from the rest, and differ between processes."""
_DATA = (str, bytes, int, float, tuple, list, dict, set, frozenset, PurePath)
_MISSING = ("missing",)


class Named(NamedTuple):
    """A value, with the name by which it was reached."""

    name: str
    value: Any


class Whole(NamedTuple):
    """Every global of a module."""

    namespace: Namespace


class SetupOf(NamedTuple):
    """What a module does to other objects as it is imported."""

    namespace: Namespace


def is_users(namespace: Namespace) -> bool:
    """Whether a module's globals are those of the user's own code."""
    return version_of(str(namespace.get("__name__"))) is None


def of_function(function: FunctionType) -> Iterator[Any]:
    """Yield all that one of the user's functions looks up outside itself."""
    namespace, found = function.__globals__, references_of(function.__code__)
    unbound = {name for name, *_ in found.globals if name not in namespace}
    dynamic = found.names & FINDS_CODE | unbound & {"eval", "exec"}
    if {"sys", "modules"} <= found.names:
        dynamic.add("sys.modules")
    if dynamic:
        raise NotCacheable(f"{function.__qualname__} uses {min(dynamic)}, so it may run any code")
    if "globals" in unbound:
        yield Whole(namespace)
    yield from (_look_up(name, namespace) for name in found.globals)
    for statement in found.imports:
        yield from _imported(statement, namespace)
    yield from _annotated(annotations_of(function), namespace)
    yield SetupOf(namespace)


def of_class(kind: type) -> Iterator[Any]:
    """Yield all that defines one of the user's classes."""
    own = vars(kind)
    yield from (type(kind), kind.__qualname__, kind.__bases__)
    yield from (Named(name, own[name]) for name in sorted(own.keys() - _ABOUT_A_CLASS))
    module = sys.modules.get(kind.__module__, builtins)
    yield from _annotated(annotations_of(kind), vars(module))
    if decorators := own.get("__pydantic_decorators__"):
        groups = [getattr(decorators, name) for name in decorators.__dataclass_fields__]
        yield [(name, each.info) for group in groups for name, each in group.items()]
    if config := getattr(kind, "__struct_config__", None):  # msgspec keeps these out of sight.
        yield [getattr(config, name) for name in dir(config) if not name.startswith("_")]
        yield [getattr(kind, f"__struct_{name}__") for name in ("defaults", "encode_fields")]


def of_module(namespace: Namespace) -> Iterator[Any]:
    """Yield every global of one of the user's modules."""
    yield from (Named(it, namespace[it]) for it in sorted(namespace.keys() - _ABOUT_A_MODULE))
    yield SetupOf(namespace)


def of_setup(namespace: Namespace) -> Iterator[Any]:
    """Yield how a module and those that it imports set up libraries, whose state is not read."""
    if (file := _source_file(namespace)) and origins.is_newer_than_imports(file):
        yield origins.imports_began()  # The source may not be what this process imported.
    for setup in _top_level_of(namespace).setup:
        if _has_unseen_effect(_look_up(setup.target, namespace).value):
            yield from of_statement(setup, namespace)
    yield from setup_of_imports(namespace)


def setup_of_imports(namespace: Namespace) -> list[SetupOf]:
    """Return the set-up of each of the user's modules that one imports."""
    package = namespace.get("__package__")
    names = [resolve_name(name, package) for name in _top_level_of(namespace).imports]
    imported = [vars(sys.modules[name]) for name in dict.fromkeys(names) if name in sys.modules]
    return list(map(SetupOf, filter(is_users, imported)))


def of_statement(setup: Setup, namespace: Namespace) -> Iterator[Any]:
    """Yield a statement, and the functions and data that it uses as they now are."""
    yield setup.text
    for name in setup.globals:
        value = follow(name, namespace)
        if value is os.environ or value is os.getenv:
            yield re.findall(r"\w+", setup.text)  # These may be names of variables.
        elif isinstance(value, (FunctionType, Mapping, *_DATA)) or _is_users_method(value):
            yield Named(".".join(name), value)


def follow(name: Dotted, namespace: Namespace) -> Any:
    """Return what a dotted name stands for, as far as its attributes can be found."""
    value = namespace.get(name[0], _MISSING)
    for attribute in name[1:]:
        if isinstance(value, _DATA):
            break
        inner = inspect.getattr_static(value, attribute, _MISSING)
        if inner is _MISSING:
            break
        is_bound = isinstance(inner, FunctionType | MemberDescriptorType | property)
        value = getattr(value, attribute, value) if is_bound else inner
    return value


def _is_users_method(value: Any) -> bool:
    return isinstance(value, MethodType) and version_of(value.__module__) is None


def _top_level_of(namespace: Namespace) -> TopLevel:
    loader = namespace.get("__loader__")
    if isinstance(loader, SourceFileLoader):
        return top_level_of(loader.get_source(loader.name) or "")
    return TopLevel([], [])


def _source_file(namespace: Namespace) -> str | None:
    loader = namespace.get("__loader__")
    return loader.path if isinstance(loader, SourceFileLoader) else None


def _has_unseen_effect(target: Any) -> bool:
    """Return whether a call on an object may change a library's state.

    What is done to one of the user's objects shows in that object, if a task reaches it.
    """
    if isinstance(target, ModuleType):
        return version_of(target.__name__) not in (None, "dagexec")
    if inspect.isroutine(target):
        return version_of(getattr(target, "__module__", None) or "") != "dagexec"
    if target is _MISSING or isinstance(target, _DATA):
        return False
    kind = target if isinstance(target, type) else type(target)
    return version_of(kind.__module__) not in (None, "dagexec")


def _look_up(name: Dotted, namespace: Namespace) -> Named:
    """Follow a dotted name through the user's modules, to the first thing that is none."""
    value = namespace.get(name[0], _MISSING)
    for attribute in name[1:]:
        if type(value) is not ModuleType or attribute not in vars(value):
            break
        inner = vars(value)[attribute]
        is_patched = type(inner) is FunctionType and is_users(inner.__globals__)
        if not (is_patched or is_users(vars(value))):
            break
        value = inner
    return Named(".".join(name), value)


def _annotated(annotations: Mapping[str, Any], namespace: Namespace) -> Iterator[Any]:
    for name, annotation in annotations.items():
        yield Named(name, annotation)
        yield from (_look_up(each, namespace) for each in names_in(annotation))


def _imported(statement: Import, namespace: Namespace) -> Iterator[Any]:
    """Import what a function would, if it is the user's, so that it cannot change in between."""
    name = resolve_name("." * statement.level + statement.module, namespace.get("__package__"))
    if version := version_of(name):
        yield version
        return
    try:
        module = builtins.__import__(name, fromlist=statement.names or ())
    except ModuleNotFoundError as error:
        yield str(error)
        return
    if statement.names is None:
        yield from (module, import_module(name))
    else:
        yield from (_look_up((name, each), {name: module}) for each in statement.names)
        yield SetupOf(vars(module))
