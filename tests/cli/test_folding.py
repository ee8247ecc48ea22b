"""`status RUN` and `why` for runs with many items."""

import io
import sys

import pytest

from dagexec import Workflow
from dagexec.cli import task_tables
from dagexec.cli.progress import Lines, totals
from dagexec.engine.observer import Event
from dagexec.model.code import RunCode
from dagexec.model.events import TaskError
from dagexec.model.specs import Task, TaskSpec
from dagexec.records.reader import RunReader
from dagexec.service.results import state_of
from dagexec.service.runs import RunService
from tests.store.conftest import sqlite_writer  # noqa: F401
from tests.store.simulation import FAILURE, Simulation


@pytest.fixture
def pipeline(sqlite_writer):  # noqa: F811
    flow = Workflow(mode="eager")
    flow.add("fetch", run="x", for_each=[f"web-{n}" for n in range(1000)])
    flow.add("parse", run="x", for_each="fetch")
    run = Simulation(sqlite_writer, flow)
    run.attempt(*(f"fetch[{n}]" for n in range(100, 200)), error=FAILURE)
    run.attempt("fetch[900]", spawned=[Task("check", TaskSpec(run="y", allow_failure=True))])
    run.attempt("fetch[900]/check", error=TaskError("timeout", "too slow"))
    run.start("fetch[500]")
    return RunReader(sqlite_writer.store, "abc"), RunService(sqlite_writer.store)


def words(capfd):
    return [" ".join(line.split()) for line in capfd.readouterr().out.splitlines()]


def test_status_folds_items_but_shows_each_kind_of_failure_by_value(pipeline, capfd):
    task_tables.print_run(pipeline[0], RunCode(), None, None, False)
    lines = words(capfd)
    assert len(lines) < 30
    assert "fetch[100] failed 1 1s host:1 web-100 exit status 1" in lines
    assert "fetch[900]/check failed 1 1s host:1 web-900 too slow" in lines
    assert "fetch[500] running 1 - host:1 web-500" in lines
    assert {"fetch[...] 97 more failed", "parse[0] pending 0 - - web-0"} < set(lines)
    assert lines[-1] == "97 more failures: dagexec status abc --status failed --all"
    task_tables.print_run(pipeline[0], RunCode(), None, None, True)
    assert sum(line.startswith(("fetch", "parse")) for line in words(capfd)) == 2003


def test_a_terminal_shows_a_failure_however_far_down_it_is(sqlite_writer, capfd, monkeypatch):  # noqa: F811
    flow = Workflow()
    for n in range(300):
        flow.add(f"t{n}", run="x")
    Simulation(sqlite_writer, flow).attempt("t299", error=FAILURE)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    task_tables.print_run(RunReader(sqlite_writer.store, "abc"), RunCode(), None, None, False)
    assert words(capfd)[-2:] == ["t299 failed 1 1s host:1 exit status 1", "... 99 more pending"]


def test_why_folds_items_whose_reasons_differ_only_in_numbers(pipeline, capfd):
    reader, service = pipeline
    task_tables.print_reasons(reader, service.why("abc", None), False)
    lines = words(capfd)
    assert len(lines) < 20
    assert any(it.startswith("parse[1] web-1 waits for prerequisite fetch[1]") for it in lines)
    assert any(it.startswith("fetch[500] web-500 running on") for it in lines)
    assert "parse[...] 896 more like these" in lines


def test_a_fan_out_is_not_counted_as_a_failure_beside_its_items(sqlite_writer):  # noqa: F811
    run = Simulation(sqlite_writer, Workflow().then("each", run="x", for_each=range(5)))
    run.attempt(*run.offered(), error=FAILURE)
    assert totals(run.state) == "5 failed"


def test_news_of_a_task_that_a_retry_has_dropped_is_passed_over():
    state, shown = state_of(Workflow().then("a", run="true").run()), io.StringIO()
    lines = Lines(shown, None)
    lines.on_state("run", state)

    for task in ("a/dropped", "a"):
        lines.on_event(Event("succeeded", "run", task, 1))

    assert [line.split()[:2] for line in shown.getvalue().splitlines()[1:]] == [["succeeded", "a"]]
