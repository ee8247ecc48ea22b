"""Functions that tell what they were given."""

import os
from datetime import date
from pathlib import Path

from dagexec import Context, File
from tests.behaviour.trace import Trace


def given(ctx: Context, folder, day, at: str, count, hosts):
    if not Trace(folder).has("mended"):
        raise RuntimeError("not yet")
    return repr([day, at, count, hosts, ctx.params["day"], ctx.params["at"].hour])


def weekday(day: date):
    return day.isoweekday()


def connect(port: int, version: str, day, options, note):
    return repr([port, version, day, options, note])


def surroundings():
    return [os.environ["HOST"], Path.cwd().name, os.getppid()]


def size(path: Path):
    return len(path.name)


def names():
    return ["a/bc", "def"]


def spawn_with_braces(ctx: Context):
    ctx.spawn("data", keep, args={"value": "{item} {params.x}"})
    ctx.spawn("each", keep, for_each=["a"], args={"value": "<{item}>"})


def reports(folder) -> list[dict[str, File | str]]:
    (path := Path(folder, "report.txt")).write_text("x")
    return [{"name": "a", "file": File(path)}]


def keep(value):
    return value


def extend(ctx: Context, item, hosts: list):
    hosts.append(item)
    ctx.params["hosts"].append(item)
    return [hosts, ctx.params["hosts"]]
