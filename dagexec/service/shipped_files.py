"""Choosing the files that are shipped with a run."""

import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from fnmatch import translate
from functools import cache
from pathlib import Path

from dagexec import settings
from dagexec.model import limits
from dagexec.runtime.snapshot_archive import Entry, read_entries

log = logging.getLogger("dagexec")

_CREDENTIALS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pgpass", ".pypirc", ".npmrc"),
    *(".git-credentials", ".ssh", ".gnupg", ".aws", ".azure", ".kube"),
    *(".boto", ".s3cfg", ".my.cnf", ".htpasswd", ".vault-token", ".terraformrc"),
    *("*.tfstate", "*.tfstate.*", "secrets.toml", "credentials.json", "client_secret*.json"),
    *("*.key", "*.p12", "*.pfx", "*.jks", "*.ppk"),
    *(f"id_{kind}" for kind in ("rsa", "dsa", "ecdsa", "ecdsa_sk", "ed25519", "ed25519_sk")),
)
_GENERATED = (".git", ".hg", ".svn", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")
_GIT_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
"""A git hook has these set, for another folder than the one that git is asked about."""
_LEFT_OUT = re.compile("|".join(map(translate, _CREDENTIALS + _GENERATED)), re.IGNORECASE)
_TOKENS = re.compile(rb"[^\s:]{20,}+:[^\s:]++:(metrics|viewer|launcher(=\S+)?|operator|admin)\s")
"""A line of a server's tokens file."""
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----"
    rb"(?:\r?\n|(?:\s|\\r|\\n)*+[\w+/]{40})"
)
"""A key as PEM or OpenSSH write it, also inside JSON. Code that only names the header is none."""


def collect(root: Path, paths: Sequence[Path], *, are_named: bool) -> list[Entry]:
    """Read what is to be shipped of some paths below a folder, or raise ValueError or OSError.

    With `are_named`, the user listed the paths, and one that is never shipped is an error.
    """
    is_left_out, sizes, total = _Exclusions(root), dict[str, int](), 0
    for top in paths:
        if are_named and top != root and is_left_out(top):
            raise ValueError(f"{top.relative_to(root)} is never shipped")
        for file in _files(top, is_left_out) if _is_folder(top) else [top]:
            if (name := str(file.relative_to(root))) not in sizes:
                sizes[name] = file.lstat().st_size if not _is_folder(file) else 0
                total += sizes[name]
            if total > limits.SNAPSHOT_BYTES or len(sizes) > limits.SNAPSHOT_FILES:
                raise ValueError(_too_large(sizes))
    entries = []
    for entry in read_entries(root, sizes):
        if not (secret := _secret_in(entry.content)):
            entries.append(entry)
        elif root / os.fsdecode(entry.path) in paths:
            raise ValueError(f"{os.fsdecode(entry.path)} holds {secret}, so is never shipped")
        else:
            log.warning("%s holds %s, so is not shipped", os.fsdecode(entry.path), secret)
    return entries


def _secret_in(content: bytes) -> str | None:
    if _PRIVATE_KEY.search(content):
        return "a private key"
    first_line = re.match(rb"(?:\s++|#.*+)*+(.*)", content)
    return "a server's tokens" if first_line and _TOKENS.match(first_line[1] + b"\n") else None


class _Exclusions:
    """Tells what is never shipped, whatever git says."""

    def __init__(self, root: Path) -> None:
        self.root = root
        own = (settings.home(), *map(os.environ.get, ("DAGEXEC_STORAGE", "DAGEXEC_BROKER_FILE")))
        self._own = {Path(os.path.realpath(path)) for path in own if path}
        self._covers = cache(self._covers_folder)

    def __call__(self, path: Path) -> bool:
        return self._covers(path) if _is_folder(path) else self._matches(path)

    def _matches(self, path: Path) -> bool:
        return bool(_LEFT_OUT.match(path.name)) or path in self._own or self._covers(path.parent)

    def _covers_folder(self, folder: Path) -> bool:
        if folder == self.root:
            return False
        is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
        return is_environment or self._matches(folder)


def _files(folder: Path, is_left_out: _Exclusions) -> Iterator[Path]:
    """Yield the files and links below a folder, and the empty folders that git is not asked of."""
    names = _listed_by_git(folder) if _is_in_a_repository(folder) else None
    for top in (*reversed(folder.parents), folder):
        if names is None and top.is_relative_to(is_left_out.root) and (top / ".gitignore").exists():
            with tempfile.TemporaryDirectory() as empty:  # Its rules hold without a repository too.
                _git(folder, "init", "--quiet", "--bare", "--template=", empty)
                names = _listed_by_git(folder, f"--git-dir={empty}", f"--work-tree={top}")
    if names is None:
        names = os.listdir(folder)
        yield from [] if names else [folder]
    for path in map(folder.joinpath, names):
        # Git lists a deleted file until that is committed, and a submodule as its folder.
        if path != folder and os.path.lexists(path) and not is_left_out(path):
            if _is_folder(path):
                yield from _files(path, is_left_out)
            elif os.path.realpath(path.parent) == str(path.parent):
                yield path


def _is_in_a_repository(folder: Path) -> bool:
    return any((each / ".git").exists() for each in (folder, *folder.parents))


def _listed_by_git(folder: Path, *options: str) -> list[str] | None:
    """Return what git does not ignore; or None if it ignores the folder, which the user chose."""
    listing = _git(folder, *options, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not listing and _git(folder, *options, "check-ignore", "--no-index", os.curdir):
        return None
    return os.fsdecode(listing).split("\0")[:-1]


def _git(folder: Path, *arguments: str) -> bytes:
    env = {k: v for k, v in os.environ.items() if k not in _GIT_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=env, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise ValueError("git is needed to tell which files it ignores; install it") from None
    if done.returncode not in (0, 1):
        said = done.stderr.decode(errors="replace").strip()
        raise ValueError(f"git cannot tell which files it ignores: {said}")
    return done.stdout


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _too_large(sizes: dict[str, int]) -> str:
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    listed = ", ".join(f"{name} ({sizes[name] / 2**20:,.1f} MiB)" for name in largest)
    return (
        f"it is over the limit of {limits.SNAPSHOT_BYTES >> 20} MiB or {limits.SNAPSHOT_FILES:,}"
        f" files; the largest so far are {listed}"
    )
