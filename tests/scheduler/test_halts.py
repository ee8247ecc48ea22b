"""Fail-fast, cancel and the run's timeout, and the cleanups that outlive them."""

import pytest

from dagexec.model import events
from dagexec.model.events import WHOLE_RUN
from dagexec.model.policies import Retry
from dagexec.scheduler.scheduler import Scheduler
from dagexec.scheduler.state import initial_state
from tests.scheduler.driver import Driver, no_values, task
from tests.scheduler.workflows import graph_of


def with_cleanups(**settings):
    return Driver(
        task("work"),
        task("next", "work"),
        task("always", "next", when="always"),
        task("undo", "next", when="failure"),
        task("after", "always", "undo"),
        **settings,
    )


def test_a_rollback_that_is_not_needed_blocks_nothing():
    run = with_cleanups()
    run.succeed("work", "next", "always", "after")
    assert (run.having("skipped"), run.state.ending) == (["undo"], "succeeded")


def test_a_failure_passes_through_cleanups_that_succeed():
    run = with_cleanups()
    run.fail("work")
    run.succeed("always", "undo")
    assert (run["after"].blocked_by, run.state.ending) == ("work", "failed")


def test_a_cancel_before_any_start_runs_no_cleanup():
    run = with_cleanups()
    run.cancel()
    assert (run.state.counts["cancelled"], run.state.ending) == (5, "cancelled")


def test_a_cancel_between_tasks_needs_no_rollback():
    run = with_cleanups()
    run.succeed("work")
    run.cancel()
    assert run.offered == ["always"]


def test_a_task_stopped_while_running_needs_the_rollback_until_the_cancel_is_forced():
    run = with_cleanups()
    run.start("work")
    run.cancel()
    run.succeed("work", ending="stopped")
    run.cancel()
    assert (run.offered, run.state.stop_level) == (["always", "undo"], 1)
    run.cancel(force=True)
    assert (run.state.counts["cancelled"], run.state.ending) == (5, "cancelled")


def test_the_timeout_ends_a_run_after_its_cleanups():
    run = with_cleanups(timeout=30.0)
    run.succeed("work")
    assert run.scheduler.next_due == 130
    run.wait_until_due()
    run.succeed("always", "undo")
    assert run.state.ending == "timed_out"


def test_a_timeout_before_any_start_runs_only_the_alerts():
    run = with_cleanups(timeout=30.0)
    run.wait_until_due()
    assert run.offered == ["undo"]
    assert run.scheduler.assignment(run["undo"]).outlook == "timed_out"


def test_no_alert_runs_without_the_runs_own_locks():
    run = with_cleanups(timeout=30.0, locks=("deploy",))
    run.wait_until_due()
    assert (run.state.counts["cancelled"], run.state.ending) == (5, "timed_out")


def test_a_run_that_ends_in_its_first_step_asks_for_no_locks():
    scheduler = Scheduler(initial_state(graph_of([task("a")], locks=("deploy",)), no_values))
    scheduler.handle(1.0, events.Begun())
    scheduler.handle(1.0, events.StopRequested("cancelled"))
    assert (scheduler.state.ending, scheduler.take_commands().lock_requests) == ("cancelled", [])


def test_fail_fast_lets_running_tasks_end_but_starts_and_retries_nothing():
    run = Driver(
        task("bad"),
        task("busy"),
        task("flaky", retry=Retry.fixed(3)),
        task("idle"),
        task("undo", "bad", when="failure", retry=Retry.fixed(2)),
        on_failure="fail_fast",
    )
    run.start("busy")
    run.fail("flaky", "bad", "undo")
    run.wait_until_due()
    run.succeed("busy", "undo")
    assert (run.having("failed"), run.having("skipped")) == (["bad", "flaky"], ["idle"])
    assert (run["flaky"].attempts, run.state.ending) == (1, "failed")


def test_a_failure_reaches_the_rollback_through_a_paired_fan_out_that_never_expands():
    run = Driver(
        task("fetch", for_each=1),
        task("parse", for_each="fetch"),
        task("undo", "parse", when="failure"),
        mode="waves",
        on_failure="fail_fast",
    )
    run.fail("fetch[0]")
    assert (run["parse"].blocked_by, run.offered) == ("fetch", ["undo"])


def test_a_run_cancelled_while_it_waits_for_its_locks_ends_at_once():
    run = with_cleanups(locks=("deploy",))
    assert run.offered == []
    run.cancel()
    assert run.state.ending == "cancelled"


def test_a_run_that_lost_its_locks_asks_for_nothing_and_then_uses_its_new_fence():
    run = Driver(task("plain"), task("locked", locks=("db",)), locks=("deploy",))
    run.send(events.Granted(WHOLE_RUN, 7))
    run.send(events.Lapsed(WHOLE_RUN))
    assert run.commands.offers == run.commands.lock_requests == []
    run.send(events.Granted(WHOLE_RUN, 9))
    assert [run.scheduler.assignment(node).fence for node in run.commands.offers] == [9]
    assert [request.name for request in run.commands.lock_requests] == ["locked"]


def test_a_cancel_between_two_steps_rolls_back_what_is_half_done_and_not_what_never_began():
    run = Driver(
        task("deploy"),
        task("smoke", "deploy"),
        task("migrate", "smoke"),
        task("roll back", "deploy", "smoke", when="incomplete", for_each=1),
        task("restore", "migrate", when="incomplete"),
    )
    run.succeed("deploy")
    run.cancel()
    assert (run.offered, run["restore"].phase) == (["roll back[0]"], "skipped")


def test_a_further_step_runs_only_after_its_cleanup_has_succeeded():
    def after(deploy, rollback=None):
        run = Driver(
            task("deploy"),
            task("rollback", "deploy", when="incomplete"),
            task("restore", "rollback"),
            on_failure="fail_fast",
        )
        deploy(run, "deploy")
        if rollback:
            rollback(run, "rollback")
        return run["restore"].phase

    assert after(Driver.succeed) == after(Driver.fail, Driver.fail) == "skipped"
    assert after(Driver.fail, Driver.succeed) == "offered"


@pytest.mark.parametrize("items", ["roll", 4], ids=["over the fan-out", "over the same list"])
def test_a_rollback_has_the_items_that_began(items):
    run = Driver(
        task("roll", for_each=4, concurrency=1),
        task("rollback", *["roll"] * (items != "roll"), for_each=items, when="incomplete"),
        on_failure="fail_fast",
    )
    run.succeed("roll[0]", value=b'"deployed"')
    run.fail("roll[1]")
    assert run.offered == ["rollback[0]", "rollback[1]"]
    given = [run.scheduler.assignment(run[name]).args for name in run.offered]
    assert given == [{"item": b"0"}, {"item": b"1"}]


def test_a_fan_out_that_no_worker_could_run_has_not_begun():
    run = Driver(task("roll", for_each=1), task("rollback", "roll", when="incomplete"))
    run.fail("roll[0]", ending="unable")
    assert run["rollback"].phase == "skipped"


def test_a_task_of_a_lost_batch_may_have_begun():
    run = Driver(task("a"), task("b"), task("rollback", "b", when="incomplete"))
    run.start("a", "b")
    run.send(events.Lost("a"))
    run.fail("b", ending="unable")
    assert run["rollback"].phase == "offered"


def test_an_alert_that_starts_first_calls_for_no_teardown():
    run = Driver(
        task("work"),
        task("alert", "work", when="failure"),
        task("teardown", "alert", when="always"),
        timeout=30.0,
    )
    run.wait_until_due()
    run.succeed("alert", spawned=[task("page")])
    run.succeed("alert/page")
    assert (run["teardown"].phase, run.state.ending) == ("cancelled", "timed_out")


def test_fail_fast_stops_a_spawned_fan_out_at_its_first_failure():
    run = Driver(task("plan"), on_failure="fail_fast")
    rollback = task("undo", for_each="roll", when="incomplete")
    run.succeed("plan", spawned=[task("roll", for_each=3, concurrency=1), rollback])
    run.fail("plan/roll[0]")
    assert (run.offered, run.state.halt_cause) == (["plan/undo[0]"], "plan/roll[0]")


@pytest.mark.parametrize(("allowed", "outlook"), [(False, "failed"), (1, "succeeded")])
def test_a_run_is_known_to_fail_before_the_item_that_spawned_the_failure_has_settled(
    allowed, outlook
):
    run = Driver(task("each", for_each=2, allow_failure=allowed))
    run.succeed("each[0]", spawned=[task("bad"), task("slow")])
    run.fail("each[0]/bad")
    assert run.state.outlook == outlook
