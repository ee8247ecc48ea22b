"""Workflow files, read into drafts."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from dagexec.errors import Fault, InvalidWorkflow
from dagexec.graph import limits
from dagexec.graph.document import Bare, find_lines, parse
from dagexec.graph.draft import Draft
from dagexec.graph.graph import building

SUFFIXES = (".yaml", ".yml", ".json")

_ESCAPE = re.compile(rb"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)


def read_file(path: Path) -> Draft:
    """Read a YAML or JSON workflow file."""
    try:
        with path.open("rb") as file:
            text = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InvalidWorkflow([Fault(error.strerror or str(error), file=str(path))]) from None
    draft = read_text(text, str(path))
    draft.folder = path.absolute().parent
    return draft


def read_text(text: bytes, file: str) -> Draft:
    """Read a workflow from the bytes of a file with the given name."""
    if len(text) > limits.FILE_BYTES:
        raise InvalidWorkflow([Fault(f"larger than {limits.FILE_BYTES >> 20} MiB", file=file)])
    if file.lower().endswith(".json") and b"\\u" in text:
        # JSON is YAML, but for writing a character such as an emoji as two escapes.
        text = _ESCAPE.sub(_join_surrogates, text)
    faults: list[Fault] = []
    with building():
        try:
            document = parse(text, faults)
        except InvalidWorkflow as error:
            raise InvalidWorkflow([fault._replace(file=file) for fault in error.faults]) from None
        draft = _draft(document, Path(file).stem, faults)
    draft.locate = partial(_locate, text, file)
    return draft


def _draft(document: Any, name: str, faults: list[Fault]) -> Draft:
    if not isinstance(document, dict):
        faults.append(Fault("a workflow is a mapping with a 'tasks' key", line=1))
        document = {"tasks": {}}
    keys = _keys({key: value for key, value in document.items() if not key.startswith("x-")})
    tasks = keys.pop("tasks", None)
    for key in ("defaults", "params"):
        if isinstance(keys.get(key), dict):
            keys[key] = _keys(keys[key])
    if isinstance(keys.get("params"), dict):
        keys["params"] = {name: _param(value) for name, value in keys["params"].items()}
    draft = Draft(keys | {"name": keys.get("name") or name})
    draft.faults += faults
    if isinstance(tasks, list):
        message = "must be a mapping, not a list: write 'build:' in place of '- name: build'"
        draft.faults.append(Fault(message, ("tasks",)))
    elif not isinstance(tasks, dict):
        draft.faults.append(Fault("must map each task's id to its keys", ("tasks",)))
    else:
        for task_id in list(tasks):
            task = tasks.pop(task_id)  # Freed as it is read, which halves a large file's memory.
            if not isinstance(task, dict):
                message = "must be a mapping with 'run: COMMAND' or 'call: module:function'"
                draft.faults.append(Fault(message, ("tasks", task_id)))
                task = {"run": "true"}  # Keeps the id known, so that it causes no further fault.
            draft.add(task_id, _keys(task), _as_json)
    return draft


def _keys(mapping: dict[str, Any]) -> dict[str, Any]:
    """Keys whose value is empty, `~` or `null` are null."""
    return {
        key: None if type(value) is Bare and value.is_null else value
        for key, value in mapping.items()
    }


def _param(value: Any) -> str | None:
    if value is None:
        return None
    return str(value) if isinstance(value, str) else _as_json(value).decode()


def _as_json(value: Any) -> bytes:
    """A literal as JSON in which numbers keep their spelling, so `1.10` can still be text."""
    if isinstance(value, dict):
        pairs = (_as_json(key) + b":" + _as_json(each) for key, each in value.items())
        return b"{" + b",".join(pairs) + b"}"
    if isinstance(value, list):
        return b"[" + b",".join(map(_as_json, value)) + b"]"
    if isinstance(value, Bare) and value != "~":
        return value.encode() or b"null"
    return msgspec.json.encode(str(value))


def _join_surrogates(escape: re.Match[bytes]) -> bytes:
    return json.loads(b'"' + escape[1] + b'"').encode() if escape[1] else escape[0]


def _locate(text: bytes, file: str, faults: list[Fault]) -> list[Fault]:
    lines = find_lines(text, [fault.path for fault in faults])
    located = []
    for fault in faults:
        starts = (fault.path[:length] for length in range(len(fault.path), 0, -1))
        line = fault.line or next((lines[start] for start in starts if start in lines), None)
        located.append(fault._replace(file=file, line=line))
    return sorted(located, key=lambda fault: fault.line or 0)
