"""pandas objects, as Arrow IPC files.

Columns are converted one by one, because Arrow's own conversion of a frame changes some (lists
become arrays, and labels text) and gives back columns that cannot be assigned to. What it would
change is read back from the layout, not from the file. pyarrow is imported late, since a run in
process does not need it.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from math import isnan
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from dagexec.runtime.data.format import Format, Packed, Source, describe_table
from dagexec.runtime.data.mapping import private_buffer
from dagexec.storage.objects import RunObjects

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_MISSING = {"NaT": pd.NaT, "<NA>": pd.NA}


class Pandas(Format):
    name, suffix = "pandas", ".arrow"

    def describe(self, value: Any) -> Any:
        width = value.shape[1] if isinstance(value, pd.DataFrame) else None
        return describe_table("pandas", value, len(value), width)

    def pack(self, value: Any, objects: RunObjects) -> Packed:
        from dagexec.runtime.data.tables import write_table

        if isinstance(value, pd.DataFrame):
            form, frame = "frame", value
        elif isinstance(value, pd.Series):
            form, frame = "series", value.to_frame(0)
        elif isinstance(value, pd.Index):
            form, frame = "index", pd.DataFrame(index=value)
        else:
            form, frame = "array", pd.Series(value).to_frame(0)
        table, layout = _to_arrow(frame)
        layout["name"] = value.name if form == "series" else None
        layout["attrs"] = getattr(value, "attrs", {})
        return Packed(form, partial(write_table, table), table.nbytes, layout)

    def unpack(self, source: Source) -> Any:
        layout = source.extra()
        frame = _from_arrow(private_buffer(source), layout)
        if source.detail == "index":
            return frame.index
        value = frame if source.detail == "frame" else frame[0]
        if source.detail == "series":
            value.name = layout["name"]
        value.attrs = layout["attrs"]
        return value.array if source.detail == "array" else value

    def hold(self, value: Any) -> Any:
        is_frame = isinstance(value, pd.DataFrame | pd.Series)
        return value.copy(deep=not _COPIES_ON_WRITE) if is_frame else value.copy()

    def copy(self, value: Any, objects: RunObjects) -> Any:
        from copy import deepcopy

        own = self.hold(value)
        # No copy by pandas includes the lists and dicts in a column.
        if isinstance(own, pd.DataFrame):
            for position in np.flatnonzero(own.dtypes.to_numpy() == np.dtype(object)):
                cells = deepcopy(own.iloc[:, position].to_numpy())
                own.isetitem(position, pd.Series(cells, own.index, object))
        elif isinstance(own, pd.Series) and own.dtype == object:
            own[:] = deepcopy(own.to_numpy())
        return own


class Scalar(Format):
    name, is_data = "pandas scalar", False

    def describe(self, value: Any) -> Any:
        if pd.isna(value):
            return None
        return value.isoformat() if hasattr(value, "isoformat") else str(value)

    def pack(self, value: Any, objects: RunObjects) -> Packed:
        return Packed(str(value)) if pd.isna(value) else Packed(extra=pd.Series([value]))

    def unpack(self, source: Source) -> Any:
        return _MISSING[source.detail] if source.detail else source.extra().iloc[0]


def _to_arrow(frame: Any) -> tuple[Any, dict[str, Any]]:
    """Return a frame's columns and index levels as a table, and how to make it a frame again."""
    import pyarrow as pa

    index = frame.index
    columns = [column for _, column in frame.items()]
    if type(index) is not pd.RangeIndex:
        columns += [index.get_level_values(level) for level in range(index.nlevels)]
    arrays, extensions, forms = {}, {}, []
    form: Any
    for name, column in zip(_unique_names(columns), columns, strict=True):
        dtype = column.dtype
        if isinstance(dtype, pd.ArrowDtype):
            arrays[name], form = pa.array(column.array), "arrow"
        elif isinstance(dtype, pd.CategoricalDtype):  # Arrow would lose what `cut` makes.
            codes, labels = column.array.codes, _for_other_readers(dtype.categories)
            arrays[name] = pa.DictionaryArray.from_arrays(codes.clip(0), labels, mask=codes < 0)
            form = [dtype.categories, dtype.ordered]
        elif not isinstance(dtype, np.dtype):
            extensions[name], arrays[name], form = column.array, None, "extension"
        elif dtype.kind in "biufmM" and dtype.isnative and dtype.itemsize <= 8:
            arrays[name], form = pa.array(column.to_numpy()), dtype.str
        elif dtype.kind == "O" and (found := _uniform(column.to_numpy())):
            arrays[name], form = found
        else:
            arrays[name], form = _for_other_readers(column), column.to_numpy()
        forms.append([name, form])
    metadata = None
    if extensions:
        try:
            typed = pa.Table.from_pandas(
                pd.DataFrame(extensions, copy=False), preserve_index=False, nthreads=1
            )
        except pa.ArrowException as error:
            raise ValueError(f"Arrow cannot hold one of its columns: {error}") from None
        arrays |= {name: typed[name] for name in extensions}
        metadata = typed.schema.metadata
    layout = {
        "rows": len(frame),
        "columns": forms,
        "labels": _labels(frame.columns),
        "range": [index.start, index.stop, index.step] if type(index) is pd.RangeIndex else None,
        "levels": list(index.names),
        "is_multi": isinstance(index, pd.MultiIndex),
        "freq": _frequency(index),
    }
    return pa.table(arrays, metadata=metadata).combine_chunks(), layout


def _unique_names(columns: list[Any]) -> Iterator[str]:
    taken = set()
    for position, column in enumerate(columns):
        name = str(position if column.name is None else column.name)
        while name in taken:
            name += "_"
        taken.add(name)
        yield name


def _uniform(cells: Any) -> tuple[Any, str] | None:
    """Return objects as an Arrow array, and what marks a missing one, if none would be changed."""
    import pyarrow as pa

    kinds = set(map(type, cells))
    types = {str: pa.large_string(), bytes: pa.large_binary(), date: pa.date32(), bool: pa.bool_()}
    for missing, form in ((NoneType, "None"), (float, "NaN")):
        present = kinds - {missing}
        if len(present) == 1 and (arrow_type := types.get(present.pop())) is not None:
            if missing is float and any(type(it) is float and not isnan(it) for it in cells):
                return None  # Arrow would take 1.5 for a date.
            with suppress(pa.ArrowException):
                return pa.array(cells, arrow_type, from_pandas=True), form
    return None


def _for_other_readers(column: Any) -> Any:
    """Return the nearest that Arrow has, or else text, for commands and `dagexec get`."""
    import pyarrow as pa

    cells = column.to_numpy()
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        return pa.array(cells, from_pandas=True)
    texts = (None if it is None else str(it).encode(errors="backslashreplace") for it in cells)
    return pa.array(texts, pa.large_string(), size=len(cells))


def _frequency(index: Any) -> str | None:
    """Return the name of an index's frequency, unless that leaves something out, as holidays."""
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        with suppress(ValueError):
            if pd.tseries.frequencies.to_offset(index.freqstr) == index.freq:
                return str(index.freqstr)
    return None


def _labels(labels: Any) -> Any:
    """Return column labels as plain data in the usual cases, and otherwise as they are."""
    if labels.name is None and type(labels) is pd.RangeIndex:
        return {"range": [labels.start, labels.stop, labels.step]}
    if labels.name is None and type(labels) is pd.Index and set(map(type, labels)) <= {str}:
        return {"texts": list(labels), "dtype": str(labels.dtype)}
    return labels


def _from_arrow(memory: memoryview, layout: dict[str, Any]) -> Any:
    from dagexec.runtime.data.tables import read_table

    table, labels = read_table(memory), layout["labels"]
    if isinstance(labels, dict) and "range" in labels:
        labels = pd.RangeIndex(*labels["range"])
    elif isinstance(labels, dict):
        labels = pd.Index(labels["texts"], dtype=labels["dtype"])
    arrays = [_column(table, name, form, memory) for name, form in layout["columns"]]
    columns = [pd.Series(array, dtype=array.dtype, copy=False) for array in arrays]
    width, names = len(labels), layout["levels"]
    frame = pd.DataFrame(dict(enumerate(columns[:width])), range(layout["rows"]), copy=False)
    frame.columns = labels
    if layout["range"]:
        frame.index = pd.RangeIndex(*layout["range"], name=names[0])
    elif layout["is_multi"]:
        frame.index = pd.MultiIndex.from_arrays(columns[width:], names=names)
    else:
        frame.index = pd.Index(arrays[-1], arrays[-1].dtype, name=names[0], tupleize_cols=False)
    if layout["freq"]:
        frame.index.freq = layout["freq"]
    return frame


def _column(table: Any, name: str, form: Any, memory: memoryview) -> Any:
    if isinstance(form, np.ndarray):
        return form
    column = table[name]
    if isinstance(form, list):
        codes = (chunk.indices.fill_null(-1).to_numpy() for chunk in column.chunks)
        return pd.Categorical.from_codes(np.concatenate([np.empty(0, "int8"), *codes]), *form)
    if form == "arrow":
        return pd.arrays.ArrowExtensionArray(column)
    if form == "extension":
        return table.select([name]).to_pandas(use_threads=False)[name].array.copy()
    if form in ("None", "NaN"):
        cells = np.fromiter(column.to_pylist(), object, len(column))
        if form == "NaN":
            cells[column.is_null().to_numpy()] = np.nan
        return cells
    dtype = np.dtype(form)
    if dtype.kind == "b" or column.null_count or column.num_chunks != 1 or not len(column):
        return np.array(column.to_numpy(), dtype)
    offset = column.chunk(0).buffers()[1].address - np.frombuffer(memory, "B").ctypes.data
    return np.frombuffer(memory, dtype, len(column), offset)


FORMATS = (Pandas(), Scalar())
