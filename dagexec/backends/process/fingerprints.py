"""Fingerprints of the user's code, which are equal wherever its source files are.

One covers whole top-level packages, and any other of the user's own that they import.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dagexec.backends.process import source_files

LENGTH = 12
_IMPORT = re.compile(rb"\n[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w.,\t ]+))")
_NOT_THE_USERS = sys.stdlib_module_names | {"dagexec", "__main__"}


class Fingerprint(NamedTuple):
    """A version of some code."""

    digest: str
    """Empty if none of the code was found."""
    modules: tuple[str, ...]
    """The top-level names that it covers."""


class _File(NamedTuple):
    digest: bytes
    imports: frozenset[str]


def packages_of(calls: Iterable[str | None]) -> tuple[str, ...]:
    """Return the top-level names of the modules in which the user's functions are."""
    names = {call.partition(":")[0].partition(".")[0] for call in calls if call}
    return tuple(sorted(names - _NOT_THE_USERS))


def is_installed(file: str) -> bool:
    """Return whether a file is part of an installed package."""
    return "/site-packages/" in file or "/dist-packages/" in file


def take(
    names: Sequence[str],
    path: Sequence[str],
    pinned: Mapping[str, source_files.Source] | None = None,
) -> Fingerprint:
    """Fingerprint top-level modules as a path finds them. `pinned` files win over the disk."""
    found: dict[str, list[tuple[str, bytes]]] = {}
    waiting, seen = list(names), set(names)
    while waiting:
        name = waiting.pop()
        for place in source_files.places_of(name, path):
            if name in names or not is_installed(place):
                for relative, file in _files(place, pinned or {}):
                    found.setdefault(name, []).append((relative, file.digest))
                    waiting += file.imports - seen
                    seen |= file.imports
    listing = sorted((name, sorted(files)) for name, files in found.items())
    digest = sha256(ascii(listing).encode()).hexdigest()[:LENGTH]
    return Fingerprint(digest if found else "", tuple(sorted(found)))


def of_everything(pinned: Mapping[str, source_files.Source]) -> str:
    """Return a digest that is equal for workers that were started with the same source files."""
    files = sorted((os.path.basename(file), source.content) for file, source in pinned.items())
    digests = b"".join(sha256(os.fsencode(name) + content).digest() for name, content in files)
    return sha256(digests).hexdigest()[:LENGTH]


def _files(place: str, pinned: Mapping[str, source_files.Source]) -> Iterator[tuple[str, _File]]:
    """Yield the source files of a module or a package, each with its path from there."""
    if own := [it for it in pinned if it == place or it.startswith(place + os.sep)]:
        yield from ((file[len(place) :], _scan(pinned[file].content)) for file in own)
        return
    for file in islice(source_files.files_at(place), source_files.MOST_FILES):
        with suppress(OSError):
            status = os.stat(file)
            yield file[len(place) :], _read(file, status.st_ctime_ns, status.st_size)


@lru_cache(maxsize=source_files.MOST_FILES)
def _read(file: str, *_stamp: int) -> _File:
    return _scan(Path(file).read_bytes())


def _scan(content: bytes) -> _File:
    """Parsing would take far longer, and a name too many does no harm."""
    statements = set(_IMPORT.findall(b"\n" + content))
    parts = (part.strip() for one, many in statements for part in (one or many).split(b","))
    names = {re.split(rb"\W", part)[0].decode() for part in parts}
    return _File(sha256(content).digest(), frozenset(names - _NOT_THE_USERS - {""}))
