"""A task's `delay`, and the `timeout` and `retry` of a sub-workflow as a whole."""

import pytest

from dagexec.model.policies import Retry
from dagexec.scheduler.scheduler import Scheduler
from tests.scheduler.driver import Driver, task
from tests.scheduler.test_control_flow import grant, nested

TWICE = Retry.fixed(2, delay=5)
STEPS = [task("a"), task("b", "a"), task("undo", "a", "b", when="incomplete")]


def fail_over(run):
    """Go on with a scheduler that knows only the state."""
    run.scheduler = Scheduler(run.state)


def test_a_delay_begins_when_the_task_is_ready_and_precedes_its_locks():
    run = Driver(task("first"), task("late", "first", delay=60, locks=("db",)))
    run.now = 200
    run.succeed("first")
    assert (run["late"].phase, run.scheduler.next_due) == ("delayed", 260)
    run.wait_until_due()
    assert run["late"].phase == "locking"


def test_a_delay_outlasts_its_coordinator_though_nothing_has_started():
    run = Driver(task("late", delay=60))
    fail_over(run)
    run.wait_until_due()
    assert (run.now, run.offered) == (160, ["late"])


def test_the_end_of_an_approvals_delay_is_not_taken_for_its_timeout():
    run = Driver(task("ask", approval="Go?", delay=60))
    run.wait_until_due()
    fail_over(run)
    assert (run["ask"].phase, run.scheduler.next_due) == ("awaiting", None)


def test_a_list_counts_a_failure_once_as_the_runs_own_summary_does():
    run = Driver(nested("roll", [task("a")], for_each=2))
    run.succeed("roll[0]/a")
    run.fail("roll[1]/a")
    assert run.state.listed_counts == (3, 3)


def test_each_batch_has_a_delay_of_its_own():
    run = Driver(task("roll", for_each=3, serial=2, delay=60))
    run.wait_until_due()
    run.succeed("roll[0]", "roll[1]")
    assert (run.having("delayed"), run.scheduler.next_due) == (["roll[2]"], 220)


def test_a_retry_of_the_run_waits_again_only_if_the_delay_was_cut_short_or_its_needs_are_redone():
    run = Driver(task("first"), task("late", "first", delay=60))
    run.succeed("first")
    run.cancel()
    assert run.state.ending == "cancelled"
    run.retry()
    assert run["late"].phase == "delayed"
    run.wait_until_due()
    run.fail("late")
    run.retry()
    run.fail("late")
    run.retry("first")
    run.succeed("first")
    assert run["late"].phase == "delayed"


@pytest.mark.parametrize("waits", [{}, {"locks": ("db",)}, {"delay": 99}, {"approval": "Go?"}])
def test_a_timeout_fails_the_task_that_waits_and_spares_cleanups_and_neighbours(waits):
    steps = [STEPS[0], task("b", "a", **waits), STEPS[2]]
    run = Driver(nested("host", steps, timeout=30), task("other"))
    run.succeed("host/a")
    fail_over(run)
    run.wait_until_due()
    assert str(run["host/b"].error) == "its sub-workflow timed out after 30s"
    assert run.offered == ["host/undo", "other"]
    assert run.scheduler.assignment(run["host/undo"]).deadline is None
    run.succeed("host/undo", "other")
    assert (run["host"].error.kind, run.state.ending) == ("timeout", "failed")


def test_a_task_is_given_the_nearest_deadline_and_is_not_retried_after_it():
    inner = nested("inner", [task("a", retry=TWICE)], timeout=50, retry=TWICE)
    run = Driver(nested("outer", [inner], timeout=30))
    assert run.scheduler.assignment(run["outer/inner/a"]).deadline == 130
    run.start("outer/inner/a")
    run.wait_until_due()
    run.fail("outer/inner/a")
    assert run.state.ending == "failed"


def test_a_retry_starts_afresh_after_the_cleanups_and_does_not_halt_the_run():
    roll = nested("roll", STEPS, for_each=2, serial=1, retry=TWICE, timeout=30, locks=("lb",))
    run = Driver(roll, on_failure="fail_fast")
    grant(run, "roll[0]")
    run.succeed("roll[0]/a")
    run.fail("roll[0]/b")
    assert not run.commands.failures
    run.succeed("roll[0]/undo")
    assert run.commands.releases == [run["roll[0]"].index]
    fail_over(run)
    run.wait_until_due()
    grant(run, "roll[0]")
    assert run.scheduler.assignment(run["roll[0]/a"]).deadline == 135
    run.succeed("roll[0]/a", "roll[0]/b")
    grant(run, "roll[1]")
    run.succeed("roll[1]/a", "roll[1]/b")
    assert (run.state.ending, run["roll[0]"].attempts) == ("succeeded", 2)
    assert (run.state.total, run.state.counts["succeeded"], run.state.counts["failed"]) == (9, 7, 0)


def test_the_last_attempt_fails_the_run_and_a_retry_of_that_has_them_all_again():
    run = Driver(nested("host", [task("a")], retry=TWICE))
    for _ in range(2):
        run.fail("host/a")
        run.wait_until_due()
        run.fail("host/a")
        assert run.state.ending == "failed"
        run.retry()


@pytest.mark.parametrize("ending", ["final", "lost"])
def test_what_must_not_be_repeated_ends_the_retries(ending):
    run = Driver(nested("host", [task("a", on_worker_lost="fail")], retry=TWICE))
    run.fail("host/a", ending=ending)
    assert run.state.ending == "failed"


@pytest.mark.parametrize("has_begun_again", [False, True])
def test_a_cancel_between_attempts_still_rolls_back(has_begun_again):
    run = Driver(nested("host", [task("a")], retry=TWICE), task("undo", "host", when="incomplete"))
    run.fail("host/a")
    if has_begun_again:
        run.wait_until_due()
    run.cancel()
    assert run.offered == ["undo"]
