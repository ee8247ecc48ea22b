"""Inputs, previews and downloads, of values that are kept in Redis and in storage."""

import io
import pickle
import tarfile
from contextlib import closing

import numpy as np
import pytest

from dagexec.backends.local.sqlite.store import SqliteStore
from dagexec.model.trees import Leaf
from dagexec.records.reader import RunReader
from dagexec.server import previews
from dagexec.server.values import Part, Values
from tests.cli.user import User
from tests.conftest import ROOT
from tests.server.serving import CONFIGURED, TOKENS, serving

WORKFLOW = """
    tasks:
      data: {call: "tests.server.jobs:data", args: {folder: %s, rows: %d}}
      long: {call: "tests.server.jobs:text", args: {size: 300000}}
      doubled: {call: "tests.server.jobs:double", for_each: [1234567890123456789, 2]}
      take:
        call: tests.server.jobs:take
        for_each: [a]
        args: {flag: true}
        inputs: {grid: data.grid, both: [doubled, long]}
"""


@pytest.fixture(scope="module")
def local_run(tmp_path_factory):
    """A run on this machine, whose large values are in a folder, and where its history is."""
    folder = tmp_path_factory.mktemp("local")
    (folder / "flow.yaml").write_text(WORKFLOW % (folder, 20_000))
    with User(folder, {"PYTHONPATH": str(ROOT)}) as user:
        return user.json("run flow.yaml")["run"], folder


@pytest.fixture(scope="module", params=["redis", "storage"])
def made(request, operator, tmp_path_factory):
    def get(route, **params):
        return caller.get(f"/api/runs/{run}/{route}", params=params)

    if request.param == "redis":
        caller, get.rows = operator, 4
        run = operator.finish(WORKFLOW % (tmp_path_factory.mktemp("made"), get.rows))
        yield get
        return
    run, folder = request.getfixturevalue("local_run")
    with serving(folder, {"DAGEXEC_TOKENS": CONFIGURED}) as server:
        caller, get.rows = server.caller(TOKENS["vera"]), 20_000
        yield get


def test_a_task_lists_its_inputs_with_every_digit(made):
    inputs = made("task", task="take[0]").json()["inputs"]
    assert [(it["name"], it["kind"], it["sources"]) for it in inputs] == [
        ("item", "item", []),
        ("flag", "arg", []),
        ("grid", "input", ["data"]),
        ("both", "input", ["doubled", "long"]),
    ]
    assert inputs[3]["text"].startswith('[[2469135780246913578,4],"<a value of')
    assert "2469135780246913578" in made("task", task="doubled").json()["value_text"]
    whole = made("download", task="take[0]", input="both").json()
    assert whole == [[2469135780246913578, 4], "x" * 300_000]


def test_a_long_value_is_previewed_in_part(made):
    preview = made("preview", task="long").json()
    assert (preview["cut"], len(preview["text"])) == (True, 2**14)


def test_each_kind_of_part_has_a_preview(made):
    parts = made("preview", task="data").json()["parts"]
    assert {it["path"]: it["kind"] for it in parts} == {
        "frame": "table",
        "grid": "array",
        "page": "file",
        "site": "folder",
        "raw": "bytes",
    }
    frame, grid, page, site, raw = (made("preview", task="data", part=n).json() for n in range(5))
    assert frame["rows"][:2] == [
        [str(2**62), "small", "[1]", "1"],
        [str(2**62 + 1), None, "[1]", "2"],
    ]
    assert [it["name"] for it in frame["columns"]] == ["id", "size", "tags", "(index)"]
    assert (len(frame["rows"]), frame["total_rows"]) == (min(made.rows, 20), made.rows)
    assert (grid["rows"][1], grid["total_rows"]) == (["3", "4", "5"], made.rows)
    assert (page["text"][:8], page["cut"]) == ("<script>", made.rows > 4)
    assert site["entries"] == [{"name": 'café "<b>".html', "bytes": 25 * made.rows}]
    assert raw == {"kind": "none", "note": "it is not text"}
    assert made("preview", task="take[0]", input="grid", part=0).json() == grid


def test_a_download_is_whole_and_can_only_be_saved(made):
    page, site = (made("download", task="data", part=n) for n in (2, 3))
    assert page.content == b"<script>alert(1)</script>" * made.rows
    assert page.headers["Content-Type"] == "application/octet-stream"
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert page.headers["Content-Disposition"].startswith('attachment; filename="caf_ __b__.html"')
    with tarfile.open(fileobj=io.BytesIO(site.content)) as archive:
        assert archive.getnames() == ['café "<b>".html']


def test_what_is_not_there_is_named(made):
    assert "did you mean 'grid'" in made("preview", task="take[0]", input="gird").text
    assert made("download", task="data", part=5).status_code == 404


def test_an_array_of_pickles_is_not_read(monkeypatch):
    np.save(file := io.BytesIO(), np.array([{}]))
    monkeypatch.delattr(pickle, "load")
    part = Part("", Leaf("array", b"null", content=file.getvalue()), "")
    assert previews.preview(Values.__new__(Values), part)["kind"] == "none"


def test_a_table_that_cannot_be_mapped_shows_its_rows_only_if_it_is_small(local_run, monkeypatch):
    monkeypatch.setattr(Values, "local_path", lambda *_: None)  # As in an object store.
    run, folder = local_run
    with closing(SqliteStore(folder / "home")) as store:
        values = Values(store, reader := RunReader(store, run))
        frame = values.part(values.choose(reader.state.node("data"), None), 0)
        assert len(previews.preview(values, frame)["rows"]) == 20
        monkeypatch.setattr(previews, "_FETCHED_BYTES", frame.size - 1)
        shown = previews.preview(values, frame)
    assert (shown["rows"], len(shown["columns"])) == ([], 4)
    assert shown["note"].startswith("rows are not shown")
