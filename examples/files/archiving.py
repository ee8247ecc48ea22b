"""The functions of archive.yaml. `folder`, `pattern` and `archive` are its params."""

import gzip
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Part:
    name: str
    compressed: Path
    original_size: int


def make_scratch() -> Path:
    return Path(tempfile.mkdtemp(prefix="archive-"))


def find_files(folder: Path, pattern: str) -> list[Path]:
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    return sorted(path.relative_to(folder) for path in folder.rglob(pattern) if not path.is_dir())


def compress(item: Path, folder: Path, scratch: Path) -> Part:
    name = f"{item}.gz"
    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / item).open("rb") as source, gzip.open(scratch / name, "wb") as target:
        shutil.copyfileobj(source, target)
        return Part(name, scratch / name, source.tell())


def bundle(parts: list[Part | None], archive: Path) -> dict[str, int]:
    """An item that failed is None."""
    present = [part for part in parts if part]
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w") as tar:
        for part in present:
            tar.add(part.compressed, part.name)
    print(f"wrote {len(present)} files to {archive.absolute()}")
    return {
        "files": len(present),
        "left_out": len(parts) - len(present),
        "original_bytes": sum(part.original_size for part in present),
    }


def remove_scratch(scratch: Path | None) -> None:
    """A cleanup runs even if the task that it takes its input from did not succeed."""
    if scratch:
        shutil.rmtree(scratch)
