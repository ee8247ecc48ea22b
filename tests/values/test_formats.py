"""Each kind of value, written and read back in this process."""

import json
import os
import pickle
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import pytest

from dagexec import File
from dagexec.model import limits, trees
from dagexec.runtime import command_values
from dagexec.runtime.data import exporting, holding, reading, writing
from dagexec.runtime.problems import Problem
from tests.values.samples import MANY, Fit, Report, Split, assert_same, samples

SAMPLES = samples()


def travel(value, objects, returns=Any, parameter=Any):
    return reading.read(writing.pack(value, returns, objects), parameter, objects)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_value_comes_back_as_it_was(name, objects, monkeypatch):
    monkeypatch.setattr(pickle, "load", None)
    monkeypatch.setattr(pickle, "loads", None)
    sent = SAMPLES[name]
    data = writing.pack(sent, Any, objects)

    assert_same(reading.read(data, Any, objects), sent)
    assert_same(travel(sent, objects, type(sent), type(sent)), sent)
    assert_same(reading.read_argument(writing.pack_argument(sent, Any), Any, objects), sent)
    assert_same(reading.read(holding.hold(sent), Any, objects), sent)
    assert json.loads(trees.json_form(data)) == json.loads(writing.describe(sent))
    assert len(trees.json_form(data)) < 300


def test_other_programs_find_every_column_of_a_pandas_table_and_its_labels(objects, tmp_path):
    columns = {"size": ["small", None], "price": [Decimal("1.5")] * 2, "tags": [["a"], []]}
    frame = pd.DataFrame({**columns, "mixed": [1, "a"]}).astype({"size": "category"})

    exporting.save(trees.parse(writing.pack(frame, Any, objects)), tmp_path / "saved", objects)

    assert pl.read_ipc(tmp_path / "saved").to_dict(as_series=False) == {
        **columns,
        "mixed": ["1", "a"],
    }


def test_a_custom_calendar_is_dropped_rather_than_changed(objects):
    calendar = pd.offsets.CustomBusinessDay(holidays=["2024-01-08"])
    days = pd.date_range("2024-01-01", periods=3, freq=calendar)
    assert travel(days, objects).freq is None


def test_a_command_that_prints_without_end_is_cut_off(monkeypatch):
    monkeypatch.setattr(limits, "PRINTED_VALUE_BYTES", 1000)
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as command:
        printed = command_values.read_until_exit(command.stdout.fileno(), command.pid)

    with pytest.raises(Problem, match="name it in outputs"):
        command_values.check_printed(printed)


def mapped_file(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return line.split()[-1]
    return None


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's /proc")
def test_arrays_and_tables_are_mapped_and_hold_no_descriptor(objects):
    array, frame = (
        writing.pack(SAMPLES[name], Any, objects) for name in ("large array", "large frame")
    )
    reading.read(array, Any, objects)
    descriptors = len(os.listdir("/proc/self/fd"))

    arrays, frames = ([reading.read(it, Any, objects) for _ in range(3)] for it in (array, frame))
    held = reading.read(holding.hold(SAMPLES["large array"]), Any, objects)

    assert mapped_file(arrays[0]) == str(objects.path(*trees.stored_in(array)))
    assert mapped_file(frames[0]["b"].to_numpy()) == str(objects.path(*trees.stored_in(frame)))
    polars = writing.pack(SAMPLES["plain polars frame"], Any, objects)
    column = reading.read(polars, Any, objects)["a"].to_numpy(allow_copy=False)
    assert mapped_file(column) == str(objects.path(*trees.stored_in(polars)))
    assert mapped_file(held) not in (None, "0", "[heap]")
    assert len(os.listdir("/proc/self/fd")) == descriptors


@pytest.mark.parametrize("is_held", [False, True])
def test_a_reader_may_change_its_value_and_changes_nobody_elses(is_held, objects):
    names = (
        "large array",
        "array of objects",
        "large frame",
        "awkward frame",
        "plain polars frame",
    )
    sent = [samples()[name] for name in (*names, "dataclass")]
    loaded = holding.hold(sent) if is_held else writing.pack(sent, Any, objects)

    array, cells, frame, awkward, polars, fit = mine = reading.read(loaded, Any, objects)
    array += 1
    cells[1, 1].append(2)
    frame.loc[0, "a"] = frame.loc[1, "b"] = -1
    awkward.loc[0, "lists"].append(2)
    for position in set(range(awkward.shape[1])) - {awkward.columns.get_loc("lists")}:
        awkward.iloc[:1, position] = awkward.iloc[2:, position].array
    polars[0, "a"] = -1
    fit.weights[0] = -1
    fit.notes.clear()
    mine.clear()

    assert (array[0, 0], frame.a[0], awkward["int"][0]) == (1, -1, 3)
    assert_same(reading.read(loaded, Any, objects), [SAMPLES[it] for it in (*names, "dataclass")])


@dataclass
class OtherFit:
    weights: np.ndarray
    day: date


class Weighted(TypedDict):
    weights: npt.NDArray[np.float64]


ONES, DAY = np.ones(2), date(2024, 2, 29)


@pytest.mark.parametrize(
    ("sent", "parameter", "expected"),
    [
        (np.int64(3), int, 3),
        (np.int64(3), float, 3.0),
        (np.float32("nan"), float | None, float("nan")),
        (b"\xff", str, "_w=="),
        (ONES, npt.ArrayLike, ONES),
        ([ONES, None], Sequence[np.ndarray | None], [ONES, None]),
        ([ONES, 1], tuple[np.ndarray, float], (ONES, 1.0)),
        ([ONES, ONES], Split, Split(ONES, ONES)),
        ([], list[pd.DataFrame], []),
        (Fit(ONES, DAY), OtherFit, OtherFit(ONES, DAY)),
        (Fit(ONES, DAY), OtherFit | Fit, Fit(ONES, DAY)),
        ({"weights": ONES, "day": "2024-02-29"}, Fit, Fit(ONES, DAY)),
        ({"weights": ONES}, Weighted, {"weights": ONES}),
        (OtherFit(ONES, DAY), dict[str, Any], {"weights": ONES, "day": DAY}),
    ],
)
def test_an_annotation_converts_what_it_can(sent, parameter, expected, objects):
    assert_same(travel(sent, objects, parameter=parameter), expected)


@pytest.mark.parametrize(
    ("sent", "parameter"),
    [
        (ONES, pd.DataFrame),
        (ONES, str),
        ([ONES], list[int]),
        ([ONES], dict),
        ({"weights": ONES}, Report),
        (float("nan"), int),
        (float("nan"), str),
        ([1.0], np.ndarray),
        ("/etc/hostname", File),
    ],
)
def test_what_does_not_fit_an_annotation_is_refused(sent, parameter, objects):
    with pytest.raises(ValueError, match="not fit"):
        travel(sent, objects, parameter=parameter)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (np.array([object()]), r"object cannot travel.*dagexec\.codec\(object"),
        (np.zeros(1, [("a", object)]), "fields of objects"),
        (np.ma.masked_array([1], [True]), "MaskedArray cannot travel"),
        (pd.DataFrame({"a": [object()]}), "object cannot travel"),
        (pl.DataFrame({"a": [object()]}), "Python objects"),
        (pl.LazyFrame({"a": [1]}), "LazyFrame cannot travel"),
        (File("/no/such/file"), "no file or folder at /no/such/file"),
    ],
)
def test_what_would_be_changed_or_pickled_is_refused(sent, cause, objects):
    with pytest.raises(ValueError, match=cause):
        writing.pack({"it": sent}, Any, objects)


@pytest.mark.parametrize("length", [1, MANY * 4])
def test_a_stored_array_that_holds_a_pickle_is_not_read(length, objects):
    key = objects.write(lambda path: np.save(path, np.arange(length).astype(object)), ".npy")

    with pytest.raises(ValueError, match=r"allow_pickle|Python objects"):
        reading.read(trees.dump(trees.Leaf("array", b'"<array>"', key=key)), Any, objects)
