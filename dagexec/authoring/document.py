"""YAML and JSON text as plain dicts, lists and strings, with every scalar kept as typed.

This works on the parser's events: PyYAML's own loaders would turn `no` into False and `1.10`
into 1.1, and take several times the time and memory.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from sys import intern
from typing import Any, TypeAlias

import yaml

from dagexec.authoring import typos
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model import limits

KeyPath: TypeAlias = tuple[str | int, ...]

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_WORDS = frozenset({"true", "false", "null", "~", ""})
_JSON_TAGS = {f"tag:yaml.org,2002:{it}" for it in ("bool", "float", "int", "map", "null", "seq")}
_TEXT_TAG = "tag:yaml.org,2002:str"
_MISPLACED_SPACE = re.compile(rb"^ *(?:-|[\w-]+:)?\xc2\xa0", re.MULTILINE)
_NO_KEY: Any = object()
_MERGE: Any = object()
_TOO_DEEP = f"nested more than {limits.NESTING} levels deep"


class Unquoted(str):
    """An unquoted scalar that may mean more than its text: a number, a boolean or nothing."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    @property
    def is_null(self) -> bool:
        return self in ("", "~", "null")


@dataclass(slots=True)
class _Container:
    """A mapping or list whose end has not been reached."""

    content: Any
    start: Any
    size_before: int
    key: Any = _NO_KEY
    merged: Any = None
    depth: int = 0
    """The levels of lists and mappings inside it."""


def parse(text: bytes, faults: list[Fault]) -> Any:
    """Return the one document in a UTF-8 text. Repeated keys go to `faults`; worse is raised."""
    if len(text) > limits.FILE_VALUES // 2:  # Counting keeps nothing, and is ten times as fast.
        with _parser(text) as parser:
            if parser.raw_parse() > limits.FILE_VALUES:
                raise InvalidWorkflow([Fault(f"more than {limits.FILE_VALUES:,} keys and values")])
    root = top = _Container([], None, 0)
    stack: list[_Container] = []
    anchors: dict[str, tuple[Any, int, int]] = {}
    most_expansion = min(limits.ALIAS_EXPANSION, limits.ALIAS_EXPANSION_PER_BYTE * len(text))
    size = expansion = 0
    key_event: Any = None
    mistyped: list[Fault] = []
    value: Any
    for event in _events(text):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            is_plain = not event.style if event.tag is None else _tag(event) != _TEXT_TAG
            if is_plain and (value in _WORDS or (value[0] <= "9" and _NUMBER.fullmatch(value))):
                value = Unquoted(value)
                if not value and _awaits_value_in_braces(top, key_event):
                    has_colon = event.start_mark.index > key_event.end_mark.index
                    _add_fault(
                        typos.in_braces(top.key, has_colon, top.content), key_event, mistyped
                    )
            elif is_plain and not value.isascii():
                is_below = type(top.key) is str and _line(event) > _line(key_event)
                _add_fault(typos.in_unquoted(value, is_below), event, mistyped)
            weight = 1 + len(value) // 16
            size += weight
            if event.anchor:
                anchors[event.anchor] = value, weight, 0
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(stack) >= limits.NESTING:
                raise _refusal(_TOO_DEEP, event)
            if event.tag:
                _tag(event)
            stack.append(top)
            top = _Container({} if kind is yaml.MappingStartEvent else [], event, size)
            size += 1
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = top.content if top.merged is None else top.merged | top.content
            event, depth = top.start, top.depth + 1
            if event.anchor:
                anchors[event.anchor] = value, size - top.size_before, depth
            top = stack.pop()
            if depth > top.depth:
                top.depth = depth
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                message = f"*{event.anchor:.80} names no anchor above; if it is text, quote it"
                raise _refusal(message, event)
            value, weight, depth = anchors[event.anchor]
            size += weight
            expansion += weight
            if expansion > most_expansion:
                raise _refusal(f"aliases expand to over {most_expansion:,} values", event)
            if len(stack) + depth > limits.NESTING:
                raise _refusal(_TOO_DEEP, event)
            top.depth = max(top.depth, depth)
        else:
            continue

        if top is root:
            if type(value) is not Unquoted or value:  # Otherwise a `---` with nothing after it.
                if root.content:
                    raise _refusal("a second document; keep one workflow in each file", event)
                root.content.append(value)
        elif type(top.content) is list:
            top.content.append(value)
        elif top.key is _NO_KEY:
            if not isinstance(value, str):
                raise _refusal("a key must be text; quote a value that starts with '{'", event)
            is_merge = value == "<<" and not getattr(event, "style", None)
            top.key, key_event = _MERGE if is_merge else intern(str(value)), event
            if top.key in top.content:
                _add_fault(f"the key {top.key!r:.80} is repeated", event, faults)
        else:
            if top.key is _MERGE:
                _merge(top, value, event)
            else:
                top.content[top.key] = value
            top.key = _NO_KEY
    if mistyped:  # Reading on would only find faults that follow from these.
        raise InvalidWorkflow([*dict.fromkeys(mistyped), *faults])
    return root.content[0] if root.content else None


def find_lines(text: bytes, paths: Iterable[KeyPath]) -> dict[KeyPath, int]:
    """Return the line of each path, and of each start of a path, that the text spells out.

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
            if (is_key or type(trail[-1]) is int) and tuple(trail) in wanted:
                lines.setdefault(tuple(trail), _line(event))
                if len(lines) == len(wanted):
                    break
            if is_key:
                continue
        if isinstance(event, yaml.CollectionStartEvent):
            trail.append(_NO_KEY if isinstance(event, yaml.MappingStartEvent) else 0)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            trail.pop()
        if trail:
            trail[-1] = trail[-1] + 1 if type(trail[-1]) is int else _NO_KEY
    return lines


def _events(text: bytes) -> Iterator[Any]:
    with _parser(text) as parser:
        yield from iter(parser.get_event, None)


@contextmanager
def _parser(text: bytes) -> Iterator[Any]:
    try:
        yield yaml.CSafeLoader(text)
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
    found = re.match(rb"(?:[^\n]*+\n){%d}+([^\n]{0,1000})" % line, text)
    source = found[1] if found else b""
    message = f"{error.problem} {error.context or ''}".strip()
    if "nesting depth" in message:  # The parser looked ahead, and met a limit of its own.
        return Fault(_TOO_DEEP, line=line + 1)
    if re.match(rb" *\t", source) and "flow" not in message:
        return Fault("YAML does not allow tabs for indentation; use spaces", line=line + 1)
    if error.context_mark and error.context_mark.line != line:
        message += f" that starts on line {error.context_mark.line + 1}"
    if space := _MISPLACED_SPACE.search(text, 0, found.end() if found else 0):
        line = text.count(b"\n", 0, space.start())
        message = typos.NO_BREAK_SPACE
    elif source.startswith(b"```"):
        message += "; remove the Markdown fence"
    elif "mapping values are not allowed" in message:
        message += "; check the indentation, and quote text that contains ': '"
    elif "escape" in message:
        message += "; in single quotes a backslash is plain text"
    elif re.search(rb"\{(item|params\.)", source):
        message += "; put a name that contains '{' in quotes"
    elif re.search("block mapping|cannot start any token|anchor|alias", message):
        message += "; check the indentation, and quote text that starts with punctuation"
    return Fault(message, line=line + 1)


def _awaits_value_in_braces(top: _Container, key_event: Any) -> bool:
    """Return whether an unquoted key between braces has yet to get its value."""
    is_quoted = getattr(key_event, "style", None)
    return type(top.key) is str and top.start.flow_style and not is_quoted


def _tag(event: Any) -> str:
    if event.tag != _TEXT_TAG and event.tag not in _JSON_TAGS:
        shown = event.tag.replace("tag:yaml.org,2002:", "!!")
        raise _refusal(f"{shown:.80} is a YAML tag; if it is text, quote it", event)
    return str(event.tag)


def _merge(target: _Container, value: Any, event: yaml.Event) -> None:
    """Apply a `<<` key. Of several mappings that give a key, the first wins."""
    target.merged = target.merged or {}
    for mapping in value if isinstance(value, list) else [value]:
        if not isinstance(mapping, dict):
            raise _refusal("<< takes a mapping, or a list of mappings", event)
        for key, each in mapping.items():
            target.merged.setdefault(key, each)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _add_fault(message: str | None, event: yaml.Event, faults: list[Fault]) -> None:
    if message and len(faults) < limits.FAULTS:
        faults.append(Fault(message, line=_line(event)))


def _refusal(message: str, event: yaml.Event) -> InvalidWorkflow:
    return InvalidWorkflow([Fault(message, line=_line(event))])
