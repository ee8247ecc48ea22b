"""Ray core, on one node."""

import os
from contextlib import contextmanager

from benchmarks import tasks
from benchmarks.job import Job, timed
from benchmarks.rig import scratch_folder


@contextmanager
def cluster(slots: int):
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system: keep to 127.0.0.1.
        RAY_health_check_failure_threshold="1000000",  # A paused node is not a dead one.
    )
    import ray

    noop, sleep = ray.remote(tasks.noop_after), ray.remote(tasks.sleep)

    def run(job: Job) -> None:
        futures = []
        for task, parents in enumerate(job.shape):
            before = [futures[parent] for parent in parents]
            futures.append(
                sleep.remote(job.sleeps[task], *before) if job.sleeps else noop.remote(*before)
            )
        job.check(ray.get(futures))

    with (
        scratch_folder() as folder,
        ray.init(
            "local",
            num_cpus=slots,
            include_dashboard=False,
            log_to_driver=False,
            logging_level="error",
            _temp_dir=str(folder),
        ),
    ):
        yield lambda job: timed(lambda: run(job))
