"""A task's value, for `dagexec get`. No codec is run, and no library of the value's is needed."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

from dagexec.authoring.input_fields import split_source
from dagexec.errors import DagexecError, UsageError
from dagexec.model import trees
from dagexec.model.fields import select
from dagexec.model.refs import as_text
from dagexec.model.trees import Leaf
from dagexec.runtime import values
from dagexec.runtime.data import exporting
from dagexec.scheduler.state import RunState
from dagexec.storage.objects import objects_of


class TaskValue:
    """The value of `task`, or one field of it as `task.field`."""

    def __init__(self, state: RunState, name: str) -> None:
        task_id, field = split_source(name, lambda it: state.lookup(it) is not None)
        if (node := state.lookup(task_id)) is None:
            raise UsageError(f"the run has no task {name!r}{state.hint(name)}")
        if not (value := state.value_or_outputs(node)) and node.phase != "succeeded":
            raise DagexecError(f"{task_id!r} has no value: its status is {node.status}")
        self._objects = objects_of(state.fetch)
        try:
            data = values.load(select(value, [field], state.fetch), state.fetch)
        except ValueError as error:
            raise DagexecError(f"{name}: {error}") from None
        assert isinstance(data, bytes)
        self._data, self._tree = data, trees.parse(data)

    def json(self) -> bytes:
        """Return it as a report shows it."""
        return trees.json_form(self._data)

    def text(self) -> str:
        """Return text as itself, and anything else as `json` does."""
        return as_text(self._data)

    def has_files(self) -> bool:
        """Return whether it holds something that only `save` gives in full."""
        return any(map(exporting.file_name, trees.leaves(self._tree)))

    def save(self, path: Path) -> Path:
        """Write it at a path, or in it if that is a folder, and return where it is.

        A file there is replaced, and only once all has been fetched. A folder never is.
        """
        name = isinstance(self._tree, Leaf) and exporting.file_name(self._tree)
        is_several = not name and self.has_files()
        if path.is_dir() and not is_several:
            path /= name or "value.json"
        if path.is_dir() and any(path.iterdir()):
            raise UsageError(f"{path} is a folder that is not empty; name a new one")
        try:
            if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe or a device.
                with tempfile.TemporaryDirectory() as folder, path.open("wb") as stream:
                    _pour(self._write(Path(folder, "value")), stream)
                return path
            path.absolute().parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.absolute().parent) as folder:
                os.replace(self._write(Path(folder, "value")), path)
        except (OSError, ValueError) as error:
            raise DagexecError(f"cannot write {path}: {error}") from None
        return path

    def _write(self, path: Path) -> Path:
        if isinstance(self._tree, Leaf) and exporting.file_name(self._tree):
            exporting.save(self._tree, path, self._objects)
        elif self.has_files():
            exporting.save_all(self._data, path, self._objects)
        else:
            path.write_bytes(self.json() + b"\n")
        return path


def _pour(path: Path, stream: BinaryIO) -> None:
    with path.open("rb") as file:
        shutil.copyfileobj(file, stream)
