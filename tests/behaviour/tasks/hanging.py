"""Task functions that do not end by themselves."""

import asyncio
import os
import re
import signal
import time

from dagexec import Context
from tests.behaviour.tasks import until_told
from tests.behaviour.trace import Trace


def hang(folder, item):
    Trace(folder).mark(f"pid {os.getpid()}")
    if item != "sleeping":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if item == "holding the GIL":
        re.match(r"(a+)+$", "a" * 100 + "b")
    time.sleep(600)


def slow_at_first(ctx: Context, folder):
    return until_told(ctx, folder) if ctx.attempt == 1 else "quick"


async def asleep():
    await asyncio.sleep(600)
