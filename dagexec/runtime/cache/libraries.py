"""Telling installed packages from the user's own code, and which version of one is installed."""

import os
import re
import sys
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from dagexec.runtime import origins
from dagexec.runtime.cache.errors import NotCacheable

_REQUIREMENT = re.compile(r"^Requires-Dist: ([\w.-]+)(?!.*\bextra\b)", re.MULTILINE)


def version_of(module: str) -> str | None:
    """Return what identifies a library's code, without importing it; None for the user's own."""
    package = module.partition(".")[0]
    if package == "dagexec":
        return package
    path = _path_of(module) or _path_of(package)
    if path is None:
        return "python" if package in sys.stdlib_module_names else None
    origin = origins.origin_of_file(path, package)
    if origin != "library":
        return None if origin == "user" else origin
    site = re.split(r"(?<=/site-packages)/|(?<=/dist-packages)/", path)[0]
    return _installed_version(site, os.stat(site).st_mtime_ns, package)


def _path_of(module: str) -> str | None:
    if loaded := sys.modules.get(module):
        file, folders = vars(loaded).get("__file__"), vars(loaded).get("__path__")
    elif module.isidentifier() and (spec := find_spec(module)):
        file = spec.origin if spec.has_location else None
        folders = spec.submodule_search_locations
    else:
        return None
    return file or next(iter(folders or ()), None)


@cache
def _installed_version(site: str, modified: int, package: str) -> str | None:
    """Return a digest of the package's files and of what it requires; None if nothing owns it."""
    installed = _distributions(site, modified)
    namesake = installed.get(_normalized(package))
    is_regular = os.path.isfile(f"{site}/{package}/__init__.py")
    if namesake and is_regular and _files(namesake, package):
        owners = [namesake]
    else:
        owners = [each for each in installed.values() if _files(each, package)]
    files = [line for each in owners for line in _files(each, package)]
    for each in owners:  # It grows.
        required = map(_normalized, _REQUIREMENT.findall(_text(each / "METADATA")))
        owners += {installed[it]: 0 for it in required if it in installed}.keys() - {*owners}
    if package in sys.modules and any(origins.is_newer_than_imports(it) for it in owners):
        raise NotCacheable(f"{package} was installed after this process started; restart it")
    names = sorted(each.name for each in owners)
    return sha256(repr((names, files)).encode()).hexdigest() if owners else None


@cache
def _distributions(site: str, modified: int) -> dict[str, Path]:
    """Return the metadata folder of each installed distribution, by name.

    `importlib.metadata` would take most of a second to say which of them has a package.
    """
    folders = sorted([*Path(site).glob("*.dist-info"), *Path(site).glob("*.egg-info")])
    return {_normalized(each.stem.partition("-")[0]): each for each in folders}


def _files(distribution: Path, package: str) -> list[str]:
    """Return the names and hashes that a distribution records for a package, if it has that."""
    record = _text(distribution / "RECORD")
    if not record:  # As a system's package manager installs it.
        return [package] * (package in _text(distribution / "top_level.txt").split())
    if f"\n{package}" not in f"\n{record}":
        return []
    return sorted(re.findall(rf"^{re.escape(package)}[/.].*,sha.*", record, re.MULTILINE))


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
