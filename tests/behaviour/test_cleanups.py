"""When cleanups run, for which items, and what they are told."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from dagexec import Retry
from tests.behaviour.stage import in_one_mode, on, statuses, values
from tests.behaviour.tasks import broken, echo, step, until_told
from tests.behaviour.tasks.cleanups import downgrade, report, spawn_a_wrong_undoes, upgrade

HOSTS = [f"host{number:02}" for number in range(40)]
SHOW_VARIABLES = 'echo "[\\"$DAGEXEC_WORKFLOW\\", \\"$DAGEXEC_RUN_STATUS\\"]" > "$DAGEXEC_OUTPUT"'


def positions(calls, fan_out):
    """The numbers of the items of a fan-out, in the order in which they were called."""
    return [int(it[len(fan_out) + 1 : -1]) for it in calls if it.startswith(f"{fan_out}[")]


@pytest.mark.parametrize(
    ("hosts", "rollback_items"),
    [(HOSTS, "roll"), (HOSTS, HOSTS), ("hosts", "hosts")],
    ids=["paired", "same list", "same task"],
)
def test_a_rollback_is_for_exactly_the_hosts_that_began(stage, hosts, rollback_items):
    flow = stage.flow(on_failure="fail_fast")
    flow.add("hosts", echo, args={"value": HOSTS})
    flow.add("roll", upgrade, for_each=hosts, concurrency=5, args={"bad": HOSTS[8]})
    flow.add("rollback", downgrade, for_each=rollback_items, needs="roll", when="incomplete")

    result = stage.run(
        flow, on_event=lambda it: it.kind == "failed" and stage.trace.mark("noticed")
    )

    began = sorted(positions(stage.trace.calls, "roll"))
    assert set(range(9)) <= set(began) <= set(range(13))
    assert sorted(stage.trace.of_kind("downgraded")) == [HOSTS[number] for number in began]
    assert [result[f"rollback[{number}]"].status for number in range(40)] == [
        "succeeded" if number in began else "skipped" for number in range(40)
    ]
    assert result["rollback"].value == [it if n in began else None for n, it in enumerate(HOSTS)]
    assert (result.status, result["rollback"].status) == ("failed", "succeeded")


@in_one_mode
def test_a_rollback_knows_its_list_however_that_is_written(stage):
    hosts = [{"name": name, "port": 22} for name in "abc"]
    lists = {"reversed": hosts[::-1], "keys": [dict(reversed(it.items())) for it in hosts]}
    flow = stage.flow(on_failure="fail_fast")
    flow.add("roll", broken, for_each=hosts, concurrency=1)
    for name, items in lists.items():
        flow.add(name, downgrade, for_each=items, needs="roll", when="incomplete")

    result = stage.run(flow)

    assert result["reversed"].value == [None, None, hosts[0]]
    assert result["keys"].value == [hosts[0], None, None]


@pytest.mark.parametrize("hosts", [HOSTS[:3], "hosts"], ids=["same list", "same task"])
def test_a_rollback_may_go_over_the_list_at_the_head_of_a_pipeline(stage, hosts):
    flow = stage.flow(on_failure="fail_fast")
    flow.add("hosts", echo, args={"value": HOSTS[:3]})
    flow.add("drain", step, for_each=hosts)
    flow.add("ready", step, needs="drain")
    flow.add("roll", broken, for_each="drain", needs="ready", concurrency=1)
    flow.add("rollback", downgrade, for_each=hosts, needs="roll", when="incomplete")

    assert stage.run(flow)["rollback"].value == [HOSTS[0], None, None]


def test_a_cancelled_rollout_is_rolled_back_where_it_began(stage):
    flow = stage.flow()
    flow.add("roll", until_told, for_each=HOSTS[:6], concurrency=2)
    flow.add("rollback", downgrade, for_each="roll", when="incomplete")
    flow.add("report", report, needs="rollback")

    result = stage.run(flow, cancel=stage.cancel_at("start roll[0]", "start roll[1]"))

    assert sorted(stage.trace.of_kind("downgraded")) == HOSTS[:2]
    assert (result.status, result["report"].value) == ("cancelled", ["cancelled", []])


def test_a_rollout_that_succeeded_or_never_began_is_not_rolled_back(stage):
    flow = stage.flow()
    flow.add("build", broken)
    flow.add("good", step, for_each=[1, 2])
    flow.add("tolerated", step, for_each=[1, 2], args={"fails_on": [2]}, allow_failure=1)
    flow.add("blocked", step, for_each=[1, 2], needs="build")
    for name in ("good", "tolerated", "blocked"):
        flow.add(f"undo {name}", downgrade, for_each=name, when="incomplete")
        flow.add(f"redo {name}", downgrade, for_each=[1, 2], needs=name, when="incomplete")

    result = stage.run(flow)

    assert stage.trace.of_kind("downgraded") == []
    assert {it.status for name, it in result.items() if "do " in name} == {"skipped"}


def test_a_bad_build_with_retries_takes_down_no_more_hosts_than_the_concurrency(stage):
    flow = stage.flow(on_failure="fail_fast")
    flow.add("roll", broken, for_each=HOSTS, concurrency=5, retry=Retry.fixed(2, delay=0.2))
    flow.add("rollback", downgrade, for_each="roll", when="incomplete")

    stage.run(flow)

    began = sorted(set(positions(stage.trace.calls, "roll")))
    assert 1 <= len(began) <= 5
    assert sorted(stage.trace.of_kind("downgraded")) == [HOSTS[number] for number in began]


@in_one_mode
def test_an_item_that_waits_to_retry_keeps_its_place(stage):
    flow = stage.flow()
    keys = {"args": {"fails": 1}, "retry": Retry.fixed(2, delay=0.05)}
    flow.add("roll", step, for_each=range(3), concurrency=1, **keys)

    assert stage.run(flow).ok
    assert positions(stage.trace.calls, "roll") == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("policy", ["continue", "fail_fast"])
def test_the_steps_after_a_rollback_run_only_if_it_ran_and_succeeded(stage, policy):
    flow = stage.flow(on_failure=policy)
    flow.add("good", step)
    flow.add("bad", broken, needs="good")
    for name, call, watched, when in [
        ("unneeded", step, "good", "failure"),
        ("rollback", step, "bad", "incomplete"),
        ("botched", broken, "bad", "failure"),
    ]:
        flow.add(name, call, needs=watched, when=when)
        flow.add(f"{name} 2", echo, needs=name, args={"value": 2})
        flow.add(f"{name} 3", echo, needs=f"{name} 2", inputs={"value": ["good", f"{name} 2"]})
    flow.add("both", step, needs=["unneeded", "rollback"])
    flow.add("ordinary", step, needs=["bad", "rollback"])

    result = stage.run(flow)

    ran = {name for name, status in statuses(result).items() if status != "skipped"}
    assert ran == {"good", "bad", "rollback", "rollback 2", "rollback 3", "botched"}
    assert (result.status, result["rollback 3"].value) == ("failed", [None, 2])
    assert result["botched 3"].skipped_because == "botched"


def test_a_good_deploy_skips_the_steps_of_its_rollback_and_succeeds(stage):
    flow = stage.flow().then("deploy", step).then("rollback", step, when="incomplete")
    flow.then("restore", step).add("announce", step, needs=["deploy", "restore"])

    result = stage.run(flow)

    assert stage.trace.calls == ["deploy", "announce"]
    assert (result.status, result["restore"].status) == ("succeeded", "skipped")


@contextmanager
def held_by_another_run(stage, lock):
    holder = stage.flow().then("holder", step, locks=lock, args={"until": ["let go"]})
    with ThreadPoolExecutor() as pool:
        holding = pool.submit(stage.run, holder)
        try:
            stage.trace.wait_for("start holder")
            yield
        finally:
            stage.trace.mark("let go")
        assert holding.result().ok


def with_alert(flow, **load):
    flow.then("load", step, **load).then("alert", report, when="failure")
    flow.add("rollback", step, needs="load", when="incomplete")
    return flow


def assert_only_the_alert_ran(result):
    assert statuses(result) == {"load": "cancelled", "alert": "succeeded", "rollback": "skipped"}
    assert (result.status, result["alert"].value) == ("timed_out", ["timed_out", []])


def test_an_alert_runs_if_the_run_times_out_in_line_for_a_lock(stage):
    with held_by_another_run(stage, "db"):
        result = stage.run(with_alert(stage.flow(timeout=0.3), locks="db"))

    assert_only_the_alert_ran(result)


@on("fleet")
@pytest.mark.parametrize("limit", ["timeout", "stall_timeout"])
def test_an_alert_runs_if_no_worker_comes_in_time(stage, limit):
    assert_only_the_alert_ran(stage.run(with_alert(stage.flow(**{limit: 0.3}), queue="gpu")))


@in_one_mode
def test_not_even_an_alert_runs_without_the_locks_of_its_run(stage):
    with held_by_another_run(stage, "db"):
        result = stage.run(with_alert(stage.flow(timeout=0.3, locks="db")))

    assert (result.status, set(statuses(result).values())) == ("timed_out", {"cancelled"})


@pytest.mark.parametrize(
    ("keys", "status", "failures"),
    [
        ({}, "succeeded", []),
        ({"args": {"fails_on": [2]}}, "failed", ["load", "load[1]"]),
        ({"args": {"fails_on": [2]}, "allow_failure": 1}, "succeeded", ["load[1]"]),
    ],
    ids=["succeeded", "failed", "tolerated"],
)
def test_a_cleanup_is_told_how_the_run_would_end_and_which_items_failed(
    stage, keys, status, failures
):
    flow = stage.flow().then("first", report).then("load", step, for_each=[1, 2, 3], **keys)
    flow.add("tidy", report, needs="load", when="always")

    result = stage.run(flow)

    assert (result["first"].value, result["tidy"].value) == (["running", []], [status, failures])
    assert result.status == status


@in_one_mode
def test_commands_are_told_the_same_and_the_name_of_the_workflow(stage):
    flow = stage.flow().then("first", run=SHOW_VARIABLES).then("load", run="false", for_each=[1])
    flow.add("tidy", run=SHOW_VARIABLES, needs="load", when="always")
    flow.add("alert", run='cp "$DAGEXEC_FAILURES" "$DAGEXEC_OUTPUT"', needs="load", when="failure")

    result = stage.run(flow)

    assert (result["first"].value, result["tidy"].value) == (
        [stage.name, "running"],
        [stage.name, "failed"],
    )
    assert sorted(result["alert"].value) == ["load", "load[0]"]


def test_only_keeps_the_cleanups_of_what_runs(stage):
    flow = stage.flow().then("build", step).then("deploy", broken).then("smoke", step)
    flow.add("rollback", step, needs=["deploy", "smoke"], when="incomplete")
    flow.add("restore", step, needs="rollback")
    flow.add("docs", step)
    flow.add("tidy docs", step, needs="docs", when="always")

    result = stage.run(flow, only=["deploy"])

    assert stage.trace.calls == list(result) == ["build", "deploy", "rollback", "restore"]


@in_one_mode
def test_a_kept_cleanup_gets_null_for_a_task_that_only_drops(stage):
    flow = stage.flow().then("create", run="echo vm", value="stdout").then("test", step)
    inputs = {"made": ["create", "test"], "score": "test.score"}
    show = 'echo "$DAGEXEC_INPUT_MADE $DAGEXEC_INPUT_SCORE"'
    flow.add("lint", step)
    unlinted = 'tasks.lint.status != "succeeded"'
    flow.add("destroy", run=show, inputs=inputs, when="always", value="stdout", only_if=unlinted)

    result = stage.run(flow, only=["create"]).raise_for_status()

    assert (result["test"].status, result["destroy"].value) == ("skipped", '["vm",null] null')


@in_one_mode
def test_a_cleanup_that_is_kept_for_what_it_undoes_runs_after_that(stage):
    flow = stage.flow().then("setup", step, args={"seconds": 0.1}).then("test", step)
    flow.then("teardown", step, when="always", undoes="setup")

    assert list(values(stage.run(flow, only=["setup"]))) == ["setup", "teardown"]
    assert stage.trace.in_order("end setup", "start teardown")


@in_one_mode
def test_a_spawned_cleanup_may_undo_only_what_it_waits_for(stage):
    result = stage.run(stage.flow().then("parent", spawn_a_wrong_undoes))

    assert "tasks.tidy.undoes: it does not wait for 'other'" in result["parent"].error.message
    assert stage.trace.calls == []
