"""Attempts that share a worker's only slot, as processes die and others want that slot."""

import io
from collections import Counter

import pytest

from dagexec import Workflow
from dagexec.cli.summary import print_summary
from dagexec.service.plans import eager_saving
from dagexec.service.results import state_of
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.waiting import wait_until
from tests.behaviour.tasks import sharing
from tests.behaviour.trace import Trace
from tests.conftest import ROOT
from tests.faults.support import LEASE


def start_worker(fleet, *options):
    return fleet.start_worker(*options, slots=1, imports=["tests.behaviour.tasks.sharing"])


@pytest.fixture(scope="module")
def fleet(dagexec_redis):
    with LocalFleet(dagexec_redis, env={"DAGEXEC_LEASE": str(LEASE)}, cwd=ROOT) as fleet:
        fleet.start_coordinator()
        start_worker(fleet, "--max-tasks-per-slot", "100")
        yield fleet


def new_flow(folder, **keys):
    return Workflow("shared", params={"folder": str(folder), "mark": "go"}, **keys)


def test_a_crash_is_traced_to_its_task_through_smaller_and_smaller_groups(fleet, tmp_path):
    flow = new_flow(tmp_path)
    flow.add("each", sharing.crash_if, for_each=range(40), args={"crashes": 20}, per_slot=40)

    result = fleet.client.submit(flow).wait()

    assert [it.id for it in result.values() if not it.ok] == ["each", "each[20]"]
    assert result["each[20]"].error.kind == "worker_lost"
    assert 5 <= result["each[20]"].attempts <= 7


def test_a_shared_slot_makes_way_for_another_run(fleet, tmp_path):
    long = new_flow(tmp_path)
    long.add("each", sharing.slow_until, for_each=range(90), per_slot=2)
    run = fleet.client.submit(long)
    wait_until(lambda: Trace(tmp_path).calls, "the first start")

    fleet.client.enqueue(sharing.leave_mark, args={"folder": str(tmp_path), "mark": "go"})

    assert run.wait().raise_for_status()["each"].value.count(True) > 45


def test_a_shared_slot_makes_way_for_a_task_of_higher_priority(fleet, tmp_path):
    flow = new_flow(tmp_path, mode="eager")
    flow.add("each", sharing.slow_until, for_each=range(20), per_slot=3)
    flow.add("wait", sharing.is_ready, args={"item": 1}, poll="300ms", priority=1)
    flow.add("urgent", sharing.leave_mark, needs=["wait"], priority=1)

    assert any(fleet.client.submit(flow).wait().raise_for_status()["each"].value)


def test_a_runner_takes_no_more_tasks_than_its_worker_allows(fleet, tmp_path):
    flow = new_flow(tmp_path)
    flow.add("each", sharing.nap, for_each=range(250), args={"seconds": 0}, per_slot=60)

    pids = fleet.client.submit(flow).wait().raise_for_status()["each"].value

    assert max(Counter(pids).values()) == 100


@pytest.mark.parametrize("how", ["killed", "drained"])
def test_the_cap_is_freed_when_a_worker_goes(fleet, tmp_path, how):
    trace, flow = Trace(tmp_path), new_flow(tmp_path, concurrency=20)
    flow.add("each", sharing.hold_until, for_each=range(30), per_slot=50, queue=how)
    worker = start_worker(fleet, "-Q", how)
    run = fleet.client.submit(flow)
    wait_until(lambda: len(trace.calls) == 20, "the cap to be reached")
    wait_until(lambda: "cap of 20" in " ".join(run.why().values()), "why to name the cap")

    if how == "killed":
        worker.kill()
    else:
        worker.terminate()
        wait_until(lambda: any(it["draining"] for it in fleet.client.workers()), "the drain")
    trace.mark("go")
    worker.wait(60)
    assert len(trace.calls) == 20
    start_worker(fleet, "-Q", how)

    attempts = Counter(it.attempts for it in run.wait().raise_for_status().values() if "[" in it.id)
    assert attempts == ({2: 20, 1: 10} if how == "killed" else {1: 30})
    assert fleet.store.link.call("HGET", fleet.store.link.key("run", run.id), "extra") == b"0"


@pytest.mark.parametrize("keys", [{}, {"per_slot": 8}, {"concurrency": 1}], ids=str)
def test_per_slot_is_suggested_only_when_async_tasks_queue_for_slots(fleet, tmp_path, keys):
    flow, summary = new_flow(tmp_path), io.StringIO()
    flow.add("each", sharing.nap, for_each=range(8), args={"seconds": 0.2}, **keys)
    run = fleet.client.submit(flow)
    if not keys:
        wait_until(lambda: "per_slot would" in " ".join(run.why().values()), "the hint in why")

    print_summary(run.wait(), summary, 60, fleet.store)

    assert ("hint: each is async" in summary.getvalue()) == (not keys)


def test_the_hint_for_eager_mode_counts_a_shared_slot_once(fleet, tmp_path):
    flow = new_flow(tmp_path)
    flow.add("each", sharing.nap, for_each=range(8), args={"seconds": 0.05}, per_slot=8)
    flow.add("slow", sharing.nap, args={"item": 0, "seconds": 0.7})
    flow.add("after", sharing.nap, args={"item": 0, "seconds": 0.7}, needs=["each"])

    assert eager_saving(state_of(fleet.client.submit(flow).wait())) is None


def test_a_shared_slot_is_kept_full_while_its_own_run_waits_for_another(fleet, tmp_path):
    blocker, flow = new_flow(tmp_path / "other"), new_flow(tmp_path, priority=1)
    (tmp_path / "other").mkdir()
    blocker.add("block", sharing.hold_until, args={"item": 0}, queue="two")
    keys = {"for_each": range(8), "args": {"count": 8, "seconds": 0.3}, "per_slot": 2}
    keys["resources"] = {"memory": "1M"}
    flow.add("each", sharing.first_outlasts_the_rest, queue="two", timeout=30, **keys)
    fleet.start_worker("-Q", "two", slots=2, imports=["tests.behaviour.tasks.sharing"])
    blocking = fleet.client.submit(blocker)
    Trace(tmp_path / "other").wait_for("start 0")

    result = fleet.client.submit(flow).wait()

    Trace(tmp_path / "other").mark("go")
    assert result.ok
    assert blocking.wait().ok
