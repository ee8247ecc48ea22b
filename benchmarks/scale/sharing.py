"""Locks, the work queue and fairness: what happens when runs share a fleet."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks import shapes, tasks
from benchmarks.figures import Figure, scaled
from benchmarks.job import Job, require, task_ids
from benchmarks.rig import Rig, rig
from benchmarks.scale import SLOTS
from benchmarks.scale.features import on_a_fleet
from dagexec import Workflow
from dagexec.testing.waiting import wait_until

_PATIENCE = 600


def one_lock(scale: float) -> Iterator[Figure]:
    yield from on_a_fleet("one lock", partial(_locking, "db"), scale, (1_000, 10_000))


def distinct_locks(scale: float) -> Iterator[Figure]:
    yield from on_a_fleet("a lock each", partial(_locking, "db/{}"), scale, (1_000, 10_000))


def queue(scale: float) -> Iterator[Figure]:
    """The worker starts only when one coordinator holds every run."""
    size = scaled(10_000, scale)
    with rig(slots=0) as it:
        client = it.fleet.client
        it.fleet.start_coordinator()
        began = time.perf_counter()
        runs = [client.enqueue(tasks.stamp) for _ in range(size)]
        yield Figure(f"enqueueing {size:,}", size / (time.perf_counter() - began), "runs/s")
        _wait_until_adopted(it)
        it.fleet.start_worker(slots=SLOTS, imports=["benchmarks.tasks"])
        for run in (runs[-1], *runs):
            wait_until(lambda run=run: run.info().finished, "a queued run", _PATIENCE)
        infos = client.runs()
        first_start = runs[0].result()["stamp"].value
    require({info.status for info in infos} == {"succeeded"}, "a queued run failed")
    seconds = max(info.finished for info in infos) - first_start
    yield Figure(f"draining {size:,}", size / seconds, "runs/s", at_least=300)


def fairness(scale: float) -> Iterator[Figure]:
    """The first small run is submitted while the coordinator is still taking up the large one."""
    size = scaled(100_000, scale)
    with rig(SLOTS) as it:
        client = it.fleet.client
        it.fleet.start_coordinator()
        client.submit(Job("large", shapes.wide(size), sleeps=[0.001] * size).workflow())
        waits = []
        for _ in range(5):
            submitted = time.time()
            waits.append(client.enqueue(tasks.stamp).wait(_PATIENCE)["stamp"].value - submitted)
    yield Figure(f"a small run's wait behind {size:,}, worst of 5", max(waits), "s", at_most=2)


def _locking(pattern: str, it: Rig, size: int) -> None:
    flow = Workflow("locks", mode="eager")
    for task in task_ids(size):
        flow.add(task, tasks.noop, locks=[pattern.format(task)])
    Job("locks", shapes.wide(size)).read(it.run(flow))


def _wait_until_adopted(it: Rig) -> None:
    link = it.fleet.store.link
    wait_until(lambda: not link.call("ZCARD", link.key("orphans")), "the coordinator", _PATIENCE)
