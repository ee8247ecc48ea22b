import os
import time

from dagexec import Context


def variable(name: str) -> str | None:
    return os.environ.get(name)


def echo(item: str) -> str:
    return item


def spawn_on_a_new_queue(ctx: Context) -> None:
    ctx.spawn("child", echo, args={"item": "spawned"}, queue="late")


def linger() -> None:
    print("pid", os.getpid(), flush=True)
    time.sleep(600)
