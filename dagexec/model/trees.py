"""The stored form of a value that JSON cannot hold: a tree, whose leaves may name stored objects.

Its first byte starts no JSON text. So nothing that users give as JSON, be it an argument, a param
or a command's output, can pass for a tree and make a task read an object or run a codec.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

_MARK = b"\xc1"
TYPED = "typed"
"""The format of a leaf that is all in its JSON, given its class."""
LISTS = ("list", "tuple", "set", "frozenset")
_ONLY_DESCRIBED = ("array", "arrow", "bytes", "codec", "file", "pandas", "polars")


class Leaf(Struct, array_like=True, tag=True, omit_defaults=True):
    """An array, a table, a file, or a small value that JSON would change."""

    format: str
    json: bytes
    """What stands for it in JSON: the value if it is small, and otherwise a description."""
    detail: str = ""
    """What its format needs to know: a type's name, a zone, or a file's name."""
    content: bytes = b""
    key: str | None = None
    """The object that holds its content, if that is large."""
    extra: "bytes | Leaf | Branch | None" = None
    """What its format's file cannot hold."""


class Branch(Struct, array_like=True, tag=True, omit_defaults=True):
    """A container. A record is a dataclass or a pydantic model."""

    kind: Literal["list", "tuple", "set", "frozenset", "dict", "record"]
    parts: "list[bytes | Leaf | Branch]"
    keys: "list[bytes | Leaf | Branch]" = []
    type_name: str = ""
    """`module:name` of a record or a named tuple."""
    subclass: str = ""
    """Of a dict, its key in `containers.MAPPINGS`."""
    unset: list[str] = []
    """The fields that a model was not given."""


class Unread(Struct, frozen=True):
    """Stands for a table, a file or the like, whose description must not pass for its content."""

    format: str


Tree: TypeAlias = bytes | Leaf | Branch
"""As bytes, it is plain JSON."""

_decoder: msgspec.msgpack.Decoder[Leaf | Branch] = msgspec.msgpack.Decoder(Leaf | Branch)


def is_tree(data: bytes) -> bool:
    """Return whether a value's bytes are a tree, and not JSON."""
    return data[:1] == _MARK


def plain_json(ref: object) -> bytes | None:
    """Return a reference as JSON if it is that, or a list of that; otherwise None."""
    if type(ref) is list:
        try:
            ref = b"[%b]" % b",".join(ref)
        except TypeError:
            return None
    return ref if type(ref) is bytes and _MARK[0] not in ref else None  # No UTF-8 has that byte.


def parse(data: bytes) -> Tree:
    """Return the tree that a value's bytes hold."""
    return _decoder.decode(memoryview(data)[1:]) if is_tree(data) else data


def dump(tree: Tree) -> bytes:
    """Return a tree as a value's bytes."""
    return tree if isinstance(tree, bytes) else _MARK + msgspec.msgpack.encode(tree)


def join(elements: list[bytes], names: list[str] | None = None) -> bytes:
    """Return the list of some values, or with their names the mapping."""
    keys = list(map(msgspec.json.encode, names or ()))
    if any(map(is_tree, elements)):
        return dump(Branch("list" if names is None else "dict", [*map(parse, elements)], [*keys]))
    if names is not None:
        return b"{" + b",".join(map(b":".join, zip(keys, elements, strict=True))) + b"}"
    return b"[" + b",".join(elements) + b"]"


def leaves(tree: Tree | None) -> Iterator[Leaf]:
    """Yield every leaf of a tree."""
    if isinstance(tree, Leaf):
        yield tree
        yield from leaves(tree.extra)
    elif isinstance(tree, Branch):
        for each in (*tree.keys, *tree.parts):
            yield from leaves(each)


def names_a_class(data: bytes) -> bool:
    """Return whether reading a value may need a class or a codec of the user's."""

    def names(tree: Tree | None) -> bool:
        if isinstance(tree, Branch):
            return bool(tree.type_name) or any(map(names, (*tree.keys, *tree.parts)))
        return isinstance(tree, Leaf) and (tree.format in (TYPED, "codec") or names(tree.extra))

    return is_tree(data) and names(parse(data))


def stored_in(data: bytes) -> list[str]:
    """Return the keys of the objects that a value refers to."""
    return [leaf.key for leaf in leaves(parse(data)) if leaf.key]


def with_stored(data: bytes, change: Callable[[str], str]) -> bytes:
    """Return the same value, with other keys for its objects."""
    tree = parse(data)
    for leaf in leaves(tree):
        if leaf.key:
            leaf.key = change(leaf.key)
    return dump(tree)


def json_form(data: bytes, of_leaf: Callable[[Leaf], bytes] = lambda leaf: leaf.json) -> bytes:
    """Return a value as JSON, in which by default a description stands for what is large."""

    def form(tree: Tree) -> bytes:
        if not isinstance(tree, Branch):
            return tree if isinstance(tree, bytes) else of_leaf(tree)
        if tree.kind in LISTS:
            return b"[" + b",".join(map(form, tree.parts)) + b"]"
        keys = map(_as_key, map(form, tree.keys))
        pairs = zip(keys, map(form, tree.parts), strict=True)
        return b"{" + b",".join(map(b":".join, pairs)) + b"}"

    return form(parse(data)) if is_tree(data) else data


def as_plain(tree: Tree) -> Any:
    """Return a tree as JSON data, with `Unread` for each part that JSON only describes."""
    if isinstance(tree, bytes):
        return msgspec.json.decode(tree)
    if isinstance(tree, Leaf):
        if tree.format in _ONLY_DESCRIBED:
            return Unread(tree.format)
        return float(as_plain(tree.json)) if tree.format == "float" else as_plain(tree.json)
    parts = list(map(as_plain, tree.parts))
    if tree.kind in LISTS:
        return parts
    keys = (_as_key(json_form(dump(key))) for key in tree.keys)
    return dict(zip(map(as_plain, keys), parts, strict=True))


def _as_key(json: bytes) -> bytes:
    return json if json.startswith(b'"') else msgspec.json.encode(json.decode())
