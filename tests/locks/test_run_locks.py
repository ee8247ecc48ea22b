"""Locks that are held for a whole run."""

from dagexec import Workflow
from tests.locks.conftest import only_on
from tests.locks.stage import assert_in_turn


def deploy(stage, name, first_step=0):
    flow = Workflow("deploy", params={"env": None}, locks=["deploy/{params.env}"])
    stage.add(flow, f"{name}_push", first_step, "raise")
    return stage.add(flow, f"{name}_undo", 0, needs=[f"{name}_push"], when="failure")


def test_two_deploys_to_one_place_never_interleave_cleanups_included(stage):
    runs = [stage.start(deploy(stage, "a", None), {"env": "prod"})]
    stage.wait_for_start("a_push")
    runs.append(stage.start(deploy(stage, "b"), {"env": "prod"}))
    stage.wait_in_line(None)
    stage.start(deploy(stage, "other"), {"env": "staging"}).result()
    stage.let_go("a_push")
    assert [run.result().status for run in runs] == ["failed", "failed"]
    spans = stage.spans("[ab]_*")
    assert [span.name for span in spans] == ["a_push", "a_undo", "b_push", "b_undo"]
    assert 0 < spans[0].fence == spans[1].fence < spans[2].fence == spans[3].fence


def test_a_task_waits_neither_for_its_own_run_nor_behind_those_who_do(stage):
    flow = stage.add(Workflow(locks=["db"], pools={"api": 1}, uses=["api"]), "first")
    run = stage.start(stage.add(flow, "second", 0, needs=["first"], locks=["db/1"], uses=["api"]))
    stage.wait_for_start("first")
    outsider = stage.waiter("outsider", locks=["db/1"])
    stage.let_go("first")
    assert run.result().ok
    assert outsider.result().ok
    assert stage.order() == ["first", "second", "outsider"]


def test_a_run_that_times_out_in_line_runs_nothing_not_even_a_cleanup(stage):
    stage.holder("holder", locks=["db"])
    flow = stage.add(Workflow(locks=["db"], timeout=0.2), "cleanup", 0, when="always")
    assert stage.start(flow).result().status == "timed_out"
    assert stage.order() == ["holder"]


def test_a_deadlock_is_named_and_fails_the_task_of_the_younger_run(stage):
    def crossing(name, held, wanted):
        flow = stage.add(Workflow(locks=[held]), f"{name}_gate")
        run = stage.start(stage.add(flow, name, 0, needs=[f"{name}_gate"], locks=[wanted]))
        stage.wait_for_start(f"{name}_gate")
        return run

    runs = [crossing("older", "a", "b"), crossing("younger", "b", "a")]
    stage.let_go("all")
    older, younger = (run.result() for run in runs)
    error = younger["younger"].error
    assert (older.status, younger.status, error.kind) == ("succeeded", "failed", "refused")
    assert f"run {younger.id} task younger waits for a, held by run {older.id}" in error.message
    assert f"run {older.id} task older waits for b, held by run {younger.id}" in error.message


def test_a_deadlock_fails_a_whole_fan_out_at_once(stage):
    def crossing(name, held, wanted, **keys):
        flow = stage.add(Workflow(locks=[held]), f"{name}_gate")
        run = stage.start(stage.add(flow, name, 0, needs=[f"{name}_gate"], locks=[wanted], **keys))
        stage.wait_for_start(f"{name}_gate")
        return run

    # At one item for each search, this would outlast the test's time limit.
    runs = [crossing("older", "a", "b"), crossing("younger", "b", "a/{item}", for_each=range(3000))]
    stage.let_go("all")
    older, younger = (run.result() for run in runs)
    assert (older.status, younger.counts["failed"]) == ("succeeded", 3001)
    assert "task younger[2999] waits for a, held by" in younger["younger[2999]"].error.message


@only_on("local", "fleet")
def test_a_retry_waits_for_the_runs_locks_again(stage):
    failed = stage.start(stage.add(Workflow(locks=["db"]), "flaky", 0, "raise")).result()
    stage.holder("holder", locks=["db"])
    retried = stage.in_background(stage.client.get(failed.id).retry)
    stage.wait_in_line(None)
    stage.let_go("holder")
    assert retried.result(60).wait(60)["flaky"].attempts == 2
    assert_in_turn(stage.spans())
