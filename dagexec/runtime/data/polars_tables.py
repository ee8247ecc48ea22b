"""Polars frames and series, as Arrow IPC files."""

from importlib.util import find_spec
from typing import Any

import polars as pl

from dagexec.runtime.data.format import Format, Packed, Source, describe_table
from dagexec.runtime.data.mapping import private_buffer
from dagexec.storage.objects import RunObjects

_IN_ARROW_TOO = {
    *(f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)),
    *("Float32", "Float64", "Boolean", "String", "Binary", "Date", "Datetime", "Duration"),
}
"""The types that pyarrow hands to Polars unchanged."""


class Polars(Format):
    name, suffix = "polars", ".arrow"

    def describe(self, value: Any) -> Any:
        return describe_table("Polars", value, len(value), getattr(value, "width", None))

    def pack(self, value: Any, objects: RunObjects) -> Packed:
        is_series = isinstance(value, pl.Series)
        frame = value.to_frame() if is_series else value
        if pl.Object in frame.dtypes:
            raise ValueError("a Polars column of Python objects cannot travel")
        is_portable = all(dtype.base_type().__name__ in _IN_ARROW_TOO for dtype in frame.dtypes)
        is_portable &= "" not in frame.columns  # Polars names such a column when Arrow gives it.
        form = "series" if is_series else ""
        return Packed(form, frame.write_ipc, int(frame.estimated_size()), is_portable)

    def unpack(self, source: Source) -> Any:
        if source.path() and source.extra() and find_spec("pyarrow"):  # Polars itself would copy.
            from dagexec.runtime.data.tables import read_table

            frame = pl.from_arrow(read_table(private_buffer(source)), rechunk=False)
        else:
            with source.open() as file:
                frame = pl.read_ipc(file)
        return frame.to_series() if source.detail else frame

    def hold(self, value: Any) -> Any:
        return value.clone()

    def copy(self, value: Any, objects: RunObjects) -> Any:
        return value.clone()


FORMATS = (Polars(),)
