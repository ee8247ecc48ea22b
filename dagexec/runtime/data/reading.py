"""A value's bytes as an object again.

What is stored decides how a leaf is read. An annotation only checks the result, or converts a
container, so no annotation can hand a codec what that codec did not write.
"""

import io
from collections import Counter, OrderedDict, abc
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, get_args, get_origin, is_typeddict

from dagexec.model import containers, trees
from dagexec.model.refs import NESTED, Fetch, Held, Ref, with_lists
from dagexec.model.trees import Branch, Leaf, Tree
from dagexec.runtime import values
from dagexec.runtime.data.codecs import class_name
from dagexec.runtime.data.file import File
from dagexec.runtime.data.formats import format_named
from dagexec.runtime.data.holding import own_copy
from dagexec.runtime.functions import loaded_function
from dagexec.storage.objects import RunObjects, objects_of

_IMPORTED_ON_DEMAND = ("datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid")
"""Reading a value imports no other module to find a class."""


class _Misfit(ValueError):
    """A value is not of the annotated type."""


def read(loaded: bytes | Held, annotation: Any, fetch: Fetch) -> Any:
    """Return a task's value as the annotated type, for one reader alone, or raise ValueError."""
    if isinstance(loaded, Held):
        if not loaded.has_data:
            return loaded.value
        value = own_copy(loaded.value, objects_of(fetch))
        return _as_path(value, values.alternatives(annotation)) or value
    if not trees.is_tree(loaded):
        return values.decode(loaded, annotation)
    return _Reader(objects_of(fetch)).read(trees.parse(loaded), annotation)


def read_argument(data: bytes, annotation: Any, fetch: Fetch) -> Any:
    """Return an argument as the annotated type. It may use no codec and no stored object."""
    if trees.is_tree(data):
        refuse_in_argument(data)
    return read(data, annotation, fetch)


def refuse_in_argument(data: bytes) -> None:
    """Raise ValueError if a value holds what only a task's value may."""
    if any(leaf.key or leaf.format == "codec" for leaf in trees.leaves(trees.parse(data))):
        raise ValueError("an argument cannot refer to stored data or to a codec")


def read_as_returned(ref: Ref, returns: Any, fetch: Fetch) -> Any:
    """Return a task's value, or a fan-out's list of them, as the type that its function returns.

    For a sub-workflow, `returns` is a dict of the types of its parts, in a list for a fan-out.
    """
    if type(returns) in NESTED:
        return _read_parts(values.with_stored(ref, fetch), returns, fetch)
    loaded = ref if type(ref) is bytes else load(ref := with_lists(ref, fetch), fetch)
    if type(loaded) is not bytes or returns is Any:
        return read(loaded, Any, fetch)
    try:
        return read(loaded, list[returns | None] if type(ref) is list else returns, fetch)
    except Exception as error:
        if trees.is_tree(loaded) and not isinstance(error, _Misfit):
            raise
    return read(loaded, Any, fetch)  # The function has changed since, or its annotation is wrong.


def _read_parts(ref: Ref, returns: Any, fetch: Fetch) -> Any:
    if ref is None:
        return None
    returns = returns[0] if type(returns) is list else returns
    of_parts, of_whole = (returns, Any) if type(returns) is dict else ({}, returns)
    if type(ref) is dict:
        return {it: _read_parts(ref[it], of_parts.get(it, Any), fetch) for it in ref}
    if type(ref) is list and any(type(each) in NESTED for each in ref):
        return [_read_parts(each, returns, fetch) for each in ref]
    return read_as_returned(ref, of_whole, fetch)


def load(ref: Ref, fetch: Fetch) -> bytes | Held:
    """Follow a `Ref` to bytes or to an object."""
    return values.load(ref, fetch, lambda data: read(data, Any, fetch))


class LeafSource:
    """A leaf, as its format reads it."""

    def __init__(self, leaf: Leaf, objects: RunObjects) -> None:
        self.detail, self.json, self.objects, self._leaf = leaf.detail, leaf.json, objects, leaf

    def extra(self) -> Any:
        extra = self._leaf.extra
        return None if extra is None else _Reader(self.objects).read(extra, Any)

    def path(self) -> Path | None:
        return self.objects.path(self._leaf.key) if self._leaf.key else None

    def open(self) -> BinaryIO:
        return open(path, "rb") if (path := self.path()) else io.BytesIO(self._leaf.content)


class _Reader:
    def __init__(self, objects: RunObjects) -> None:
        self._objects = objects

    def read(self, tree: Tree, annotation: Any) -> Any:
        if isinstance(tree, bytes):
            return _decode(tree, annotation)
        options = values.alternatives(annotation)
        if any(each is Any or each is object or isinstance(each, TypeVar) for each in options):
            options = (Any,)
        if isinstance(tree, Leaf):
            return self._leaf(tree, options, annotation)
        # Its own class comes first, since others with the same fields would fit too.
        misfits = []
        for option in sorted(options, key=lambda each: not _is_class_of(tree, each)):
            try:
                return (
                    self._list(tree, option)
                    if tree.kind in trees.LISTS
                    else self._map(tree, option)
                )
            except _Misfit as misfit:
                misfits.append(misfit)
        raise misfits[0]

    def _leaf(self, leaf: Leaf, options: tuple[Any, ...], annotation: Any) -> Any:
        if leaf.format == trees.TYPED:
            own = _find_class(leaf.detail)
            if own is not None and any(_admits(each, own) for each in options):
                return _decode(leaf.json, own)
            return _decode(leaf.json, Any if options == (Any,) else annotation)
        try:
            found = format_named(leaf.format)
            value = found.unpack(LeafSource(leaf, self._objects))
        except ImportError as error:
            raise ValueError(f"{leaf.json.decode()} needs {error.name}; install it here") from None
        except (OSError, LookupError) as error:
            raise ValueError(f"{leaf.json.decode()} cannot be read: {error}") from None
        if leaf.format == "numpy scalar" and type(value) not in options:
            if type(plain := value.item()) in options:
                return plain
            if float in options and type(plain) is int:
                return float(plain)
        if any(_admits(each, type(value)) for each in options):
            return value
        if path := _as_path(value, options):
            return path
        if found.is_data or leaf.format == "float" or leaf.json.startswith(b'"<'):
            raise _Misfit(f"{leaf.json.decode()} does not fit {values.type_name(annotation)}")
        return _decode(leaf.json, annotation)

    def _list(self, branch: Branch, option: Any) -> Any:
        kind, arguments = get_origin(option) or option, get_args(option)
        own = (branch.type_name and _find_class(branch.type_name)) or containers.LISTS[branch.kind]
        if kind in containers.LISTS.values():
            kind = own if issubclass(own, kind) else kind
        elif _admits(option, own):
            kind = own
        elif not containers.is_named_tuple(kind):
            raise _Misfit(f"a {branch.kind} does not fit {values.type_name(option)}")
        annotations = [arguments[0] if arguments else Any] * len(branch.parts)
        if containers.is_named_tuple(kind) and kind is not own:
            annotations = [containers.field_types(kind).get(name, Any) for name in kind._fields]
        elif get_origin(option) is tuple and ... not in arguments:
            annotations = list(arguments)
        if len(annotations) != len(branch.parts):
            raise _Misfit(f"{len(branch.parts)} elements do not fit {values.type_name(option)}")
        elements = list(map(self.read, branch.parts, annotations))
        return kind._make(elements) if containers.is_named_tuple(kind) else kind(elements)

    def _map(self, branch: Branch, option: Any) -> Any:
        kind, arguments = get_origin(option) or option, get_args(option)
        own = kind if _is_class_of(branch, option) else _find_class(branch.type_name)
        if containers.is_record(own) and _admits(option, own):
            return containers.restore(own, self._fields(branch, {}), branch.unset)
        if is_typeddict(kind) or hasattr(kind, "__required_keys__"):
            return self._fields(branch, containers.field_types(kind))
        if containers.is_record(kind):
            fields = self._fields(branch, containers.field_types(kind))
            try:
                return containers.convert(kind, fields)
            except (ValueError, TypeError) as error:
                raise _Misfit(f"it does not fit {kind.__name__}: {error}") from None
        if not (
            _admits(option, dict) or (isinstance(kind, type) and issubclass(kind, abc.Mapping))
        ):
            raise _Misfit(f"a {branch.kind} does not fit {values.type_name(option)}")
        key_type, value_type = arguments if len(arguments) == 2 else (Any, Any)
        pairs = zip(branch.keys, branch.parts, strict=True)
        plain = {self.read(key, key_type): self.read(part, value_type) for key, part in pairs}
        subclass = kind.__name__ if kind in (Counter, OrderedDict) else branch.subclass
        return containers.MAPPINGS[subclass](plain) if subclass else plain

    def _fields(self, branch: Branch, annotations: dict[str, Any]) -> dict[str, Any]:
        pairs = zip((self.read(key, Any) for key in branch.keys), branch.parts, strict=True)
        return {name: self.read(part, annotations.get(name, Any)) for name, part in pairs}


def _decode(json: bytes, annotation: Any) -> Any:
    try:
        return values.decode(json, annotation)
    except ValueError as error:
        raise _Misfit(str(error)) from None


def _admits(annotation: Any, kind: Any) -> bool:
    """Return whether a class fits an annotation, as far as that can be told."""
    wanted = get_origin(annotation) or annotation
    if wanted is Any or not isinstance(wanted, type):
        return True
    try:
        return issubclass(kind, wanted)
    except TypeError:  # A protocol, or a `TypedDict`.
        return not hasattr(wanted, "__required_keys__")


def _is_class_of(branch: Branch, annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    return containers.is_record(kind) and class_name(kind) == branch.type_name


def _find_class(name: str) -> Any:
    module = name.partition(":")[0]
    if module.partition(".")[0] in _IMPORTED_ON_DEMAND:
        import_module(module.partition(".")[0])
    found = loaded_function(name) if name else None
    return found if isinstance(found, type) else None


def _as_path(file: Any, options: tuple[Any, ...]) -> Path | str | None:
    """Return a file as its path, if that is what is asked for."""
    if type(file) is not File or File in options:
        return None
    return file.path if Path in options else str(file) if str in options else None
