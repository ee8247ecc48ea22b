"""What each task's overhead costs: in a slot's time, and in round trips over a slow link."""

import asyncio
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise

from benchmarks import shapes, tasks
from benchmarks.figures import Figure, scaled
from benchmarks.job import Job, task_ids, timed
from benchmarks.rig import ROOT, Rig, rig, scratch_folder
from benchmarks.scale import SLOTS
from dagexec import Workflow
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer

_ROUND_TRIP = 0.02
_PATIENCE = 120


def cpu_tasks(scale: float) -> Iterator[Figure]:
    """The CPU time that the tasks got, over the slots' time from the first start to the last end.

    Redis, the coordinator and the worker take their own from the same cores.
    """
    with rig(SLOTS) as it:
        for seconds, size, target in ((0.002, 3_000, 90), (0.02, 400, 98)):
            flow = Workflow("cpu", mode="eager")
            for task in task_ids(size := scaled(size, scale)):
                flow.add(task, tasks.compute, args={"seconds": seconds})
            result = it.run(flow).raise_for_status()
            began = min(task.started for task in result.values())
            span = (max(task.finished for task in result.values()) - began).total_seconds()
            used = sum(task.value for task in result.values()) / (SLOTS * span)
            what = f"slot time used by {size:,} tasks of {seconds * 1e3:.0f} ms"
            yield Figure(what, 100 * used, "%", at_least=target)


def round_trips(scale: float) -> Iterator[Figure]:
    """From one task to the next, with the workers and coordinators 20 ms from Redis."""
    size = max(4, scaled(30, scale))
    with _distant_rig() as it:
        for what, mode, sleep, target in (
            ("a step of an eager chain", "eager", 0, 2),
            ("the same, after a task too slow to be chained", "eager", 0.15, 2),
            ("a step of a wave", "waves", 0, 5),
        ):
            job = Job("chain", shapes.chain(size), mode, sleeps=[sleep] * size)
            ran = list(it.run(job.workflow()).raise_for_status().values())
            gaps = [(b.started - a.finished).total_seconds() for a, b in pairwise(ran)]
            yield _trips(it, what, gaps, target)
        it.fleet.start_coordinator()
        client, gate = it.fleet.client, it.folder / "gate"
        client.enqueue(tasks.wait_for_file, args={"path": str(gate)}, locks=["it"])
        runs = [client.enqueue(tasks.stamp, locks=["it"]) for _ in range(size)]
        gate.touch()
        starts = [run.wait(_PATIENCE)["stamp"].value for run in runs]
        yield _trips(it, "a lock's hand-over", [b - a for a, b in pairwise(starts)], 4)


def _trips(it: Rig, what: str, gaps: list[float], target: int) -> Figure:
    """Count whole trips, since the work between them adds a fraction of one."""
    trip = min(timed(lambda: it.fleet.store.link.call("PING")) for _ in range(5))
    gap = statistics.median(gaps)
    what += f", {gap * 1e3:.0f} ms at {trip * 1e3:.1f} ms a trip"
    return Figure(what, round(gap / trip), "round trips", at_most=target)


@contextmanager
def _distant_rig() -> Iterator[Rig]:
    with (
        scratch_folder() as folder,
        RedisServer(folder / "redis") as redis,
        _slow_link(redis.port) as port,
        LocalFleet(redis.url.replace(f":{redis.port}", f":{port}"), cwd=ROOT, logs=folder) as fleet,
    ):
        made = Rig(folder, redis, fleet)
        made.start_worker(SLOTS)
        yield made


@contextmanager
def _slow_link(port: int) -> Iterator[int]:
    """Yield a loopback port that leads to another, with half a round trip's delay each way."""
    loop = asyncio.new_event_loop()

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(2**20):
                loop.call_later(_ROUND_TRIP / 2, sink.write, data)
        loop.call_later(_ROUND_TRIP, sink.close)

    async def join(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        far_in, far_out = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))

    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1"))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(server.close)
