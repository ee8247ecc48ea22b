"""dagexec, timed from building the workflow to holding every task's value."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

from benchmarks.job import COMMAND, Job, require, task_ids, timed
from benchmarks.rig import environment_without_fleet, rig, scratch_folder
from dagexec import Client


@contextmanager
def fleet(slots: int):
    with rig(slots) as it:
        yield lambda job: timed(lambda: job.read(it.run(job.workflow())))


@contextmanager
def threads(slots: int):
    yield lambda job: timed(lambda: job.read(job.workflow(slots).run()))


@contextmanager
def local(slots: int):
    """In worker processes, with the run recorded in SQLite."""
    with scratch_folder() as home:
        environment = environment_without_fleet(home)
        os.environ.clear()
        os.environ.update(environment)
        with Client() as client:
            yield lambda job: timed(lambda: job.read(client.run(job.workflow(slots))))


@contextmanager
def command_line(slots: int):
    """The whole `dagexec run` process. Writing the file is not timed, as it is not for make."""
    with scratch_folder() as folder:
        file = folder / "commands.yaml"
        command = [sys.executable, "-m", "dagexec", "run", file, "-j", str(slots)]
        environment = environment_without_fleet(folder / "home")

        def run(job: Job) -> float:
            require(job.is_commands, "only commands are run from a file")
            ids = task_ids(len(job.shape))
            lines = [
                f"  {task}: {json.dumps({'run': COMMAND, 'needs': [ids[it] for it in parents]})}"
                for task, parents in zip(ids, job.shape, strict=True)
            ]
            file.write_text("\n".join([f"mode: {job.mode}", "tasks:", *lines]))
            return timed(
                partial(subprocess.check_call, command, env=environment, stdout=subprocess.DEVNULL)
            )

        yield run
