"""Dramatiq, keeping results in Redis. Its workers import this module and call `connect`."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from redis import Redis

from benchmarks.job import require
from benchmarks.jobs import tasks
from benchmarks.rig import ROOT, scratch_folder
from dagexec.testing.redis_server import RedisServer

_POLL_SECONDS = 0.01


def connect(url: str = "") -> dramatiq.Actor:
    url = url or os.environ["BENCHMARK_REDIS"]
    broker = RedisBroker(url=url)
    broker.add_middleware(Results(backend=RedisBackend(url=_results(url))))
    dramatiq.set_broker(broker)
    return dramatiq.actor(tasks.echo, broker=broker, store_results=True)


@contextmanager
def workers(slots: int, at_once: int, prefetch: int):
    with scratch_folder() as folder, RedisServer(folder) as redis:
        threads = at_once // slots
        command = [sys.executable, "-m", "dramatiq", f"{__name__}:connect", f"-p{slots}"]
        command += f"-t{threads}", "--log-file", folder / "worker.log"
        own = {"BENCHMARK_REDIS": redis.url, "dramatiq_queue_prefetch": str(threads * prefetch)}
        with (
            subprocess.Popen(command, cwd=ROOT, env=os.environ | own, process_group=0) as process,
            Redis.from_url(_results(redis.url)) as stored,
        ):
            try:
                echo = connect(redis.url)
                yield lambda size: _run(echo, stored, size)
            finally:
                os.killpg(process.pid, signal.SIGKILL)


def _results(url: str) -> str:
    return f"{url.removesuffix('/0')}/1"


def _run(echo: dramatiq.Actor, stored: Redis, size: int) -> float:
    """Return the seconds until every result is stored. Reading them is not counted."""
    stored.flushdb()
    began = time.perf_counter()
    sent = [echo.send(item) for item in range(size)]
    while stored.dbsize() < size:
        require(time.perf_counter() < began + 600, "Dramatiq did not finish")
        time.sleep(_POLL_SECONDS)
    seconds = time.perf_counter() - began
    require(sent[-1].get_result() == size - 1, "Dramatiq gave a wrong value")
    return seconds
