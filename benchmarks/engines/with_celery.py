"""Stock Celery on Redis: a chord for each wave, and a message for each task."""

import os
import subprocess
import sys
from contextlib import contextmanager

from celery import Celery, chord

from benchmarks import shapes, tasks
from benchmarks.job import Job, timed
from benchmarks.rig import ROOT, scratch_folder
from dagexec.testing.redis_server import RedisServer

app = Celery("stock", set_as_current=False)
noop = app.task(name="noop", shared=False)(tasks.noop)


@app.task(name="gather", shared=False)
def gather(values: list[int]) -> list[int]:
    return values


@contextmanager
def worker(slots: int):
    with scratch_folder() as folder, RedisServer(folder) as redis:
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        os.environ["CELERY_BROKER_URL"] = os.environ["CELERY_RESULT_BACKEND"] = redis.url
        command = [sys.executable, "-m", "celery", "-A", __name__, "-q", "worker", f"-c{slots}"]
        with subprocess.Popen([*command, "--logfile", folder / "worker.log"], cwd=ROOT) as process:
            try:
                yield lambda job: timed(lambda: _run(job))
            finally:
                process.terminate()


def _run(job: Job) -> None:
    values = []
    for wave in shapes.waves(job.shape):
        values += chord([noop.s() for _ in wave], gather.s(), app=app)().get(timeout=600)
    job.check(values)
