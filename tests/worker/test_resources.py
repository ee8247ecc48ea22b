"""Resources, priority between runs and the size of thread pools, on real workers and locally."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dagexec import Client, InvalidWorkflow, UsageError, Workflow
from dagexec.backends.machine import capacity_of, memory_limits, usable_cores
from dagexec.model.resources import SubQueue, parse_amounts
from dagexec.runtime.cache import variables
from dagexec.scheduler.capacity import Capacity, is_lending
from dagexec.service.overview import fleet_report
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.waiting import wait_until
from tests.worker import holding

G = 2**30
IMPORTS = [holding.__name__]


class Holds:
    """Makes tasks that wait in one folder, and ends them."""

    def __init__(self, folder):
        self.folder = folder

    def flow(self, tasks, **keys):
        flow = Workflow("holds", **{"mode": "eager", **keys})
        for name, own in tasks.items():
            flow.add(name, holding.hold, args={"folder": str(self.folder), "name": name}, **own)
        return flow

    @property
    def started(self):
        file = self.folder / "started"
        return file.read_text().split() if file.exists() else []

    def await_start(self, *names):
        wait_until(lambda: set(names) <= set(self.started), f"{names} to start")

    def end(self, name, how=""):
        (self.folder / "next").write_text(how)
        (self.folder / "next").rename(self.folder / name)


def needing(**resources):
    return {"resources": resources}


@pytest.fixture
def holds(tmp_path):
    yield (made := Holds(tmp_path))
    made.end("all")


@pytest.fixture(scope="module")
def shared(dagexec_redis, tmp_path_factory):
    """Three slots with two GPUs on `default`, and one slot on `single`."""
    logs, root = tmp_path_factory.mktemp("logs"), Path(__file__).parents[2]
    with LocalFleet(dagexec_redis, cwd=root, logs=logs) as fleet:
        fleet.start("coordinator")
        own = {"CUDA_VISIBLE_DEVICES": "4,6,7", "POLARS_MAX_THREADS": "9"}
        options = "--resources", "gpu=2,memory=8G", "--allow-shell"
        fleet.start_worker(*options, slots=3, imports=IMPORTS, env=own)
        fleet.start_worker("-Q", "single", slots=1, imports=IMPORTS)
        yield fleet


def await_lanes(fleet, queue="default", priority=0, **needs):
    name = SubQueue(queue, needs, priority).name
    wait_until(lambda: fleet.store.presence.queue(name).messages, "a lane to wait")


def await_a_look(fleet, queue="default"):
    """Wait until a worker has seen what waits, which it shows by ringing the bell again."""
    link = fleet.store.link
    link.call("DEL", bell := link.key("sub_queue_bell", queue))
    wait_until(lambda: link.call("EXISTS", bell), "the worker to look")


def gpu_worker(fleet):
    return next(it for it in fleet_report(fleet.store)["workers"] if "gpu" in it["resources"])


def values(run):
    result = run.wait(30)
    assert result.status == "succeeded"
    return {name: task.value for name, task in result.items()}


def test_gpus_are_disjoint_and_a_task_that_waits_for_one_blocks_no_other(shared, holds):
    run = shared.client.submit(holds.flow({"a": needing(gpu=1), "b": needing(gpu=1)}))
    holds.await_start("a", "b")
    both = shared.client.submit(holds.flow({"both": needing(gpu=2)}))
    await_lanes(shared, gpu=2)
    plain = shared.client.submit(holds.flow({"plain": {}}))
    holds.await_start("plain")
    wait_until(lambda: gpu_worker(shared)["resources"]["gpu"] == {"total": 2, "free": 0}, "a beat")
    assert "waits for gpu=2 to be free on one worker" in str(both.why())
    assert "both" not in holds.started
    holds.end("all")
    seen = values(run) | values(both) | values(plain)
    assert {seen["a"]["devices"], seen["b"]["devices"]} == {"4", "6"}
    assert (seen["both"]["devices"], seen["plain"]["devices"]) == ("4,6", "4,6,7")
    assert all(it["at_import"] == it["devices"] for it in seen.values())
    for name in "ab":  # Their processes may have held memory on those GPUs.
        wait_until(lambda pid=seen[name]["pid"]: not Path(f"/proc/{pid}").exists(), "its end")


@pytest.mark.parametrize(
    ("small", "large"), [({}, {"slots": 3}), ({"memory": "2G"}, {"memory": "7G"})]
)
def test_small_tasks_of_other_runs_do_not_starve_a_large_one(shared, holds, small, large):
    runs = [shared.client.submit(holds.flow({"first": needing(**small)}))]
    holds.await_start("first")
    runs.append(shared.client.submit(holds.flow({"large": needing(**large)}, mode="waves")))
    needs = {"slots": 3} if "slots" in large else {"memory": 7 * G}
    await_lanes(shared, **needs)
    await_a_look(shared)
    runs.append(shared.client.submit(holds.flow({"late": needing(**small)})))
    await_lanes(shared, **({"memory": 2 * G} if small else {}))
    holds.end("first")
    holds.await_start("large")
    assert holds.started == ["first", "large"]
    holds.end("all")
    assert all(map(values, runs))


def test_slots_are_not_kept_for_ever_from_a_run_that_a_task_waits_for(shared, holds):
    shared.start_worker("-Q", "pair", imports=IMPORTS, env={"DAGEXEC_LEASE": "1s"})
    on = {"defaults": {"queue": "pair"}}
    runs = [shared.client.submit(holds.flow({"parent": {}}, **on))]
    holds.await_start("parent")
    runs.append(shared.client.submit(holds.flow({"large": needing(slots=2)}, **on)))
    await_lanes(shared, "pair", slots=2)
    await_a_look(shared, "pair")
    holds.end("child")
    assert values(shared.client.submit(holds.flow({"child": {}}, **on)))
    holds.end("all")
    assert all(map(values, runs))


def test_the_time_for_which_resources_are_kept_outgrows_any_task():
    lent = [it for it in range(2000) if is_lending(it, patience=32)]
    assert lent == [*range(32, 40), *range(128, 160), *range(512, 640)]


def test_a_large_task_that_is_cancelled_keeps_nothing_from_others(shared, holds):
    shared.client.submit(holds.flow({"first": {}}))
    holds.await_start("first")
    large = shared.client.submit(holds.flow({"large": needing(slots=3)}))
    await_lanes(shared, slots=3)
    await_a_look(shared)
    shared.client.submit(holds.flow({"late": {}}))
    large.cancel()
    holds.await_start("late")
    assert "large" not in holds.started


@pytest.mark.parametrize("ending", ["crash", "timeout", "cancel"])
def test_resources_are_freed_however_an_attempt_ends(shared, holds, ending):
    keys = needing(gpu=2, slots=3) | {"grace": 0, "on_worker_lost": "fail", "locks": "gpus"}
    run = shared.client.submit(
        holds.flow({"a": keys | {"timeout": 1.5 if ending == "timeout" else 60}})
    )
    holds.await_start("a")
    after = shared.client.submit(holds.flow({"b": needing(gpu=2, slots=3)}))
    if ending == "cancel":
        run.cancel()
    elif ending == "crash":
        holds.end("a", "crash")
    holds.end("b")
    assert values(after)["b"]["devices"] == "4,6"
    assert run.wait(30).status != "succeeded"
    wait_until(lambda: gpu_worker(shared)["resources"]["gpu"]["free"] == 2, "a beat")


def test_what_no_worker_could_fit_is_unserved_until_one_joins(shared, holds):
    holds.end("all")
    tasks = {"plain": {}, "large": needing(licence=1, slots=2)}
    stalled = shared.client.submit(holds.flow(tasks, stall_timeout=0.3)).wait(30)
    assert (stalled.status, stalled["plain"].status) == ("timed_out", "succeeded")
    assert "no worker served queue 'default' with licence=1,slots=2" in str(stalled.reason)
    run = shared.client.submit(holds.flow({"large": needing(licence=1)}))
    wait_until(lambda: "none serves queue 'default' with licence=1" in str(run.why()), "why")
    worker = shared.start_worker("--resources", "licence=1", slots=1, imports=IMPORTS)
    result = run.wait(30)
    worker.send_signal(signal.SIGTERM)
    worker.wait(30)
    assert result.status == "succeeded"
    assert holds.started.count("large") == 1


def test_a_free_slot_goes_to_the_highest_run_and_equals_go_in_turn(shared, holds):
    def enqueue(name, priority):
        arguments = {"folder": str(holds.folder), "name": name}
        run = shared.client.enqueue(holding.hold, args=arguments, queue="single", priority=priority)
        wait_until(lambda: run.status() != "pending" or shared.store.backlog([run.id]), "an offer")
        return run

    runs = [enqueue("first", 0)]
    holds.await_start("first")
    for name, priority in [("low", -1), ("usual", 0), ("high", 5), ("next", 5), ("top", 9)]:
        runs.append(enqueue(name, priority))
        await_lanes(shared, "single", priority)
    holds.end("all")
    assert all(map(values, runs))
    assert holds.started == ["first", "top", "high", "next", "usual", "low"]


def test_a_lane_gives_way_to_a_higher_run_and_never_to_a_lower(shared, holds):
    on = {"queue": "single"}
    low = shared.client.submit(holds.flow({"low1": on, "low2": on}))
    wait_until(lambda: holds.started, "a start")
    first = holds.started[0]
    high = shared.client.submit(holds.flow({"high1": on, "high2": on}), priority=3)
    await_lanes(shared, "single", 3)
    await_a_look(shared, "single")
    holds.end(first)
    wait_until(lambda: holds.started[1:], "a second start")
    await_lanes(shared, "single")
    holds.end("all")
    assert values(low)
    assert values(high)
    assert [it[:-1] for it in holds.started] == ["low", "high", "high", "low"]


def test_a_higher_run_that_a_worker_cannot_serve_does_not_hold_up_a_lower(shared, holds):
    shared.start_worker("-Q", "single,shell", "--allow-shell", slots=1, imports=IMPORTS)
    busy = shared.client.submit(holds.flow({"busy": {"queue": "shell"}}))
    holds.await_start("busy")
    high = shared.client.enqueue(run="true", queue="single", priority=5)
    await_lanes(shared, "single", 5)
    assert shared.client.enqueue(holding.environment, queue="single").wait(30).ok
    assert high.status() != "succeeded"
    holds.end("all")
    assert values(busy)
    assert values(high)
    shared.processes[-1].terminate()
    shared.processes[-1].wait(30)


def test_a_registered_workflow_starts_with_any_priority_and_backfills_last(shared, holds):
    client, on = shared.client, {"queue": "single"}
    client.register(holds.flow({"a": on}, priority=2, schedule={"cron": "0 0 1 1 *"}))
    with pytest.raises(UsageError, match="priority must be"):
        client.start("holds", priority=5000)
    runs = [client.submit(holds.flow({"first": on}))]
    holds.await_start("first")
    runs += [client.start("holds"), client.start("holds", priority=-1000)]
    client.backfill("holds", "2020-01-01", "2020-01-01")
    for priority in (2, -1000, 2 - 2001):
        await_lanes(shared, "single", priority)
    holds.end("all")
    assert all(map(values, runs))


def test_thread_pools_get_a_share_of_the_cores_unless_they_are_set(shared):
    flow = Workflow("threads")
    flow.add("one", holding.environment)
    flow.add("own", holding.environment, env={"OMP_NUM_THREADS": 7}, resources={"slots": 3})
    flow.add("all", holding.environment, for_each=[1, 2, 3], resources={"slots": 3})
    flow.add("shell", run="echo $OMP_NUM_THREADS", value="stdout", resources={"slots": 3})
    seen, cores = values(shared.client.submit(flow)), usable_cores()
    assert (seen["one"]["threads"], seen["one"]["polars"]) == (str(max(1, cores // 3)), "9")
    assert (seen["own"]["threads"], seen["shell"].strip()) == ("7", str(cores))
    assert len({(it["threads"], it["polars"], it["template"]) for it in seen["all"]}) == 1
    assert seen["all"][0]["threads"] == str(cores)


def test_attempts_that_share_a_slot_share_its_gpu(shared, monkeypatch):
    flow = Workflow("sharing")
    flow.add("a", holding.environment, for_each=range(6), per_slot=3, resources={"gpu": 2})
    assert {it["devices"] for it in values(shared.client.submit(flow))["a"]} == {"4,6"}
    monkeypatch.setenv("DAGEXEC_RESOURCES", "gpu=2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    assert {it["devices"] for it in flow.run()["a"].value} == {"1,3"}


def test_what_a_slot_sets_is_in_no_cache_key():
    environment = {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": "1", "CFLAGS": "-g"}
    assert variables.chosen(environment, ["OMP_NUM_THREADS"], takes_all=True) == [("CFLAGS", "-g")]


@pytest.mark.parametrize("on_threads", [True, False])
def test_a_local_run_keeps_to_this_machines_resources(holds, monkeypatch, on_threads):
    monkeypatch.setenv("DAGEXEC_RESOURCES", "gpu=2,slots=3")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tasks = {name: needing(gpu=1) | {"priority": 9} for name in "abc"}
    tasks |= {"plain": {"priority": 8}, "large": needing(slots=3) | {"priority": 7}, "late": {}}
    flow = holds.flow(tasks | {"never": needing(gpu=3)}, concurrency=3)
    with ThreadPoolExecutor(1) as pool, Client() as client:
        running = pool.submit(flow.run if on_threads else lambda: client.run(flow))
        try:
            holds.await_start("a", "b", "plain")
            for ended, begun in (("plain a", "c"), ("b c", "large")):
                assert begun not in holds.started
                for name in ended.split():
                    holds.end(name)
                holds.await_start(begun)
            assert "late" not in holds.started
        finally:
            holds.end("all")
        tasks = running.result()
    assert [tasks[name].value["devices"] for name in "abc"] == ["0", "1", "0"]
    assert "has gpu=2; to declare more, set DAGEXEC_RESOURCES=gpu=3" in str(tasks["never"].error)
    assert tasks["late"].status == "succeeded"


def test_a_task_keeps_slots_from_others_only_when_it_lacks_nothing_else():
    capacity = Capacity({"slots": 4, "gpu": 1}, ["0"])
    share, waiting = capacity.take({"gpu": 1}), [{"gpu": 1, "slots": 4}, {}, {"gpu": 1}]
    assert list(capacity.admits(waiting, 3)) == [False, True, False]
    capacity.give_back(share)
    assert list(capacity.admits(waiting, 3)) == [False, False, False]
    assert list(capacity.admits(waiting, 4)) == [True, False, False]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (needing(memory=16), "is not a size above zero with a unit"),
        (needing(gpu=0.5), "gpu: '0.5' is not a whole number"),
        (needing(slots=0), "of 1 or more"),
        (needing(cpu=2), "write 'slots', not 'cpu'"),
        (needing(GPU=1), "is not a name in lower case"),
        ({"resources": "gpu"}, "must be a mapping"),
        (needing(gpu=1) | {"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "so 'env' must not"),
    ],
)
def test_bad_resources_are_refused(holds, keys, message):
    with pytest.raises(InvalidWorkflow, match=message):
        holds.flow({"a": keys}).run()


def test_a_machine_has_no_more_gpus_than_are_visible(monkeypatch):
    monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "2,-1,3")
    assert capacity_of(parse_amounts("gpu=1")).take({"gpu": 1}).devices == ("2",)
    with pytest.raises(UsageError, match="gpu=2 is declared, but CUDA_VISIBLE_DEVICES is"):
        capacity_of(parse_amounts("memory=1G, gpu=2"))


def test_a_containers_memory_limit_is_found(tmp_path):
    files = {"proc/self/cgroup": "0::/pod\n", "sys/fs/cgroup/memory.max": "max\n"}
    for name, text in (files | {"sys/fs/cgroup/pod/memory.max": f"{G}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(memory_limits(tmp_path)) == [G]
