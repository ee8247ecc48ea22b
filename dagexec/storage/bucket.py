"""Storage in S3, Google Cloud Storage or Azure, through obstore."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from obstore import exceptions
from obstore.store import from_url

from dagexec.errors import StorageUnavailable
from dagexec.storage import checksums
from dagexec.storage.checksums import Content
from dagexec.storage.config import PROVIDER_VARIABLES, StorageConfig
from dagexec.storage.disk_cache import Workspace
from dagexec.storage.driver import Entry, Writer, Written, fresh_name
from dagexec.storage.failures import missing

_PART_BYTES = 8 * 2**20
_PARTS_AT_ONCE = 4
_QUICK_BYTES, _PART_SECONDS = 2**20, 300
_MOST_PARTS = 9000
_LARGEST_COPY = 4 * 2**30
"""S3 copies no more than 5 GB in one request."""
_FAILURES = (exceptions.BaseError, OSError, NotImplementedError)
_LASTING = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError, FileNotFoundError)
_CREDENTIAL = r"KEY|SECRET|TOKEN|SAS|PASSWORD|SERVICE_ACCOUNT"
_environment_lock = threading.Lock()


class BucketDriver:
    """Objects are read through this machine's disk cache, and go through it when written."""

    def __init__(self, config: StorageConfig) -> None:
        self._config = config
        self._store = self._connect({})

    @cached_property
    def _patient_store(self) -> Any:
        """obstore gives a whole request 30 s, in which a slow link cannot carry the parts."""
        return self._connect({f"{it}TIMEOUT": f"{_PART_SECONDS}s" for it in PROVIDER_VARIABLES})

    def _store_for(self, size: int) -> Any:
        return self._patient_store if size > _QUICK_BYTES else self._store

    def _connect(self, defaults: dict[str, str]) -> Any:
        try:
            with _only_these(defaults | self._config.variables):
                return from_url(
                    f"{self._config.url}/{self._config.scope}",
                    retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
                )
        except (exceptions.BaseError, ValueError) as error:
            raise self._unavailable(error, is_lasting=True) from None

    def write(self, folder: str, writer: Writer, suffix: str, workspace: Workspace) -> Written:
        file = workspace.write(writer, suffix)
        if file.is_symlink() or not file.is_file():
            raise ValueError("its writer did not leave one plain file at the given path")
        name, size = fresh_name() + checksums.ending(file), file.stat().st_size
        path = f"{folder}/{name}"
        try:
            self._upload(path, file, size)
        except StorageUnavailable:
            file.unlink()
            raise
        workspace.keep(self._cached_name(path), file).unlink()
        return Written(name, size)

    def add(self, folder: str, data: bytes) -> Written:
        name = fresh_name() + checksums.ending(data)
        self.put(f"{folder}/{name}", data)
        return Written(name, len(data))

    def put(self, path: str, data: bytes, *, replace: bool = True) -> None:
        with self._failing_clearly(), suppress(exceptions.AlreadyExistsError):
            self._store_for(len(data)).put(path, data, mode="overwrite" if replace else "create")

    def get(self, path: str, size: int) -> bytes:
        self.check(path, size)
        return self._compared(path, size, lambda: b"".join(self._parts(path, size)))

    def get_part(self, path: str, size: int, start: int, most: int) -> bytes:
        self.check(path, size)
        return bytes(self._part(path, size, start, most))

    def local_path(self, path: str, size: int, workspace: Workspace) -> Path:
        def download(target: Path) -> None:
            self._compared(path, size, partial(self._download, path, size, target))

        return workspace.get(self._cached_name(path), size, download)

    def check(self, path: str, size: int) -> None:
        with self._reading(path, size):
            found = self._store.head(path)["size"]
        if found != size:
            raise missing(self._config.url, path, size, found)

    def copy(self, source: str, target: str, size: int) -> None:
        self.check(source, size)
        if size > _LARGEST_COPY:
            return self._upload(target, self._parts(source, size), size)
        with self._reading(source, size):
            self._store_for(size).copy(source, target)
        return None

    def folders(self, folder: str) -> list[str]:
        with self._failing_clearly():
            found = self._store.list_with_delimiter(folder)["common_prefixes"]
        return [prefix.rpartition("/")[2] for prefix in found]

    def entries(self, folder: str) -> Iterator[Entry]:
        with self._failing_clearly():
            for batch in self._store.list(folder, chunk_size=1000):
                for it in batch:
                    name = it["path"].removeprefix(f"{folder}/")
                    yield Entry(name, it["size"], it["last_modified"].timestamp())

    def delete(self, paths: list[str]) -> None:
        if paths:
            with self._failing_clearly(), suppress(FileNotFoundError):
                self._store.delete(paths)

    def delete_folder(self, folder: str) -> None:
        self.delete([f"{folder}/{entry.name}" for entry in self.entries(folder)])

    def _upload(self, path: str, content: Path | Iterator[Any], size: int) -> None:
        part = max(_PART_BYTES, size // _MOST_PARTS)
        with self._failing_clearly():
            self._store_for(size).put(
                path, content, chunk_size=part, max_concurrency=_PARTS_AT_ONCE
            )

    def _compared(self, path: str, size: int, fetch: Callable[[], Content]) -> Content:
        """Return content that has its checksum. It may have been damaged only on the way."""
        for _ in range(2):
            if checksums.fits(path, content := fetch()):
                return content
        raise missing(self._config.url, path, size, size)

    def _download(self, path: str, size: int, target: Path) -> Path:
        """Fetch an object in parts, so that memory stays bounded and no request takes long."""
        self.check(path, size)

        def fetch(start: int) -> None:
            with target.open("r+b") as file:
                file.seek(start)
                file.write(self._part(path, size, start, _PART_BYTES))

        with target.open("wb") as whole:
            whole.truncate(size)
        threads = ThreadPoolExecutor(_PARTS_AT_ONCE)
        try:
            list(threads.map(fetch, range(0, size, _PART_BYTES)))
        finally:
            threads.shutdown(cancel_futures=True)
        return target

    def _parts(self, path: str, size: int) -> Iterator[Any]:
        starts = range(0, size, _PART_BYTES)
        return (self._part(path, size, start, _PART_BYTES) for start in starts)

    def _part(self, path: str, size: int, start: int, most: int) -> Any:
        length = min(most, size - start)
        with self._reading(path, size):
            data = self._store_for(length).get_range(path, start=start, length=length)
        if len(data) != length:
            raise missing(self._config.url, path, size, start + len(data))
        return data

    def _cached_name(self, path: str) -> str:
        """Return an object's name in the disk cache.

        Each boot has names of its own, since a power cut may have damaged the last one's.
        """
        whole = f"{checksums.boot()} {self._config.url}/{self._config.scope}/{path}"
        return sha256(whole.encode()).hexdigest()[:32]

    @contextmanager
    def _reading(self, path: str, size: int) -> Iterator[None]:
        with self._failing_clearly():
            try:
                yield
            except FileNotFoundError:
                self._store.list_with_delimiter(path)  # Raises if it is the bucket that is missing.
                raise missing(self._config.url, path, size, None) from None

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise self._unavailable(error, is_lasting=isinstance(error, _LASTING)) from None

    def _unavailable(self, error: Exception, *, is_lasting: bool) -> StorageUnavailable:
        """Put a failure into one line, without the credentials that a server's reply may quote."""
        text, _, details = str(error).partition("Debug source:")
        causes = re.findall(r'message: "([^"]+)"', details)[-1:]  # Such as "Connection refused".
        text = ": ".join([" ".join(text.split()), *(it for it in causes if it not in text)])
        if code := re.search(r"<Code>(\w+)</Code>(?:\s*<Message>([^<]*))?", text):
            text = text[: text.index("<")] + ": ".join(filter(None, code.groups()))
        text = re.sub(r"(?<=://)[^\s/]*@|\?\S*=\S*", "", text)
        for name, value in self._config.variables.items():
            if value and re.search(_CREDENTIAL, name):
                # A key file or a signed query has several secrets in it.
                for secret in (value, *re.findall(r"[\w+/%.-]{16,}", value)):
                    text = text.replace(secret, "***")
        return StorageUnavailable(
            f"the storage {self._config.url} cannot be used: {text[:600]}", is_lasting=is_lasting
        )


@contextmanager
def _only_these(variables: dict[str, str]) -> Iterator[None]:
    """Show obstore, which reads the environment, the storage's variables and not a task's."""

    def become(wanted: dict[str, str]) -> dict[str, str]:
        found = {name: it for name, it in os.environ.items() if name.startswith(PROVIDER_VARIABLES)}
        for name in found.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted.items() - found.items())
        return found

    with _environment_lock:
        before = become(variables)
        try:
            yield
        finally:
            become(before)
