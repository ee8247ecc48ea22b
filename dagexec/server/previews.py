"""The start of a stored table, array, file or folder. Nothing is unpickled."""

import codecs
import math
import tarfile
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from dagexec.model import trees
from dagexec.model.fields import select
from dagexec.model.refs import split
from dagexec.model.sizes import format_size
from dagexec.model.trees import Leaf
from dagexec.model.wording import truncated
from dagexec.server.values import Part, Values

_ROWS = 20
_COLUMNS = 50
_CELL_LENGTH = 200
_TEXT_BYTES = 2**14
_ENTRIES = 100
_FETCHED_BYTES = 2**25
"""Rows come in batches, so those of a larger table are shown only where it can be mapped."""
_ELEMENT_BYTES = 2**12
_SAFE_ARROW = 15
"""Older versions could unpickle a column's type."""


def preview(values: Values, part: Part) -> dict[str, Any]:
    """Describe the start of a part, or say why that cannot be done."""
    readers: dict[str, Callable[[Values, Part], dict[str, Any]]]
    readers = {"table": _table, "array": _array, "folder": _folder}
    try:
        return readers.get(part.kind, _text)(values, part)
    except ImportError as error:
        return _nothing(f"to see it here, install {error.name} where the server runs")
    except (
        ValueError,
        TypeError,
        OverflowError,
        NotImplementedError,
        OSError,
        tarfile.TarError,
    ) as error:
        return _nothing(f"it cannot be shown: {error}")


def _nothing(note: str) -> dict[str, Any]:
    return {"kind": "none", "note": note}


def _text(values: Values, part: Part) -> dict[str, Any]:
    with values.open(part.leaf) as file:
        data = file.read(_TEXT_BYTES)
    is_cut = part.size > len(data)
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := codecs.utf_8_decode(data, "strict", not is_cut)[0]):
            return {"kind": "text", "text": text, "cut": is_cut}
    return _nothing("it is not text")


def _folder(values: Values, part: Part) -> dict[str, Any]:
    with values.open(part.leaf) as file, tarfile.TarFile(fileobj=file) as archive:
        members = list(islice(archive, _ENTRIES + 1))
    entries = [{"name": it.name + "/" * it.isdir(), "bytes": it.size} for it in members[:_ENTRIES]]
    return {"kind": "folder", "entries": entries, "cut": len(members) > _ENTRIES}


def _array(values: Values, part: Part) -> dict[str, Any]:
    """Show an array with a row for each index of its first axis."""
    import numpy as np

    with values.open(part.leaf) as file:
        npy = np.lib.format
        is_first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_by_column, dtype = header(file)
        if dtype.hasobject or not 0 < dtype.itemsize <= _ELEMENT_BYTES:
            return _nothing(f"elements of type {dtype} are not shown")
        start, height, width = file.tell(), math.prod(shape[:1]), math.prod(shape[1:])
        shown = min(height, _ROWS), min(width, _COLUMNS)
        count, length = shown[::-1] if is_by_column else shown
        lines = []
        for line in range(count):
            file.seek(start + line * (height if is_by_column else width) * dtype.itemsize)
            lines.append(list(map(_cell, np.frombuffer(file.read(length * dtype.itemsize), dtype))))
    order = "F" if is_by_column else "C"
    places = (np.unravel_index(it, shape[1:] or 1, order) for it in range(shown[1]))
    return {
        "kind": "table",
        "columns": [{"name": ",".join(map(str, it)), "type": str(dtype)} for it in places],
        "rows": list(zip(*lines, strict=True)) if is_by_column else lines,
        "total_rows": height,
        "total_columns": width,
        "note": None,
    }


def _table(values: Values, part: Part) -> dict[str, Any]:
    table, schema, total = _first_rows(values, part.leaf, _ROWS, part.size)
    columns = {} if table is None else dict(enumerate(table.columns[:_COLUMNS]))
    types = {at: str(field.type) for at, field in enumerate(islice(schema, _COLUMNS))}
    types |= {at: "category" for at, kind in types.items() if kind.startswith("dictionary")}
    names = schema.names
    for at, level in enumerate(reversed(_index_levels(part.leaf)[: len(names)]), 1):
        names[-at] = "(index)" if level == b"null" else names[-at]
    too_large = f"rows are not shown, as it has {format_size(part.size)}"
    return {
        "kind": "table",
        "columns": [{"name": names[at], "type": kind} for at, kind in types.items()],
        "rows": list(zip(*(map(_cell, it.to_pylist()) for it in columns.values()), strict=True)),
        "total_rows": total,
        "total_columns": len(schema),
        "note": too_large if table is None else None,
    }


def _first_rows(values: Values, leaf: Leaf, count: int, size: int) -> tuple[Any, Any, int | None]:
    """Return a table's first rows if they are cheap to read, its schema, and any known length."""
    import pyarrow as pa

    if int(pa.__version__.partition(".")[0]) < _SAFE_ARROW:
        raise ImportError(name=f"pyarrow {_SAFE_ARROW} or later")
    path, options = values.local_path(leaf), pa.ipc.IpcReadOptions(use_threads=False)
    with pa.memory_map(path) if path else values.open(leaf) as file:
        reader = pa.ipc.open_file(file, options=options)
        if path is None and size > _FETCHED_BYTES:
            return None, reader.schema, None
        batches, rows, read = [], 0, 0
        while read < reader.num_record_batches and (rows < count or (path and read < _ENTRIES)):
            batch = reader.get_batch(read)
            batches.append(batch.slice(0, max(0, count - rows)))
            rows, read = rows + batch.num_rows, read + 1
        table = pa.Table.from_batches(batches, reader.schema)
        table.validate(full=True)
        return table, reader.schema, rows if read == reader.num_record_batches else None


def _index_levels(leaf: Leaf) -> list[bytes]:
    """Return the names, as JSON, of the columns that end a pandas table as its index."""
    if leaf.format != "pandas" or leaf.extra is None:
        return []
    levels, span = (select(trees.dump(leaf.extra), [it], _no_fetch) for it in ("levels", "range"))
    return [] if span else split(levels, _no_fetch)


def _no_fetch(keys: list[str]) -> list[bytes]:
    raise ValueError("a table's layout names a stored value")


def _cell(value: object) -> str | None:
    return None if value is None else truncated(str(value), _CELL_LENGTH)
