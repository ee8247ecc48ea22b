"""Child processes that end with this process, however it dies.

A warden process reads their pids from a pipe, and kills them once the pipe closes. Linux's
parent-death signal would not do: it follows the starting thread, and thaws no frozen keeper.
"""

import atexit
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any


def start_warded(command: Sequence[str], **options: Any) -> Popen[bytes]:
    """Start a command as the leader of a new session, with further options as `Popen` takes."""
    pipe = _pipe_to_warden(os.getpid())
    process = Popen(command, stdin=DEVNULL, start_new_session=True, **options)
    with suppress(BrokenPipeError):  # The process is still of use if the warden has been killed.
        pipe.write(b"%d\n" % process.pid)
    return process


@cache
def _pipe_to_warden(owner: int) -> IO[bytes]:
    # In a session of its own, it survives a kill of its owner's whole group.
    warden = Popen(
        [sys.executable, "-P", __file__],
        bufsize=0,
        stdin=PIPE,
        stdout=DEVNULL,
        start_new_session=True,
    )
    assert warden.stdin is not None
    os.register_at_fork(after_in_child=warden.stdin.close)  # Or a fork would hold it open.
    atexit.register(warden.communicate)
    return warden.stdin


def _keep_watch() -> None:
    import psutil

    wards = []
    for line in sys.stdin:
        with suppress(psutil.NoSuchProcess):
            wards.append(psutil.Process(int(line)))
    for ward in wards:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if ward.is_running():  # Also false once its pid has become another's.
                below = ward.children(recursive=True)
                os.killpg(ward.pid, signal.SIGKILL)
                for process in below:  # Keepers kill their own tasks, unless they are frozen.
                    with suppress(psutil.Error):
                        process.resume()


if __name__ == "__main__":
    _keep_watch()
