"""`why`, `locks` and `workers`."""

import json
import os
import re
import subprocess
from contextlib import suppress

from dagexec import Retry, Workflow
from dagexec.testing.waiting import wait_until
from tests.launcher import dagexec_command
from tests.locks.conftest import only_on


def dagexec(*arguments, env=None) -> str:
    command = dagexec_command(*arguments)
    env = {**os.environ, "COLUMNS": "200", **(env or {})}
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def newest_run(stage, name):
    (info,) = wait_until(lambda: stage.client.runs(name=name, limit=1))
    return stage.client.get(info.id)


def assert_reasons(run, expected):
    """Once the run has come to rest, each task's reason matches its pattern."""

    def mismatches():
        reasons = run.why()
        return {
            task: reasons.get(task)
            for task in reasons.keys() | expected.keys()
            if not re.fullmatch(expected.get(task, ""), reasons.get(task, ""))
        }

    with suppress(TimeoutError):
        wait_until(lambda: not mismatches(), timeout=30)
    assert mismatches() == {}


@only_on("local", "fleet")
def test_why_names_what_each_task_waits_for(stage):
    stage.holder("owner", locks=["db"], pools={"api": 1}, uses=["api"])
    owner = newest_run(stage, "owner").id
    flow = Workflow("stuck", concurrency=1, pools={"api": 1})
    stage.add(flow, "quick", 0, priority=3)
    stage.add(flow, "flaky", 0, "raise", priority=2, retry=Retry.fixed(2, "1h"))
    stage.add(flow, "busy", priority=1)
    stage.add(flow, "load", for_each=range(2), concurrency=1)
    stage.add(flow, "first", locks=["db/1"])
    stage.add(flow, "second", locks=["db/1"])
    stage.add(flow, "pooled", uses=["api"])
    stage.add(flow, "dependant", needs=["busy", "quick"])
    stage.add(flow, "next_wave", needs=["quick"])
    started = stage.start(flow)
    try:
        held = f"held by run {owner} task owner"
        assert_reasons(
            newest_run(stage, "stuck"),
            {
                "flaky": r"waits (59m.*|1h) more to retry, after: RuntimeError: it broke",
                "busy": r"running on \S+ for \S+",
                "load": "waits for 2 of its items",
                r"load[0]": "waits for the run's concurrency cap of 1",
                r"load[1]": "waits for its fan-out's concurrency of 1",
                "first": f"waits for lock db, {held}",
                "second": "waits for lock db/1, behind run .* task first",
                "pooled": f"waits for pool api, {held}",
                "dependant": "waits for prerequisite busy",
                "next_wave": "waits at the wave barrier: it is in wave 2, the run in 1",
            },
        )
    finally:
        started.cancelled.set()
    assert started.result().status == "cancelled"
    assert newest_run(stage, "stuck").why() == {}


def test_why_names_an_unserved_queue_and_a_missing_coordinator(fleet, own_stage):
    run = fleet.client.submit(own_stage.single("train", queue="gpu"))
    unserved = "waits for a worker: none serves queue 'gpu'"
    assert run.why() == {"train": f"{unserved}; no coordinator has its run (dagexec coordinator)"}
    fleet.start_coordinator()
    assert_reasons(run, {"train": unserved})


@only_on("fleet")
def test_the_commands_list_holders_waiters_and_busy_slots(stage, shared_fleet):
    env = shared_fleet.env
    stage.holder("reader", shared_locks=["db"], pools={"api": 3}, uses={"api": 2})
    stage.waiter("writer", locks=["db"])
    stage.waiter("another", locks=["db"])
    reader = newest_run(stage, "reader").id
    reason = f"waits for lock db, held by run {reader} task reader, with 1 more ahead of it"

    tickets = json.loads(dagexec("locks", "--json", env=env))["tickets"]
    assert [(it["task"], it["state"]) for it in tickets] == [
        ("reader", "held"),
        ("writer", "waiting"),
        ("another", "waiting"),
    ]
    assert (tickets[0]["shared_locks"], tickets[0]["uses"]) == (["db"], {"api": 2})
    assert tickets[2]["why"] == reason
    assert "db (shared), 2 of pool api" in dagexec("locks", env=env)
    assert reason in dagexec("why", "last", "another", env=env)

    listing = json.loads(dagexec("workers", "--json", env=env))
    (worker,) = listing["workers"]
    assert (worker["busy"], worker["slots"], worker["label"]) == (1, 4, "v1")
    assert sorted(it["service"] for it in listing["coordinators"]) == [False, False, False, True]
