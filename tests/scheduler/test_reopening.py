"""What `retry RUN` runs again."""

import pytest

from dagexec.model.policies import Retry
from dagexec.scheduler.reopening import unexplained_cleanups
from tests.scheduler.driver import Driver, task


def test_a_success_below_an_allowed_failure_is_redone():
    run = Driver(task("a"), task("b", "a", allow_failure=True), task("c", "b"))
    run.succeed("a")
    run.fail("b")
    run.succeed("c")
    run.retry()
    assert (run.having("succeeded"), run.offered) == (["a"], ["b"])


def test_only_the_failed_items_of_a_pipeline_are_redone():
    run = Driver(task("fetch", for_each=2), task("parse", for_each="fetch"))
    run.fail("fetch[0]")
    run.succeed("fetch[1]", "parse[1]")
    run.retry()
    run.succeed("fetch[0]", "parse[0]")
    assert (run["parse[1]"].attempts, run.state.ending) == (1, "succeeded")


def test_items_are_still_paired_after_a_cancel_that_came_before_they_existed():
    run = Driver(task("gate"), task("fetch", for_each=2), task("parse", "gate", for_each="fetch"))
    run.start("fetch[0]")
    run.cancel()
    run.succeed("fetch[0]", ending="stopped")
    run.retry()
    run.succeed("gate", "fetch[1]")
    assert run.offered == ["fetch[0]", "parse[1]"]


def test_starting_from_a_task_drops_what_it_spawned():
    run = Driver(task("a"), task("b", "a"), task("other"))
    run.succeed("a", spawned=[task("x")])
    run.succeed("a/x", "b", "other")
    run.retry("a")
    assert (run.offered, run.having("succeeded"), run.state.total) == (["a"], ["other"], 3)


def test_a_task_gets_all_its_attempts_again():
    run = Driver(task("a", retry=Retry.fixed(2, 0)))
    run.fail("a", "a")
    run.retry()
    run.fail("a", "a")
    assert (run["a"].attempts, run.state.ending) == (4, "failed")


def test_an_unfinished_run_lets_running_tasks_end_first_and_gets_a_new_deadline():
    run = Driver(task("bad"), task("busy"), timeout=30.0)
    run.start("busy")
    run.fail("bad")
    run.now += 1000
    run.retry()
    assert (run.offered, run.state.stop_level, run.scheduler.next_due) == ([], 0, 1130)
    run.succeed("busy", "bad")
    assert (run["busy"].attempts, run.state.ending) == (1, "succeeded")


def test_only_cleanups_that_ran_are_named():
    run = Driver(task("a"), task("tidy", "a", when="always"), task("undo", "a", when="failure"))
    run.succeed("a", "tidy")
    assert unexplained_cleanups(run.state) == ["tidy"]


def test_resuming_redoes_the_rest_but_not_a_lost_task_that_must_not_run_twice():
    run = Driver(
        task("bad"), task("pay", on_worker_lost="fail"), task("tidy", "pay", when="always")
    )
    run.start("pay")
    run.fail("bad")
    run.retry()
    run.fail("pay", ending="lost")
    assert (run.having("failed"), run.offered) == (["pay"], ["bad", "tidy"])
    run.succeed("bad", "tidy")
    assert (run["pay"].attempts, run.state.ending) == (1, "failed")
    run.retry()
    assert run.offered == ["pay"]


@pytest.mark.parametrize("name", ["a", "pay", "pay[0]", "other"])
def test_naming_a_lost_task_its_fan_out_or_an_ancestor_lets_it_repeat(name):
    run = Driver(task("a"), task("other"), task("pay", "a", for_each=1, on_worker_lost="fail"))
    run.succeed("a", "other")
    run.start("pay[0]")
    run.retry(name)
    run.fail("pay[0]", ending="lost")
    assert ("pay[0]" in run.having("failed")) == (name == "other")


def test_starting_from_one_need_of_a_cleanup_does_not_trust_the_other():
    run = Driver(
        task("canary"), task("roll", "canary"), task("undo", "canary", "roll", when="failure")
    )
    run.succeed("canary")
    run.fail("roll")
    run.succeed("undo")
    assert unexplained_cleanups(run.state, [run.state.node("roll")]) == ["undo"]
    assert unexplained_cleanups(run.state, [run.state.node("canary")]) == []


def test_starting_from_an_item_answers_for_the_cleanups_after_its_fan_out():
    run = Driver(task("load", for_each=2), task("tidy", "load", when="always"), task("other"))
    run.succeed("other")
    run.succeed("load[0]")
    run.fail("load[1]")
    run.succeed("tidy")
    assert unexplained_cleanups(run.state, [run.state.node("load[1]")]) == []
    assert unexplained_cleanups(run.state, [run.state.node("other")]) == ["tidy"]


@pytest.mark.parametrize("start_from", [(), ("roll",)])
def test_what_was_undone_is_always_redone(start_from):
    run = Driver(
        task("build"),
        task("canary", "build"),
        task("roll", "canary", for_each=2),
        task("rollback", for_each="roll", when="incomplete"),
        task("restore", "rollback", undoes=("canary",)),
        task("tell", "roll", when="failure", undoes=()),
    )
    run.succeed("build", "canary", "roll[0]")
    run.fail("roll[1]")
    run.succeed("rollback[0]", "rollback[1]", "restore", "tell")
    assert unexplained_cleanups(run.state) == []
    run.retry(*start_from)
    assert (run.having("succeeded"), run.offered) == (["build"], ["canary"])


@pytest.mark.parametrize(("force", "offered"), [(False, ["undo"]), (True, [])])
def test_cancelling_a_retry_that_waits_for_running_tasks_still_cleans_up(force, offered):
    run = Driver(task("bad"), task("busy"), task("undo", "busy", when="incomplete"))
    run.start("busy")
    run.fail("bad")
    run.retry()
    run.cancel(force=force)
    run.succeed("busy", ending="stopped")
    assert run.offered == offered


@pytest.mark.parametrize("mode", ["eager", "waves"])
def test_a_cancel_that_overtakes_a_retry_still_runs_the_cleanups(mode):
    tasks = task("bad"), task("slow"), task("tidy", "bad", when="always")
    run = Driver(*tasks, mode=mode)
    run.start("slow")
    run.fail("bad")
    run.retry()
    assert run.offered == []
    run.cancel()
    run.succeed("slow", ending="stopped")
    run.succeed("tidy")
    assert (run["tidy"].phase, run.state.ending) == ("succeeded", "cancelled")
