"""A digest of objects and of all the user's code that they lead to. It is alike in each process."""

import copyreg
import gc
import glob
import os
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from hashlib import sha256
from pathlib import PurePath
from pickle import PickleBuffer
from typing import Any, ForwardRef

from dagexec.authoring.builder import GraphBuilder
from dagexec.runtime.cache import reach, variables
from dagexec.runtime.cache.errors import NotCacheable
from dagexec.runtime.cache.files import Listed
from dagexec.runtime.cache.libraries import version_of
from dagexec.runtime.cache.reach import Named, SetupOf, Whole
from dagexec.runtime.data.file import File
from dagexec.runtime.functions import body_of

_ATOMS = frozenset({str, int, float, bool, complex, types.NoneType, types.EllipsisType})
_IMMUTABLE = (tuple, frozenset, types.CodeType, Named)
"""Whether two of these are one object depends on how their module was loaded."""
_STATELESS = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.local)
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    types.CodeType: (
        *("co_code", "co_consts", "co_exceptiontable", "co_flags", "co_name"),
        *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
        *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    ),
    types.MethodType: ("__func__", "__self__"),
    types.MemberDescriptorType: ("__name__",),
    types.GetSetDescriptorType: ("__name__",),
    ForwardRef: ("__forward_arg__",),
    property: ("fget", "fset", "fdel"),
    cached_property: ("func",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    GraphBuilder: ("settings", "tasks"),
}
"""What stands for the objects that cannot say so themselves, as they do to be copied."""
_CODE = (type, types.FunctionType, types.ModuleType)
_OF_A_CELERY_APP = frozenset({"_app", "request_stack", "__slotnames__", "__trace__", "__header__"})
_HAVE_A_GENERATOR = ("random", "numpy.random")
_IS_IMMUTABLE_TYPE = 1 << 8


def fingerprint(root: object, folder: str) -> bytes:
    """Return the digest, in which `folder` may be anywhere. Raises `NotCacheable` if in doubt."""
    while True:
        modules, walk = len(sys.modules), _Walk(folder)
        digest = walk.digest(root)
        if len(sys.modules) == modules:  # Or an import may have changed what was already seen.
            return digest


def code_within(value: object) -> list[Any]:
    """Return the user's classes and functions that a value is made of, and none of its data."""
    seen, found, waiting = set(), [], [value]
    while waiting:
        each = waiting.pop()
        if type(each) in _ATOMS or id(each) in seen:
            continue
        seen.add(id(each))
        if not isinstance(each, _CODE):
            waiting += (type(each), *gc.get_referents(each))
        elif not isinstance(each, types.ModuleType):
            found.append(each)
    return sorted(found, key=lambda it: (str(it.__module__), it.__qualname__))


class _Walk:
    def __init__(self, folder: str) -> None:
        self._hash = sha256()
        self._folder = folder if os.path.dirname(folder) != folder else "\0"
        self._seen: dict[object, tuple[int, object]] = {}
        """The number of each object, and the object, so that no other gets its id."""
        self._variables = set(os.environ)
        self._named_variables: set[str] = set()
        self._reads_any_variable = False
        self._name = "it"

    def digest(self, root: object) -> bytes:
        waiting = [root]
        try:
            while waiting:
                waiting += reversed(self._visit(waiting.pop()))
        except NotCacheable:
            raise
        except Exception as error:
            raise NotCacheable(f"cannot tell whether {self._name} has changed: {error}") from None
        named, takes_all = self._named_variables, self._reads_any_variable
        self._write(variables.chosen(os.environ, named, takes_all=takes_all))
        return self._hash.digest()

    def _write(self, plain: object) -> None:
        self._hash.update(ascii(plain).replace(self._folder, "\0").encode() + b"\n")

    def _note_texts(self, atoms: Iterable[Any]) -> None:
        self._named_variables.update(self._variables.intersection(atoms))

    def _visit(self, value: Any) -> list[Any]:
        """Add an object itself to the digest, and return its parts."""
        kind = type(value)
        if kind in (bytes, bytearray, PickleBuffer):
            data = value.raw() if kind is PickleBuffer else value
            self._write((kind.__name__, len(data)))
            self._hash.update(data)
            return []
        if kind in _ATOMS:
            self._note_texts([value])
            self._write(value)
            return []
        if kind not in _IMMUTABLE:
            identity = (kind, id(value.namespace)) if kind in (Whole, SetupOf) else id(value)
            if identity in self._seen:
                self._write(("again", self._seen[identity][0]))
                return []
            self._seen[identity] = len(self._seen), value
        parts = list(self._parts(value))
        self._write((kind.__name__, len(parts)))
        if not _ATOMS.issuperset(map(type, parts)):
            return parts
        self._note_texts(parts)
        self._write(parts)
        return []

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind is Named:
            self._name = value.name
        if kind in (tuple, list, Named):
            return value  # type: ignore[no-any-return]
        if kind in (dict, types.MappingProxyType):
            return [list(value), list(value.values())]
        if kind in (set, frozenset):
            return sorted(value, key=repr)
        if kind in _ATTRIBUTES:
            return [getattr(value, name) for name in _ATTRIBUTES[kind]]
        if kind in (Whole, SetupOf):
            return (reach.of_module if kind is Whole else reach.of_setup)(value.namespace)
        self._reads_any_variable |= value is os.environ or value is os.environb
        if issubclass(kind, types.ModuleType):
            version = version_of(value.__name__)
            return [value.__name__, version] if version else _own_module(value)
        if name := _name_in_a_library(value):
            return name
        if issubclass(kind, type):
            return reach.of_class(value)
        return _function(value) if kind is types.FunctionType else _object(value)


def _name_in_a_library(value: Any) -> tuple[str, str, str] | None:
    """Return the module, name and version of a library's function or class."""
    if not callable(value):
        return None
    if type(value) is types.FunctionType and reach.is_users(value.__globals__):
        return None  # It may have taken the name and the place of what it wraps.
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str) and (version := version_of(module))):
        return None
    found = reduce(
        lambda it, part: getattr(it, part, None), name.split("."), sys.modules.get(module)
    )
    if found is value or (isinstance(value, type) and value.__flags__ & _IS_IMMUTABLE_TYPE):
        if name in reach.FINDS_CODE or value is eval or value is exec:
            raise NotCacheable(f"it uses {name}, so it may run any code")
        return module, name, version
    return None


def _own_module(module: types.ModuleType) -> list[Any]:
    file = vars(module).get("__file__") or ".py"
    if file.endswith((".py", ".pyc")):
        return [Whole(vars(module))]
    raise NotCacheable(f"{module.__name__} is compiled, and not installed as a package")


def _function(function: types.FunctionType) -> Iterator[Any]:
    namespace = function.__globals__
    if reach.is_users(namespace):
        yield from (function.__code__, *reach.of_function(function))
    else:  # It was made by a library, as a decorator's wrapper is.
        yield from (version_of(namespace["__name__"]), function.__code__.co_qualname)
        if namespace["__name__"] == "functools" and hasattr(function, "registry"):
            yield function.registry  # The rest of `singledispatch` is its own cache.
            return
    yield from (function.__name__, function.__doc__, vars(function))
    yield from (function.__defaults__, function.__kwdefaults__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield Named(name, gc.get_referents(cell))  # It may be empty.


def _object(value: Any) -> Iterator[Any]:
    """Yield an object's class and state."""
    kind = type(value)
    if value is os.environ or value is os.environb:
        yield "environ"
    elif value is sys.modules:
        raise NotCacheable("it uses sys.modules, so it may run any code")
    elif issubclass(kind, _STATELESS) or _is_of_the_process(value):
        yield kind.__name__
    elif kind is File:
        yield Listed(str(value.path.parent), (glob.escape(value.name),)).digest()
    elif issubclass(kind, PurePath):
        yield from (kind, str(value))
    elif kind is weakref.ref:
        yield value()
    elif callable(value) and (body := body_of(value)) is not value:
        own = [vars(it) for it in value.__class__.__mro__ if version_of(it.__module__) is None]
        yield body
        yield [it[name] for it in own for name in sorted(it.keys() - _OF_A_CELERY_APP)]
    else:
        yield from (kind, *_state(value))


def _is_of_the_process(value: Any) -> bool:
    """Whether it is a standard stream, or the hidden generator of `random` or of NumPy."""
    generators = [getattr(sys.modules.get(name), "random", None) for name in _HAVE_A_GENERATOR]
    shared = [
        sys.stdin,
        sys.stdout,
        sys.stderr,
        *(getattr(it, "__self__", None) for it in generators),
    ]
    return any(value is it for it in shared)


def _state(value: Any) -> Iterator[Any]:
    """Yield what `copy` would make another such object from. Nothing is ever made from it."""
    kind = type(value)
    reducer = copyreg.dispatch_table.get(kind)
    recipe = reducer(value) if reducer else value.__reduce_ex__(5)
    if isinstance(recipe, str):  # It is known by its name, as a function under `lru_cache` is.
        yield from (recipe, getattr(value, "__dict__", None), getattr(value, "__value__", None))
        return
    yield from (list(it) if isinstance(it, Iterator) else it for it in recipe)
    if version_of(kind.__module__) is None:  # Its `__getstate__` may leave something out.
        yield getattr(value, "__dict__", None)
    elif callable(value):
        yield getattr(value, "__wrapped__", None)
