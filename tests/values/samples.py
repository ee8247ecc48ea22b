"""Values that must come back as they were, and a strict way to compare them."""

import enum
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

BERLIN = ZoneInfo("Europe/Berlin")
MANY = 40_000
"""Enough rows to be stored and mapped."""


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True, slots=True)
class Fit:
    weights: np.ndarray
    day: date
    colour: Colour = Colour.RED
    notes: list[str] = field(default_factory=list)


class Report(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    rows: pd.DataFrame = Field(alias="theRows")
    fit: Fit
    total: Decimal
    score: float


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def awkward_frame():
    frame = pd.DataFrame(
        {
            "int": [1, 2, 3],
            "float": [1.5, np.nan, np.inf],
            "bool": [True, False, True],
            "text": ["a", None, "é"],
            "objects": pd.Series(["a", None, "c"], dtype=object),
            "with nan": pd.Series(["a", np.nan, "c"], dtype=object),
            "mixed": [1, "two", None],
            "lists": [[1], [], {"a": 1}],
            "days": [date(2024, 2, 29), None, date(1, 1, 1)],
            "decimals": [Decimal("1.10"), Decimal(2), None],
            "nullable": pd.array([1, None, 2**62], "Int64"),
            "category": pd.Categorical(["b", "a", None], ["b", "a", "z"], ordered=True),
            "time": pd.to_datetime(["2024-01-01", None, "2024-01-03"]),
            "zoned": pd.date_range("2024-03-30", periods=3, tz=BERLIN),
            "span": pd.to_timedelta([1, 2, None], "s"),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "bin": pd.cut([1, 5, 9], [0, 4, 10]),
            "complex": [1j, 2, 3],
            "arrow": pd.array([[1], None, [2, 3]], pd.ArrowDtype(pa.list_(pa.int8()))),
            7: np.array([1, 2, 3], "uint8"),
        }
    )
    frame.attrs["unit"] = "kg"
    return frame


def samples():
    sales = pd.DataFrame({"shop": list("aab"), "day": [1, 2, 1], "sum": [1.0, 2.0, 3.0]})
    fit = Fit(np.ones(2), date(2024, 2, 29), notes=["n"])
    return {
        "large array": np.arange(MANY * 2.0).reshape(2, -1),
        "fortran array": np.arange(MANY * 2.0).reshape(2, -1).T,
        "strided array": np.arange(MANY * 2)[::2],
        "empty array": np.zeros((0, 3)),
        "array of no dimension": np.array(3),
        "array of text": np.array(["a", "bc"]),
        "array of times": np.arange(MANY).astype("datetime64[s]"),
        "structured array": np.zeros(MANY, [("x", ">i4"), ("y", "f8", 2)]),
        "array of objects": np.array([["a", None], [date(2024, 1, 1), [1]]], object),
        "scalars": [np.int8(1), np.float32("nan"), np.True_, np.str_(""), np.datetime64("2024")],
        "awkward frame": awkward_frame(),
        "large frame": pd.DataFrame({"a": np.arange(MANY), "b": np.ones(MANY), "c": "text"}),
        "filtered frame": sales[sales.day == 1],
        "no rows": sales[:0],
        "no columns": pd.DataFrame(),
        "numbered columns": pd.DataFrame(np.eye(2)),
        "twin columns": pd.DataFrame([[1, 2]], columns=["a", "a"]),
        "grouped": sales.groupby(["shop", "day"]).agg(["min", "max"]),
        "pivoted": sales.pivot(index="shop", columns="day", values="sum"),
        "series": pd.Series([1, 2], pd.date_range("2024", periods=2, tz="UTC"), name=("a", 1)),
        "counts": sales.shop.value_counts(),
        "index": pd.Index(["a", "b"], name="key"),
        "unique": sales.shop.astype("string").unique(),
        "pandas scalars": [pd.Timestamp(1, tz=BERLIN), pd.Timedelta(1), pd.NaT, pd.NA],
        "polars series with no name": pl.Series(range(MANY)),
        "dates and a number": pd.Series([date(2024, 1, 31), 1.5]),
        "polars frame": pl.DataFrame({"a": range(MANY), "b": "x"}).cast({"b": pl.Categorical}),
        "plain polars frame": pl.DataFrame(
            {"a": range(MANY), "b": "some longer text", "c": datetime(2024, 1, 1, tzinfo=BERLIN)}
        ),
        "polars series": pl.Series("s", [[1], None]),
        "arrow table": pa.table({"a": np.arange(MANY)}, metadata={"k": "v"}),
        "arrow parts": [pa.record_batch({"a": [1]}), pa.array(["x"]), pa.chunked_array([[1], [2]])],
        "bytes": [b"", b"\xff\0", b"x" * MANY],
        "not finite": {"a": [float("nan"), 1.0], "b": float("-inf")},
        "repeated hour": datetime(2024, 10, 27, 2, 30, tzinfo=BERLIN, fold=1),
        "containers": {1: (b"a", {2}), np.int64(2): frozenset({b"b"}), "day": date(2024, 1, 1)},
        "named tuple": Split(np.ones(1), np.zeros(1)),
        "dataclass": fit,
        "model": Report(theRows=sales, fit=fit, total=Decimal("1.10"), score=float("inf")),
    }


def assert_same(got, sent):
    assert type(got) is type(sent)
    if isinstance(sent, pd.DataFrame):
        pd.testing.assert_frame_equal(got, sent, check_exact=True, check_index_type=True)
        assert (got.attrs, repr(got)) == (sent.attrs, repr(sent))
    elif isinstance(sent, pd.Series):
        pd.testing.assert_series_equal(got, sent, check_exact=True)
    elif isinstance(sent, np.ndarray):
        np.testing.assert_array_equal(got, sent, strict=True)
    elif isinstance(sent, pa.Table | pl.DataFrame):
        assert got.equals(sent)
        assert repr(got.schema) == repr(sent.schema)
    elif isinstance(sent, pa.Array | pa.ChunkedArray):
        assert got.equals(sent)
    elif isinstance(sent, list | tuple):
        for pair in zip(got, sent, strict=True):
            assert_same(*pair)
    else:
        assert repr(got) == repr(sent)
