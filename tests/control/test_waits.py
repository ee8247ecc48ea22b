"""Approvals, polls and `RetryAfter` hold no slot, and outlast every process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from dagexec import Client, UnknownRun, UsageError, Workflow
from dagexec.backends.fleet.coordinator import fleet_run
from dagexec.backends.fleet.coordinator.coordinator import Coordinator
from dagexec.service import approvals
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT
from tests.control.support import SHORT_LEASE, kill, run_id_of, wait_until_it
from tests.server.serving import CONFIGURED, TOKENS, serving

WAITS = """
mode: eager
concurrency: 1
params: {file: null}
tasks:
  ask: {approval: Go?}
  look: {run: test -e "$DAGEXEC_PARAM_FILE", poll: 300ms}
  fetch: {call: "tests.control.jobs:fetch"}
  other: {run: "true", priority: -1}
  last:
    run: echo $DAGEXEC_INPUT_NOTE
    inputs: {note: ask.note}
    needs: [look, fetch]
    value: stdout
"""


def wait_until_all_wait(run):
    def only_waits_are_left():
        result = run.result()
        return result["other"].ok and min(result["look"].attempts, result["fetch"].attempts) > 1

    wait_until(only_waits_are_left, "the one slot to serve every task")
    wait_until_it(run, "ask", "waits for approval")


def asking(client):
    run = client.submit(Workflow.loads("tasks: {ask: {approval: Go?}}"))
    wait_until_it(run, "ask", "waits for approval")
    return run


def test_waits_outlast_the_worker_the_coordinator_and_redis(tmp_path):
    def serve():
        worker = fleet.start("worker", "-c", "1", "--allow-shell", "--import", "tests.control")
        return worker, fleet.start("coordinator")

    with (
        RedisServer(tmp_path / "redis", ["--appendfsync", "always"]) as redis,
        LocalFleet(redis.url, env=SHORT_LEASE, cwd=ROOT, logs=tmp_path / "logs") as fleet,
    ):
        members = serve()
        run = fleet.client.submit(Workflow.loads(WAITS), {"file": str(tmp_path / "ready")})
        wait_until_all_wait(run)
        kill(*members)
        redis.kill()
        redis.start()
        fleet.store.close()
        fleet.client.close()  # Their connections are dead.
        for member in serve():
            fleet.joined(member)
        tries = run.result()["look"].attempts
        wait_until(lambda: run.result()["look"].attempts > tries + 1, "the poll to go on")
        (tmp_path / "ready").touch()
        run.approve(note="still here")
        result = run.wait(60)
        assert (result["fetch"].value, result["last"].value) == ("fetched", "still here")


def test_a_killed_local_run_resumes_its_waits_with_an_answer_given_meanwhile(user):
    user.write("waits.yaml", WAITS)
    env = {"PYTHONPATH": str(ROOT)}
    with Client() as client:
        run = client.get(run_id_of(process := user.start("run waits.yaml -p file=ready", env)))
        wait_until_all_wait(run)
        kill(process)
        wait_until(lambda: run.status() == "interrupted", "the run to count as interrupted")
        run.approve(note="meanwhile")
        with pytest.raises(UsageError, match="already approved"):
            run.reject("ask")
        tries = run.result()["look"].attempts
        retrying = user.start("retry last", env)
        wait_until(lambda: run.result()["look"].attempts > tries + 1, "the poll to go on")
        user.write("ready")
        user.finish(retrying)
        result = run.result()
        assert (result["last"].value, result["other"].attempts) == ("meanwhile", 1)


@contextmanager
def service_in_this_process(store):
    """Give a coordinator service, which at the end falls silent as a killed one does."""
    coordinator, done = Coordinator(store, is_service=True), threading.Event()

    def serve():
        while not done.is_set():
            coordinator.step(0.05)

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        try:
            yield coordinator
        finally:
            done.set()
            serving.result()
            coordinator._heartbeat.stop()


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_run_that_only_waits_is_unloaded_and_still_wakes(fleet, monkeypatch, fails_over):
    monkeypatch.setenv("DAGEXEC_LEASE", "1s")
    monkeypatch.setattr(fleet_run, "_DORMANT_SECONDS", 0.1)

    def wait_until_unloaded(coordinator, *runs):
        ids = {run.id for run in runs}
        wait_until(lambda: ids <= coordinator._timers.unloaded.keys(), "the runs to be unloaded")
        assert not ids & coordinator.runs.keys()

    def wake(coordinator):
        wait_until_unloaded(coordinator, answered, cancelled, deleted)
        answered.approve()
        cancelled.cancel()
        deleted.delete(force=True)
        endings = [run.wait(60).status for run in (answered, cancelled, late)]
        assert endings == ["succeeded", "cancelled", "failed"]
        assert late.result()["ask"].error.kind == "timeout"
        with pytest.raises(UnknownRun):
            deleted.status()
        wait_until(lambda: not (coordinator.runs or coordinator._timers.unloaded), "none is kept")

    with service_in_this_process(fleet.store) as coordinator:
        answered, cancelled, deleted = (asking(fleet.client) for _ in range(3))
        late = fleet.client.submit(Workflow.loads("tasks: {ask: {approval: Go?, timeout: 2s}}"))
        wait_until(
            lambda: late.id in coordinator._timers.unloaded or late.info().finished,
            "the run with a timeout to be unloaded",
        )
        wait_until_unloaded(coordinator, answered, cancelled, deleted)
        if not fails_over:
            return wake(coordinator)
    with service_in_this_process(fleet.store) as successor:
        return wake(successor)


def test_an_approver_who_asks_for_last_is_shown_the_runs_that_wait(served_fleet, user):
    run = asking(served_fleet.client)
    told = user.run("approve last", 2, served_fleet.env | {"LOGNAME": "omar"})
    assert f"Go? (dagexec approve {run.id} ask)" in told.stderr
    run.approve()


def test_of_two_contradictory_answers_one_counts_and_the_other_is_refused(start):
    run = start("tasks: {ask: {approval: Go?, for_each: [1, 2, 3, 4]}}")
    tasks = [f"ask[{position}]" for position in range(4)]
    wait_until_it(run, tasks[-1], "waits for approval")
    with ThreadPoolExecutor(8) as pool:
        answers = {it: (pool.submit(run.approve, it), pool.submit(run.reject, it)) for it in tasks}
    result = run.wait(60)
    for task, (approval, rejection) in answers.items():
        counted, refused = (approval, rejection) if result[task].ok else (rejection, approval)
        assert counted.exception() is None
        assert f"already {'approved' if result[task].ok else 'rejected'}" in str(
            refused.exception()
        )
    recorded = {it.task: it.action for it in run.info().actions if it.task}
    assert recorded == {it: "approved" if result[it].ok else "rejected" for it in tasks}


def test_an_answer_that_waits_for_a_coordinator_keeps_a_contradictory_one_out(fleet, monkeypatch):
    monkeypatch.setattr(approvals, "_PATIENCE_SECONDS", 0)
    with service_in_this_process(fleet.store) as coordinator:
        run = asking(fleet.client)
    coordinator.close()
    run.approve()
    with pytest.raises(UsageError, match="already approved"):
        run.reject()
    with service_in_this_process(fleet.store):
        assert run.wait(60).ok
    assert [it.action for it in run.info().actions if it.task] == ["approved"]


def test_over_http_an_operator_answers_any_run_under_their_own_name(served_fleet, tmp_path):
    approved, rejected = asking(served_fleet.client), asking(served_fleet.client)
    with serving(tmp_path, served_fleet.env | {"DAGEXEC_TOKENS": CONFIGURED}) as server:

        def answer(user, run, how, **body):
            return server.caller(TOKENS.get(user)).post(f"/api/runs/{run.id}/{how}", json=body)

        refusals = [answer(it, approved, "approve") for it in (None, "vera", "lars", "metty")]
        assert [it.status_code for it in refusals] == [401, 403, 403, 403]
        assert answer("olga", approved, "approve", task="asc").status_code == 400
        reply = answer("olga", approved, "approve", note="fine")
        assert reply.json() == {"task": "ask", "has_taken_effect": True}
        reply = answer("ada", approved, "reject", task="ask")
        assert (reply.status_code, "already approved by olga" in reply.text) == (400, True)
        answer("otto", rejected, "reject", note="not today").raise_for_status()
    value = approved.wait(60)["ask"].value
    assert (value["by"], value["note"]) == ("olga", "fine")
    assert rejected.wait(60)["ask"].error.message == "rejected by otto: not today"
