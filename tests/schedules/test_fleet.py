"""Registered workflows on a fleet with a coordinator and a worker."""

import json
import shutil
from datetime import UTC, date, datetime
from textwrap import dedent
from unittest import mock

import pytest

from dagexec import Client, UsageError, Workflow
from dagexec.backends.fleet.worker.housekeeping import Housekeeper
from dagexec.storage.areas import RUNS
from dagexec.testing.waiting import wait_until
from tests.cli.user import User, until
from tests.schedules.jobs import describe, nightly, one_command


def ended(client, backfill):
    def look():
        known = client.workflow(backfill.workflow).backfills
        return next((it for it in known if it.id == backfill.id and not it.is_under_way), None)

    return wait_until(look, "the backfill to end")


def counts(backfill):
    return backfill.status, backfill.succeeded, backfill.failed, backfill.skipped


def test_a_schedule_starts_runs_that_know_their_time(client):
    command = 'echo "$DAGEXEC_SCHEDULED_FOR $DAGEXEC_PARAM_AT"'
    schedule = {"every": "1s", "timezone": "Asia/Kolkata", "param": "at"}
    client.register(one_command(command, params={"at": {"type": "datetime"}}, schedule=schedule))
    wait_until(lambda: client.workflow("job").last_success, "a scheduled run to succeed")
    run = client.runs(status="succeeded")[0]
    variable, param = client.get(run.id).logs().split()
    assert variable == param
    assert variable.endswith("+05:30")
    assert datetime.fromisoformat(variable).timestamp() == run.scheduled_for <= run.created
    by_hand = client.start("job", {"at": datetime(2026, 1, 1, tzinfo=UTC)})
    assert by_hand.wait().ok
    assert by_hand.logs() == " 2026-01-01T00:00:00+00:00\n"


def test_a_backfill_gives_functions_each_day_and_time(client):
    flow = nightly()
    flow.add("describe", describe)
    client.register(flow)
    backfill = client.backfill("job", date(2026, 3, 28), date(2026, 3, 30), concurrency=3)
    assert counts(ended(client, backfill)) == ("finished", 3, 0, 0)
    assert sorted(client.get(it.id).result()["describe"].value for it in client.runs()) == [
        ["datetime.date(2026, 3, 28)", "2026-03-28 02:30:00+01:00"],
        ["datetime.date(2026, 3, 29)", "2026-03-29 03:00:00+02:00"],
        ["datetime.date(2026, 3, 30)", "2026-03-30 02:30:00+02:00"],
    ]
    assert client.workflow("job").last_success is None  # Or it would hide an overdue workflow.


def test_a_backfill_runs_only_what_has_not_succeeded_even_once_the_runs_are_gone(client, tmp_path):
    client.register(nightly(f"test ! -e {tmp_path}/$DAGEXEC_PARAM_DAY"))
    bad_days = [tmp_path / "2026-03-02", tmp_path / "2026-03-04"]
    for file in bad_days:
        file.touch()
    days = "job", "2026-03-01", "2026-03-05"
    assert counts(ended(client, client.backfill(*days, concurrency=2))) == ("finished", 3, 2, 0)
    for file in bad_days:
        file.unlink()
    assert client.get(client.runs(status="failed")[0].id).retry().wait().ok
    client.delete(name="job")
    assert client.backfill(*days, dry_run=True).skipped == 4
    assert counts(ended(client, client.backfill(*days))) == ("finished", 1, 0, 4)
    assert len(client.runs()) == 1


def test_a_backfill_runs_so_many_at_a_time_and_can_be_cancelled(client, tmp_path):
    client.register(nightly(until(f"{tmp_path}/$DAGEXEC_PARAM_DAY")))
    backfill = client.backfill("job", "2026-03-01", "2026-03-31", concurrency=2)
    wait_until(lambda: len(client.runs(status="running")) == 2, "two runs")
    (tmp_path / "2026-03-02").touch()
    wait_until(lambda: len(client.runs()) == 3, "a third run")
    assert [it.id for it in client.cancel_backfill("job", backfill.id)] == [backfill.id]
    assert counts(ended(client, backfill)) == ("cancelled", 1, 2, 0)
    assert {it.params["day"][-1]: it.status for it in client.runs()} == {
        "1": "cancelled",
        "2": "succeeded",
        "3": "cancelled",
    }


def test_a_cached_command_is_not_reused_for_another_scheduled_time(client):
    flow = Workflow("job", schedule="30 2 * 3 *")
    flow.add("a", run=["printenv", "DAGEXEC_SCHEDULED_FOR"], value="stdout", cache={"files": []})
    client.register(flow)
    ended(client, client.backfill("job", "2026-03-01", "2026-03-02"))
    days = [client.get(it.id).result()["a"].value[:10] for it in client.runs()]
    assert days == ["2026-03-02", "2026-03-01"]


def test_params_given_at_the_start_reach_conditions_and_sub_workflows(client):
    text = """
    params: {env: {choices: [test, prod]}, day: {type: date}}
    schedule: {cron: "30 2 * 3 *", param: day}
    tasks:
      only-prod: {run: "true", only_if: 'params.env == "prod"'}
      each:
        for_each: {host: [a, b]}
        args: {target: "{params.env}/{params.day}/{item.host}"}
        workflow:
          params: {target: null}
          tasks:
            say: {run: 'echo "$DAGEXEC_PARAM_TARGET $DAGEXEC_SCHEDULED_FOR"', value: stdout}
    """
    client.register(Workflow.loads(dedent(text), "job.yaml"), {"env": "test"})
    result = client.start("job", {"env": "prod", "day": "2026-01-01"}).wait()
    assert result["only-prod"].status == "succeeded"
    assert result["each[1]/say"].value == "prod/2026-01-01/b "
    ended(client, client.backfill("job", "2026-03-01", "2026-03-01"))
    result = client.get("last").result()
    assert result["only-prod"].status == "skipped"
    assert result["each[0]/say"].value == "test/2026-03-01/a 2026-03-01T02:30:00+00:00"


def test_shipped_code_outlasts_runs_and_each_run_keeps_its_version(running_fleet, client, tmp_path):
    folder, go = tmp_path / "code", tmp_path / "go"
    store = running_fleet.store

    def sweep():
        """Return the snapshots that are left in storage, however young they are."""
        with mock.patch("dagexec.storage.sweeping._LONGEST_GRACE", -60):
            Housekeeper(store).sweep()
        return [it for it in store.storage().driver.folders(RUNS) if it.startswith("code-")]

    def register(text):
        folder.mkdir()
        (folder / "text").write_text(text)
        tasks = {"show": {"run": f"test -e {go} && cat text", "value": "stdout"}}
        (folder / "job.json").write_text(json.dumps({"ship": True, "tasks": tasks}))
        client.register(Workflow.load(folder / "job.json"))
        shutil.rmtree(folder)

    register("one")
    client.start("job").delete(force=True)
    old = client.start("job")
    assert old.wait().status == "failed"
    register("two")
    go.touch()
    new = client.start("job")
    client.unregister("job")
    assert not store.link.call("KEYS", store.link.key("snapshot", "?" * 32))
    assert len(sweep()) == 2
    assert (old.retry().wait()["show"].value, new.wait()["show"].value) == ("one", "two")
    assert (old.info().version, new.info().version) == (1, 2)
    old.delete()
    assert len(sweep()) == 1


def test_supersede_cancels_only_earlier_runs_that_wait_for_the_same_locks(
    running_fleet, client, tmp_path
):
    keys = {"params": {"env": "prod"}, "locks": "deploy/{params.env}"}
    flow = one_command(until(tmp_path / "go"), **keys)
    client.register(flow)
    holders = [client.start("job"), client.start("job", {"env": "test"})]
    wait_until(lambda: len(client.runs(status="running")) == 2, "the holders to run")
    spared = [client.start("job", {"env": "test"}), client.submit(one_command(name="x", **keys))]
    first, second = client.submit(flow), client.start("job")
    with Client(running_fleet.broker, namespace=running_fleet.namespace, user="lars") as other:
        modest = other._service.workflows.start("job", supersede=True, only_own=True)
    assert modest.superseded == ()
    third = client.start("job", key="k", supersede=True)
    assert set(third.superseded) == {first.id, second.id, modest.run}
    spared.append(client.start("job"))
    assert client.start("job", key="k", supersede=True).superseded == ()
    (tmp_path / "go").touch()
    assert all(run.wait().ok for run in [*holders, *spared, third])
    assert [it.wait().status for it in (first, second)] == ["cancelled"] * 2
    assert first.info().actions[-1].note == f"superseded by run {third.id}"
    with pytest.raises(UsageError, match="has no locks of its own"):
        client.submit(one_command(), supersede=True)


def test_the_commands(running_fleet, client, tmp_path):
    with User(tmp_path, running_fleet.env) as user:
        user.write(
            "job.yaml",
            """
            params: {day: {type: date}}
            schedule: {cron: "30 2 * 3 *", timezone: Europe/Berlin, param: day}
            notify: {to: ops, on: missed}
            locks: job
            tasks: {a: {run: "test $DAGEXEC_PARAM_DAY != 2026-03-02"}}
            """,
        )
        words = "At 02:30 every day in March (Europe/Berlin)\nnext: "
        assert words in user.run("check job.yaml").stdout
        plan = user.json("plan job.yaml")
        assert (plan["schedule"]["param"], plan["notify"][0]["on"]) == ("day", ["missed"])
        assert f"version 1\nschedule: {words}" in user.run("register job.yaml").stdout
        assert user.json("start job -p day=2026-03-09 --supersede --wait")["status"] == "succeeded"
        done = user.run("backfill job --from 2026-03-01 --to 2026-03-02 -j 2 --wait", status=1)
        assert done.stdout.endswith("finished; 1 succeeded, 1 failed\n")
        assert f"03-02 02:30 CET failed; see: dagexec status {client.runs()[0].id}" in done.stderr
        user.run("pause --workflow job")
        assert "paused by" in user.run("workflows").stdout
        described = user.run("workflows job").stdout
        assert "param day: date; required" in described
        assert "notifies ops (DAGEXEC_NOTIFY_OPS) on: missed" in described
