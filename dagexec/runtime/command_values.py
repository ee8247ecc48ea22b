"""What a command is given as its inputs, and what becomes its value."""

import glob
import os
import re
import select
from itertools import chain
from pathlib import Path

import msgspec

from dagexec.model import fields, limits, trees
from dagexec.model.names import fill
from dagexec.model.refs import Ref, as_text
from dagexec.model.templates import is_implied
from dagexec.runtime import values
from dagexec.runtime.data import reading
from dagexec.runtime.data.file import File
from dagexec.runtime.data.files import FILES
from dagexec.runtime.filling import filled_args
from dagexec.runtime.host import Host
from dagexec.runtime.problems import Problem, blaming
from dagexec.runtime.scope import ITEM, fields_to_select, item_of, params_to_fill, ref_of
from dagexec.scheduler.assignments import Assignment

_VARIABLE_BYTES = 128 * 1024 - 2
"""What Linux takes for a name and its value."""
_ALL_VARIABLES_BYTES = 256 * 1024
"""Well within what any system takes for a whole environment."""
_LOOK_SECONDS = 0.05
_TICK_SECONDS = 0.01
"""How far a file's times may lag behind the clock."""


class _FileList(bytes):
    """The JSON of a list of files' paths."""

    def as_lines(self) -> str:
        """Return the paths as a shell takes them. An item that did not succeed has none."""
        return "\n".join(filter(None, msgspec.json.decode(self)))


def given(assignment: Assignment, host: Host) -> dict[str, bytes]:
    """Return a command's arguments and inputs as JSON, with a path for each file."""
    found, fetch = {}, host.queries.values
    args = filled_args(assignment, host.run_context.settings, fetch)
    for name, ref in (args | (assignment.inputs or {})).items():
        if is_implied(name):
            continue
        with blaming(f"input {name!r}"):
            if selected := fields_to_select(assignment, name):
                ref = fields.select(ref, selected, fetch)
            found[name] = _exported(ref, host, is_argument=name in args)
    return found


def scoped(assignment: Assignment, host: Host) -> dict[str, bytes]:
    """Return the same for the params and the item of a command's sub-workflow."""
    found = {}
    for name, binding in (assignment.scope or {}).items():
        if name != ITEM or not assignment.is_item:
            with blaming(f"param {name!r}"):
                ref = ref_of(binding, host.queries.values)
                found[name] = _exported(ref, host, is_argument=binding.given_as != "input")
    return found


def _exported(ref: Ref, host: Host, *, is_argument: bool) -> bytes:
    data = values.load(ref, host.queries.values)
    assert isinstance(data, bytes)
    if not trees.is_tree(data):
        return data
    from dagexec.runtime.data.exporting import with_paths

    if is_argument:
        reading.refuse_in_argument(data)
    exported = with_paths(data, host.objects)
    return _FileList(exported) if _is_list_of_files(trees.parse(data)) else exported


def _is_list_of_files(tree: trees.Tree) -> bool:
    if not (isinstance(tree, trees.Branch) and tree.kind == "list"):
        return False
    present = (part for part in tree.parts if part != b"null")
    return all(isinstance(part, trees.Leaf) and part.format == FILES.name for part in present)


def fitting(variables: dict[str, bytes]) -> dict[str, str]:
    """Return the text of each variable whose JSON fits in one, the shortest first."""
    found, room = {}, _ALL_VARIABLES_BYTES
    for variable, data in sorted(variables.items(), key=lambda each: len(each[1])):
        if len(data) > 6 * _VARIABLE_BYTES:  # Even if all of it is escapes.
            break
        text = data.as_lines() if isinstance(data, _FileList) else as_text(data)
        size = len(variable.encode()) + len(text.encode())
        if size <= min(room, _VARIABLE_BYTES) and "\0" not in text:
            found[variable], room = text, room - size
    return found


def leave_unset(variable: str, command: str) -> None:
    """Raise `Problem` if a command would expand a variable that does not fit to nothing."""
    reason = (
        f"{variable} cannot be set, since its value is too long or holds a NUL; "
        'read it from the file "$DAGEXEC_INPUTS"'
    )
    if re.search(rf"\${variable}\b|\$\{{#?{variable}\b(?!:?[-+=?])", command):
        raise Problem("value", reason)
    if "DAGEXEC_INPUTS" not in command and variable not in command:  # Its script may.
        os.write(2, f"dagexec: {reason}\n".encode())


def outputs(assignment: Assignment, host: Host, started: float, *, has_failed: bool = False) -> Ref:
    """Return the mapping of files that a command has made, or raise `Problem`.

    For one that has failed, it has None for each that this attempt did not write.
    """
    files: dict[str, File | None] = {}
    folder = os.path.realpath(os.getcwd())
    for name in assignment.spec.outputs:
        with blaming(f"output {name!r}"):
            path = output_path(name, assignment, host)
            if is_pattern(assignment.spec.outputs[name]):
                path = _sole_match(path, started)
            files[name] = file = File(path)
            if not Path(os.path.realpath(file)).is_relative_to(folder):
                raise ValueError(f"{path} leads outside the task's folder")
            if has_failed and not _is_written_since(path, started):
                files[name] = None
            elif not os.path.exists(file):
                raise Problem("value", f"output {name!r}: the command made no {path}", "done")
    with blaming("its outputs cannot be recorded"):
        return host.pack(files, dict[str, File | None] if has_failed else dict[str, File])


def _is_written_since(path: str, started: float) -> bool:
    parts = chain([Path(path)], Path(path).rglob("*")) if os.path.exists(path) else ()
    return any(it.lstat().st_ctime > started - _TICK_SECONDS for it in parts)


def is_pattern(path: str) -> bool:
    """Return whether an output's name has a `*`, and so is known only once it is made."""
    return "*" in os.path.basename(path.rstrip("/"))


def _sole_match(pattern: str, started: float) -> str:
    """Return what a pattern matches, leaving out older files; itself if nothing. Or ValueError."""
    found = sorted(glob.glob("*".join(map(glob.escape, pattern.split("*")))))
    found = [it for it in found if _is_written_since(it, started)] or found
    if found[1:]:
        raise ValueError(
            f"{pattern} matches {len(found):,} files, such as {found[0]} and {found[1]}; "
            "to take several, name their folder"
        )
    return found[0] if found else pattern


def output_path(name: str, assignment: Assignment, host: Host) -> str:
    """Return where a command leaves one of its outputs, from its `cwd`."""
    written, fetch = assignment.spec.outputs[name], host.queries.values
    own = item_of(assignment, fetch) if "{item" in written else None
    return fill(written, params_to_fill(assignment, host.run_context.settings, fetch), own)


def read_until_exit(pipe: int, pid: int) -> bytes:
    """Return what a command prints, and pass that on to the log.

    It does not wait for the pipe to close, since what the command left running may hold it open.
    It stops reading once there is too much for a value.
    """
    pieces, size, has_exited, poll = [], 0, False, select.poll()
    poll.register(pipe, select.POLLIN)
    while True:
        if poll.poll(0 if has_exited else _LOOK_SECONDS * 1000):
            pieces.append(piece := os.read(pipe, 2**20))
            size += len(piece)
            while piece:
                piece = piece[os.write(1, piece) :]
            if has_exited or not pieces[-1] or size > limits.PRINTED_VALUE_BYTES:
                break
        elif has_exited:
            break
        has_exited = bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    return b"".join(pieces)


def check_printed(printed: bytes) -> None:
    """Raise `Problem` if a command was cut off for printing too much."""
    if len(printed) > limits.PRINTED_VALUE_BYTES:
        most = limits.PRINTED_VALUE_BYTES >> 20
        message = f"it printed over {most} MiB; write that to a file, and name it in outputs"
        raise Problem("value", message)


def printed_value(printed: bytes) -> Ref:
    """Return a command's standard output as text, less its last newline."""
    try:
        return msgspec.json.encode(printed.removesuffix(b"\n").decode())
    except UnicodeDecodeError:
        message = "its standard output is not UTF-8; write it to a file, and name that in outputs"
        raise Problem("value", message) from None
