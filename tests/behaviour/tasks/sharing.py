"""Functions for attempts that share a slot."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from dagexec import Context, File, RetryAfter, Skip, provider
from tests.behaviour.trace import Trace


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


async def meet(item: int, folder: str, count: int):
    """Ends only when so many have started."""
    trace = Trace(folder)
    trace.mark(f"start {item}")
    await until(lambda: len(trace.calls) >= count)
    trace.mark(f"end {item}")
    return [os.getpid(), threading.get_ident()]


def meet_on_a_thread(item: int, folder: str, count: int):
    trace = Trace(folder)
    trace.mark(f"start {item}")
    while len(trace.calls) < count:
        time.sleep(0.02)
    trace.mark(f"end {item}")
    return [os.getpid(), threading.get_ident()]


async def first_outlasts_the_rest(item: int, folder: str, count: int, seconds: float = 0):
    trace = Trace(folder)
    trace.mark(f"start {item}")
    await asyncio.sleep(seconds)
    if trace.calls[0] == str(item):
        await until(lambda: len(trace.of_kind("end")) == count - 1)
    trace.mark(f"end {item}")


async def now(item: int):
    return time.time()


async def behave(item: str, ctx: Context):
    await asyncio.sleep(0.01)
    match item, ctx.attempt:
        case ("raises", _) | ("recovers", 1):
            raise ValueError(item)
        case "skips", _:
            raise Skip("not today")
        case "waits", 1:
            raise RetryAfter(0.01)
        case "exits", _:
            sys.exit(3)
        case "spawns", _:
            ctx.spawn("child", now, args={"item": 0})
    return f"{ctx.task_id} {ctx.result('before')}"


def behave_on_a_thread(item: str, ctx: Context):
    return asyncio.run(behave(item, ctx))


async def is_ready(item: int, ctx: Context):
    return ctx.attempt > item


def give(value):
    return value


async def hang_if(item: int, folder: str, hangs: list[int]):
    trace = Trace(folder)
    trace.mark(f"start {item}")
    try:
        await asyncio.sleep(600 * (item in hangs))
    finally:
        trace.mark(f"end {item}")


def hang_on_a_thread_if(item: int, folder: str, hangs: list[int]):
    trace = Trace(folder)
    trace.mark(f"start {item}")
    try:
        while item in hangs:
            time.sleep(0.02)
    finally:
        trace.mark(f"end {item}")


async def talk(item: int, folder: str, count: int):
    print(f"{item} begins with {os.environ['API_KEY'][:7]}", end="")
    await meet(item, folder, count)
    print(os.environ["API_KEY"][7:])
    await asyncio.to_thread(logging.warning, "%s ends", item)
    if item == 1:
        subprocess.run(["printenv", "API_KEY"], check=True)


async def interrupt_a_line(item: int, folder: str, count: int):
    """A child process prints while every attempt is in the middle of a secret."""
    print(os.environ["API_KEY"][:7], end="")
    await meet(item, folder, count)
    trace = Trace(folder)
    if item == 1:
        subprocess.run(["echo", "from a child"], check=True)
        await asyncio.sleep(0.1)  # So that it is likely to be read first.
        trace.mark("printed")
    await until(lambda: trace.has("printed"))
    print(os.environ["API_KEY"][7:])


async def misbehave(item: int, folder: str, how: str, ctx: Context):
    """Item 0 misbehaves, once all the others have started. They would outlast it the first time."""
    trace = Trace(folder)
    trace.mark(f"start {item}")
    if item:
        await asyncio.sleep(600 * (ctx.attempt == 1))
        return
    await until(lambda: trace.has("go"))
    if how == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600)


async def stubborn_or_late(item: str, folder: str, ctx: Context):
    trace = Trace(folder)
    trace.mark(f"start {item}")
    if item == "stubborn":
        await until(lambda: ctx.cancelled)
        trace.mark("told")
        await until(lambda: trace.has("release"))
    elif item == "early":
        if not trace.has("told"):
            raise RetryAfter(0.05)
        await asyncio.sleep(600 * (not trace.has("was bystander") and _note(trace)))


def _note(trace):
    trace.mark("was bystander")
    return True


async def leave_a_task(item: int, folder: str):
    async def left():
        try:
            await asyncio.sleep(600)
        finally:
            Trace(folder).mark(f"end {item}")

    task = asyncio.create_task(left())
    await asyncio.sleep(0)
    return task.done()


async def report_until_seen(item: int, folder: str, ctx: Context):
    ctx.progress(item, 10)
    await until(lambda: Trace(folder).has(f"seen {ctx.task_id} {item}"))


async def copy_out(item: int, text: str, folder: str) -> File:
    Trace(folder).mark(f"start {item}")
    (path := Path(folder, f"{item}.txt")).write_text(text[:item])
    return File(path)


async def where(item: int):
    return [os.getcwd(), os.environ["FLAVOUR"]]


class Connection:
    def __init__(self):
        self.is_broken = False


@provider
def connect() -> Connection:
    return Connection()


async def query(item: int, connection: Connection, ctx: Context):
    connection.is_broken |= item == 0 and ctx.attempt == 1
    if connection.is_broken:
        raise ConnectionError
    return item


async def greet(item: int, name: str):
    return f"{name} {item}"


async def hold_until(item: int, folder: str, mark: str):
    trace = Trace(folder)
    trace.mark(f"start {item}")
    await until(lambda: trace.has(mark))


async def slow_until(item: int, folder: str, mark: str):
    """Returns whether the mark was there at its start."""
    trace = Trace(folder)
    trace.mark(f"start {item}")
    is_late = trace.has(mark)
    await asyncio.sleep(0 if is_late else 0.2 + item % 3 / 10)
    return is_late


def leave_mark(folder: str, mark: str):
    Trace(folder).mark(mark)


async def crash_if(item: int, crashes: int):
    await asyncio.sleep(0.05)
    if item == crashes:
        os.kill(os.getpid(), signal.SIGKILL)


async def nap(item: int, seconds: float):
    await asyncio.sleep(seconds)
    return os.getpid()
