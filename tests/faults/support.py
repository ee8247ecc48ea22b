import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from dagexec.testing.drill import tasks
from dagexec.testing.drill.effects import WORKER_VARIABLE

LEASE = 2.0


def write_workflow(stage, mode, **held):
    """A file with the same graph as `around`, and further keys for its held task."""
    work = {"call": f"{tasks.__name__}:work"}
    graph = {
        "first": work,
        "second": work,
        "held": {"call": f"{tasks.__name__}:hold", "needs": ["first", "second"], **held},
        "third": {**work, "needs": ["held"]},
        "last": {**work, "needs": ["first", "third"]},
    }
    file = stage.folder / f"{mode}.json"
    file.write_text(json.dumps({"mode": mode, "tasks": graph}))
    return str(file)


def environment(stage, *, is_local=False):
    variables = {**os.environ, **stage.fleet.env, WORKER_VARIABLE: "local"}
    if is_local:
        del variables["DAGEXEC_BROKER"]
    return variables


def dagexec(stage, *arguments, is_local=False, **options):
    return subprocess.run(
        [sys.executable, "-m", "dagexec", *arguments],
        env=environment(stage, is_local=is_local),
        cwd=stage.folder,
        capture_output=True,
        text=True,
        timeout=stage.patience,
        **options,
    )


def stored_runs(stage, count):
    """Wait for so many runs that other processes start, and return them by mode."""
    client = stage.fleet.client
    stage.wait(lambda: len(client.runs()) == count, "runs to be stored")
    return {info.mode: client.get(info.id) for info in client.runs()}


@contextmanager
def forgotten_writes(stage):
    """When the block ends, Redis is killed and comes back as it was when the block began."""
    data, backup = stage.folder / "redis", stage.folder / "backup"
    shutil.copytree(data, backup)
    yield
    stage.redis.kill()
    shutil.copytree(backup, data, dirs_exist_ok=True)
    stage.redis.start()


def said(stage, member, words):
    stage.wait(lambda: words in stage.fleet.log(member.process), f"{member.name} to say {words!r}")


def exit_status(stage, member):
    return member.process.wait(stage.patience)
