"""The caller's side of a run's code: its fingerprint, or a snapshot to ship."""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dagexec.backends.process import fingerprints
from dagexec.errors import UsageError
from dagexec.model.code import RunCode
from dagexec.model.specs import Task, all_specs
from dagexec.records.reader import RunReader
from dagexec.runtime.import_path import package_root

if TYPE_CHECKING:
    from dagexec.service.protocol import Service

_ADVICE = "; list what to send as 'ship: [paths]', or have git ignore the rest"


def describe(tasks: Iterable[Task], folder: Path | None, ship: bool | tuple[str, ...]) -> RunCode:
    """Return what a new run on a fleet records about the code that is here."""
    calls = frozenset({spec.call for spec in all_specs(tasks)})
    if ship:
        return _snapshot(calls, folder or Path.cwd(), ship, sys.path)
    return _as_first_read(calls, str(folder) if folder else os.getcwd(), tuple(sys.path))


def for_retry(
    service: "Service", run: str, ship: bool, folder: Path | None = None
) -> RunCode | None:
    """Return the code that a retry from here records, or None to keep what the run has."""
    if not service.store.is_fleet or ((earlier := service.store.code(run)).snapshot and not ship):
        return None
    folder = (folder or folder_of(service, run)).absolute()
    path = [*import_path(earlier, folder), *sys.path]
    if not ship:
        return _fingerprinted(earlier.packages, str(folder), path)
    graph = RunReader(service.store, run).state.graph
    calls = {spec.call for spec in all_specs(graph.tasks)}
    return _snapshot(calls, folder, graph.settings.ship or True, path)


def import_path(code: RunCode, folder: Path) -> list[str]:
    """Return the further folders that a run's caller imported from, with its code in `folder`."""
    places = (Path(os.path.normpath(folder / each)) for each in code.path)
    return [str(place) for place in places if place.is_relative_to(folder)]


def folder_of(service: "Service", run: str) -> Path:
    """Return where a run's code is now: the folder that it was started from, or the current one.

    The current one wins if it has the run's modules. Another user's word is never taken for it.
    """
    code, here = service.store.code(run), Path.cwd()
    has_modules = any(
        (here / f"{name}.py").exists() or (here / name / "__init__.py").exists()
        for name in code.packages
    )
    if not os.path.isdir(code.folder) or service.store.info(run).user != service.user:
        return here
    return here if has_modules and not Path(code.folder).is_relative_to(here) else Path(code.folder)


@lru_cache(maxsize=256)
def _as_first_read(calls: frozenset[str | None], folder: str, path: tuple[str, ...]) -> RunCode:
    """Return the code's fingerprint as this process first took it.

    A program keeps the code that it has imported, and may start hundreds of runs a second.
    """
    return _fingerprinted(fingerprints.packages_of(calls), folder, path)


def _fingerprinted(packages: tuple[str, ...], folder: str, path: Sequence[str]) -> RunCode:
    found = fingerprints.take(packages, [folder, str(package_root(Path(folder))), *path])
    is_whole = set(packages) <= set(found.modules)
    code = _located(Path(folder), path)
    return replace(
        code, packages=packages, modules=found.modules, fingerprint=found.digest if is_whole else ""
    )


def _snapshot(
    calls: Collection[str | None],
    folder: Path,
    ship: bool | tuple[str, ...],
    own_path: Sequence[str],
) -> RunCode:
    from dagexec.runtime import snapshot_archive
    from dagexec.service.shipped_files import collect

    folder = Path(os.path.realpath(folder))
    root = package_root(folder)
    try:
        entries = collect(root, _chosen(root, folder, ship), are_named=ship is not True)
    except (ValueError, OSError) as error:
        raise UsageError(
            f"cannot ship {folder}: {error}{_ADVICE if ship is True else ''}"
        ) from None
    shipped = {root / os.fsdecode(entry.path) for entry in entries}
    holding = {parent for path in shipped for parent in path.parents}
    searched = dict.fromkeys([root, folder, *(Path(os.path.realpath(it)) for it in own_path)])
    path = [it for it in searched if it.is_relative_to(root) and it in holding]
    for call in filter(None, calls):
        _require_module(call, searched, root, shipped)
    start, *imported = (str(it.relative_to(root)) for it in (folder, *path))
    data = snapshot_archive.pack(snapshot_archive.Archive(start, imported, entries))
    code = replace(_located(folder, list(map(str, path))), packages=fingerprints.packages_of(calls))
    return replace(code, snapshot=snapshot_archive.digest_of(data), size=len(data), archive=data)


def _chosen(root: Path, folder: Path, ship: bool | tuple[str, ...]) -> list[Path]:
    """Return the paths to send. A folder inside a package cannot be imported without the rest."""
    if isinstance(ship, bool):
        if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(folder):
            raise ValueError("that would send your whole home folder")
        return [root.joinpath(*folder.relative_to(root).parts[:1])]
    paths = []
    for name in ship:
        path = Path(os.path.normpath(folder / name))
        if not path.is_relative_to(root) or os.path.realpath(path.parent) != str(path.parent):
            raise ValueError(f"{name} is outside the folder, or below a link")
        if not os.path.lexists(path):
            raise ValueError(f"there is no {name}")
        markers = (it / "__init__.py" for it in path.parents if it.is_relative_to(root))
        paths += [path, *filter(Path.is_file, markers)]
    return paths


def _require_module(call: str, path: Iterable[Path], root: Path, shipped: set[Path]) -> None:
    """Refuse a function of the user's own that the snapshot lacks. Any other may be installed."""
    name = call.partition(":")[0].replace(".", os.sep)
    files = (folder / f"{name}{end}" for folder in path for end in ("/__init__.py", ".py"))
    file = next(filter(Path.is_file, files), None)
    if file is None or fingerprints.is_installed(str(file)):
        return
    program = os.path.realpath(getattr(sys.modules["__main__"], "__file__", None) or os.devnull)
    if Path(os.path.realpath(file)) not in shipped and (
        file.is_relative_to(root) or str(file) == program
    ):
        raise UsageError(
            f"cannot ship {root}: {call} is in {file}, which would not be sent; it must be in the"
            " folder, in the list under 'ship' if there is one, and not ignored by git"
        )


def _located(folder: Path, path: Sequence[str]) -> RunCode:
    """Say where the code is. A name that is not UTF-8 cannot be recorded."""
    places = [
        Path(it) for it in path if it.isprintable() and not fingerprints.is_installed(it + "/")
    ]
    inner = (str(it.relative_to(folder)) for it in places if folder in it.parents)
    return RunCode(str(folder) if str(folder).isprintable() else "", tuple(dict.fromkeys(inner)))
