"""The functions of the features' workflows."""

import os
import tempfile
from pathlib import Path

from dagexec import File


def echo(item: object = 1) -> object:
    return item


async def echo_async(item: int) -> int:
    return item


def blob(megabytes: int) -> bytes:
    return os.urandom(2**20) * megabytes


def length(value: bytes) -> int:
    return len(value)


def folder(count: int, inside: str) -> File:
    made = Path(tempfile.mkdtemp(dir=inside))
    for number in range(count):
        (made / f"{number}.txt").write_text(str(number))
    return File(made)


def count_files(folder: File) -> int:
    return len(os.listdir(folder))


def second_time(item: int, inside: str) -> bool:
    """False the first time that it is called for an item."""
    mark = Path(inside, f"polled-{item}")
    was_there = mark.exists()
    mark.touch()
    return was_there
