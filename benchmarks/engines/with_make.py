"""`make -j`, with the shell that dagexec uses."""

import subprocess
from contextlib import contextmanager

from benchmarks.job import COMMAND, Job, task_ids, timed
from benchmarks.rig import scratch_folder


@contextmanager
def make(slots: int):
    with scratch_folder() as folder:

        def run(job: Job) -> float:
            ids = task_ids(len(job.shape))
            rules = [
                f"{task}: {' '.join(ids[parent] for parent in parents)}\n\t@{COMMAND}"
                for task, parents in zip(ids, job.shape, strict=True)
            ]
            head = ["SHELL := bash", ".SHELLFLAGS := -eo pipefail -c"]
            goals = [f"{goal}: {' '.join(ids)}" for goal in (".PHONY", "all")]
            (folder / "Makefile").write_text("\n".join([*head, *goals, *rules, ""]))
            return timed(lambda: subprocess.check_call(["make", f"-j{slots}", "all"], cwd=folder))

        yield run
