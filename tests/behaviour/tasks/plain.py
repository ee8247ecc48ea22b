"""Task functions that give and take values, and import no pydantic."""

import asyncio
import enum
import sys
from datetime import datetime

from dagexec import Context


class Level(enum.IntEnum):
    HIGH = 3


class Word(str, enum.Enum):  # noqa: UP042
    """Unlike a `StrEnum`, it prints as `Word.PROD`."""

    ECHO = "echo"
    PROD = "prod"
    HOSTS = "hosts"


def spawn_by_word(ctx: Context):
    return [ctx.result(Word.HOSTS), ctx.spawn(Word.PROD, run="true"), *ctx.spawned]


def ask(ctx: Context, task):
    return ctx.result(task)


def describe_context(ctx: Context):
    return [ctx.run_id, ctx.task_id, ctx.attempt, ctx.user, ctx.params["n"], ctx.cancelled]


async def twice(value):
    first, second = await asyncio.gather(asyncio.sleep(0, value), asyncio.sleep(0, value))
    return first + second


def text_of(size):
    return "x" * size


def size_of(value):
    return len(value)


def unsendable(item):
    circular = []
    circular.append(circular)
    return {
        "tuple": [(1, 2)],
        "set": {1},
        "datetime": {"at": datetime.now()},
        "int": {1: "a"},
        "Level": Level.HIGH,
        "object": object(),
        "contains itself": circular,
        "surrogate": "\ud800",
    }[item]


def total(numbers: list[int], weights: dict[str, float], scale: float, note: str | None) -> float:
    return scale * (sum(numbers) + sum(weights.values()))


def has_imported(module: str) -> bool:
    return module in sys.modules


def kind_of_result(ctx: Context, task):
    return type(ctx.result(task)[0]).__name__
