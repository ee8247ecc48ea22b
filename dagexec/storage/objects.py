"""One run's objects, as its attempts write them and as anybody reads them."""

import os
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from dagexec.errors import StorageUnavailable
from dagexec.model import limits
from dagexec.model.events import Outcome
from dagexec.model.refs import Fetch, is_in_storage, new_key, size_of
from dagexec.storage.config import StorageConfig

if TYPE_CHECKING:
    from dagexec.storage.areas import Area, Storage
    from dagexec.storage.disk_cache import Workspace
    from dagexec.storage.driver import Writer

T = TypeVar("T")

LARGE_BYTES = 64 * 1024
"""A larger value goes to storage, if there is any."""
NOT_SET = "set DAGEXEC_STORAGE here to the storage that the workers use"


class RunObjects:
    """A `Fetch` that also reads storage, gives objects as files, and writes them.

    With no storage, what an attempt writes goes with its outcome, into the store.
    """

    def __init__(
        self,
        fetch: Fetch,
        run: str = "",
        open_storage: "Callable[[], Storage | None]" = lambda: None,
        attempts_config: StorageConfig | None = None,
    ) -> None:
        """With `attempts_config` it serves attempts, which wait for storage that is down."""
        self._fetch, self._run, self._open_storage = fetch, run, open_storage
        self._config = attempts_config
        self._keys: dict[str, None] = {}
        self._carried: dict[str, bytes] = {}
        self._files: dict[str, Path] = {}
        self.is_used = False
        """There is something for `release` to do."""
        self.on_wait: Callable[[str], object] = lambda what: None
        """Is told what an attempt begins to wait for, and an empty text when that is over."""

    @classmethod
    def for_attempts(cls, fetch: Fetch, run: str, config: StorageConfig) -> "RunObjects":
        return cls(fetch, run, lambda: open_storage(config), config)

    @property
    def storage(self) -> "Storage | None":
        return self._open_storage()

    # Reading

    def __call__(self, keys: list[str]) -> list[bytes]:
        """Return the bytes under each key, wherever they are."""
        if not self._carried and not any(map(is_in_storage, keys)):
            return self._fetch(keys)
        found = {key: self._read(key) for key in set(keys) if is_in_storage(key)} | self._carried
        if others := [key for key in keys if key not in found]:
            found |= zip(others, self._fetch(others), strict=True)
        return [found[key] for key in keys]

    def path(self, key: str) -> Path:
        """Return a read-only file that holds an object, until `release`. Others may share it."""
        self.is_used = True
        if is_in_storage(key):
            return self._patiently(lambda: self._area().path(key))
        if key not in self._files:
            data = self([key])[0] if size_of(key) else b""
            self._files[key] = self._workspace.write(lambda path: path.write_bytes(data))
            self._files[key].chmod(0o444)
        return self._files[key]

    def scratch(self) -> Path:
        """Return a new, private folder on this machine, which lasts until `release`."""
        self.is_used = True
        return self._workspace.new_folder()

    def sizes(self) -> dict[str, int] | None:
        """Return the size of each of the run's objects by name; None if this is not its storage."""
        storage = self.storage
        if storage is None or (storage.config.is_a_fleets and storage.identity() is None):
            return None
        return self._area().whole_objects()

    # Writing

    def write(self, writer: "Writer", suffix: str = "") -> str:
        """Store the file that `writer` writes, and return its key. It may be called again."""
        self.is_used = True
        if self.storage is None:
            return self.add_file(self._workspace.write(writer, suffix))
        return self.reuse(self._patiently(lambda: self._area().write(writer, suffix)))

    def add_file(self, path: str | os.PathLike[str]) -> str:
        """Store a copy of a file, and return its key."""
        if self.storage is not None:
            return self.reuse(self._patiently(lambda: self._area().add_file(path)))
        self.check_room(os.path.getsize(path))
        return self.add_bytes(Path(path).read_bytes())

    def add_bytes(self, data: bytes) -> str:
        if self.storage is not None:
            return self.reuse(self._patiently(lambda: self._area().add_bytes(data)))
        self.check_room(len(data))
        key = new_key(data)
        self._carried[key] = data
        return self.reuse(key)

    def carry(self, objects: dict[str, bytes]) -> None:
        """Make objects readable that have not reached the store yet, until `release`."""
        self._carried |= objects

    def reuse(self, key: str) -> str:
        """Note that the attempt's value refers to an object."""
        self.is_used = True
        self._keys[key] = None
        return key

    def attach_to(self, outcome: Outcome, *, feeds: bool) -> None:
        """Store a successful attempt's value if it is large, and list its objects in its outcome.

        A list that `feeds` a fan-out stays in the store if it fits, as its items will.
        """
        value = outcome.value
        if type(value) is bytes:
            if self.storage is None:
                self.check_room(len(value))
            elif len(value) > (limits.VALUE_BYTES if feeds else LARGE_BYTES):
                outcome.value = self.add_bytes(value)
        outcome.objects, outcome.carried = list(self._keys) or None, self._carried or None

    def forget_written(self) -> None:
        self._keys, self._carried, self.is_used = {}, {}, False

    def release(self) -> None:
        """Give up every file and folder that was handed out."""
        self.forget_written()
        self._files = {}
        if "_workspace" in vars(self):
            self._workspace.close()

    @cached_property
    def _workspace(self) -> "Workspace":
        from dagexec.storage.disk_cache import Workspace

        return Workspace(self._config or StorageConfig.from_environment())

    def _area(self) -> "Area":
        if (storage := self.storage) is None:
            raise StorageUnavailable(f"this data is in storage; {NOT_SET}", is_lasting=True)
        return storage.run(self._run, self._workspace)

    def _read(self, key: str) -> bytes:
        if self._config is None or size_of(key) <= LARGE_BYTES:
            return self._patiently(lambda: self._area().read(key))
        path = self.path(key)  # Through the disk cache, since many attempts may take it.
        try:
            return path.read_bytes()
        except OSError:  # The driver says why, or waits.
            return self._patiently(lambda: self._area().read(key))

    def check_room(self, size: int) -> None:
        """Raise ValueError if so many more bytes would not fit in the store."""
        size += sum(map(len, self._carried.values()))
        if size > limits.VALUE_BYTES:
            raise ValueError(
                f"it is at least {size:,} bytes, over the limit of {limits.VALUE_BYTES >> 20} "
                "MiB for a fleet without storage; set DAGEXEC_STORAGE on every worker, to a folder "
                "that they share or to an s3://, gs:// or az:// URL"
            )

    def _patiently(self, action: Callable[[], T]) -> T:
        from dagexec.storage.failures import patiently

        has_waited = False

        def note(message: str) -> None:
            nonlocal has_waited
            has_waited = True
            print(f"dagexec: {message}", file=sys.stderr, flush=True)
            self.on_wait(f"storage: {message}")

        try:
            return patiently(action, self._config.wait if self._config else 0, note)
        finally:
            if has_waited:
                self.on_wait("")


def objects_of(fetch: Fetch) -> RunObjects:
    """Return the objects of the run whose values `fetch` reads."""
    return fetch if isinstance(fetch, RunObjects) else RunObjects(fetch)


_opened: dict[int, "Storage"] = {}


def open_storage(config: StorageConfig) -> "Storage | None":
    """Return the storage with these settings. The last is kept, with its connections."""
    if not config.url:
        return None
    from dagexec.storage.areas import Storage

    storage = _opened.get(os.getpid())
    if storage is None or storage.config != config:
        storage = _opened[os.getpid()] = Storage(config)
    return storage
