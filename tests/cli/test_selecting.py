"""Finding runs, and acting on many at once."""

import os
import pty
import re
import signal
from datetime import date, timedelta

import pytest

from dagexec import Client, UsageError, Workflow
from dagexec.testing.waiting import wait_until
from tests.cli.user import until

LOAD = """
    name: load
    params: {region: eu, day: null}
    tasks:
      load: {run: 'test -e "ok-$DAGEXEC_PARAM_DAY"'}
"""


def days(listing):
    return [run["params"]["day"] for run in listing["runs"]]


def test_local_runs_are_told_apart_retried_and_deleted_together(user):
    user.write("load.yaml", LOAD)
    user.write("ok-mon")
    for day, status in (("mon", 0), ("tue", 1), ("wed", 1)):
        user.run(f"run load.yaml -p day={day}", status, env={"LOGNAME": "ada"})
    header, *rows = user.run("status --user ada --since 1h").stdout.splitlines()
    assert header.split()[-2:] == ["TIME", "PARAMS"]
    assert [row.split()[-2] for row in rows] == ["day=wed", "day=tue", "day=mon"]

    assert "say which runs to delete" in user.run("delete --force --yes", status=2).stderr
    assert "must not be blank" in user.run("delete --name ''", status=2).stderr
    assert "not both" in user.run("delete last --name load", status=2).stderr
    assert days(user.json("delete --name load --dry-run")) == ["mon", "tue", "wed"]

    user.write("ok-wed")
    done = user.json("retry --name load", status=1, env={"LOGNAME": "bob"})
    assert (days(done), list(done["errors"])) == (["tue", "wed"], [done["runs"][0]["run"]])
    shown = user.run(f"status {done['runs'][1]['run']}").stdout
    assert re.search(r"succeeded.*\nparams: .*day=wed\nstarted by ada .*\nretried by bob", shown)

    keyboard, terminal = pty.openpty()
    for answer, status, left in ((b"\n", 2, ["wed", "tue", "mon"]), (b"y\n", 0, ["tue"])):
        os.write(keyboard, answer)
        user.run("delete --status succeeded", status, stdin=terminal, stderr=terminal)
        assert days(user.json("status")) == left
    os.close(terminal)
    assert b"delete 2 runs? [y/N]" in os.read(keyboard, 4096)
    os.close(keyboard)


def test_a_fleets_runs_are_found_by_key_and_cancelled_together(fleet_user):
    fleet_user.write("hold.yaml", "{name: hold, params: {day: null}, tasks: {a: {run: sleep 99}}}")
    for day in ("mon", "tue"):
        fleet_user.run(f"submit hold.yaml -p day={day} --key hold/{day}")
    assert re.search(r"hold/tue +day=tue\n.*hold/mon", fleet_user.run("status --name hold").stdout)
    assert fleet_user.json("delete --name hold")["runs"] == []  # None has ended.
    assert days(fleet_user.json("cancel --name hold")) == ["mon", "tue"]
    for day in ("mon", "tue"):
        fleet_user.run(f"wait hold/{day}", status=130)
    report = fleet_user.json("status hold/mon")
    assert [it["action"] for it in report["actions"]] == ["started", "cancelled"]
    assert fleet_user.json("retry --name hold")["runs"] == []  # They were stopped on purpose.


def test_an_expired_run_says_how_it_ended(user):
    user.write("load.yaml", LOAD)
    run = user.json("run load.yaml -p day=mon", status=1)["run"]
    with Client() as client:
        store = client._service.store
        store.update(run, "failed", store.info(run).created - 8 * 86400, 1, 1)
        client.run(Workflow("later").then("a", run="true"))
    assert "failed (expired)" in user.run("status").stdout
    assert re.search(r"failed\..*only its summary.*\n.*day=mon", user.run(f"status {run}").stdout)
    assert "only its summary" in user.run(f"logs {run}", status=2).stderr
    assert user.json(f"wait {run}", status=1)["expired"]


def test_a_run_that_is_deleted_while_it_runs_gives_no_hints(user):
    user.write("hold.yaml", f"tasks: {{a: {{run: 'touch began; {until('never')}'}}}}")
    running = user.start("run hold.yaml")
    user.wait_for("began")
    running.send_signal(signal.SIGSTOP)
    with open(user.folder / "said", "w") as said:
        deleting = user.start("delete last --force", stderr=said)
    wait_until(lambda: "waiting for the tasks of run" in (user.folder / "said").read_text())
    running.send_signal(signal.SIGCONT)
    user.finish(deleting)
    printed = user.finish(running, 130).stdout
    assert ("has been deleted" in printed, "dagexec retry" in printed) == (True, False)


def test_the_duration_of_a_retried_run_leaves_out_the_time_before_the_retry():
    with Client() as client:
        run = client.get(client.run(Workflow().then("a", run="false")).id)
        first_end = run.info().finished
        info = run.retry().info()
    assert 0 < info.duration <= info.finished - first_end


def test_python_selects_by_typed_values_and_goes_on_past_a_failure(tmp_path):
    flow = Workflow("load", params={"day": None, "fast": True})
    flow.then("a", run=f"test -e {tmp_path}/fixed")
    with Client() as client:
        client.run(Workflow("load").then("other", run="false"))
        for day in (1, 2):
            client.run(flow, {"day": date(2025, 1, day)})
        (found,) = client.runs(params={"day": date(2025, 1, 2), "fast": True}, since="1h")
        assert (found.duration > 0, client.runs(until=timedelta(hours=1))) == (True, [])
        (tmp_path / "fixed").touch()
        assert client.retry("a", name="load", dry_run=True).ok
        assert len(client.runs(status="failed")) == 3
        done = client.retry("a", name="load")
        assert list(done.errors) == [done.runs[0].id]
        assert [it.status for it in client.runs()] == ["succeeded", "succeeded", "failed"]
        for wrong in ({}, {"name": None}, {"params": {}}, {"nmae": "load"}, {"since": "2025"}):
            with pytest.raises(UsageError):
                client.delete(**wrong)
        assert len(client.delete(status="succeeded").runs) == 2
        assert len(client.runs()) == 1
