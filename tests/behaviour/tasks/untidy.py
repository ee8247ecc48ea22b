"""Task functions that leave their process in a state."""

import asyncio
import io
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from dagexec import Context


def fork_and_wait() -> int:
    if (pid := os.fork()) == 0:
        sys.exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def wander(item) -> str:
    started_in = os.getcwd()
    os.chdir("/")
    return started_in


def reset_sigterm(item) -> bool:
    return callable(signal.signal(signal.SIGTERM, signal.SIG_DFL))


def leave_a_thread_that_takes_the_gil() -> str:
    def hog():
        time.sleep(0.001)
        re.match(r"(a+)+$", "a" * 100 + "b")

    subprocess.Popen(["sleep", "600"])  # Keeps the runner clearing up until the thread wakes.
    threading.Thread(target=hog, daemon=True).start()
    return "done"


def rewrap_stdout(item) -> None:
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
    print("wrapped")


def close_stdout(item) -> None:
    with sys.stdout as stream:
        print("closing", file=stream)


def change_settings() -> list:
    """What it found: the umask, whether children can be waited for, and any alarm."""
    return [
        os.umask(0o777),
        signal.signal(signal.SIGCHLD, signal.SIG_IGN) == signal.SIG_DFL,
        signal.alarm(600),
    ]


async def fail_beside_another(folder) -> None:
    async def linger():
        while not os.path.exists(f"{folder}/next"):
            await asyncio.sleep(0)
        Path(folder, "lingered").touch()

    async def fail():
        raise RuntimeError

    await asyncio.gather(linger(), fail())


async def let_others_run(folder) -> None:
    Path(folder, "next").touch()
    for _ in range(10):
        await asyncio.sleep(0)


def ask_from_a_child(ctx: Context) -> int:
    if (pid := os.fork()) == 0:
        try:
            ctx.result("first")
        except RuntimeError:
            os._exit(7)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
