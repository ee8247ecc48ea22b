"""A value as bytes that can travel: JSON if that holds it, and otherwise a tree."""

import io
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from dagexec.model import containers, trees
from dagexec.model.trees import Branch, Leaf, Tree
from dagexec.runtime import values
from dagexec.runtime.data import reading
from dagexec.runtime.data.codecs import advice, class_name
from dagexec.runtime.data.format import Format, Packed
from dagexec.runtime.data.formats import format_of, formats_in
from dagexec.runtime.data.travel import can_travel
from dagexec.storage.objects import RunObjects

_INLINE_BYTES = 4096
"""Less is not worth an object of its own."""


def pack(value: Any, annotation: Any, objects: RunObjects) -> bytes | None:
    """Return a task's value, with its large parts stored, or raise ValueError."""
    return _pack(value, annotation, _Writer, objects, names_classes=True)


def pack_argument(value: Any, annotation: Any, *, names_classes: bool = False) -> bytes | None:
    """Return an argument, which holds all of its parts, or raise ValueError."""
    data = _pack(value, annotation, _ArgumentWriter, _NO_OBJECTS, names_classes)
    values.check_size(len(data or b""))
    return data


def with_classes(value: Any, packed: bytes | None) -> bytes | None:
    """Return a packed value with the classes in it named, for a reader that has no annotation."""
    if packed and not trees.is_tree(packed) and values.encode_plain(value) is None:
        with suppress(Exception):
            tree = trees.dump(_ArgumentWriter(_NO_OBJECTS).tree(value))
            if trees.json_form(tree) == packed:  # Or its class has its own way to write it.
                return tree
    return packed


def describe(value: Any) -> bytes | None:
    """Return the JSON form that a value would have as a tree, or None if it would be none."""
    if not any(formats_in(value)):
        return None
    return trees.json_form(trees.dump(_Describer(_NO_OBJECTS).tree(value)))


def _pack(
    value: Any, annotation: Any, writer: "type[_Writer]", objects: RunObjects, names_classes: bool
) -> bytes | None:
    """With `names_classes`, a value that JSON would change needs no annotation."""
    if value is None:
        return None
    if plain := values.encode_plain(value):
        return plain
    parts = list(containers.contents(value, is_leaf=format_of))
    needed = {each.name for each in map(format_of, parts) if each}
    if not (needed or names_classes):
        return _as_json(value, annotation)
    if not needed and annotation is not Any:
        return _as_annotated(value, annotation, _records_among(parts))
    if needed == {"numpy scalar"} and annotation is not Any:
        with suppress(ValueError):  # As the numbers that it is said to hold.
            return values.encode(value, annotation)
    try:
        return trees.dump(writer(objects).tree(value))
    except RecursionError:
        raise ValueError("it is nested too deeply, or contains itself") from None
    except (ValueError, TypeError, OverflowError, OSError, ImportError) as error:
        if annotation is not Any:
            with suppress(ValueError):  # A model may have its own way to write a field.
                return values.encode(value, annotation)
        hint = f"; install {error.name} here" if isinstance(error, ImportError) else ""
        raise ValueError(f"{error}{hint}") from None


def _as_annotated(value: Any, annotation: Any, records: list[Any]) -> bytes | None:
    """Return JSON if the annotation would give the value back whole, and otherwise a tree."""
    try:
        data = _as_json(value, annotation)
    except ValueError:
        if tree := _fitting_tree(value, annotation, records):
            return tree
        raise
    assert data is not None
    # `==`, by which JSON was checked, does not look at these.
    if any(attributes := list(map(containers.other_attributes, records))):
        returned = _records_among(containers.contents(values.decode(data, annotation)))
        if attributes != list(map(containers.other_attributes, returned)):
            return _fitting_tree(value, annotation, records) or data
    return data


def _records_among(parts: Iterable[Any]) -> list[Any]:
    return [each for each in parts if containers.is_record(type(each))]


def _fitting_tree(value: Any, annotation: Any, records: list[Any]) -> bytes | None:
    """Return a value that stores nothing as a tree, if it can be one that fits its annotation."""
    if any(map(containers.hides_state, records)):  # It may be a secret.
        return None
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        values.as_type(value, annotation)
        tree = trees.dump(_ArgumentWriter(_NO_OBJECTS).tree(value))
        reading.read(tree, annotation, _NO_OBJECTS)
        return tree
    return None


def _as_json(value: Any, annotation: Any) -> bytes | None:
    try:
        return values.encode(value, annotation)
    except ValueError:
        for each in containers.contents(value):
            if not can_travel(type(each)):
                raise ValueError(_cannot_travel(each)) from None
        raise


class _Writer:
    def __init__(self, objects: RunObjects) -> None:
        self._objects = objects

    def tree(self, value: Any) -> Tree:
        if found := format_of(value):
            return self._leaf(value, found)
        if plain := values.encode_plain(value):
            return plain
        kind = type(value)
        if list_kind := containers.list_kind(value):
            name = class_name(kind) if containers.is_named_tuple(kind) else ""
            return Branch(list_kind, list(map(self.tree, value)), [], name)
        if isinstance(value, dict):
            parts, keys = list(map(self.tree, value.values())), list(map(self.tree, value))
            return Branch("dict", parts, keys, subclass=containers.mapping_kind(value))
        if containers.is_record(kind):
            fields = containers.fields_of(value)
            parts, keys = list(map(self.tree, fields.values())), list(map(self.tree, fields))
            return Branch(
                "record", parts, keys, class_name(kind), "", containers.unset_fields(value)
            )
        return self._other(value)

    def _other(self, value: Any) -> Tree:
        """Write what pydantic can: a date, an enum's member, a decimal."""
        if not can_travel(kind := type(value)):
            raise ValueError(_cannot_travel(value))
        return Leaf(trees.TYPED, values.encode(value, kind) or b"null", class_name(kind))

    def _leaf(self, value: Any, found: Format) -> Leaf:
        packed = found.pack(value, self._objects)
        leaf = Leaf(found.name, msgspec.json.encode(found.describe(value)), packed.detail)
        leaf.extra = None if packed.extra is None else self.tree(packed.extra)
        content = packed.content
        if content is not None and not self._stays_inline(packed):
            leaf.key = self._store(content, found.suffix, is_sized=packed.size is not None)
        elif isinstance(content, Path):
            leaf.content = content.read_bytes()
        elif content is not None:
            content(buffer := self._buffer())
            leaf.content = buffer.getvalue()
        return leaf

    def _stays_inline(self, packed: Packed) -> bool:
        return packed.size is not None and packed.size < _INLINE_BYTES

    def _buffer(self) -> io.BytesIO:
        return io.BytesIO()

    def _store(self, content: Any, suffix: str, *, is_sized: bool) -> str:
        if isinstance(content, Path):
            return self._objects.add_file(content)
        if not is_sized and self._objects.storage is None:  # A huge folder is refused early.
            content(buffer := _BoundedBuffer(self._objects.check_room))
            return self._objects.add_bytes(buffer.getvalue())

        def write(path: Path) -> None:
            with open(path, "wb") as file:
                content(file)

        return self._objects.write(write, suffix)


class _ArgumentWriter(_Writer):
    """Stores nothing, since there is no run yet."""

    def _leaf(self, value: Any, found: Format) -> Leaf:
        if found.name == "codec":
            raise ValueError(
                f"a {type(value).__name__} needs its codec, and that reads only what a task "
                "returned; return it from a task, and pass it with inputs"
            )
        return super()._leaf(value, found)

    def _stays_inline(self, packed: Packed) -> bool:
        values.check_size(packed.size or 0)
        return True

    def _buffer(self) -> io.BytesIO:
        return _BoundedBuffer(values.check_size)


class _BoundedBuffer(io.BytesIO):
    def __init__(self, check_size: Callable[[int], object]) -> None:
        self._check_size = check_size

    def write(self, data: Any, /) -> int:
        self._check_size(self.tell())
        return super().write(data)


class _Describer(_Writer):
    """Writes no content. In process, a value may hold anything."""

    def _leaf(self, value: Any, found: Format) -> Leaf:
        return Leaf(found.name, msgspec.json.encode(found.describe(value)))

    def _other(self, value: Any) -> Tree:
        return msgspec.json.encode(value, enc_hook=repr)


def _cannot_travel(value: Any) -> str:
    return f"{type(value).__name__} cannot travel between processes; {advice(type(value))}"


_NO_OBJECTS = RunObjects(lambda keys: [])
