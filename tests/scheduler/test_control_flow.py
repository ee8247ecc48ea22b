"""Conditions, batches, rates and sub-workflows, where they meet halts, retries and restarts."""

import pytest
from msgspec.structs import replace

from dagexec.model import events, limits
from dagexec.model.policies import Poll, RatedPool
from dagexec.model.specs import Settings, SubWorkflow, Task, TaskSpec
from dagexec.scheduler import rules
from tests.scheduler.driver import Driver, task

POOLS = {"api": RatedPool(1, 1.0), "{item}": RatedPool(1, 1.0)}


def nested(task_id: str, body: list[Task], *needs: str, **options) -> Task:
    outer = task(task_id, *needs, workflow=SubWorkflow(Settings(pools=POOLS), body), **options)
    return replace(outer, spec=replace(outer.spec, call=None))


def grant(run: Driver, *task_ids: str) -> None:
    for name in task_ids:
        run.send(events.Granted(run[name].index, 1 + run[name].index))


def test_a_retry_wakes_the_held_sub_workflows_that_it_kept():
    run = Driver(nested("roll", [task("step")], for_each=2, concurrency=1))
    run.fail("roll[0]/step", "roll[1]/step")
    run.retry()
    run.succeed("roll[0]/step")
    assert run.offered == ["roll[1]/step"]


def test_a_retry_keeps_the_spawned_tasks_of_items_in_their_batches():
    run = Driver(task("roll", for_each=2, serial=1, allow_failure=True))
    run.fail("roll[0]")
    run.succeed("roll[1]", spawned=[task("check")])
    run.fail("roll[1]/check")
    run.retry()
    assert run.offered == ["roll[0]"]
    run.succeed("roll[0]")
    assert run.offered == ["roll[1]/check"]


def test_a_retry_leaves_alone_a_sub_workflow_that_succeeded_and_undid_its_own_setup():
    steps = [
        task("drain"),
        task("upgrade", "drain"),
        task("undrain", "upgrade", when="always", undoes=("drain",)),
    ]
    run = Driver(nested("roll", steps, for_each=2))
    run.succeed("roll[0]/drain", "roll[0]/upgrade", "roll[0]/undrain", "roll[1]/drain")
    run.fail("roll[1]/upgrade")
    run.succeed("roll[1]/undrain")
    run.retry()
    assert run.offered == ["roll[1]/drain"]


def test_a_retry_redoes_what_a_sub_workflow_that_succeeded_undid_outside_itself():
    run = Driver(task("setup"), nested("deploy", [task("work")], "setup"), task("other"))
    run.succeed("setup")
    run.succeed("deploy/work", spawned=[task("tidy", "setup", when="always", undoes=("setup",))])
    run.succeed("deploy/work/tidy")
    run.fail("other")
    run.retry()
    assert run.offered == ["setup", "other"]


def test_a_retry_keeps_the_skip_of_an_item_that_a_rollback_spared():
    run = Driver(task("roll", for_each=2), task("back", for_each="roll", when="incomplete"))
    run.succeed("roll[0]", ending="skipped")
    run.fail("roll[1]")
    run.succeed("back[1]")
    run.retry()
    assert run.offered == ["roll[1]"]


def test_a_sub_workflow_whose_cleanup_a_halt_kept_from_running_again_has_not_succeeded():
    steps = [task("work"), task("tidy", "work", when="always")]
    run = Driver(nested("deploy", steps, locks=("db",)))
    grant(run, "deploy")
    run.succeed("deploy/work")
    run.fail("deploy/tidy")
    run.retry()
    run.send(events.StopRequested("fail_fast"))
    assert run["deploy"].phase == "cancelled"


def test_an_alert_that_is_a_sub_workflow_runs_after_a_timeout_before_any_start():
    run = Driver(task("work"), nested("alert", [task("page")], "work", when="failure"))
    run.send(events.StopRequested("timed_out"))
    assert run.offered == ["alert/page"]


def test_a_sub_workflow_that_ends_as_it_asks_for_its_locks_again_leaves_no_request():
    run = Driver(nested("deploy", [task("work")], locks=("db",)), task("tidy", when="always"))
    grant(run, "deploy")
    run.succeed("deploy/work", ending="later", delay=60.0)
    run.send(events.Restarted())
    run.cancel()
    assert run["deploy"].phase == "cancelled"
    assert not run.commands.lock_requests


def test_tasks_that_wait_for_a_sub_workflows_lock_do_not_backlog_its_own(monkeypatch):
    monkeypatch.setattr(rules, "MOST_LOCK_REQUESTS", 1)
    holder = nested("deploy", [task("migrate", locks=("schema",))], locks=("db",))
    run = Driver(holder, task("report", locks=("db",)))
    grant(run, "deploy")
    assert run.having("locking") == ["deploy/migrate", "report"]


def test_a_task_whose_sub_workflow_lacks_its_locks_takes_no_turn_at_a_rate():
    call = {"uses": {"api": 1}}
    holder = nested("deploy", [task("call", priority=1, **call)], locks=("db",))
    run = Driver(holder, task("other", **call), pools=POOLS)
    grant(run, "deploy")
    run.send(events.Restarted())
    assert run.commands.offers == [run["other"]]


def test_a_rate_with_a_bad_name_fails_a_task_before_it_asks_for_its_locks():
    calls = Task("call", TaskSpec("jobs:work", locks=("db",), uses={"{item}": 1}), for_each=[b'""'])
    run = Driver(calls, pools=POOLS)
    assert run.having("failed") == ["call", "call[0]"]


@pytest.mark.parametrize("mode", ["eager", "waves"])
def test_a_failure_of_its_source_outweighs_a_paired_fan_outs_condition(mode):
    after = task("after", for_each="first", only_if="false")
    run = Driver(task("first", for_each=1), after, mode=mode)
    run.fail("first[0]")
    assert (run["after"].phase, run["after"].skip_reason) == ("skipped", None)


def test_a_fan_out_over_a_field_that_is_missing_says_so():
    run = Driver(task("find"), task("each", for_each="find", fields={"item": ["hosts"]}))
    run.succeed("find", value=b"[]")
    assert run["each"].error.message.startswith("for_each: its source's value has no field 'hosts'")


def test_polls_do_not_use_up_what_a_fan_outs_condition_may_cost(monkeypatch):
    monkeypatch.setattr(limits, "FREE_CONDITION_STEPS", 0)
    monkeypatch.setattr(limits, "FAN_OUT_CONDITION_STEPS", 20)
    run = Driver(task("wait", for_each=1, only_if="item == 0", poll=Poll(1.0)))
    for _ in range(30):
        run.succeed("wait[0]", ending="later")
        run.wait_until_due()
    assert run.offered == ["wait[0]"]
