"""Dask, given the whole graph in one call: its fastest interface."""

import asyncio
import logging
import math
import os
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial

import dask
import dask.threaded

from benchmarks import tasks
from benchmarks.job import Job, timed
from benchmarks.rig import scratch_folder


@contextmanager
def threaded(slots: int):
    yield partial(_time, partial(dask.threaded.get, num_workers=slots))


@contextmanager
def cluster(slots: int, **scheduler_settings: float):
    """A process for each core, as far as the slots divide evenly."""
    from distributed import Client, LocalCluster

    workers = math.gcd(slots, os.cpu_count())
    settings = {"worker_ttl": None, **scheduler_settings}  # A paused worker is not a lost one.
    with (
        scratch_folder() as folder,
        dask.config.set({f"distributed.scheduler.{key}": it for key, it in settings.items()}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=slots // workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
            local_directory=folder,
        ) as local,
        Client(local) as client,
    ):

        def run(job: Job) -> float:
            seconds = _time(client.get, job)
            client.sync(_forgotten, local.scheduler)
            return seconds

        yield run


unqueued_cluster = partial(cluster, worker_saturation=math.inf)


def _time(get: Callable, job: Job) -> float:
    def run() -> None:
        fresh = os.urandom(4).hex()  # Dask would not compute again a key that it still holds.
        keys = [(f"task-{fresh}", task) for task in range(len(job.shape))]
        graph = {}
        for task, parents in enumerate(job.shape):
            call = (tasks.sleep, job.sleeps[task]) if job.sleeps else (tasks.noop_after,)
            graph[keys[task]] = (*call, *(keys[parent] for parent in parents))
        job.check(get(graph, keys))

    return timed(run)


async def _forgotten(scheduler) -> None:
    """Dask releases a graph after it has returned, which must not slow the next one."""
    while scheduler.tasks:
        await asyncio.sleep(0.005)
