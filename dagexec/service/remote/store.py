"""A server's store, for reading. Runs are then shown by the same code as anywhere else."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from dagexec.model.code import RunCode
from dagexec.model.refs import is_in_storage, name_of_key, size_of
from dagexec.records.codec import LogChunk, RunInfo
from dagexec.records.store import LockChanges
from dagexec.service.remote.connection import Connection
from dagexec.service.remote.wire import PART_BYTES
from dagexec.storage import checksums
from dagexec.storage.checksums import Content
from dagexec.storage.failures import missing
from dagexec.storage.objects import RunObjects

_MOST_KEYS = 1000


class RemoteStore:
    """A `ReadableStore`. The values of every `env` in it are hidden."""

    def __init__(self, server: Connection) -> None:
        self._server = server
        self.locks = _RemoteLocks(server)

    @cached_property
    def is_fleet(self) -> bool:
        return self._server.read("is_fleet", bool)

    def close(self) -> None:
        self._server.close()

    def has_service(self) -> bool:
        return self._server.read("has_service", bool)

    def info(self, run: str) -> RunInfo:
        return self._server.read("info", RunInfo, run=run)

    def checkpoint(self, run: str) -> tuple[bytes, bytes]:
        return self._server.read("checkpoint", tuple[bytes, bytes], run=run)

    def chunks(self, run: str, first: int, last: int) -> list[bytes]:
        return self._server.read("chunks", list[bytes], run=run, first=first, last=last)

    def phases(self, run: str) -> bytes:
        return self._server.read("phases", bytes, run=run)

    def values(self, run: str, keys: list[str]) -> list[bytes]:
        read = partial(self._server.read, "values", list[bytes], run=run)
        return [value for batch in _batches(keys) for value in read(keys=batch)]

    def objects(self, run: str) -> RunObjects:
        return _RemoteObjects(self, self._server, run)

    def code(self, run: str) -> RunCode:
        return self._server.read("code", RunCode, run=run)

    def format_1(self, run: str) -> tuple[bytes, list[bytes]]:
        return self._server.read("format_1", tuple[bytes, list[bytes]], run=run)

    def logs(self, run: str, task: int | None = None, start: int = 0) -> tuple[list[LogChunk], int]:
        return self._server.read(
            "logs", tuple[list[LogChunk], int], run=run, task=task, start=start
        )

    def durations(self, name: str) -> dict[str, float]:
        return self._server.read("durations", dict[str, float], name=name)


class _RemoteLocks:
    def __init__(self, server: Connection) -> None:
        self._server = server

    def changes(self, since: int | None) -> LockChanges:
        return self._server.read("lock_changes", LockChanges, since=since)


class _RemoteObjects(RunObjects):
    """Fetches what is in storage a part at a time, so a large file takes little memory."""

    def __init__(self, store: RemoteStore, server: Connection, run: str) -> None:
        super().__init__(partial(store.values, run), run)
        self._read_part = partial(server.read, "object_part", bytes, run=run)

    def path(self, key: str) -> Path:
        if not is_in_storage(key):
            return super().path(key)
        if key not in self._files:
            self.is_used = True
            self._files[key] = self._workspace.write(partial(self._download, key))
        return self._files[key]

    def _read(self, key: str) -> bytes:
        return _intact(key, b"".join(self._parts(key)))

    def _download(self, key: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._parts(key))
        _intact(key, path).chmod(0o444)

    def _parts(self, key: str) -> Iterator[bytes]:
        return (self._read_part(key=key, start=it) for it in range(0, size_of(key), PART_BYTES))


def _intact(key: str, content: Content) -> Content:
    """Compare an object with its checksum, which the server cannot do for a part."""
    if not checksums.fits(name := name_of_key(key), content):
        raise missing("the server's storage", name, size_of(key), size_of(key))
    return content


def _batches(keys: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for key in keys:
        if batch and (len(batch) == _MOST_KEYS or size + size_of(key) > PART_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(key)
        size += size_of(key)
    if batch:
        yield batch
