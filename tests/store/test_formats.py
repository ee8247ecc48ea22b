"""What any earlier version stored opens whole, and what a later one stored is refused."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from fractions import Fraction
from itertools import count
from math import inf
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest

from dagexec import Client
from dagexec.backends.fleet.redis import writes
from dagexec.backends.fleet.redis.upgrade import upgrade
from dagexec.errors import NewerFormat
from dagexec.records.codec import FORMAT
from dagexec.records.migrations import read_older
from dagexec.records.writer import RunWriter
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT
from tests.store.samples import dumps, rich, workflows

SAMPLES = Path(__file__).with_name("samples")
RICH = "format-1-rich"
EVERY_SAMPLE = sorted(folder.name for folder in SAMPLES.glob("format-*"))
BOTH_STORES = pytest.mark.parametrize("kind", ["sqlite", "redis"])

EVENTS = {"begun", "claimed", "reported", "tick", "stoprequested", "withdrawn", "granted"}
EVENTS |= {"deadlocked", "reopened"}
FAILED = ["failed", "failed-fast", "handled", "cancelled", "lost", "deadlock-younger"]
UNFINISHED = ["holding", "awaiting-run-lock", "awaiting-task-lock", "half-done", "half-done-waves"]
UNFINISHED_ON_FLEET = [*UNFINISHED, "unread", "queued", "queued-with-locks"]


class Sample(NamedTuple):
    """A sample that has been loaded into a store."""

    client: Client
    fleet: LocalFleet | None
    recorded: dict[str, dict]
    """What the version that made it read from it."""

    def run(self, name):
        return self.client.get(self.recorded[name]["report"]["run"])

    def serve(self, *options):
        if self.fleet:
            self.fleet.start("coordinator")
            imports = [rich.__name__, workflows.__name__]
            self.fleet.start_worker("--allow-shell", *options, imports=imports)

    def resume(self, name):
        """A fleet's coordinator adopts unfinished runs unasked."""
        return self.run(name) if self.fleet else self.run(name).retry()


@pytest.fixture
def load(kind, request, tmp_path, monkeypatch):
    monkeypatch.setenv(rich.TRACE, str(tmp_path / "trace"))
    monkeypatch.setenv("DAGEXEC_NAMESPACE", dumps.NAMESPACE)
    monkeypatch.setenv("DAGEXEC_LEASE", "2s")

    def load(name):
        folder, fleet, storage = SAMPLES / name, None, ""
        if (objects := folder / f"{kind}-storage.jsonl").exists():
            dumps.load_storage(objects.read_text(), tmp_path / "home")
            storage = tmp_path / "home/storage"
        if kind == "sqlite":
            dumps.load_sqlite((folder / "sqlite.sql").read_text(), tmp_path / "home")
            client = Client()
        else:
            url = request.getfixturevalue("dagexec_redis")
            dumps.load_redis((folder / "redis.jsonl").read_text(), url)
            env = {"DAGEXEC_STORAGE": str(storage)}
            fleet = LocalFleet(url, namespace=dumps.NAMESPACE, cwd=ROOT, env=env)
            client = fleet.client
        request.addfinalizer((fleet or client).close)
        return Sample(client, fleet, json.loads((folder / f"{kind}.json").read_text()))

    return load


@BOTH_STORES
@pytest.mark.parametrize("name", EVERY_SAMPLE)
def test_its_runs_are_found_through_the_indexes(load, name):
    sample = load(name)
    for workflow, recorded in sample.recorded.items():
        run, status, user = recorded["listed"][:3]
        params = recorded["report"]["params"] if name.startswith("format-1") else {}
        found = sample.client.runs(name=workflow, status=status, user=user, params=params)
        assert [info.id for info in found] == [run], workflow


def known_part(found, expected):
    """A later version may report more than the one that made the sample."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: known_part(found[key], expected[key]) for key in found if key in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(known_part, found, expected))
    return found


def attempts_since_loading(run):
    trace = Path(os.environ[rich.TRACE])
    lines = trace.read_text().splitlines() if trace.exists() else []
    return [line.split()[1] for line in lines if line.startswith(run.id)]


def work_of(tasks):
    """A report's tasks, without cleanups: a retry decides on those afresh."""
    return {task: report for task, report in tasks.items() if not task.startswith("tidy")}


def assert_finishes(sample, name):
    """It ends as a new run of its workflow does, and all that had succeeded stays as it was."""
    run = sample.run(name)
    tasks = json.loads(run.wait(120).raise_for_status().to_json())["tasks"]
    fresh = json.loads(rich.workflows()[name].run().to_json())["tasks"]
    assert [(task, it["status"], it["value"]) for task, it in tasks.items()] == [
        (task, it["status"], it["value"]) for task, it in fresh.items()
    ], name
    before = work_of(sample.recorded[name]["report"]["tasks"])
    kept = {task: it for task, it in before.items() if it["status"] == "succeeded"}
    assert known_part(tasks, kept) == kept, name
    attempted = attempts_since_loading(run)
    assert attempted or name == "unread", name
    assert not kept.keys() & attempted, name
    for task, logs in sample.recorded[name]["task_logs"]:
        assert run.logs(task).startswith(logs), (name, task)


def event_tags(records):
    return {msgspec.msgpack.decode(record)[1][0] for record in records}


def test_the_rich_samples_hold_every_kind_of_event():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((SAMPLES / RICH / "sqlite.sql").read_text())
        local = event_tags(row[0] for row in database.execute("SELECT record FROM journal"))
    keys = map(json.loads, (SAMPLES / RICH / "redis.jsonl").read_text().splitlines())
    journals = [parts for key, _, parts in keys if key.endswith(":journal")]
    on_fleet = event_tags(record.encode("latin-1") for journal in journals for record in journal)
    assert local == EVENTS | {"restarted"}
    assert on_fleet == EVENTS | {"lost", "gathered", "lapsed"}
    assert len(local | on_fleet) == 13


@BOTH_STORES
@pytest.mark.parametrize("name", EVERY_SAMPLE)
def test_a_sample_reads_as_it_did_when_it_was_made(load, name):
    sample = load(name)
    found = dumps.account(sample.client)
    assert list(found) == list(sample.recorded)
    for run, expected in sample.recorded.items():
        assert known_part(found[run], expected) == expected, run


@BOTH_STORES
@pytest.mark.parametrize("name", [name for name in EVERY_SAMPLE if name != RICH])
def test_a_samples_unfinished_run_is_carried_on(load, name):
    sample = load(name)
    sample.serve()
    result = sample.resume("unfinished").wait(60).raise_for_status()
    assert result["after"].value == "1800 letters"
    before = sample.recorded["unfinished"]["report"]["tasks"]["flaky"]
    assert known_part(json.loads(result.to_json())["tasks"]["flaky"], before) == before


@BOTH_STORES
def test_a_samples_waiting_approval_can_be_given(load):
    sample = load("format-2")
    sample.serve()
    run = sample.run("asking")
    run.approve("roll[0]/ask")
    result = sample.resume("asking").wait(60).raise_for_status()
    assert result["roll"].value == [{"release": "ASH"}]


@BOTH_STORES
def test_a_samples_stored_values_are_read(load):
    data = load("format-2").run("stored").result()["data"].value
    assert data.pop("array").tolist() == [0, 1, 2]
    assert data.pop("table")["tree"].tolist() == workflows.names()
    assert (data.pop("folder") / "index.html").read_text() == "welcome"
    assert data == {
        "coded": Fraction(1, 3),
        "bytes": b"\0\1",
        "infinity": inf,
        "long": "long " * 14_000,
    }


@pytest.mark.parametrize("kind", ["redis"])
def test_a_samples_registered_workflow_and_paused_queue_go_on(load):
    sample = load("format-2")
    client, queued = sample.client, sample.run("queued")
    assert client.submit(workflows.queued(), key="key-queued").id == queued.id
    assert client.workflow("yearly").paused
    sample.serve("-Q", "default,paused")
    wait_until(lambda: "paused by ada" in str(queued.why()), "the pause to hold")
    client.resume(queue="paused")
    client.resume(workflow="yearly")
    assert queued.wait(60)["shout"].value == ["ASH", "ELM", "YEW"]
    wait_until(lambda: len(client.runs(name="yearly", status="succeeded")) >= 2, "the backfill")
    loaded = {client.get(it.id).wait(60)["load"].value for it in client.runs(name="yearly")}
    assert loaded >= {"hello 2020-01-01", "hello 2021-01-01"}


@BOTH_STORES
def test_every_unfinished_run_of_the_rich_sample_ends_as_it_should(load):
    sample = load(RICH)
    names = UNFINISHED_ON_FLEET if sample.fleet else UNFINISHED
    unfinished = {name for name, it in sample.recorded.items() if not it["report"]["finished"]}
    assert unfinished == {*names, "cut-off", "cancelling"}
    sample.serve()
    for name in names:
        sample.resume(name)
        assert_finishes(sample, name)
    assert sample.run("half-done").result()["all"].value[1] == ["ash?+", "elm?+", "yew?+"]
    holding, awaiting = (sample.run(name).result() for name in UNFINISHED[:2])
    assert holding["tidy"].finished <= awaiting["first"].started

    cut_off = sample.resume("cut-off")
    assert cut_off.wait(60)["middle"].error.kind == "worker_lost"
    assert "middle" not in attempts_since_loading(cut_off)

    cancelling = sample.run("cancelling")
    if not sample.fleet:
        subprocess.run([sys.executable, "-m", "dagexec", "cancel", cancelling.id], check=True)
    assert cancelling.wait(60).status == "cancelled"
    assert sorted(attempts_since_loading(cancelling)) == ["tidy", "tidy_undo"]


@BOTH_STORES
def test_the_rich_samples_failed_runs_can_be_retried(load):
    sample = load(RICH)
    sample.serve()
    for name in FAILED:
        assert sample.run(name).status() in ("failed", "cancelled")
        sample.run(name).retry(keep=True)
        assert_finishes(sample, name)


@pytest.mark.parametrize("kind", ["redis"])
def test_a_samples_submission_key_still_names_its_run(load):
    sample = load(RICH)
    run = sample.client.submit(rich.workflows()["queued"], key="key-queued")
    assert (run.id, run.is_new) == (sample.run("queued").id, False)


@pytest.mark.parametrize("kind", ["redis"])
@pytest.mark.parametrize("step", ["format_1", "logs"])
def test_an_upgrade_that_another_has_overtaken_changes_nothing(load, monkeypatch, step):
    sample = load(RICH)
    run, store = sample.run("failed"), sample.fleet.store
    info, before, read = run.info(), run.result().to_json(), getattr(store, step)

    def overtaken(*arguments):
        monkeypatch.setattr(store, step, read)
        assert upgrade(store, info, "")
        return read(*arguments)

    monkeypatch.setattr(store, step, overtaken)
    assert not upgrade(store, info, "")
    assert (run.info().format, run.result().to_json()) == (FORMAT, before)


@pytest.mark.parametrize("kind", ["redis"])
def test_an_upgrade_in_parts_gives_way_to_a_later_one_that_dies(load, monkeypatch):
    sample = load(RICH)
    run, store = sample.run("failed"), sample.fleet.store
    info, send, calls = run.info(), store.link.run, count()
    before = dumps.account(sample.client)["failed"]

    def interrupted(*arguments):
        call = next(calls)
        if call == 2:  # Another begins, and dies after its first part.
            with pytest.raises(ConnectionError):
                upgrade(store, info, "")
        elif call == 4:
            raise ConnectionError
        return send(*arguments)

    monkeypatch.setattr(writes, "_USUAL_MOST_PAIRS", 1)
    monkeypatch.setattr(store.link, "run", interrupted)
    assert not upgrade(store, info, "")
    assert (run.info().format, dumps.account(sample.client)["failed"]) == (1, before)
    assert upgrade(store, info, "")
    assert (run.info().format, dumps.account(sample.client)["failed"]) == (FORMAT, before)


@BOTH_STORES
def test_a_run_is_read_while_it_is_being_upgraded(load, monkeypatch):
    sample = load(RICH)
    run = sample.run("failed")
    info, store, before = run.info(), run._store, run.result().to_json()

    def overtaken(_):
        monkeypatch.delattr(store, "format_1")
        if sample.fleet:
            upgrade(store, info, "")
        else:
            store.upgrade(run.id, RunWriter(read_older(store, info)))
        return store.format_1(run.id)

    monkeypatch.setattr(store, "format_1", overtaken)
    assert (run.result().to_json(), run.info().format) == (before, FORMAT)


@BOTH_STORES
def test_every_run_of_a_sample_can_be_deleted(load, tmp_path):
    sample = load(RICH)
    runs = [info.id for info in sample.client.runs()]
    for run in runs:
        sample.client.get(run).delete(force=True)
    if sample.fleet:
        left = dumps.dump_redis(sample.fleet.broker).splitlines()
        left = [it for it in left if not it.startswith(('["messages:', '["coordinator:'))]
    else:
        left = [
            it for it in dumps.dump_sqlite(tmp_path / "home").split(";") if "_changes" not in it
        ]
    assert [line[:60] for line in left if any(run in line for run in runs)] == []


def test_a_newer_history_is_refused_and_left_as_it_is(tmp_path):
    dumps.load_sqlite("PRAGMA user_version = 999", tmp_path / "home")
    with pytest.raises(NewerFormat, match=r"history\.sqlite3 is stored in format 999"):
        Client()
    with closing(sqlite3.connect(tmp_path / "home/history.sqlite3")) as database:
        assert database.execute("SELECT * FROM sqlite_master").fetchall() == []
