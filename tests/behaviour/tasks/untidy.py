"""Task functions that leave their process in a state."""

import os
import re
import signal
import subprocess
import sys
import threading
import time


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
