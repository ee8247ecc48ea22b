"""Tasks that are hard on a fleet, and a few that tell a test how far they are."""

import os
import time
from pathlib import Path

from dagexec import Context


def same(value=None):
    return value


def text(size: int, item: int = 0) -> str:
    return "x" * size


def length(data, item=None) -> int:
    return len(data)


def total_length(item=None, **texts: str) -> int:
    return sum(map(len, texts.values()))


def noise(count: int, size: int) -> list[str]:
    return [os.urandom(size // 2).hex() for _ in range(count)]


def nothing(item=None) -> None:
    pass


def noted(ctx: Context, folder: str, size: int = 0) -> str:
    """Note this attempt in the folder."""
    with Path(folder, f"{ctx.run_id}.{ctx.task_id}").open("a") as starts:
        starts.write("started\n")
    return "x" * size


def shout(ctx: Context, folder: str, words: str) -> str:
    noted(ctx, folder)
    return words.upper()


def gated(ctx: Context, folder: str) -> None:
    """Note this attempt, and wait to be let go."""
    noted(ctx, folder)
    while not Path(folder, f"{ctx.run_id}.go").exists():
        time.sleep(0.02)


def look_back(ctx: Context, folder: str) -> str:
    gated(ctx, folder)
    value = ctx.result("first")
    Path(folder, "looked").touch()
    return value


def say(words: str, size: int) -> str:
    print(words)
    return "x" * size


def complain(size: int, item: int) -> None:
    raise ValueError(os.urandom(size // 2).hex())


def die_once(ctx: Context) -> None:
    if ctx.attempt == 1:
        os.kill(os.getpid(), 9)


def spawn_over(ctx: Context, ancestor: str) -> None:
    ctx.spawn("each", double, for_each=ancestor)


def double(item: int) -> int:
    return 2 * item


def now() -> float:
    return time.time()
