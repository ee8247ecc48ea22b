"""A fleet as a queue that many people share."""

import os
import signal

import pytest

from dagexec import Client, UsageError, Workflow
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT
from tests.locks.conftest import SHORT_LEASE, TASKS
from tests.locks.stage import Stage, assert_in_turn
from tests.locks.tasks import count_to, hold, identity, nap


def test_queued_work_keeps_its_order_locks_and_submitters_over_a_full_restart(tmp_path):
    with (
        RedisServer(tmp_path / "redis") as redis,
        LocalFleet(redis.url, env=SHORT_LEASE, cwd=ROOT, logs=tmp_path / "logs") as fleet,
        Client(redis.url, namespace=fleet.namespace, user="ada") as ada,
    ):
        stage = Stage(tmp_path, ada)
        first = [fleet.start_coordinator(), fleet.start_worker(imports=TASKS)]
        runs = [ada.enqueue(hold, args=stage.args("running"), locks=["db"])]
        stage.wait_for_start("running")
        names = [f"job{number}" for number in range(12)]
        runs += [ada.enqueue(hold, args=stage.args(it, 0.01), locks=["db"]) for it in names]
        who = ada.enqueue(identity, locks=["db"])
        assert ada.size() == 14

        for process in first:
            os.killpg(process.pid, signal.SIGKILL)
        ada.close()
        fleet.store.close()
        redis.kill()
        redis.start()
        assert ada.size() == 14
        fleet.start_coordinator()
        fleet.start_worker(imports=TASKS)
        stage.let_go("running")

        assert all(run.wait(60).ok for run in runs)
        assert who.wait(60)["identity"].value[0] == "ada"
        assert stage.order() == ["running", *names, "running"]
        assert_in_turn(stage.spans())
        assert ada.size() == 0


def test_work_without_locks_starts_in_the_order_it_was_queued(fleet, own_stage):
    names = [f"job{number}" for number in range(20)]
    runs = [fleet.client.enqueue(hold, args=own_stage.args(name, 0)) for name in names]
    fleet.start_coordinator()
    fleet.start_worker(slots=1, imports=TASKS)
    assert all(run.wait(60).ok for run in runs)
    assert own_stage.order() == names


def test_a_small_run_does_not_wait_for_a_large_one(shared_fleet):
    flow = Workflow("large")
    flow.add("nap", nap, for_each=range(100_000))
    large = shared_fleet.client.submit(flow)
    try:
        wait_until(lambda: large.info().done, "the large run to be under way")
        small = shared_fleet.client.enqueue(count_to, args={"number": 3})
        assert small.wait(60)["count_to"].value == 3
        assert large.info().done < 50_000
    finally:
        large.cancel()
        wait_until(lambda: large.info().finished, "the large run to end")


def test_queueing_needs_a_fleet():
    with Client() as client, pytest.raises(UsageError, match="needs a fleet"):
        client.enqueue(count_to, args={"number": 1})
