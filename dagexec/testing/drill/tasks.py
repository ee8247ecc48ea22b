"""Tasks that record their effects. Each returns the number of its attempt."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

from dagexec.runtime.context import Context
from dagexec.testing.drill.effects import (
    FOLDER_VARIABLE,
    WORKER_VARIABLE,
    Effect,
    Kind,
    release_file,
    write_effect,
)

_STRAY_SECONDS = "600"
_LEAST_HOLD_SECONDS = 0.11
"""After a quicker task, a lane may run the rest of a chain without meeting the fault."""


def work(ctx: Context, seconds: float = 0.0) -> int:
    """Sleep. With 0 seconds, it is quick enough to be batched."""
    note(ctx, "start")
    if seconds:
        time.sleep(seconds)
    return note(ctx, "end")


def hold(ctx: Context, strays: bool = False, until: str = "all") -> int:
    """Run until released. With `strays`, start processes that leave its group."""
    note(ctx, "start", _start_strays() if strays else ())
    releases = [release_file(_folder(), cue) for cue in ("all", until, ctx.attempt)]
    time.sleep(_LEAST_HOLD_SECONDS)
    while not any(file.exists() for file in releases):
        time.sleep(0.02)
    return note(ctx, "end")


def hold_the_gil(ctx: Context, seconds: float) -> int:
    """Sleep without letting any other thread or signal handler of this process run."""
    note(ctx, "start")
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))
    return note(ctx, "end")


def note(ctx: Context, kind: Kind, started: tuple[int, ...] = ()) -> int:
    """Record an effect, and return the attempt's number."""
    place = os.environ[WORKER_VARIABLE], ctx.fence, (os.getpid(), *started)
    effect = Effect(kind, ctx.run_id, ctx.task_id, ctx.attempt, time.monotonic(), *place)
    write_effect(_folder(), effect)
    return ctx.attempt


def _folder() -> Path:
    return Path(os.environ[FOLDER_VARIABLE])


def _start_strays() -> tuple[int, ...]:
    """Start one process in a group of its own, as `timeout` does, and one as a daemon."""
    grouped = subprocess.Popen(["sleep", _STRAY_SECONDS], process_group=0)
    daemon = f"sleep {_STRAY_SECONDS} >/dev/null & echo $!"
    return grouped.pid, int(subprocess.check_output(daemon, shell=True, start_new_session=True))
