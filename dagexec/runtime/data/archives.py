"""A folder as a tar stream, which neither takes nor leaves anything outside that folder."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

_PIECE = 2**20


def pack(folder: Path, file: BinaryIO) -> None:
    """Write a folder, or raise ValueError. Equal folders give equal bytes."""
    root = Path(os.path.realpath(folder))
    with tarfile.TarFile(fileobj=file, mode="w", copybufsize=_PIECE) as archive:
        for path in _walk(root):
            member = tarfile.TarInfo(str(path.relative_to(root)))
            status = path.lstat()
            if stat.S_ISREG(status.st_mode):
                member.size, member.mode = status.st_size, file_mode(status.st_mode)
                with path.open("rb") as content:
                    archive.addfile(member, content)
                continue
            if stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, _target(path, root)
            elif stat.S_ISDIR(status.st_mode):
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            else:
                raise ValueError(f"{path} is not a file, a folder or a link")
            archive.addfile(member)


def unpack(file: BinaryIO, folder: Path) -> None:
    """Make a folder from what `pack` wrote, or raise ValueError."""
    folder.mkdir()
    root, links = Path(os.path.realpath(folder)), []
    try:
        with tarfile.TarFile(fileobj=file) as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise ValueError(f"{member.name!r} would be outside its folder")
                if member.isdir():
                    (root / name).mkdir()
                elif member.issym():
                    links.append((root / name, member.linkname))
                elif member.isreg() and (content := archive.extractfile(member)):
                    write_file(content, root / name, member.mode)
                else:
                    raise ValueError(f"{member.name!r} is not a file, a folder or a link")
    except tarfile.TarError as error:
        raise ValueError(f"its archive is damaged: {error}") from None
    # Links come last, so that nothing is written through one.
    for path, target in links:
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise ValueError(f"{path.name!r} would be made through a link")
        path.symlink_to(target)
    try:
        for path, _ in links:
            _target(path, root)
    except ValueError:
        shutil.rmtree(root)
        raise


def write_file(content: IO[bytes], path: Path, mode: int) -> None:
    """Make a new file from a stream, a piece at a time."""
    with open(path, "xb") as file:
        shutil.copyfileobj(content, file, _PIECE)
    path.chmod(file_mode(mode))


def file_mode(mode: int) -> int:
    """Return a copy's permissions. Of the original's, it keeps whether it runs and is private."""
    usual = 0o755 if mode & stat.S_IXUSR else 0o644
    return usual if mode & (stat.S_IRGRP | stat.S_IROTH) else usual & 0o700


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if not path.is_symlink() and path.is_dir():
            yield from _walk(path)


def _target(link: Path, root: Path) -> str:
    """Return what a link leads to, in a form that holds wherever its folder is put."""
    target = Path(os.path.realpath(link))
    if not target.is_relative_to(root):
        raise ValueError(
            f"{link.relative_to(root)} is a link to {os.readlink(link)}, outside its folder"
        )
    return os.path.relpath(target, link.parent)
