"""A snapshot of the user's source files, so that a worker runs one version however late it imports.

The snapshot holds the packages that the worker serves, and the modules and packages in its folder.
"""

import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source, decode_source, find_spec, spec_from_file_location
from itertools import islice
from types import CodeType
from typing import Any, TypeAlias

from msgspec import Struct

MOST_FILES = 10_000
_MOST_BYTES = 32 * 2**20
_MOST_ENTRIES = 1000

Stamp: TypeAlias = tuple[int, int]
"""A file's time of modification in nanoseconds, and its size."""


class Source(Struct, frozen=True, array_like=True, gc=False):
    """A file as it was."""

    stamp: Stamp
    content: bytes


def stamps(packages: Sequence[str], path: Sequence[str]) -> dict[str, Stamp]:
    """Find the source files of a worker whose folder is the first entry of `path`."""
    found = {}
    for file in islice(_files(packages, path), MOST_FILES):
        if file.isprintable() and (stamp := _stamp(file)):
            found[file] = stamp
    return found


def read(files: dict[str, Stamp], *, public_only: bool) -> dict[str, Source]:
    """Read files into a snapshot. With `public_only`, only those that every account may read."""
    snapshot, room = {}, _MOST_BYTES
    for file, stamp in files.items():
        with suppress(OSError):
            if stamp[1] <= room and (not public_only or os.stat(file).st_mode & 0o004):
                with open(file, "rb") as opened:
                    snapshot[file] = Source(stamp, opened.read())
                room -= stamp[1]
    return snapshot


def pin(snapshot: dict[str, Source]) -> None:
    """Make this process import the snapshot's files from the snapshot, and quote them from it."""
    get_source = SourceFileLoader.get_source
    get_code, find, read_lines = (
        SourceFileLoader.get_code,
        PathFinder.find_spec,
        linecache.updatecache,
    )

    def find_even_if_deleted(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = find(name, path, target)
        if spec is None or spec.origin is None:  # A deleted package may leave its folder.
            for folder in sys.path if path is None else path:
                stem = os.path.join(str(folder), name.rpartition(".")[2])
                for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                    if file in snapshot:
                        return spec_from_file_location(name, file)
        return spec

    def read_pinned_lines(filename: str, module_globals: Any = None) -> list[str]:
        if (source := snapshot.get(filename)) is None:
            return read_lines(filename, module_globals)
        text = decode_source(source.content).removesuffix("\n")
        lines = [f"{line}\n" for line in text.split("\n")]
        linecache.cache[filename] = (len(text), None, lines, filename)
        return lines

    def get_pinned_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        source = snapshot.get(loader.path)
        if source is None or _is_safe_to_load(loader.path, source):
            return get_code(loader, fullname)
        return loader.source_to_code(source.content, loader.path)

    def get_pinned_source(loader: SourceFileLoader, fullname: str) -> str | None:
        source = snapshot.get(loader.path)
        return decode_source(source.content) if source else get_source(loader, fullname)

    if snapshot:
        SourceFileLoader.get_source = get_pinned_source  # type: ignore[method-assign,assignment]
        SourceFileLoader.get_code = get_pinned_code  # type: ignore[method-assign,assignment]
        PathFinder.find_spec = find_even_if_deleted  # type: ignore[method-assign,assignment]
        linecache.updatecache = read_pinned_lines


def places_of(name: str, path: Sequence[str]) -> list[str]:
    """Find a top-level module's file or a package's folders, and import nothing."""
    with suppress(ImportError, ValueError, KeyError):
        if spec := PathFinder.find_spec(name, list(path)) or find_spec(name):
            file = [spec.origin] if spec.origin and spec.origin.endswith(".py") else []
            return list(spec.submodule_search_locations or file)
    return []


def files_at(place: str) -> Iterator[str]:
    """Yield the source files of what `places_of` found."""
    return _files_in(place, packages_only=False) if os.path.isdir(place) else iter([place])


def _is_safe_to_load(file: str, source: Source) -> bool:
    """Whether a file is unchanged, and its cached bytecode is not from before its last edit.

    Python itself overlooks an edit that keeps the size, within the same second.
    """
    cached = _stamp(cache_from_source(file))
    return _stamp(file) == source.stamp and (cached is None or cached[0] > source.stamp[0])


def _stamp(file: str) -> Stamp | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size


def _files(packages: Sequence[str], path: Sequence[str]) -> Iterator[str]:
    for name in dict.fromkeys(package.partition(".")[0] for package in packages):
        for place in places_of(name, path):
            yield from files_at(place)
    yield from _files_in(path[0], packages_only=True)


def _files_in(top: str, *, packages_only: bool) -> Iterator[str]:
    # An installed library's own tests can be most of its size.
    skipped = ("__pycache__", "tests") if "site-packages" in top else ("__pycache__",)
    for folder, inner, names in os.walk(top):
        yield from (os.path.join(folder, name) for name in names if name.endswith(".py"))
        inner[:] = [
            name
            for name in inner
            if name.isidentifier()
            and name not in skipped
            and (not packages_only or _is_package(os.path.join(folder, name)))
        ]


def _is_package(folder: str) -> bool:
    """Whether a folder holds modules. One of data may be huge, so only its start is listed."""
    if os.path.isfile(os.path.join(folder, "__init__.py")):
        return True
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entry.name.endswith(".py") for entry in islice(entries, _MOST_ENTRIES))
    return False
