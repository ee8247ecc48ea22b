"""streaQ on uvloop. Run as a module, this is one of its workers."""

import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from streaq import Worker

from benchmarks.job import require
from benchmarks.rig import ROOT, scratch_folder
from benchmarks.waiting import tasks
from dagexec.testing.redis_server import RedisServer

_TASKS = tasks.wait, tasks.echo
_POLL_SECONDS = 0.01


@contextmanager
def workers(slots: int, at_once: int, prefetch: int, task: str = "wait", pipeline: int = 1000):
    """Jobs are enqueued `pipeline` at a time."""
    with scratch_folder() as folder, RedisServer(folder) as redis, ExitStack() as stack:
        command = [sys.executable, "-m", __name__, redis.url, str(at_once // slots), str(prefetch)]
        for _ in range(slots):
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=ROOT)).kill)
        yield lambda size: asyncio.run(_run(redis.url, task, pipeline, size))


def _app(url: str, **options):
    worker = Worker(url, **options)
    return worker, {it.__name__: worker.task(name=it.__name__, silent=True)(it) for it in _TASKS}


async def _run(url: str, task: str, pipeline: int, size: int) -> float:
    """Return the seconds until the queue is empty. Reading the results is not counted."""
    worker, known = _app(url)
    async with worker:
        began, sent = time.perf_counter(), []
        for start in range(0, size, pipeline):
            sent += (some := [known[task].enqueue(it) for it in range(start, size)[:pipeline]])
            await (worker.enqueue_many(some) if some[1:] else some[0])
        while await worker.queue_size():
            require(time.perf_counter() < began + 600, "streaQ did not finish")
            await asyncio.sleep(_POLL_SECONDS)
        seconds = time.perf_counter() - began
        sample = range(0, size, max(1, size // 20))
        results = await asyncio.gather(*(sent[item].result(60) for item in sample))
        require([it.result for it in results] == list(sample), "streaQ gave a wrong value")
    return seconds


if __name__ == "__main__":
    concurrency, prefetch = map(int, sys.argv[2:])
    sizes = {"concurrency": concurrency, "prefetch": prefetch * concurrency}
    _app(sys.argv[1], anyio_kwargs={"use_uvloop": True}, **sizes)[0].run_sync()
