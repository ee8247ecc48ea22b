"""What only a fleet has: workers that refuse, queues that nobody serves, and busy slots."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dagexec import Retry
from tests.behaviour.stage import SLOTS, on, only_in, statuses
from tests.behaviour.tasks import echo, step

pytestmark = on("fleet")


@pytest.fixture(scope="module")
def strict_queue(shared_fleet):
    """The queue of a worker that runs no commands, and functions of one module only."""
    module = "tests.behaviour.tasks.spawning"
    worker = shared_fleet.start_worker("-Q", "strict", slots=1, imports=[module])
    yield "strict"
    worker.terminate()
    worker.wait()


def test_a_worker_refuses_what_it_was_not_started_to_run_and_names_the_flag(stage, strict_queue):
    flow = stage.flow(defaults={"queue": strict_queue, "retry": Retry.fixed(3, 0)})
    flow.add("permitted", "tests.behaviour.tasks.spawning:tree", args={"depth": 0})
    flow.add("command", run='echo start command >>"$DAGEXEC_PARAM_FOLDER/trace"')
    flow.add("other module", step)
    flow.add("merely imported", "tests.behaviour.tasks.spawning:step")
    flow.add("library", "os:getpid")
    flow.add("missing", "tests.behaviour.tasks.spawning:absent")

    result = stage.run(flow)

    errors = {task.id: task.error for task in result.failures}
    assert result["permitted"].ok
    assert {(task.error.kind, task.attempts) for task in result.failures} == {("refused", 1)}
    assert "--allow-shell" in errors["command"].message
    assert errors["other module"].message.endswith("--import tests.behaviour.tasks")
    assert errors["merely imported"].message.endswith("--import tests.behaviour.tasks")
    assert errors["library"].message.endswith("--import os")
    assert "no function 'absent'" in errors["missing"].message
    assert stage.trace.calls == []


@only_in("waves")
def test_a_wave_on_several_queues_is_settled_by_its_chord_whichever_ends_last(stage):
    flow = stage.flow()
    left, right = ({"call": step, "queue": side} for side in ("left", "right"))
    flow.parallel(a=left, b=right | {"args": {"until": ["end a"], "seconds": 0.1}})
    flow.parallel(c=left | {"args": {"until": ["end d"], "seconds": 0.1}}, d=right)

    assert [wave.settled_by for wave in stage.run(flow).waves] == ["chord", "chord"]


def test_a_run_that_waits_for_an_unserved_queue_warns_and_then_times_out(stage):
    events = []
    flow = stage.flow(stall_timeout=0.5).then("first", step).then("lost", step, queue="gpu")
    flow.then("teardown", step, when="always")

    result = stage.run(flow, on_event=events.append)

    assert list(statuses(result).values()) == ["succeeded", "cancelled", "succeeded"]
    assert result.status == "timed_out"
    assert "'gpu'" in result.reason
    [warning] = [event.message for event in events if event.kind == "unserved"]
    assert "dagexec worker -Q gpu" in warning


@only_in("waves")
def test_an_unserved_queue_is_named_long_before_the_default_stall_timeout(stage):
    cancel, events = threading.Event(), []

    def note(event):
        events.append(event)
        cancel.set()

    stage.run(stage.flow(timeout=30).then("lost", step, queue="gpu"), on_event=note, cancel=cancel)

    assert (events[0].kind, "'gpu'" in events[0].message) == ("unserved", True)


def test_waiting_for_a_busy_fleet_or_for_a_retry_is_not_a_stall(stage):
    hold = {"until": ["go"], "seconds": 0.8}
    hog = stage.flow(stall_timeout=0.2).then("hog", step, for_each=range(SLOTS), args=hold)
    patient = stage.flow(stall_timeout=0.2)
    patient.add("flaky", step, args={"fails": 1}, retry=Retry.fixed(2, delay=0.6))

    with ThreadPoolExecutor() as pool:
        hogging = pool.submit(stage.run, hog)
        stage.trace.wait_for(*(f"start hog[{number}]" for number in range(SLOTS)))
        stage.trace.mark("go")
        assert stage.run(patient).ok
        assert hogging.result().ok


def test_free_slots_take_all_new_work_while_others_are_busy_for_long(stage):
    busy = stage.flow().then("busy", step, for_each=range(SLOTS - 1), args={"until": ["done"]})

    with ThreadPoolExecutor() as pool:
        long_run = pool.submit(stage.run, busy)
        stage.trace.wait_for(*(f"start busy[{number}]" for number in range(SLOTS - 1)))
        quick = stage.run(stage.flow().then("a", step, for_each=range(9)).then("b", step))
        stage.trace.mark("done")

    assert (quick.ok, long_run.result().ok) == (True, True)


def test_a_workflow_runs_on_the_fleet_when_given_its_broker(stage, shared_fleet, monkeypatch):
    monkeypatch.setenv("DAGEXEC_NAMESPACE", shared_fleet.namespace)
    flow = stage.flow().then("a", echo, args={"value": 1}, queue="left")

    result = flow.run(broker=shared_fleet.broker)

    assert (result["a"].value, result["a"].label) == (1, "left")
    assert stage.client.get(result.id).result()["a"].value == 1
