"""`Run.retry`: going on from where a recorded run failed."""

import threading

import pytest

from dagexec import UsageError
from tests.behaviour.stage import in_processes, statuses, values
from tests.behaviour.tasks import broken, echo, spawning, step, until_told

pytestmark = in_processes


def mended(stage, result):
    assert not result.ok
    stage.trace.clear()
    stage.trace.mark("mended")
    return stage.client.get(result.id)


def test_a_retry_keeps_what_succeeded_items_and_spawned_tasks_included(stage):
    flow = stage.flow({"value": "kept"}, concurrency=1).then("source", step)
    flow.add("load", step, for_each=[1, 2, 3], args={"fails_on": [2], "value": None})
    flow.add("parse", step, for_each="load", args={"value": None})
    flow.add("report", echo, inputs={"value": ["source", "parse"]})
    flow.add("parent", spawning.spawn_a_failure)
    run = mended(stage, first := stage.run(flow, params={"value": "given"}))

    result = run.retry().wait(60)

    redone = ["load[1]", "parent/bad", "parent/blocked", "parse[1]"]
    assert sorted(stage.trace.calls) == redone
    assert (result.id, result.params["value"], run.status()) == (first.id, "given", "succeeded")
    assert values(result)["report"] == ["given", [1, 2, 3]]
    assert result["source"].finished == first["source"].finished
    assert first["load[1]"].status == "failed"


def test_a_retry_redoes_the_descendants_of_an_allowed_failure_and_can_fail_again(stage):
    flow = stage.flow(concurrency=1).then("optional", broken, allow_failure=True).then("use", step)
    flow.add("bad", broken)
    run = stage.client.get(stage.run(flow).id)
    stage.trace.clear()

    assert run.retry().wait(60).status == "failed"
    assert sorted(stage.trace.calls) == ["bad", "optional", "use"]


def test_half_done_work_of_a_cancelled_run_is_done_again(stage):
    flow = stage.flow(concurrency=1).then("done", step).then("work", until_told).then("next", step)
    run = mended(stage, stage.run(flow, cancel=stage.cancel_at("start work")))

    assert values(run.retry().wait(60))["work"] == "whole"
    assert stage.trace.calls == ["work", "next"]


@pytest.mark.parametrize(
    ("choice", "redone"),
    [
        ({"keep": True}, ["work", "teardown"]),
        ({"start_from": "setup"}, ["setup", "work", "teardown"]),
    ],
    ids=["keep", "start_from"],
)
def test_after_a_cleanup_has_run_a_retry_must_be_told_where_to_start(stage, choice, redone):
    flow = stage.flow(concurrency=1).then("fetch", step).then("setup", step).then("work", broken)
    run = mended(stage, stage.run(flow.then("teardown", step, when="always")))

    with pytest.raises(UsageError, match="cleanup teardown has run"):
        run.retry()
    with pytest.raises(UsageError, match=r"'setpu'.*'setup'"):
        run.retry("setpu")
    assert (run.status(), stage.trace.calls) == ("failed", [])

    assert run.retry(**choice).wait(60).ok
    assert stage.trace.calls == redone


def test_a_start_answers_only_for_the_cleanups_after_it(stage):
    flow = stage.flow(concurrency=1).then("setup", step).then("work", broken)
    flow.then("teardown", step, when="always")
    flow.add("other", step, for_each=[1, 2])
    flow.add("tidy other", step, needs="other", when="always")
    run = mended(stage, stage.run(flow))

    for start in ("other", "other[1]", "tidy other", "teardown"):
        with pytest.raises(UsageError, match="the cleanup teardown has run"):
            run.retry(start)

    assert run.retry("setup").wait(60).ok
    assert stage.trace.calls == ["setup", "work", "teardown"]


def test_a_run_that_is_still_running_is_not_retried(stage):
    flow = stage.flow().then("work", step, args={"until": ["asked"]})
    running = threading.Thread(target=stage.run, args=[flow])
    running.start()
    stage.trace.wait_for("start work")
    run = stage.client.get("last")

    try:
        assert statuses(run.result()) in ({"work": "running"}, {"work": "pending"})
        with pytest.raises(UsageError, match="still running"):
            run.retry()
    finally:
        stage.trace.mark("asked")
        running.join()

    assert run.wait(60).ok
    assert stage.trace.calls == ["work"]
