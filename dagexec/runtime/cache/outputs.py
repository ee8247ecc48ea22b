"""Putting a cached command's `outputs` where the command would have left them."""

import filecmp
import os
import shutil
from pathlib import Path

from dagexec.model.refs import Ref
from dagexec.runtime import command_values
from dagexec.runtime.data import reading
from dagexec.runtime.data.file import File
from dagexec.runtime.host import Host
from dagexec.scheduler.assignments import Assignment


def put_back(value: Ref, assignment: Assignment, host: Host, folder: str) -> None:
    """Write the files of a command's value below its `cwd`, or raise."""
    cwd = os.path.join(folder, os.path.expanduser(assignment.spec.cwd or ""))
    root = Path(cwd).resolve(strict=True)
    copies = reading.read(reading.load(value, host.objects), dict[str, File], host.objects)
    for name, copy in copies.items():
        path = Path(command_values.output_path(name, assignment, host))
        if command_values.is_pattern(assignment.spec.outputs[name]):
            path = path.with_name(copy.name)
        _move(copy.path, (root / path).resolve(), root)


def _move(copy: Path, path: Path, root: Path) -> None:
    """Replace what differs. Other files in a folder stay, since they may be the user's."""
    is_folder = copy.is_dir() and not copy.is_symlink()
    if not (path if is_folder else path.parent).resolve().is_relative_to(root):
        raise ValueError(f"{path} leads outside the task's folder")
    (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
    if is_folder:
        for inner in sorted(copy.iterdir()):
            _move(inner, path / inner.name, root)
    elif not _is_same(copy, path):
        staged = path.with_name(f".dagexec-{os.urandom(8).hex()}")
        try:
            shutil.move(copy, staged)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def _is_same(copy: Path, path: Path) -> bool:
    if copy.is_symlink() or path.is_symlink() or not path.is_file():
        return False
    may_run = os.access(copy, os.X_OK) == os.access(path, os.X_OK)
    return may_run and filecmp.cmp(copy, path, shallow=False)
