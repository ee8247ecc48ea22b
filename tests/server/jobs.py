"""Functions for the workers to run."""

import os
import signal

from dagexec import Context


def double(item: int) -> int:
    return 2 * item


def text(size: int) -> str:
    return "x" * size


def who(ctx: Context) -> str:
    return ctx.user


def fail(message: str) -> None:
    print(message)
    raise RuntimeError(message)


def die_once(ctx: Context) -> None:
    if ctx.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def spawn_as_admin(ctx: Context) -> None:
    ctx.spawn("child", run="false", run_as="admin")
