"""Deleting a run leaves nothing of it, in either store, and frees its locks."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from dagexec import Client, UsageError, Workflow
from dagexec.errors import RunVanished, UnknownRun
from dagexec.model.events import WHOLE_RUN
from dagexec.records.codec import LogChunk
from dagexec.scheduler.locks import LockRequest
from dagexec.service.run_handle import Run
from dagexec.service.runs import RunService
from dagexec.testing.waiting import wait_until
from tests.launcher import dagexec_command
from tests.store.writers import assignment, success

RUN = "abcdef"


@pytest.fixture
def run(store, writer):
    for each in ("other", RUN):
        writer.create(each)
        writer.record(each, success(0, values={"key": b"1"}, logs=[LogChunk(0, 1, b"hello")]))
        writer.request(each, LockRequest(("db",), task=WHOLE_RUN), LockRequest(("a",), task=1))
    return Run(RunService(store), RUN)


def assert_only_it_is_gone(writer):
    store = writer.store
    assert writer.traces_of(RUN) == []
    assert [info.id for info in store.runs()] == ["other"]
    assert Run(RunService(store), "other").logs() == "hello"


def test_a_run_that_has_ended_is_deleted(run, writer):
    writer.finish(RUN)
    run.delete()
    assert_only_it_is_gone(writer)
    for again in (run.status, run.delete, lambda: run.delete(force=True)):
        with pytest.raises(UnknownRun, match=RUN):
            again()


def test_a_run_that_has_not_ended_is_deleted_only_by_force(run, writer):
    with pytest.raises(UsageError, match=r"has not ended.*--force"):
        run.delete()
    assert (run.status(), writer.stop_request(RUN) == writer.stop_request("other")) == (
        ("running", True)
    )
    writer.die()
    run.delete(force=True)
    assert_only_it_is_gone(writer)


def test_a_run_whose_tasks_are_lost_is_deleted(run, writer):
    writer.finish(RUN)
    writer.lose_tasks(RUN)
    run.delete()
    assert_only_it_is_gone(writer)


@pytest.mark.parametrize("writer", ["redis"], indirect=True)
@pytest.mark.parametrize("key", ["run", "records", "journal", "values", "run_requests"])
@pytest.mark.parametrize("command", [["DEL"], ["SET", "text"]], ids=["missing", "overwritten"])
def test_a_run_with_a_damaged_key_is_deleted(run, writer, store, key, command):
    store.link.call(command[0], store.link.key(key, RUN), *command[1:])
    run.delete(force=key != "run")
    store.presence.remove_coordinator(writer.name, is_leaving=True)
    assert_only_it_is_gone(writer)
    assert {it.run for it in store.locks.changes(None).requests.values()} == {"other"}


@pytest.mark.parametrize("writer", ["redis"], indirect=True)
def test_a_run_is_gone_for_readers_while_its_lanes_still_hold_its_locks(run, writer, store):
    writer.commit(RUN, assignment(0))
    lane = writer.lane(RUN)
    lane.exchange(None, "stay")
    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(run.delete, force=True)
        wait_until(lambda: not store.link.call("EXISTS", store.link.key("records", RUN)))
        try:
            with pytest.raises(UnknownRun):
                run.result()
            assert f"{RUN}:{WHOLE_RUN}" in store.locks.changes(None).requests
        finally:
            lane.exchange(None, "close")
        deleting.result(60)
    assert_only_it_is_gone(writer)


@pytest.mark.parametrize("writer", ["redis"], indirect=True)
def test_a_run_is_deleted_although_its_lane_was_evicted(run, writer, store):
    writer.commit(RUN, assignment(0))
    lane = writer.lane(RUN)
    lane.exchange(None, "stay")
    store.link.call("DEL", store.link.key("lane", lane.lane))
    store.set_aside(RUN, "it is damaged")
    assert store.link.run("delete", RUN, "it is being deleted") == b"deleted"
    assert {it.run for it in store.locks.changes(None).requests.values()} == {"other"}


@pytest.mark.parametrize("writer", ["redis"], indirect=True)
def test_a_deleted_runs_key_can_be_used_again(store, writer):
    writer.create(RUN, key="nightly")
    Run(RunService(store), RUN).delete(force=True)
    writer.create("next", key="nightly")
    assert [info.id for info in store.runs()] == ["next"]


@pytest.mark.parametrize("place", ["local", "fleet"])
def test_the_command_kills_a_live_runs_tasks_before_their_locks_pass_on(place, request, tmp_path):
    def dagexec(*arguments):
        command = dagexec_command(*arguments)
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    env, client, pid = dict(os.environ), Client(), tmp_path / "pid"
    if place == "fleet":
        fleet = request.getfixturevalue("fleet")
        fleet.start_worker("--allow-shell")
        env, client = env | fleet.env, fleet.client
    holder = Workflow("holder", locks=["whole"])
    holder.then("hold", run=f"echo $$ > {pid}; exec sleep 600", locks=["db"])
    holder.then("tidy", run=f"touch {tmp_path}/tidied", when="always")
    is_dead = f"! grep -qs '(sleep) [^Z]' /proc/$(cat {pid})/stat"
    waiters = [
        Workflow("task").then("check", run=is_dead, locks=["db"]),
        Workflow("run", locks=["whole"]).then("check", run=is_dead),
    ]
    with ThreadPoolExecutor(3) as pool:
        held = pool.submit(client.run, holder)
        wait_until(lambda: pid.exists() and pid.read_text(), "the task to start")
        run = client.get("last").id
        waiting = [pool.submit(client.run, flow) for flow in waiters]
        wait_until(lambda: len(client.runs()) == 3, "the others to be in line")
        refused, done = dagexec("delete", run), dagexec("delete", run[:8], "--force", "--json")
        assert (refused.returncode, "has not ended" in refused.stderr) == (2, True)
        assert json.loads(done.stdout) == {"run": run, "deleted": True}
        assert [it.result(60).status for it in waiting] == ["succeeded"] * 2
        error = held.exception(60)
    assert isinstance(error, RunVanished) if error else not held.result().ok, error
    assert not (tmp_path / "tidied").exists()
    assert {info.name for info in client.runs()} == {"task", "run"}
    assert f"there is no run {run!r}" in dagexec("delete", run).stderr
