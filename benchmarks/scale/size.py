"""What a large graph costs in time, memory and CPU, and how well it fills many slots."""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks import shapes
from benchmarks.figures import Figure, scaled
from benchmarks.job import Job, require, timed_afresh
from benchmarks.rig import environment_without_fleet, rig, scratch_folder
from benchmarks.scale import SLOTS, growth, scaled_sizes
from dagexec import Client

_MB = 1e6
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def million(scale: float) -> Iterator[Figure]:
    seconds = {}
    for size in scaled_sizes(scale, (100_000, 1_000_000)):
        spawn = multiprocessing.get_context("spawn")
        with rig(SLOTS) as it, ProcessPoolExecutor(1, spawn) as fresh:
            coordinating = fresh.submit(_coordinate, it.redis.url, it.fleet.namespace, size)
            seconds[size], own_peak, read_peak = coordinating.result()
            report = it.fleet.store.link.call("INFO", "memory").decode()
        redis_peak = int(report.partition("used_memory_peak:")[2].split()[0])
        yield Figure(f"coordinator's peak, {size:,} tasks", own_peak / _MB, "MB", at_most=1500)
        yield Figure("the same, once every value has been read", read_peak / _MB, "MB")
        yield Figure(f"Redis's peak, {size:,} tasks", redis_peak / _MB, "MB", at_most=1000)
    yield from growth("layered", seconds, at_most=1.3)


def cpu(scale: float) -> Iterator[Figure]:
    """Of a coordinator service, so that building the graph and reading values are left out."""
    with rig(SLOTS) as it:
        pids = {"Redis": it.redis.process.pid, "coordinator": it.fleet.start_coordinator().pid}
        for name, size, options in (
            ("batched", 100_000, {}),
            ("not batched", 20_000, {"on_worker_lost": "fail"}),
        ):
            job = Job(name, shapes.layered(scaled(size, scale)), options=options)
            before = {who: _cpu_seconds(pid) for who, pid in pids.items()}
            run = it.fleet.client.submit(job.workflow())
            while run.info().finished is None:
                time.sleep(0.1)
            require(run.status() == "succeeded", f"the {name} run failed")
            for who, pid in pids.items():
                each = (_cpu_seconds(pid) - before[who]) / len(job.shape)
                yield Figure(f"{who}, CPU for a task, {name}", each * 1e6, "us")


def check(scale: float) -> Iterator[Figure]:
    with scratch_folder() as folder:
        small = statistics.median(_check(folder, 6)[0] for _ in range(5))
        yield Figure("6 tasks", small, "s", at_most=0.4)
        size = scaled(100_000, scale)
        seconds, peak = _check(folder, size)
        yield Figure(f"{size:,} tasks of 5 fields", seconds, "s", at_most=6)
        yield Figure(f"{size:,} tasks of 5 fields, peak memory", peak / _MB, "MB", at_most=500)


def sleeps(scale: float) -> Iterator[Figure]:
    slots, size = max(SLOTS, round(64 * scale)), scaled(6_400, scale)
    job = Job("sleeps", shapes.wide(size), sleeps=[0.05] * size)
    with rig(slots) as it:
        seconds = timed_afresh(lambda: job.read(it.run(job.workflow())))
    used = 100 * sum(job.sleeps) / (slots * seconds)
    yield Figure(f"slot time used, {size:,} sleeps of 50 ms, {slots} slots", used, "%", at_least=95)


def _coordinate(broker: str, namespace: str, size: int) -> tuple[float, int, int]:
    """Seconds, and the peak bytes of a whole program: when its run ends, and after reading it."""
    client = Client(broker, namespace=namespace)
    warm_up, job = Job("warm-up", shapes.wide(SLOTS)), Job("layered", shapes.layered(size))
    client.run(warm_up.workflow())
    began = time.perf_counter()
    result = client.run(job.workflow())
    peak = _own_peak()
    job.read(result)
    return time.perf_counter() - began, peak, _own_peak()


def _own_peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def _check(folder: Path, size: int) -> tuple[float, int]:
    """The seconds and peak bytes of the whole process. Each task has its own command."""
    file = folder / "workflow.yaml"
    with file.open("w") as text:
        text.write("tasks:\n")
        for task in range(size):
            needs = f"t{task - 1}, t{task // 2 - 1}" if task > 1 else ""
            text.write(
                f"  t{task}:\n    run: echo {task}\n    needs: [{needs}]\n"
                f"    timeout: 5m\n    retry: 3\n    priority: {task % 10}\n"
            )
    command = [sys.executable, "-m", "dagexec", "check", file]
    environment = environment_without_fleet(folder / "home")
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    require(status == 0, "dagexec check failed")
    return time.perf_counter() - began, usage.ru_maxrss * _RSS_UNIT
