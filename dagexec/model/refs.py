"""References to values, which the scheduler passes along without looking inside.

A `Ref` is one of:

- `None`: the value None;
- `bytes`: the value as JSON, or as a tree (see `trees`);
- `str`: the key under which the store keeps a large value, or a long list of references;
  with `@` in front, that of an object in storage;
- `Held`: the object itself, which cannot leave this process;
- `list`: a list of values, one `Ref` each;
- `dict`: the value of a sub-workflow, with a `Ref` for each of its last tasks.

What is stored under a key never changes, so it may be cached anywhere.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import msgspec

from dagexec.model import limits, trees

Ref: TypeAlias = Any
Fetch: TypeAlias = Callable[[list[str]], list[bytes]]
"""Reads stored values by key."""

NESTED = (list, dict)
"""The types of reference that hold others."""
_INLINE_BYTES = 2048
_SMALL_BYTES = 16 * 1024
_LIST = "["
_IN_STORAGE = "@"
_elements = msgspec.json.Decoder(list[msgspec.Raw])


class Held(msgspec.Struct):
    """A Python object that is passed on as it is."""

    value: Any
    has_data: bool = False
    """It holds an array, a table or a file, of which each reader gets its own."""


class ValueBuffer:
    """Replaces large references by keys, and holds their bytes until they are stored.

    Equal values get one key, so each is stored once however many tasks take it.
    """

    def __init__(self) -> None:
        self.unsaved: dict[str, bytes] = {}
        self._keys: dict[bytes, str] = {}

    def shorten(self, ref: Ref) -> Ref:
        """Return a reference to the same value that is cheap to copy."""
        if type(ref) is bytes:
            return ref if len(ref) <= _INLINE_BYTES else self.add(ref)
        if type(ref) not in NESTED or len(msgspec.msgpack.encode(ref)) <= _INLINE_BYTES:
            return ref
        refs = map_parts(self.shorten, ref)
        packed = msgspec.msgpack.encode(refs)
        return refs if len(packed) <= _INLINE_BYTES else self.add(packed, _LIST)

    def add(self, data: bytes, prefix: str = "") -> str:
        """Return the key under which the bytes will be stored."""
        key = self._keys.get(data)
        if key is None:
            from hashlib import sha256

            key = self._keys[data] = f"{prefix}{sha256(data).hexdigest()[:32]}:{len(data)}"
            self.unsaved[key] = data
        return key

    def put(self, data: bytes) -> str:
        """Return a key for bytes that will not come again, and so need not be remembered."""
        key = new_key(data)
        self.unsaved[key] = data
        return key

    def take(self) -> dict[str, bytes]:
        """Hand over the values that have not been stored yet."""
        unsaved, self.unsaved = self.unsaved, {}
        return unsaved


def new_key(data: bytes) -> str:
    """Return a key that no other value has."""
    return f"{os.urandom(8).hex()}:{len(data)}"


def storage_key(name: str, size: int) -> str:
    """Return the key of an object in storage."""
    return f"{_IN_STORAGE}{name}:{size}"


def is_in_storage(key: str) -> bool:
    return key.startswith(_IN_STORAGE)


def is_small_value(key: str) -> bool:
    """Return whether a key is that of a value in the store which is worth fetching unasked."""
    return not key.startswith((_IN_STORAGE, _LIST)) and 0 < size_of(key) <= _SMALL_BYTES


def name_of_key(key: str) -> str:
    """Return a key less its mark and its size."""
    return key.removeprefix(_IN_STORAGE).partition(":")[0]


def size_of(key: str) -> int:
    """Return the size in bytes that a key states, or 0 if it states none."""
    return int(key.partition(":")[2] or 0)


def parts_of(ref: Ref) -> Iterable[Ref]:
    """Return the references that a list or a dict holds."""
    parts: Iterable[Ref] = ref.values() if type(ref) is dict else ref
    return parts


def map_parts(change: Callable[[Ref], Any], ref: Ref) -> Any:
    """Return a list or a dict of references, with each of them changed."""
    changed = map(change, parts_of(ref))
    return dict(zip(ref, changed, strict=True)) if type(ref) is dict else list(changed)


def with_lists(ref: Ref, fetch: Fetch) -> Ref:
    """Return a reference in which every stored list is replaced by the list itself."""
    if type(ref) is str and ref.startswith(_LIST):
        ref = msgspec.msgpack.decode(fetch([ref])[0])
    if type(ref) in NESTED and not {str, *NESTED}.isdisjoint(map(type, parts_of(ref))):
        return map_parts(lambda each: with_lists(each, fetch), ref)
    return ref


def as_data(ref: Ref, fetch: Fetch, *, describes: bool = True) -> Any:
    """Return a value as plain JSON data, or in process as the object that it is.

    This is for the coordinator, so it raises ValueError for what is too large to read at once.
    A table or a file is its description, or without `describes` an `Unread`.
    """
    room = limits.COORDINATOR_READ_BYTES

    def read(each: Ref) -> Any:
        nonlocal room
        if type(each) in NESTED:
            return map_parts(read, each)
        if each is None or type(each) is Held:
            return each and each.value
        room -= size_of(each) if type(each) is str else len(each)
        if room < 0:
            raise ValueError(f"it reads over {limits.COORDINATOR_READ_BYTES >> 20} MiB")
        data = fetch([each])[0] if type(each) is str else each
        return trees.as_plain(trees.json_form(data) if describes else trees.parse(data))

    return read(with_lists(ref, fetch))


def split(ref: Ref, fetch: Fetch) -> list[Ref]:
    """Return a `Ref` for each element of a list, or raise ValueError saying what it is instead."""
    if isinstance(ref, Held):
        if not isinstance(ref.value, Iterable) or isinstance(ref.value, str | bytes | Mapping):
            raise ValueError(f"is a {type(ref.value).__name__}, not a list")
        try:
            return [Held(element, ref.has_data) for element in ref.value]
        except Exception as error:  # It may be a generator.
            raise ValueError(str(error)) from None
    if type(ref) is list:
        return ref
    if type(ref) is dict:
        raise ValueError(f"is a mapping, not a list; name one of its keys: {', '.join(ref):.200}")
    if isinstance(ref, str):
        (ref,) = fetch([ref])
    tree = trees.parse(ref or b"null")
    if isinstance(tree, trees.Branch) and tree.kind in trees.LISTS:
        return list(map(trees.dump, tree.parts))
    if not isinstance(tree, bytes) or not tree.startswith(b"["):
        shown = trees.json_form(ref or b"null")[:40].decode(errors="replace")
        raise ValueError(f"is {shown}, not a list")
    return [bytes(element) for element in _elements.decode(ref)]


def as_text(ref: Ref) -> str:
    """Return a value as it appears in a name or a variable: text as itself, the rest as JSON."""
    if isinstance(ref, Held):
        if isinstance(ref.value, str):
            return str.__str__(ref.value)
        ref = msgspec.json.encode(ref.value, enc_hook=str)
    if ref is None:
        return "null"
    if not isinstance(ref, bytes):
        raise ValueError("the item is too large to be part of a name")
    ref = trees.json_form(ref)
    return msgspec.json.decode(ref, type=str) if ref.startswith(b'"') else ref.decode()
