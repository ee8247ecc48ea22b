"""What runs, when, and how much at once."""

from itertools import pairwise

import pytest

from dagexec import InvalidWorkflow
from tests.behaviour.stage import on, only_in, statuses
from tests.behaviour.tasks import nothing, step

RELEASE = """
    tasks:
      build: {call: tasks:step, needs: [%s]}
      test: {call: tasks:step, needs: build}
      lint: {call: tasks:broken, needs: build}
      package: {call: tasks:step, needs: [test, lint]}
      deploy: {call: tasks:step, needs: package}
      docs: {call: tasks:step}
"""


def test_a_failure_skips_its_descendants_and_other_branches_finish(stage):
    result = stage.run(stage.load(RELEASE % ""))

    assert (result.status, result.ok) == ("failed", False)
    assert statuses(result) == {
        "build": "succeeded",
        "test": "succeeded",
        "lint": "failed",
        "package": "skipped",
        "deploy": "skipped",
        "docs": "succeeded",
    }
    assert sorted(stage.trace.calls) == ["build", "docs", "lint", "test"]
    for skipped in result["package"], result["deploy"]:
        assert (skipped.skipped_because, skipped.attempts, skipped.error) == ("lint", 0, None)
        assert (skipped.started, skipped.worker, skipped.value) == (None, None, None)
    assert [task.wave for task in result.values()] == [1, 2, 2, 3, 4, 1]
    build, lint = result["build"], result["lint"]
    assert (build.value, build.attempts) == (None, 1)
    assert build.started <= build.finished <= lint.started <= lint.finished
    assert (lint.error.kind, str(lint.error)) == ("exception", "RuntimeError: attempt 1 broke")
    assert "in broken" in lint.error.traceback
    assert "perform.py" not in lint.error.traceback


def test_a_cycle_keeps_even_an_unrelated_task_from_running(stage):
    with pytest.raises(InvalidWorkflow, match=r"flow\.yaml:\d+.*cycle") as refusal:
        stage.run(stage.load(RELEASE % "deploy"))

    assert "docs" not in str(refusal.value)
    assert stage.trace.marks == []


def test_a_workflow_with_no_tasks_succeeds(stage):
    result = stage.run(stage.load("tasks: {}"))

    assert (result.status, len(result), result.waves) == ("succeeded", 0, ())


@only_in("waves")
def test_a_wave_starts_only_when_all_of_the_one_before_has_settled(stage):
    flow = stage.flow()
    flow.add("a", step, args={"until": ["end b"], "seconds": 0.1})
    flow.add("b", step)
    flow.add("c", step, needs=["a", "b"])
    flow.add("d", step, needs="b")
    flow.add("e", step, needs="d")

    result = stage.run(flow)

    assert sorted(stage.trace.calls) == list("abcde")
    assert stage.trace.in_order("end a", "start d")
    assert stage.trace.in_order("end c", "start e")
    by = "chord" if stage.backend == "fleet" else "coordinator"
    assert result.waves == ((("a", "b"), by), (("c", "d"), by), (("e",), by))


@only_in("eager")
def test_an_eager_task_waits_only_for_its_own_prerequisites(stage):
    flow = stage.flow()
    flow.add("a", step, args={"until": ["end d"]})
    flow.add("b", step)
    flow.add("c", step, needs=["a", "b"])
    flow.add("d", step, needs="b")

    result = stage.run(flow).raise_for_status()

    assert sorted(stage.trace.calls) == list("abcd")
    assert stage.trace.in_order("end b", "start d", "end a", "start c")
    assert result.waves == ()


def test_higher_priority_starts_first(stage):
    flow = stage.flow(concurrency=1)
    for priority in (0, 5, -3, 9, 1):
        flow.add(str(priority), step, priority=priority)

    stage.run(flow)

    assert stage.trace.calls == ["9", "5", "1", "0", "-3"]


def test_the_cap_is_reached_and_never_passed_over_all_workers_and_queues(stage):
    flow = stage.flow(concurrency=3)
    together = {"until": ["start 0", "start 1", "start 2"], "seconds": 0.02}
    for number in range(3):
        flow.add(str(number), step, args=together, queue=("left", "right")[number % 2])
    for number in range(3, 15):
        queue = ("left", "right", "default")[number % 3]
        flow.add(str(number), step, args={"seconds": 0.02}, queue=queue, needs="0")

    result = stage.run(flow).raise_for_status()

    assert stage.trace.most_at_once() == 3
    if stage.backend == "fleet":
        assert [result[task].label for task in "01349"] == ["left", "right"] * 2 + ["left"]
        assert result["0"].worker != result["1"].worker


def test_fifty_layers_of_fan_out_and_fan_in_each_run_once_and_in_order(stage):
    flow = stage.flow(concurrency=2)
    for layer in range(50):
        flow.parallel({f"{layer}.{side}": step for side in "abc"}).then(str(layer), step)

    result = stage.run(flow).raise_for_status()

    assert sorted(stage.trace.calls) == sorted(result)
    layers = [float(call.rstrip("abc") + "0" * ("." in call)) for call in stage.trace.calls]
    assert all(earlier <= later for earlier, later in pairwise(layers))


def test_only_runs_the_named_tasks_and_their_ancestors(stage):
    flow = stage.load(RELEASE % "")

    with pytest.raises(ValueError, match=r"'tset'.*'test'"):
        stage.run(flow, only=["tset"])
    result = stage.run(flow, only=["test"])

    assert statuses(result) == {"build": "succeeded", "test": "succeeded"}
    assert stage.trace.calls == ["build", "test"]


def test_exactly_max_tasks_run_and_one_more_is_refused(stage):
    flow = stage.flow(max_tasks=2, concurrency=1).then("a", nothing).then("b", nothing)
    assert stage.run(flow).ok

    with pytest.raises(InvalidWorkflow, match="max_tasks"):
        stage.run(flow.then("c", nothing))


@on("fleet")
def test_a_queue_name_is_filled_from_params_and_items(stage):
    flow = stage.flow({"side": "right"})
    flow.add("one", step, queue="{params.side}")
    flow.add("each", step, for_each=["left", "right"], queue="{item}")

    result = stage.run(flow)

    labels = [result[task].label for task in ("one", "each[0]", "each[1]")]
    assert labels == ["right", "left", "right"]
