"""The benchmarks still run, at sizes too small to mean anything."""

import json
import math
import subprocess
import sys
from contextlib import nullcontext

import pytest

from benchmarks import compare
from benchmarks.rig import rig
from benchmarks.scale import features
from benchmarks.scale.__main__ import ROWS as SCALE_ROWS
from tests.benchmarks.test_parts import write_wfformat
from tests.conftest import ROOT


def benchmark(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def rows_of(tmp_path):
    def run(name, *arguments):
        done = benchmark(name, *arguments, "--json", tmp_path / "figures.json")
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "figures.json").read_text())["rows"]

    return run


def test_compare_times_dagexec_in_every_row(rows_of):
    rows = rows_of("compare", "--alone", "--scale", 0.001, "--rounds", 1, "--repeats", 1)
    assert rows.keys() == compare.ROWS.keys()
    assert all(figure["value"] > 0 for (figure,) in rows.values())


def test_compare_gives_the_ratio_to_a_peer(rows_of):
    (figures,) = rows_of("compare", "commands-threads", "--scale", 0.001, "--rounds", 1).values()
    ours, make, ratio = figures
    assert ratio["value"] == pytest.approx(ours["value"] / make["value"])
    assert (ratio["name"], ratio["at_least"]) == ("against make", 0.7)


def test_replay_runs_and_audits_a_recorded_workflow(rows_of, tmp_path):
    file = write_wfformat(tmp_path / "five.json")
    rows = rows_of("replay", file, "--mode", "waves", "--slots", 2, "--seconds", 0.1)
    assert list(rows) == ["dagexec, waves, run 1", "dagexec, waves, run 2"]
    assert all(figure["value"] >= 1 for figures in rows.values() for figure in figures)


def test_signals_measures_every_row(rows_of):
    rows = rows_of("signals", "--scale", 0.001)
    assert list(rows) == ["notifications", "scrape", "traces"]
    assert all(figure["value"] > 0 for figures in rows.values() for figure in figures)


@pytest.fixture(scope="module")
def shared_rig():
    with rig(2) as it:
        yield it


@pytest.mark.parametrize("row", [row for row in SCALE_ROWS if row != "sleeps"])
def test_a_row_of_scale_runs(row, shared_rig, monkeypatch):
    monkeypatch.setattr(features, "rig", lambda slots: nullcontext(shared_rig))  # To save time.
    figures = list(SCALE_ROWS[row](0.0001))
    assert figures
    assert all(0 <= figure.value < math.inf for figure in figures)


def test_scale_runs_the_rows_that_are_named(rows_of):
    ((figure,),) = rows_of("scale", "sleeps", "--scale", 0.0001).values()
    assert 0 < figure["value"] <= 100


def test_worker_measures_memory_starting_and_replacing(rows_of):
    rows = rows_of("worker", "memory", "start", "replace", "--scale", 0.01)
    stock, ours, share = (figure["value"] for figure in rows["memory"])
    assert share == pytest.approx(ours / stock)
    assert all(figure["value"] > 0 for figures in rows.values() for figure in figures)


def test_data_times_both_jobs(rows_of):
    rows = rows_of("data", "--alone", "--storage", "folder", "--scale", 0.001, "--rounds", 1)
    assert list(rows) == ["array", "table"]
    assert all(figure["value"] > 0 for (figure,) in rows.values())


def test_waiting_times_the_waits_and_the_example(rows_of):
    rows = rows_of("waiting", "--alone", "--scale", 0.004)
    assert list(rows) == ["waits", "urls"]
    assert all(figure["value"] > 0 for figures in rows.values() for figure in figures)


@pytest.mark.parametrize(
    "command", ["jobs --alone", "slots ten-runs", "features cache approvals backfill bulk"]
)
def test_the_queue_the_slots_and_the_features_are_timed(rows_of, command):
    rows = rows_of(*command.split(), "--scale", 0.001)
    assert rows
    assert all(figure["value"] > 0 for figures in rows.values() for figure in figures)


def test_an_unknown_row_is_refused_with_the_choices():
    done = benchmark("compare", "nothing")
    assert done.returncode == 2
    assert "eager-wide" in done.stderr
