"""A process's storage settings, which a worker hands to its tasks' processes."""

import atexit
import os
import re
from collections.abc import Collection
from functools import cache
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from dagexec import settings
from dagexec.errors import UsageError

PROVIDER_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_")
"""Prefixes of the variables that say how to reach an object store."""

_BUCKET_URL = r"(s3|gs|az)://[\w.-]+(/(?!\.\.?(/|$))[\w.=-]+)*/*"


class StorageConfig(Struct, frozen=True):
    """Where objects go, and how to get there."""

    url: str
    """An absolute path, or an object store's URL. Empty if there is no storage."""
    scope: str = ""
    """The folder in it that belongs to one namespace of one Redis, or to one machine's history."""
    is_private: bool = False
    """It is dagexec's own folder, to be made whenever it is missing."""
    wait: float = 0.0
    """Seconds for which an attempt waits for storage that is down or full."""
    cache_folder: str = "/tmp"
    cache_bytes: int = 10 * 2**30
    variables: dict[str, str] = {}
    is_a_fleets: bool = False
    """Workers write to it, so a reader's setting may name another place by mistake."""

    @property
    def is_temporary(self) -> bool:
        """Whether it goes when the process of an unrecorded run does."""
        return self.is_private and not self.scope

    def __repr__(self) -> str:
        return f"<StorageConfig {self.url!r}>"  # Its variables hold credentials.

    @classmethod
    def from_environment(cls, default: str = "", url: str | None = None) -> Self:
        """Read this process's settings. `url` overrules them; `default` is a folder for none."""
        chosen = _checked(os.environ.get("DAGEXEC_STORAGE", "") if url is None else url)
        variables = {
            name: value
            for name, value in (os.environ.items() if "://" in chosen else ())
            if name.startswith(PROVIDER_VARIABLES)
        }
        return cls(
            chosen or default,
            is_private=not chosen,
            wait=settings.storage_wait(),
            cache_folder=settings.disk_cache(),
            cache_bytes=settings.disk_cache_bytes(),
            variables=variables,
        )

    def without(self, names: Collection[str]) -> Self:
        """Return it less some variables, which tasks' processes must not be given."""
        kept = {name: value for name, value in self.variables.items() if name not in names}
        return replace(self, variables=kept)


@cache
def temporary_storage() -> StorageConfig:
    """Return the storage of unrecorded runs: a folder that goes when this process does."""
    cache_folder, pid = settings.disk_cache(), os.getpid()
    folder = os.path.join(cache_folder, f"dagexec-values-{os.urandom(8).hex()}")

    @atexit.register
    def remove() -> None:
        if os.getpid() == pid and os.path.exists(folder):
            import shutil

            shutil.rmtree(folder, ignore_errors=True)

    return StorageConfig(folder, is_private=True, cache_folder=cache_folder)


def _checked(url: str) -> str:
    url = url.strip()
    if "://" not in url and not re.match(r"[\w.-]+:", url):  # As in s3:/bucket or host:/export.
        return url and os.path.abspath(os.path.expanduser(url))
    if not re.fullmatch(_BUCKET_URL, url):  # It is not quoted, since it may hold a password.
        raise UsageError(
            "DAGEXEC_STORAGE must be a folder's path, or a URL such as s3://bucket/prefix, "
            "gs://bucket/prefix or az://container/prefix; credentials go in the provider's "
            "own variables, such as AWS_ACCESS_KEY_ID"
        )
    return url.rstrip("/")
