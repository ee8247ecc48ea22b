"""Filling `{params.NAME}`, `{item}` and `{tasks.ID.value}` into text, in one pass."""

import re
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import PurePath
from typing import Any

import msgspec

from dagexec.model import limits, trees
from dagexec.model.refs import Held, Ref, as_text
from dagexec.model.suggest import did_you_mean

_KEY = r"(?:item|tasks\.[\w-]+\.value)(?:\.[\w-]+)*|(?i:params?|parameters?)(?:\.[\w-]+)+"
PLACEHOLDER = re.compile(rf"(?<!\$)(?!(?<=\{{)\{{(?:{_KEY})\}}\}})(\\?)\{{({_KEY})\}}")
"""A placeholder or a misspelling of one, after a backslash if it is escaped.

Any other braces are plain text, as are `${item}` and `{{item}}`, which are other programs'.
"""
_JSON_TEXT = re.compile(rb'("(?:[^"\\]++|\\.)*+")(\s*+:)?')
_NO_TEXT = b'"\\u0000no text"'
"""Stands for such a part of an item as a file, so that its other parts can still be named."""
_parts = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])
_elements = msgspec.json.Decoder(list[msgspec.Raw])


def keys_in(text: str) -> list[str]:
    """Return what each placeholder of a text names."""
    return [key for escape, key in PLACEHOLDER.findall(text) if not escape]


def sole_key(text: str) -> str | None:
    """Return what a text names, if it is one placeholder and nothing else."""
    found = PLACEHOLDER.fullmatch(text)
    return found[2] if found and not found[1] else None


def texts_in(data: bytes) -> Iterator[str]:
    """Yield each text in some JSON that has a brace."""
    for found in _JSON_TEXT.finditer(data):
        if b"{" in found[1]:
            yield msgspec.json.decode(found[1], type=str)


def is_item(key: str) -> bool:
    return key.partition(".")[0] == "item"


def task_of(key: str) -> str | None:
    """Return the task whose value a placeholder names."""
    return (
        key.split(".")[1] if key.startswith("tasks.") and PLACEHOLDER.match(f"{{{key}}}") else None
    )


def implied_input(task: str) -> str:
    """Return the name of the input that carries a value which a task takes as no argument."""
    return f"{{tasks.{task}.value}}"


def is_implied(name: str) -> bool:
    """Return whether an input is only there to be filled in, or for the cache's key."""
    return name.startswith("{tasks.")


def param_of(key: str, params: Mapping[str, Any]) -> str | None:
    """Return the param that a placeholder names. What follows its name are keys within it."""
    root, _, name = key.partition(".")
    while name not in params and "." in name:
        name = name.rpartition(".")[0]
    return name if root == "params" and name in params else None


class Filler:
    """Fills in one task's placeholders. Each method raises ValueError if one has no value."""

    def __init__(
        self, params: Mapping[str, Any], item: Ref = None, load: Callable[[str], Ref] | None = None
    ) -> None:
        """`load` gives a task's value."""
        self._params, self._item, self._load = params, item, load
        self._room = limits.VALUE_BYTES

    def text(self, template: str) -> str:
        """Return a text with its placeholders filled in."""
        return PLACEHOLDER.sub(lambda it: it[0][1:] if it[1] else self.text_of(it[2]), template)

    def json(self, data: bytes) -> bytes:
        """Fill in each text of some JSON. One that is a placeholder alone becomes its value."""

        def filled(found: re.Match[bytes]) -> bytes:
            if b"{" not in found[1]:
                return found[0]
            template = msgspec.json.decode(found[1], type=str)
            if not found[2] and (key := sole_key(template)):
                self._spend(len(value := as_json(self.value_of(key))))
                return value
            return msgspec.json.encode(self.text(template)) + (found[2] or b"")

        return _JSON_TEXT.sub(filled, data)

    def items(self, key: str) -> list[Ref]:
        """Return the elements of the list that a placeholder names, or that its text spells."""
        text = as_text(self.value_of(key))
        try:
            return [bytes(element) for element in _elements.decode(text)]
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise ValueError(f'{{{key}}} is {text!r:.80}, not a list such as ["a", "b"]') from None

    def text_of(self, key: str) -> str:
        """Return what a placeholder stands for: text as itself, anything else as JSON."""
        self._spend(len(text := as_text(self.value_of(key))))
        return text

    def value_of(self, key: str) -> Ref:
        """Return the value that a placeholder names."""
        if is_item(key):
            path, value = "item", self._item
        elif self._load and (task := task_of(key)):
            path, value = f"tasks.{task}.value", self._load(task)
        elif (name := param_of(key, self._params)) is not None:
            path, value = f"params.{name}", Held(self._params[name])
        else:
            raise ValueError(f"{{{key}}} is not a declared param")
        for step in key[len(path) :].split(".")[1:]:
            data = as_json(value)
            parts = _parts.decode(data) if data.startswith((b"{", b"[")) else {}
            named = parts if isinstance(parts, dict) else {str(n): it for n, it in enumerate(parts)}
            if step not in named:
                shown = f"; it is {data[:80].decode(errors='ignore')}"
                raise ValueError(
                    f"{{{key}}}: {path} has no {step!r}{did_you_mean(step, named) or shown}"
                )
            path, value = f"{path}.{step}", bytes(named[step])
        if isinstance(value, Held) and isinstance(value.value, str):
            return value
        if _NO_TEXT in (data := as_json(value)):
            how = (
                "as the function's item, or from $DAGEXEC_ITEM" if is_item(key) else "with 'inputs'"
            )
            raise ValueError(
                f"{{{key}}} is or holds a file, a table or an array, which cannot be filled in; "
                f"take it {how}"
            )
        return data

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ValueError(f"what is filled in comes to over {limits.VALUE_BYTES >> 20} MiB")


def as_json(value: Ref) -> bytes:
    """Return a loaded value in the form from which it is filled in."""
    if isinstance(value, Held):
        return msgspec.json.encode(value.value, enc_hook=_plain)
    if isinstance(value, str | list):
        raise ValueError("the item is too large to be part of a name")
    return trees.json_form(value or b"null", _of_leaf)


def _of_leaf(leaf: trees.Leaf) -> bytes:
    is_description = leaf.format != trees.TYPED and leaf.json.startswith(b'"<')
    return _NO_TEXT if is_description else leaf.json


def _plain(value: Any) -> Any:
    is_file = isinstance(value, PathLike) and not isinstance(value, PurePath)
    if is_file or getattr(value, "shape", None):
        return msgspec.Raw(_NO_TEXT)
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
