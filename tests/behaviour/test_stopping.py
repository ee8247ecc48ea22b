"""Timeouts and cancellation: tasks are told, then really stopped."""

import threading

import psutil
import pytest

from dagexec import Retry
from tests.behaviour.stage import in_one_mode, in_processes, statuses
from tests.behaviour.tasks import broken, step, until_told
from tests.behaviour.tasks.hanging import asleep, hang, slow_at_first

STUBBORN = """
    trap '' TERM
    note() { echo "$*" >>"$DAGEXEC_PARAM_FOLDER/trace"; }
    note pid $$
    sleep 600 & note pid $!
    setsid sleep 600 & note pid $!
    (setsid sleep 600 & note pid $!)
    timeout 600 bash -c 'trap "" TERM; echo "pid $$" >>"$0/trace"; exec sleep 600' \
        "$DAGEXEC_PARAM_FOLDER" &
    note pid $!
    until [ "$(grep -c ^pid "$DAGEXEC_PARAM_FOLDER/trace")" -ge 6 ]; do sleep 0.01; done
    note start "$DAGEXEC_TASK"
    wait
"""


def survivors(trace):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in map(int, trace.of_kind("pid")) if lives(pid)]


def test_a_timeout_fails_one_attempt_and_a_slow_warning_comes_once_for_each(stage):
    events = []
    flow = stage.flow(defaults={"timeout": 0.6})
    flow.add("recovers", slow_at_first, retry=Retry.fixed(2, delay=0), timeout=1.5)
    flow.add("never ends", until_told, retry=Retry.fixed(2, delay=0), warn_after="1ms")
    flow.add("coroutine", asleep)
    flow.add("exempt", step, args={"seconds": 0.7}, timeout=None)

    result = stage.run(flow, on_event=events.append)

    assert (result["recovers"].value, result["recovers"].attempts) == ("quick", 2)
    assert {task.id: (task.error.kind, task.error.message) for task in result.failures} == {
        "never ends": ("timeout", "timed out after 600ms"),
        "coroutine": ("timeout", "timed out after 600ms"),
    }
    assert (result.status, result["exempt"].status, result.abandoned) == ("failed", "succeeded", ())
    warnings = [(event.task, event.attempt) for event in events if event.kind == "slow"]
    assert warnings == [("never ends", 1), ("never ends", 2)]


@in_one_mode
def test_a_timeout_does_not_count_time_in_the_queue(stage):
    flow = stage.flow(concurrency=1)
    flow.add("long", step, args={"seconds": 0.6}, priority=1)
    flow.add("short", step, timeout=0.5)

    assert stage.run(flow).ok


@in_processes
@in_one_mode
def test_a_hung_function_is_really_stopped(stage):
    flow = stage.flow().then("warm", step, for_each=range(3), args={"seconds": 0.05})
    ways = ["sleeping", "ignoring SIGTERM", "holding the GIL"]
    flow.then("hang", hang, for_each=ways, timeout=0.5, grace=0.1)

    result = stage.run(flow)

    assert [result[f"hang[{number}]"].error.kind for number in range(3)] == ["timeout"] * 3
    assert stage.trace.of_kind("pid")
    assert survivors(stage.trace) == []


@pytest.mark.parametrize("stopped_by", ["timeout", "cancel"])
@in_one_mode
def test_no_process_of_a_stopped_command_survives(stage, stopped_by):
    timeout = 0.7 if stopped_by == "timeout" else None
    cancel = None if timeout else stage.cancel_at("start tree")
    flow = stage.flow().then("tree", run=STUBBORN, timeout=timeout, grace=0.1)

    tree = stage.run(flow, cancel=cancel)["tree"]

    assert tree.error.kind == "timeout" if timeout else tree.status == "cancelled"
    assert stage.trace.of_kind("pid")
    assert survivors(stage.trace) == []


@in_one_mode
def test_what_a_command_leaves_in_the_background_ends_with_it(stage):
    leave = 'setsid sleep 600 & echo "pid $!" >>"$DAGEXEC_PARAM_FOLDER/trace"'

    assert stage.run(stage.flow().then("daemon", run=leave)).ok
    assert (len(stage.trace.of_kind("pid")), survivors(stage.trace)) == (1, [])


def with_cleanups(stage, **keys):
    flow = stage.flow(**keys).then("done", step, args={"value": 1})
    flow.parallel(running=until_told, waiting={"call": broken, "retry": Retry.fixed(2, "1h")})
    flow.then("unstarted", step)
    return flow.parallel(teardown={"call": step, "when": "always"}, rollback=step, when="failure")


def test_cancelling_stops_the_work_runs_the_cleanups_and_undoes_nothing(stage):
    cancel = stage.cancel_at("start running", "end waiting")

    result = stage.run(with_cleanups(stage), cancel=cancel)

    assert result.status == "cancelled"
    assert statuses(result) == {
        "done": "succeeded",
        "running": "cancelled",
        "waiting": "cancelled",
        "unstarted": "cancelled",
        "teardown": "succeeded",
        "rollback": "succeeded",
    }
    assert (result["done"].value, result["running"].value) == (1, None)
    assert stage.trace.in_order("end running", "start teardown")
    assert "unstarted" not in stage.trace.calls


def test_a_run_that_outlasts_its_timeout_ends_the_same_way(stage):
    flow = stage.flow(timeout=0.5).then("running", until_told).then("unstarted", step)
    flow.then("teardown", step, when="always", args={"seconds": 0.05})

    result = stage.run(flow)

    assert (result.status, result.reason) == ("timed_out", "the run's timeout passed")
    assert list(statuses(result).values()) == ["cancelled", "cancelled", "succeeded"]


@in_one_mode
def test_a_cancelled_command_gets_sigterm_and_its_grace_to_tidy_up(stage):
    script = """
        cd "$DAGEXEC_PARAM_FOLDER"
        trap 'sleep 0.1; echo tidied >>trace; exit 0' TERM
        sleep 600 &
        echo started >>trace
        wait
    """
    flow = stage.flow().then("polite", run=script, grace="1h")

    result = stage.run(flow, cancel=stage.cancel_at("started"))

    assert (result["polite"].status, stage.trace.marks) == ("cancelled", ["started", "tidied"])


def test_cancelling_before_the_start_calls_nothing_not_even_a_cleanup(stage):
    cancel = threading.Event()
    cancel.set()

    result = stage.run(with_cleanups(stage), cancel=cancel)

    assert (result.status, len(result)) == ("cancelled", 6)
    assert {(task.status, task.attempts) for task in result.values()} == {("cancelled", 0)}
    assert stage.trace.calls == []


@in_processes
def test_another_client_may_cancel_twice_and_only_force_stops_a_cleanup(stage):
    def cancel(event):
        run = stage.client.get(event.run)

        def operator():
            stage.trace.wait_for("start work")
            run.cancel()
            stage.trace.wait_for("start teardown")
            run.cancel()
            stage.trace.wait_for("end gentle")
            stage.trace.mark("forcing")
            run.cancel(force=True)

        if (event.kind, event.task) == ("started", "work"):
            threading.Thread(target=operator, daemon=True).start()

    flow = stage.flow().then("work", until_told)
    gentle = {"call": step, "args": {"until": ["start teardown"], "seconds": 0.3}}
    flow.parallel(teardown=until_told, gentle=gentle, when="always")
    flow.then("last", step, when="always")

    result = stage.run(flow, on_event=cancel)

    assert stage.trace.in_order("forcing", "end teardown")
    assert [result[task].status for task in ("work", "teardown", "last")] == ["cancelled"] * 3
    assert result.status == "cancelled"
