"""The archive in which a folder is shipped. The same files always give the same bytes."""

import os
import stat
import zlib
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from dagexec.model import limits

_MOST_BYTES_PER_NAME = 1024


class Entry(Struct, array_like=True, gc=False):
    """A file, a folder or a symbolic link."""

    path: bytes
    kind: Literal["file", "program", "folder", "link"]
    content: bytes = b""
    """For a link, where it leads."""


class Archive(Struct, array_like=True):
    """Files, and how to run them. Paths are relative to the folder that it is unpacked in."""

    start: str
    """Where tasks start."""
    import_path: list[str]
    entries: list[Entry]


def read_entries(root: Path, paths: Iterable[str]) -> list[Entry]:
    """Read what is at some paths below a folder. Raises ValueError for a link that leaves it."""
    entries = []
    for path in sorted(paths):
        file, name = root / path, os.fsencode(path)
        mode = file.lstat().st_mode
        if stat.S_ISLNK(mode):
            target = Path(os.path.realpath(file))
            if not target.is_relative_to(root):
                raise ValueError(f"{path} is a link to {target}, which is outside the folder")
            entries.append(Entry(name, "link", os.fsencode(os.path.relpath(target, file.parent))))
        elif stat.S_ISDIR(mode):
            entries.append(Entry(name, "folder"))
        elif stat.S_ISREG(mode):
            kind: Literal["file", "program"] = "program" if mode & stat.S_IXUSR else "file"
            entries.append(Entry(name, kind, file.read_bytes()))
    return entries


def pack(archive: Archive) -> bytes:
    """Return an archive's bytes."""
    return zlib.compress(msgspec.msgpack.encode(archive), 1)


def digest_of(data: bytes) -> str:
    """Return the name of an archive's bytes."""
    return sha256(data).hexdigest()[:32]


def unpack(data: bytes, folder: Path) -> tuple[str, list[str]]:
    """Fill an empty folder, and return where tasks start and what they import from.

    Raises ValueError for an archive that is damaged, too large, or leads out of the folder.
    """
    archive, root = _decode(data), Path(os.path.realpath(folder))
    # Links come last, so that nothing is ever written through one.
    for entry in sorted(archive.entries, key=lambda it: it.kind == "link"):
        name = os.fsdecode(entry.path)
        path = _inside(root, name)
        if entry.kind == "link" and os.path.realpath(path.parent) != str(path.parent):
            raise ValueError(f"{name!r} is below a link")
        (path if entry.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
        if entry.kind == "link":
            path.symlink_to(os.fsdecode(entry.content))
        elif entry.kind != "folder":
            path.write_bytes(entry.content)
            path.chmod(0o755 if entry.kind == "program" else 0o644)
    for name in (os.fsdecode(it.path) for it in archive.entries if it.kind == "link"):
        if not Path(os.path.realpath(root / name)).is_relative_to(root):
            raise ValueError(f"the link {name!r} leads out of the folder")
    start = _inside(root, archive.start)
    start.mkdir(parents=True, exist_ok=True)
    return str(start), [str(_inside(root, each)) for each in archive.import_path]


def _decode(data: bytes) -> Archive:
    most = limits.SNAPSHOT_BYTES + limits.SNAPSHOT_FILES * _MOST_BYTES_PER_NAME
    try:
        archive = msgspec.msgpack.decode(zlib.decompressobj().decompress(data, most), type=Archive)
    except (zlib.error, msgspec.DecodeError) as error:
        raise ValueError(f"it is damaged or too large: {error}") from None
    if len(archive.entries) > limits.SNAPSHOT_FILES:
        raise ValueError(f"it has over {limits.SNAPSHOT_FILES:,} files")
    return archive


def _inside(root: Path, name: str) -> Path:
    if os.path.isabs(name) or os.pardir in Path(name).parts:
        raise ValueError(f"the path {name!r} leads out of the folder")
    return root / name
