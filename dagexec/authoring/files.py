"""Workflow files, read into builders."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from dagexec.authoring import typos
from dagexec.authoring.builder import GraphBuilder
from dagexec.authoring.document import Unquoted, find_lines, parse
from dagexec.authoring.json_text import json_as_yaml, json_fault
from dagexec.authoring.params import is_declaration
from dagexec.authoring.schema import TASK_KEYS, WORKFLOW_KEYS
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model import limits
from dagexec.model.graph import gc_paused
from dagexec.model.specs import Task

_LISTS_OF_NAMES = [
    name
    for name, field in (TASK_KEYS | WORKFLOW_KEYS).items()
    if field.key.kind in ("Names", "Variables", "Weights")
]
_EXACT = re.compile(r"true|false|0|-?[1-9][0-9]{0,17}")
_TOO_LARGE = f"a value is over {limits.VALUE_BYTES >> 20} MiB"


def read_file(path: Path) -> GraphBuilder:
    """Read a YAML or JSON workflow file."""
    try:
        folder = path.absolute().parent
        with path.open("rb") as file:
            text = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InvalidWorkflow([Fault(error.strerror or str(error), file=str(path))]) from None
    builder = read_text(text, str(path))
    builder.folder, builder.file, builder.read_file = folder, path.resolve(), read_file
    return builder


def read_text(text: bytes, file: str) -> GraphBuilder:
    """Read a workflow from the bytes of a file with the given name."""
    try:
        if len(text) > limits.FILE_BYTES:
            raise InvalidWorkflow([Fault(f"larger than {limits.FILE_BYTES >> 20} MiB")])
        text = _as_utf8(text)
        if (fault := json_fault(text)) is None:
            text = json_as_yaml(text)
        elif file.lower().endswith(".json"):  # As YAML, a `// comment` would be part of an item.
            raise InvalidWorkflow([fault])
        with gc_paused():
            builder = _builder(text, Path(file).stem.encode(errors="replace").decode())
    except InvalidWorkflow as error:
        raise InvalidWorkflow([fault._replace(file=file) for fault in error.faults]) from None
    builder.add_lines = partial(_locate, text, file)
    if len(builder.faults) >= limits.FAULTS:
        builder.refuse(
            [*builder.faults[: limits.FAULTS], Fault("too many faults to look for more")]
        )
    return builder


def _as_utf8(text: bytes) -> bytes:
    encoding = json.detect_encoding(text)  # YAML's rules for telling encodings apart are JSON's.
    try:
        return text if encoding == "utf-8" else text.decode(encoding).encode()
    except UnicodeDecodeError as error:
        raise InvalidWorkflow([Fault(f"{error.reason}; save the file as UTF-8 text")]) from None


def _builder(text: bytes, name: str) -> GraphBuilder:
    faults: list[Fault] = []
    document = parse(text, faults)
    if not isinstance(document, dict):
        what = "the file is empty" if document is None else "this is not a mapping"
        raise InvalidWorkflow([Fault(f"{what}; a workflow starts with 'tasks:'", line=1)])
    return _from_mapping(document, name, faults)


def _read_inline(mapping: Mapping[str, Any]) -> GraphBuilder:
    tasks = mapping.get("tasks")  # Reading empties it, and an alias may stand for it elsewhere.
    return _from_mapping({**mapping, "tasks": dict(tasks)} if isinstance(tasks, dict) else mapping)


def _from_mapping(
    document: Mapping[str, Any], name: str = "workflow", found: Sequence[Fault] = ()
) -> GraphBuilder:
    faults = list(found)
    keys = _with_nulls(
        {key: it for key, it in document.items() if not key.startswith(("x-", "$schema"))}
    )
    tasks = keys.pop("tasks", None)
    faults += _ambiguities(keys, ())
    if isinstance(keys.get("defaults"), dict):
        faults += _ambiguities(keys["defaults"], ("defaults",))
        keys["defaults"] = _with_nulls(keys["defaults"])
    if isinstance(keys.get("schedule"), dict):
        keys["schedule"] = _with_nulls(keys["schedule"])
    if isinstance(keys.get("pools"), dict):
        keys["pools"] = {
            pool: _with_nulls(it) if isinstance(it, dict) else it
            for pool, it in keys["pools"].items()
        }
    if isinstance(keys.get("params"), dict):
        keys["params"] = {name: _param(value) for name, value in keys["params"].items()}
        for param, value in keys["params"].items():
            if (
                len(_as_json(value) if isinstance(value, dict) else value or "")
                > limits.VALUE_BYTES
            ):
                faults.append(Fault(_TOO_LARGE, ("params", param)))
    builder = GraphBuilder(keys | {"name": keys.get("name") or name})
    builder.faults += faults
    builder.read_mapping = _read_inline
    if "tasks" not in document:
        builder.faults.append(Fault("is required; it maps each task's id to its keys", ("tasks",)))
    elif isinstance(tasks, dict):
        _add_tasks(builder, tasks)
    elif tasks is not None:
        message = "must be a mapping of ids to tasks: write 'build:' in place of '- name: build'"
        builder.faults.append(Fault(message, ("tasks",)))
    return builder


def _add_tasks(builder: GraphBuilder, tasks: dict[str, Any]) -> None:
    most = builder.settings.max_tasks
    if len(tasks) > max(most, 10_000):  # A small file is read through, for its other faults.
        raise InvalidWorkflow([Fault(f"{len(tasks):,} tasks are more than max_tasks, {most:,}")])
    for task_id in list(tasks):
        if len(builder.faults) >= limits.FAULTS:
            return
        task = tasks.pop(task_id)  # Freed as it is read, which halves a large file's memory.
        if not isinstance(task, dict):
            message = "must be a mapping with 'run: COMMAND' or 'call: module:function'"
            builder.faults.append(Fault(message, ("tasks", task_id)))
            task = {"run": "true"}  # Keeps the id known, so that it causes no further fault.
        if "params" in task and isinstance(choices := task["params"], dict):
            task = task | {"params": {name: _param(it) for name, it in choices.items()}}
        builder.add(task_id, _with_nulls(task), _as_json)
        builder.faults += _ambiguities(task, ("tasks", task_id))
        if "args" in task or "for_each" in task:
            builder.faults += _oversized(builder.tasks[-1])


def _ambiguities(keys: dict[str, Any], path: tuple[str, ...]) -> Iterator[Fault]:
    for key in _LISTS_OF_NAMES:
        if key in keys and (typo := typos.in_lone_name(keys[key])):
            yield Fault(typo, (*path, key))
    if keys.get("for_each") == "":
        message = "is empty; write [] for no items, or remove it to run the task once"
        yield Fault(message, (*path, "for_each"))


def _oversized(task: Task) -> Iterator[Fault]:
    items = task.for_each if isinstance(task.for_each, list) else ()
    for key, literals in (("args", (task.args or {}).values()), ("for_each", items)):
        if max(map(len, literals), default=0) > limits.VALUE_BYTES:
            yield Fault(_TOO_LARGE, ("tasks", task.id, key))


def _with_nulls(mapping: dict[str, Any]) -> dict[str, Any]:
    """Turn values that are empty, `~` or `null` into None. Within `retry`, leave them out."""
    keys = {key: None if type(it) is Unquoted and it.is_null else it for key, it in mapping.items()}
    if isinstance(retry := keys.get("retry"), dict):
        keys["retry"] = {key: it for key, it in _with_nulls(retry).items() if it is not None}
    if isinstance(poll := keys.get("poll"), dict):
        given = _with_nulls(poll).items()
        keys["poll"] = {key: it for key, it in given if it is not None or key == "timeout"}
    return keys


def _param(value: Any) -> str | dict[str, Any] | None:
    if is_declaration(value):
        declaration = {key: _declared_value(it) for key, it in value.items()}
        if isinstance(value.get("choices"), list):
            declaration["choices"] = list(map(_declared_value, value["choices"]))
        return declaration
    if type(value) is Unquoted and value.is_null:
        return None
    return str(value) if isinstance(value, str) else _as_json(value).decode()


def _declared_value(value: Any) -> Any:
    """Read a value in a declaration. A decimal stays text, since `3.10` is not always 3.1."""
    if isinstance(value, str) and not (type(value) is Unquoted and _EXACT.fullmatch(value)):
        return _param(value)
    return json.loads(_as_json(value), parse_int=lambda it: int(it) if len(it) < 100 else it)


def _as_json(value: Any) -> bytes:
    """Encode a literal as JSON in which numbers keep their spelling, so `1.10` can be text."""
    return msgspec.json.encode(value, enc_hook=_unquoted_json)


def _unquoted_json(value: Unquoted) -> object:
    return "~" if value == "~" else msgspec.Raw(value.encode() or b"null")


def _locate(text: bytes, file: str, faults: list[Fault]) -> list[Fault]:
    elsewhere = [fault for fault in faults if fault.file]
    faults = [fault for fault in faults if not fault.file]
    paths = [fault.path for fault in faults if fault.path]
    lines = find_lines(text, paths) if paths else {}
    located = []
    for fault in faults:
        starts = (fault.path[:length] for length in range(len(fault.path), 0, -1))
        line = fault.line or next((lines[start] for start in starts if start in lines), None)
        located.append(fault._replace(file=file, line=line))
    return sorted(located, key=lambda fault: fault.line or 0) + elsewhere
