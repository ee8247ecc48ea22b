"""Time no-op jobs on 2 slots, from enqueueing the first, one at a time, until all have ended.

Every engine stores each job's result in Redis. Each peer has 2 worker processes, and is tried with
several settings on a fifth of the jobs first. dagexec's CPU time is given for each of its parts.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from importlib import import_module

import psutil

from benchmarks.engines import installed_peers
from benchmarks.figures import Figure, Sheet, new_parser, positive, scaled
from benchmarks.job import require
from benchmarks.jobs import tasks
from benchmarks.rig import Rig, clean_up_on_sigterm, rig

SLOTS, JOBS, ROUNDS = 2, 3000, 3
PEERS = {"Celery": "celery", "streaQ": "streaq", "Dramatiq": "dramatiq"}
"""Each with the package that it needs."""
SETTINGS = {
    "Celery": ("waiting.with_celery", [(2, 64, "echo", "solo"), (2, 64, "echo", "prefork")]),
    "streaQ": ("waiting.with_streaq", [(32, 4, "echo", 1), (400, 1, "echo", 1)]),
    "Dramatiq": ("jobs.with_dramatiq", [(2, 256), (16, 16)]),
}
"""Each peer's module here, and its settings: jobs at once, how many times as many to prefetch."""
_POLL_SECONDS = 0.01


def own(size: int) -> Iterator[Figure]:
    with rig(0) as it:
        worker = it.fleet.start_worker(slots=SLOTS, imports=[tasks.__name__])
        coordinator = it.fleet.start_coordinator()
        parts = {"coordinator": coordinator.pid, "worker": worker.pid}
        parts |= {"Redis": it.redis.process.pid, "caller": os.getpid()}
        _enqueue(it, size // 10)
        before = _cpu_seconds(parts)
        seconds = sorted(_enqueue(it, size) for _ in range(ROUNDS))[ROUNDS // 2]
        spent = _cpu_seconds(parts) - before
        require(not it.fleet.client.runs(status="failed"), "a job failed")
    yield Figure("dagexec", size / seconds, "jobs/s")
    for part, seconds in spent.items():
        yield Figure(f"  CPU for a job: {part}", seconds / size / ROUNDS * 1e6, "µs")


def peer(name: str, size: int) -> Figure:
    module, settings = SETTINGS[name]
    workers = import_module(f"benchmarks.{module}").workers

    def rate(jobs: int, setting: tuple) -> float:
        with workers(SLOTS, *setting) as run:
            run(min(jobs, 200))  # So that its workers have started.
            return jobs / run(jobs)

    best = max(settings, key=partial(rate, max(1, size // 5)))
    return Figure(f"{name}, {best[0]} at once, prefetch {best[1]}", rate(size, best), "jobs/s")


def _enqueue(it: Rig, size: int) -> float:
    client, began = it.fleet.client, time.perf_counter()
    runs = [client.enqueue(tasks.echo, args={"item": item}) for item in range(max(1, size))]
    while client.runs(status="unfinished", limit=1):
        require(time.perf_counter() < began + 600, "dagexec did not finish")
        time.sleep(_POLL_SECONDS)
    seconds = time.perf_counter() - began
    require(runs[-1].result()["echo"].value == len(runs) - 1, "dagexec gave a wrong value")
    return seconds


def _cpu_seconds(parts: dict[str, int]) -> Counter[str]:
    spent = Counter({part: sum(psutil.Process(it).cpu_times()[:2]) for part, it in parts.items()})
    below = psutil.Process(parts["worker"]).children(recursive=True)
    spent["task processes"] = sum(sum(it.cpu_times()[:2]) for it in below)
    return spent


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--scale", type=positive, default=1.0, help="multiply the jobs by this")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    peers = [] if options.alone else installed_peers(PEERS)
    clean_up_on_sigterm()
    sheet, size = Sheet(options.json), scaled(JOBS, options.scale)
    for figure in own(size):
        sheet.add("jobs", figure)
    ours, best = sheet.rows["jobs"][0].value, 0.0
    for name in peers:
        sheet.add("jobs", figure := peer(name, size))
        best = max(best, figure.value)
    if peers:
        sheet.add("jobs", Figure("against the best peer", ours / best, "x", at_least=2))


if __name__ == "__main__":
    main()
