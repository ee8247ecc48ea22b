"""Telling whether a power cut has damaged a file that was not synced to disk.

Syncing would take several times as long as writing. So an object's name holds its checksum, and
the boot of the machine that wrote it. During that boot the kernel gives back what was written;
any other reader compares the checksum first. An object store's downloads are all compared.
"""

import mmap
import os
import re
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

Content = TypeVar("Content", bytes, Path)

_MARK = ".xxh3-"
_IN_A_NAME = re.compile(r"\.boot-(\w+)\.xxh3-(\w+)$")
_ON_THIS_MACHINE = frozenset({"btrfs", "zfs", "overlay", "tmpfs"})
_WINDOW_BYTES = 8 * 2**20


@cache
def boot() -> str:
    """Return what tells this boot of this machine from any other; empty if that is unknown."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:16]
    return ""


def protect(file: Path, device: int) -> str:
    """Return what to add to a new file's name. That is nothing if the file was synced instead.

    A network file system has synced it on closing, and its readers would all have to compare.
    """
    if boot() and _is_on_this_machine(device):
        return f".boot-{boot()}{ending(file)}"
    sync(file)
    return ""


def ending(content: Path | bytes) -> str:
    """Return the end of a name that holds the checksum of some content."""
    from xxhash import xxh3_64_hexdigest

    return _MARK + (_checksum(content) if isinstance(content, Path) else xxh3_64_hexdigest(content))


def fits(name: str, content: Path | bytes) -> bool:
    """Whether content has the checksum in a name, or the name has none."""
    return _MARK not in name.rpartition("/")[2] or name.endswith(ending(content))


def needs_comparing(name: str) -> bool:
    """Whether an object may have been in a power cut before it reached the disk."""
    found = _IN_A_NAME.search(name)
    return found is not None and found[1] != boot()


def is_damaged(file: Path, status: os.stat_result) -> bool:
    """Whether an object differs from the checksum in its name."""
    return needs_comparing(file.name) and _differs(file, status.st_ino, status.st_mtime_ns)


def sync(path: Path) -> None:
    """Return once a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@lru_cache(maxsize=4096)
def _differs(file: Path, inode: int, modified: int) -> bool:
    return not fits(file.name, file)


def _checksum(path: Path) -> str:
    """Mapping takes half as long as reading. A window at a time keeps memory bounded."""
    from xxhash import xxh3_64

    digest = xxh3_64()
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        for start in range(0, size, _WINDOW_BYTES):
            length = min(_WINDOW_BYTES, size - start)
            with mmap.mmap(file.fileno(), length, prot=mmap.PROT_READ, offset=start) as window:
                digest.update(window)
    return digest.hexdigest()


@cache
def _is_on_this_machine(device: int) -> bool:
    if os.major(device):  # It is a disk's own number.
        return True
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for mount in mounts:
            if mount.split()[2] == f"0:{os.minor(device)}":
                return mount.partition(" - ")[2].split()[0] in _ON_THIS_MACHINE
    return False
