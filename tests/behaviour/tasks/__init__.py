"""Task functions. They are apart from the tests so that a task's process need not import pytest.

Those with a `folder` parameter get the run's param of that name, and find the trace there.
"""

import time

from dagexec import Context
from dagexec.testing.waiting import wait_until
from tests.behaviour.trace import Trace


def step(ctx: Context, folder, item=None, until=(), seconds=0, fails=0, fails_on=(), value=None):
    """Wait `until` some marks are there, then fail the first `fails` attempts, or on some items.

    Nothing fails once the trace says `mended`.
    """
    trace = Trace(folder)
    trace.mark(f"start {ctx.task_id}")
    try:
        trace.wait_for(*until)
        time.sleep(seconds)
        if (ctx.attempt <= fails or item in fails_on) and not trace.has("mended"):
            raise RuntimeError(f"attempt {ctx.attempt} broke")
        return item if value is None else value
    finally:
        trace.mark(f"end {ctx.task_id}")


def broken(ctx: Context, folder, item=None, until=()):
    step(ctx, folder, item, until, fails=ctx.attempt)


def until_told(ctx: Context, folder, item=None):
    """Work until told to stop, then return half the work. Once `mended`, finish at once."""
    trace = Trace(folder)
    trace.mark(f"start {ctx.task_id}")
    wait_until(lambda: ctx.cancelled or trace.has("mended"), "being told to stop")
    trace.mark(f"end {ctx.task_id}")
    return "half" if ctx.cancelled else "whole"


def nothing():
    pass


def echo(value=None, item=None):
    return value if item is None else item


def list_failures(ctx: Context):
    return {task: error.message for task, error in ctx.failures.items()}
