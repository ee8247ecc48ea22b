"""`Client` and `Run`, with a coordinator service."""

import pytest

from dagexec import Client, UnknownRun, UsageError, Workflow
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.waiting import wait_until
from tests.behaviour.tasks import broken, echo, step, until_told
from tests.behaviour.trace import Trace
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def client(dagexec_redis, tmp_path_factory):
    with LocalFleet(dagexec_redis, cwd=ROOT, logs=tmp_path_factory.mktemp("logs")) as fleet:
        fleet.start_worker("--allow-shell", imports=["tests.behaviour"])
        fleet.start_coordinator()
        yield fleet.client


@pytest.fixture
def flow(tmp_path):
    return Workflow(params={"folder": tmp_path})


def test_a_submitted_run_can_be_followed_from_its_id(client, flow, tmp_path):
    flow.then("greet", run="echo hello").then("wait", step, args={"until": ["go"], "value": 1})
    submitted = client.submit(flow.then("last", step))
    Trace(tmp_path).wait_for("start wait")
    run = client.get(submitted.id[:8])

    with pytest.raises(TimeoutError):
        run.wait(timeout=0.01)
    wait_until(lambda: (run.status(), client.size()) == ("running", 2))
    assert run.logs("greet") == "hello\n"
    assert "wait" in run.why()["last"]
    Trace(tmp_path).mark("go")

    assert run.wait(60)["wait"].value == 1
    assert (run.id, run.status(), client.size()) == (submitted.id, "succeeded", 0)


def test_enqueue_runs_one_task_and_a_key_names_one_run(client):
    first = client.enqueue(echo, args={"value": 42}, locks=["repos/42"], key="once")
    again = client.enqueue(echo, args={"value": 42}, locks=["repos/42"], key="once")

    assert (again.id, first.is_new, again.is_new) == (first.id, True, False)
    assert first.wait(60)["echo"].value == 42
    with pytest.raises(UsageError, match="once"):
        client.enqueue(echo, args={"value": 43}, key="once")


def test_the_service_carries_out_a_cancel_and_a_retry(client, flow, tmp_path):
    trace = Trace(tmp_path)
    run = client.submit(flow.then("done", step).then("work", until_told).then("next", broken))
    trace.wait_for("start work")

    with pytest.raises(UsageError, match="still running"):
        run.retry()
    run.cancel()
    assert run.wait(60).status == "cancelled"
    trace.mark("mended")

    assert run.retry().wait(60).ok
    assert trace.calls == ["done", "work", "work", "next"]


def test_what_a_client_cannot_do_is_said_plainly(client, flow):
    with pytest.raises(UsageError, match="on_error cannot be sent"):
        client.submit(flow, on_error=print)
    with pytest.raises(UnknownRun):
        client.get("no-such-run")
    with Client() as local, pytest.raises(UsageError, match="needs a fleet"):
        local.submit(flow)


def test_a_large_value_can_be_read_after_its_client_has_closed():
    with Client() as local:
        result = local.run(Workflow().then("large", echo, args={"value": "x" * 5000}))

    assert result["large"].value == "x" * 5000
    local.close()


def test_an_unknown_status_is_refused_rather_than_matching_no_run():
    with Client() as client, pytest.raises(UsageError, match="succeeded"):
        client.runs(status="sucess")
