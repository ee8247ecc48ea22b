"""YAML and JSON text as plain dicts, lists and strings, with every scalar kept as typed.

This works on the parser's events: PyYAML's own loaders would turn `no` into False and `1.10`
into 1.1, and take several times the time and memory.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import yaml

from dagexec.errors import Fault, InvalidWorkflow
from dagexec.graph import limits

KeyPath: TypeAlias = tuple[str | int, ...]

_NOT_TEXT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?|true|false|null|~|")
_NO_KEY: Any = object()


class Bare(str):
    """An unquoted scalar that may mean more than its text: a number, a boolean or nothing."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    @property
    def is_null(self) -> bool:
        return self in ("", "~", "null")


@dataclass(slots=True)
class _Open:
    """A mapping or list whose end has not been reached."""

    content: Any
    anchor: str | None
    size_before: int
    key: Any = _NO_KEY
    merged: Any = None


def parse(text: bytes, faults: list[Fault]) -> Any:
    """Return the one document in a text. Repeated keys go to `faults`; worse is raised."""
    root = top = _Open([], None, 0)
    stack: list[_Open] = []
    anchors: dict[str, tuple[Any, int, int]] = {}
    size = expansion = 0
    value: Any
    for event in _events(text):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
                raise _refusal(f"{event.tag} is a YAML tag; put the text in quotes", event)
            if not event.style and not event.tag and _NOT_TEXT.fullmatch(value):
                value = Bare(value)
            weight = 1 + len(value) // 64
            size += weight
            if event.anchor:
                anchors[event.anchor] = value, weight, 0
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(stack) >= limits.NESTING:
                raise _refusal(f"nested more than {limits.NESTING} levels deep", event)
            stack.append(top)
            top = _Open({} if kind is yaml.MappingStartEvent else [], event.anchor, size)
            size += 1
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = top.content if top.merged is None else top.merged | top.content
            if top.anchor:
                anchors[top.anchor] = value, size - top.size_before, _depth(value)
            top = stack.pop()
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _refusal(f"*{event.anchor} names no anchor above; quote it if text", event)
            value, weight, depth = anchors[event.anchor]
            size += weight
            expansion += weight
            if expansion > limits.ALIAS_EXPANSION:
                raise _refusal(f"aliases expand to over {limits.ALIAS_EXPANSION:,} values", event)
            if len(stack) + depth > limits.NESTING:
                raise _refusal(f"nested more than {limits.NESTING} levels deep", event)
        else:
            continue

        if type(top.content) is list:
            if top is root and isinstance(value, Bare) and value == "":
                continue  # A `---` with nothing after it.
            if top is root and root.content:
                raise _refusal("a second document; keep one workflow in each file", event)
            top.content.append(value)
        elif top.key is _NO_KEY:
            if not isinstance(value, str):
                raise _refusal("a key must be text; quote a value that starts with '{'", event)
            top.key = str(value)
            if value in top.content:
                faults.append(Fault(f"the key {top.key!r:.80} is repeated", line=_line(event)))
        else:
            if top.key == "<<":
                top.merged = _merged(value, event) | (top.merged or {})
            else:
                top.content[top.key] = value
            top.key = _NO_KEY
    return root.content[0] if root.content else None


def find_lines(text: bytes, paths: Iterable[KeyPath]) -> dict[KeyPath, int]:
    """The line of each path, and of each start of a path, that the text spells out.

    A second pass, made only for faults, spares every valid file the cost of keeping lines.
    """
    wanted = {path[:length] for path in paths for length in range(1, len(path) + 1)}
    lines: dict[KeyPath, int] = {}
    trail: list[Any] = []  # For each open list its position; for each mapping its key.
    for event in _events(text):
        if isinstance(event, yaml.NodeEvent) and trail:
            is_key = trail[-1] is _NO_KEY
            if is_key:
                trail[-1] = getattr(event, "value", "")
            if tuple(trail) in wanted:
                lines.setdefault(tuple(trail), _line(event))
            if is_key:
                continue
        if isinstance(event, yaml.CollectionStartEvent):
            trail.append(_NO_KEY if isinstance(event, yaml.MappingStartEvent) else 0)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            trail.pop()
        if trail:
            trail[-1] = trail[-1] + 1 if isinstance(trail[-1], int) else _NO_KEY
    return lines


def _events(text: bytes) -> Iterator[Any]:
    parser = yaml.CSafeLoader(text)
    try:
        yield from iter(parser.get_event, None)
    except yaml.MarkedYAMLError as error:
        raise InvalidWorkflow([_syntax_fault(error, text)]) from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position) + 1
        fault = Fault(f"{error.reason}; save the file as UTF-8 text", line=line)
        raise InvalidWorkflow([fault]) from None
    except UnicodeDecodeError:
        raise InvalidWorkflow([Fault("a %-escape in a tag is not UTF-8")]) from None


def _syntax_fault(error: yaml.MarkedYAMLError, text: bytes) -> Fault:
    line = error.problem_mark.line if error.problem_mark else 0
    source = text.split(b"\n", line + 1)[line:][:1]
    if source and re.match(rb"[ \0]*\t", source[0]):
        return Fault("YAML does not allow tabs for indentation; use spaces", line=line + 1)
    message = f"{error.problem} {error.context or ''}".strip()
    if "mapping values are not allowed" in message:
        message += "; check the indentation, and quote text that contains ': '"
    elif error.context_mark and error.context_mark.line != line:
        message += f" that starts on line {error.context_mark.line + 1}"
    return Fault(message, line=line + 1)


def _merged(value: Any, event: yaml.Event) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for mapping in reversed(value if isinstance(value, list) else [value]):
        if not isinstance(mapping, dict):
            raise _refusal("<< takes a mapping, or a list of mappings", event)
        merged |= mapping
    return merged


def _depth(value: Any) -> int:
    if isinstance(value, str):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _refusal(message: str, event: yaml.Event) -> InvalidWorkflow:
    return InvalidWorkflow([Fault(message, line=_line(event))])
