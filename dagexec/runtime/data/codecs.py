"""Users' own ways to write a type's values to a file, and to read them back."""

import builtins
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dagexec.errors import UsageError
from dagexec.runtime.functions import name_of

T = TypeVar("T")

_JSON_TYPES = (object, str, int, float, bool, list, dict, type(None))


class Codec(NamedTuple):
    type: "builtins.type"
    write: Callable[[Any, Path], object]
    read: Callable[[Path], Any]


_codecs: dict[type, Codec] = {}


def codec(kind: type[T], *, write: Callable[[T, Path], object], read: Callable[[Path], T]) -> None:
    """Let values of a class, and of its subclasses, travel between tasks.

    `write(value, path)` makes a file or folder at `path`, and `read(path)` returns the value. Call
    this at the top of a module that both tasks import. `read` is only ever given what a task's
    `write` made, so it may unpickle.
    """
    if not isinstance(kind, type) or kind in _JSON_TYPES:
        raise UsageError(f"a codec is for a class that JSON lacks, not for {kind!r:.80}")
    if not (callable(write) and callable(read)):
        raise UsageError("a codec needs two functions: write(value, path) and read(path)")
    _codecs[kind] = Codec(kind, write, read)


def registered() -> list[Codec]:
    """Return every codec of this process, the latest last."""
    return list(_codecs.values())


def codec_for(kind: type) -> Codec | None:
    """Return the codec of a class, or of its nearest base that has one."""
    for base in kind.__mro__ if _codecs else ():
        if base in _codecs:
            return _codecs[base]
    return None


def codec_named(name: str) -> Codec:
    """Return the codec for the class with a name, or raise ValueError."""
    for each in registered()[::-1]:
        if class_name(each.type) == name:
            return each
    raise ValueError(
        f"it was written by the codec for {name}, which this process lacks; "
        "import the module that calls dagexec.codec() for it"
    )


def class_name(kind: type) -> str:
    """Return `module:name`, which is the same whether that module is run or imported."""
    try:
        return name_of(kind)
    except ValueError:  # It is local to a function.
        return f"{kind.__module__}:{kind.__qualname__}"


def advice(kind: type) -> str:
    """Say how to make a class travel."""
    if any(base.__module__.startswith("django.db.") for base in kind.__mro__):
        return "pass primary keys, as in list(rows.values_list('pk', flat=True))"
    return (
        f"give it a codec, as in dagexec.codec({kind.__name__}, write=joblib.dump, "
        "read=joblib.load)"
    )
