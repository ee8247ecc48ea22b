"""Tasks for the tests of the cache. `fresh` shows whether one has really run."""

import os
import time
from functools import cache
from pathlib import Path

from dagexec import Context, File


def fresh(**_):
    return os.urandom(8).hex()


def same(value):
    return value


def greet(name):
    return f"{name} {fresh()}"


def from_context(ctx: Context):
    return f"{ctx.params['name']} {ctx.cancelled} {fresh()}"


def looks_back(ctx: Context):
    return ctx.result("source")


def spawns(ctx: Context):
    ctx.spawn("child", fresh, cache=False)


@cache
def _read_once(path):
    return Path(path).read_text()


def reads_once(path):
    return _read_once(path)


def rewrites(path):
    Path(path).write_text(fresh())


def outlasts_its_timeout(ctx: Context):
    while not ctx.cancelled:
        time.sleep(0.005)
    return "cut short"


def makes_a_file(path, text) -> File:
    Path(path).write_text(text * 10_000)
    return File(path)


def measures(file: File):
    return f"{file.read_text()[:3]} {fresh()}"


def large():
    return fresh() * 10_000


def proxy():
    from urllib.request import getproxies

    return getproxies()["gopher"]
