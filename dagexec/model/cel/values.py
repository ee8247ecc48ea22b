"""What a condition reads, as JSON data: the same whether or not the value has travelled."""

import dataclasses
import re
from collections.abc import Mapping, Sized
from enum import Enum
from itertools import chain
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

import msgspec

from dagexec.model import limits
from dagexec.model.cel import cost
from dagexec.model.cel.cost import Size
from dagexec.model.refs import Held, as_text
from dagexec.model.trees import Unread

_UNPASSABLE = re.compile(r"[\x00\ud800-\udfff]")
"""The library would cut text short at the one, and cannot encode the other."""
_CANNOT_READ = "which a condition cannot read; have the task return a count or a flag beside it"
_KINDS = {str: "text", bool: "boolean", int: "number", float: "number"}
_SCALAR = re.compile(
    r"\s*+(?:(?P<bool>true|false)|(?P<int>-?\d{1,18})|-?\d++(?:\.\d++)?(?:e[+-]?\d++)?)\s*",
    re.ASCII | re.IGNORECASE,
)
_PLAIN = frozenset({str, int, float, bool, type(None), list})


class Reference(NamedTuple):
    """A path that a condition reads, such as `("tasks", "a", "value", "rows")`, and what for."""

    path: tuple[str | int, ...]
    use: Literal["value", "size", "has", "null", "pattern", "literal"] = "value"
    """A `literal` is a pattern that is written out. It is its own path.

    For `null` it is only compared with that, so it may be anything.
    """

    def __str__(self) -> str:
        keys = (f".{it}" if str(it).isidentifier() else f"[{it!r}]" for it in self.path[1:])
        return f"{self.path[0]}{''.join(keys)}"

    def read(self, root: Any) -> tuple[Any, Size]:
        """Return the value and its size, or raise ValueError. The rest of `root` costs nothing."""
        if self.use == "literal":
            return self.path[0], cost.pattern_size(str(self.path[0]))
        value, keys = root, self.path[1:]
        for position, key in enumerate(keys, 1):
            value = _plain(value)
            is_there = (
                key in value
                if isinstance(value, Mapping)
                else type(value) is list and type(key) is int and 0 <= key < len(value)
            )
            if self.use == "has" and position == len(keys):
                return is_there, cost.SCALAR
            if not is_there:
                lacks = "is null, so it has" if value is None else "has"
                raise ValueError(f"{Reference(self.path[:position])} {lacks} no {key!r}")
            value = value[key]
        if self.use == "null":
            return None if value is None else True, cost.SCALAR
        try:
            if self.use == "size":
                if not isinstance(value := _plain(value), Sized):
                    raise ValueError(f"is {as_text(Held(value))}, which has no size")
                return len(value), cost.SCALAR
            value, size = _measured(value, limits.CONDITION_VALUES, limits.NESTING)
        except ValueError as error:
            raise ValueError(f"{self} {error}") from None
        is_pattern = self.use == "pattern" and type(value) is str
        return value, cost.pattern_size(value) if is_pattern else size


def to_compare(value: Any, others: list[Any]) -> Any:
    """Return a value as the type of those that it is compared with, or raise ValueError.

    To CEL, `"0" == 0` is simply false, and what a command prints is always text.
    """
    kinds = {_KINDS.get(type(it)) for it in others}
    if type(value) is str:
        spelled = _spelled(value)
        # A comparison with other text, as in `x != "" && x > 0`, comes out the same either way.
        return spelled if _KINDS[type(spelled)] in kinds and value not in others else value
    if (own := _KINDS.get(type(value))) and kinds == {"text"}:
        for other in others:
            if _KINDS[type(_spelled(other))] == own:
                raise ValueError(
                    f"is the {own} {as_text(Held(value))}, but is compared with the text "
                    f"{other!r:.80}; put both in quotes, or neither"
                )
    return value


def _spelled(text: str) -> str | float | bool:
    """Return the number or boolean that a text spells, or else that text."""
    if not (found := _SCALAR.fullmatch(text)):
        return text
    if found["bool"]:
        return found["bool"].lower() == "true"
    return int(text) if found["int"] else float(text)


def _measured(value: Any, room: int, depth: int) -> tuple[Any, Size]:
    """Copy a value as JSON data, stopping as soon as it weighs more than there is room for."""
    value, size = _plain(value), cost.SCALAR
    if type(value) is str:
        size = cost.text_size(value)
        if size[0][0] <= room and _UNPASSABLE.search(value):
            raise ValueError("holds text with a NUL character or a lone surrogate")
    elif type(value) is int and not -(2**63) <= value < 2**63:
        if value.bit_length() > 1000:
            raise ValueError("holds too large a number")
        value = float(value)
    elif isinstance(value, list | Mapping):
        if not depth:
            raise ValueError(f"is nested more than {limits.NESTING} levels deep")
        is_list, left, parts, sizes = type(value) is list, room - 1, [], []
        for each in value if isinstance(value, list) else chain.from_iterable(value.items()):
            part, part_size = _measured(each, left, depth - 1)
            left -= part_size[0][0]
            parts.append(part)
            sizes.append(part_size)
        value = parts if is_list else dict(zip(parts[::2], parts[1::2], strict=True))
        size = cost.container_size(sizes)
    if size[0][0] > room:
        raise ValueError(
            f"holds over {limits.CONDITION_VALUES:,} values; have a task return just the answer"
        )
    return value, size


def _plain(value: Any) -> Any:
    """Return the outermost level of a value as JSON would have it."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Unread | bytes):
        raise ValueError(f"holds a table, an array, a file or bytes, {_CANNOT_READ}")
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, Mapping):
        if type(next(iter(value), "")) is str:
            return value
        return {as_text(Held(key)): each for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_fields"):
        return dict(value)
    if isinstance(value, PurePath | str):
        return str.__str__(str(value))
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return _plain(value.item())
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        raise ValueError(f"holds a {type(value).__name__}, {_CANNOT_READ}") from None
