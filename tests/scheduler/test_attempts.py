"""Retries of a task, and reruns after a lost worker."""

import pytest

from dagexec.errors import IllegalTransition
from dagexec.model import events
from dagexec.model.policies import Retry
from dagexec.scheduler.assignments import ALONE
from dagexec.scheduler.backoff import retry_delay
from tests.scheduler.driver import Driver, task


@pytest.mark.parametrize(("failures", "ceiling"), [(1, 2), (2, 4), (4, 16), (5, 30), (10_000, 30)])
def test_exponential_waits_spread_over_all_below_their_ceiling(failures, ceiling):
    retry = Retry.exponential(20_000, delay=2, max_delay=30)
    waits = [retry_delay(retry, failures, str(seed)) for seed in range(300)]
    assert 0 <= min(waits) < 0.05 * ceiling
    assert 0.95 * ceiling < max(waits) < ceiling


def test_fixed_waits_are_exact_and_none_follows_the_last_attempt():
    waits = [retry_delay(Retry.fixed(3, 2), failures, "") for failures in (1, 2, 3)]
    assert waits == [2, 2, None]


def test_a_task_can_fail_10_000_times():
    run = Driver(task("a", retry=Retry.exponential(10_000)))
    for _ in range(9_999):
        run.fail("a")
        run.wait_until_due()
    run.fail("a")
    assert (run["a"].attempts, run.state.ending) == (10_000, "failed")


def test_a_retry_does_not_come_early():
    run = Driver(task("a", retry=Retry.fixed(2, 5)))
    run.fail("a")
    run.now += 4.9
    run.send(events.Tick())
    assert (run.offered, run.scheduler.next_due) == ([], 105)


def test_a_final_failure_is_not_retried():
    run = Driver(task("a", retry=Retry.fixed(5)))
    run.fail("a", ending="final")
    assert run.state.ending == "failed"


def test_an_item_that_waits_to_retry_keeps_its_place():
    run = Driver(task("load", for_each=2, concurrency=1, retry=Retry.fixed(2)))
    run.fail("load[0]")
    assert run.offered == []
    run.wait_until_due()
    run.fail("load[0]")
    assert run.offered == ["load[1]"]


@pytest.mark.parametrize(("policy", "attempts"), [("rerun", 4), ("fail", 1)])
def test_lost_workers_rerun_a_task_only_so_often(policy, attempts):
    run = Driver(task("a", on_worker_lost=policy, retry=Retry.fixed(9)))
    while run.offered:
        run.start("a")
        run.send(events.Lost("a"))
    assert (run["a"].attempts, run["a"].error.kind) == (attempts, "worker_lost")


def test_the_tasks_of_a_lost_batch_rerun_singly_and_uncharged():
    run = Driver(task("a"), task("b"))
    run.start("a", "b")
    run.send(events.Lost("a"))
    assert [run.scheduler.assignment(node).kind for node in run.commands.offers] == [ALONE, ALONE]
    while "b" in run.offered:
        run.start("b")
        run.send(events.Lost("b"))
    assert run["b"].attempts == 5


def test_an_assignment_that_is_given_back_was_no_attempt():
    run = Driver(task("a"), task("b"))
    run.start("a", "b")
    run.send(events.Lost("a"))
    run.start("b")
    run.send(events.Reported("b", [], returned=[run["b"].index]))
    assert (run["b"].phase, run["b"].attempts) == ("offered", 1)
    assert run["b"].error.kind == "worker_lost"


def test_an_item_that_is_given_back_is_not_overtaken():
    run = Driver(task("a"), task("load", for_each=2, concurrency=1))
    run.start("a", "load[0]")
    run.send(events.Reported("a", [], returned=[run["load[0]"].index]))
    assert run.offered == ["load[0]"]


@pytest.mark.parametrize(
    "event",
    [
        events.Claimed("lane", "worker", [0]),
        events.Claimed("lane", "worker", [1]),
        events.Claimed("lane", "worker", [2]),
        events.Reported("done", [events.Outcome(0, 1, 1.0, 1.0)]),
        events.Reported("busy", [events.Outcome(1, 2, 1.0, 1.0)]),
        events.Reported("busy", [], returned=[2]),
    ],
    ids=["settled", "running", "waiting", "repeated", "another attempt", "never claimed"],
)
def test_an_event_that_does_not_fit_is_an_error(event):
    run = Driver(task("done"), task("busy"), task("later", "busy"))
    run.succeed("done")
    run.start("busy")
    with pytest.raises(IllegalTransition):
        run.send(event)
