"""Task functions that are generators."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterator
from datetime import date


def days() -> Iterator[date]:
    yield from (date(2024, 3, day) for day in (1, 2))


async def numbers() -> AsyncIterator[int]:
    for number in range(2):
        yield await asyncio.sleep(0, number)


def lazily():
    return map(str.upper, "ab")


def weekday(item: date) -> int:
    return item.weekday()


def broken_halfway():
    yield 1
    raise RuntimeError("halfway")


def endless():
    while True:
        yield time.sleep(0.01)


def blocked():
    yield time.sleep(600)


def counting():
    yield from itertools.count()


async def counting_async():
    for number in itertools.count():
        yield number
