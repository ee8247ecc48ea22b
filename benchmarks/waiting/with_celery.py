"""Celery with a worker for each slot, keeping results in Redis."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from celery import Celery
from redis import Redis

from benchmarks.job import require
from benchmarks.rig import ROOT, scratch_folder
from benchmarks.waiting.tasks import WAIT_SECONDS
from dagexec.testing.redis_server import RedisServer

_POLL_SECONDS = 0.01

app = Celery("stock", set_as_current=False)


@app.task(name="wait", shared=False)
def wait(item: int) -> int:
    time.sleep(WAIT_SECONDS)  # gevent has patched it.
    return item


@app.task(name="echo", shared=False)
def echo(item: int) -> int:
    return item


@contextmanager
def workers(slots: int, at_once: int, prefetch: int, task: str = "wait", pool: str = "gevent"):
    with scratch_folder() as folder, RedisServer(folder) as redis, ExitStack() as stack:
        results = f"{redis.url.removesuffix('/0')}/1"
        environment = {it: os.environ[it] for it in os.environ if not it.startswith("CELERY_")}
        environment |= {"CELERY_BROKER_URL": redis.url, "CELERY_RESULT_BACKEND": results}
        environment["PYTHONWARNINGS"] = "ignore"  # Its namespace makes it look like root.
        for slot in range(slots):
            command = [
                *(sys.executable, "-m", "celery", "-A", __name__, "-q", "worker"),
                f"--pool={pool}",  # Celery patches for gevent only if it is spelt so.
                *(f"-c{at_once // slots}", f"--prefetch-multiplier={prefetch}", f"-nw{slot}"),
                *("--without-gossip", "--without-mingle", "--without-heartbeat"),
                *("--logfile", folder / f"worker-{slot}.log"),
            ]
            process = subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0)
            stack.callback(os.killpg, stack.enter_context(process).pid, signal.SIGKILL)
        # With no backend, the sender does not subscribe to each result.
        sender = stack.enter_context(Celery("sender", broker=redis.url, set_as_current=False))
        stored = stack.enter_context(Redis.from_url(results))
        yield lambda size: _run(sender, stored, task, size)


def _run(sender: Celery, stored: Redis, task: str, size: int) -> float:
    """Return the seconds until every result is stored. Reading them is not counted."""
    stored.flushdb()
    began = time.perf_counter()
    with sender.producer_or_acquire() as producer:
        for item in range(size):
            sender.send_task(task, [item], producer=producer)
    while stored.dbsize() < size:
        require(time.perf_counter() < began + 600, "Celery did not finish")
        time.sleep(_POLL_SECONDS)
    seconds = time.perf_counter() - began
    require(all(b'"SUCCESS"' in it for it in stored.mget(stored.keys())), "a Celery task failed")
    return seconds
