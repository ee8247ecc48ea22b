"""Task functions that care which process they are in."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from dagexec import Context, provider
from tests.behaviour.trace import Trace


class Settings:
    pass


class Connection:
    def __init__(self, settings):
        self.settings = settings
        self.identity = f"{os.getpid()} {os.urandom(4).hex()}"
        self.traces = set()

    def __reduce__(self):
        raise AssertionError("a provided object was serialized")


class Unreachable:
    pass


@provider
def settings() -> Settings:
    return Settings()


@provider
def connect(settings: Settings) -> Iterator[Connection]:
    connection = Connection(settings)
    yield connection
    for folder in filter(Path.is_dir, connection.traces):
        Trace(folder).mark(f"closed {connection.identity}")


@provider
def unreachable() -> Unreachable:
    raise ConnectionError("no route to the warehouse")


def query(folder: Path, connection: Connection, settings: Settings, **others) -> str:
    assert connection.settings is settings
    connection.traces.add(folder)
    return connection.identity


def query_in_vain(warehouse: Unreachable):
    pass


def squares_in_parallel(item: str) -> list[int]:
    context = multiprocessing.get_context(item)
    with context.Pool(1) as pool:
        first = pool.starmap(pow, [(2, 2)])
    with ProcessPoolExecutor(1, context) as executor:
        return [*first, executor.submit(pow, 3, 2).result()]


def quick_but_once(folder, item, slow, last):
    trace = Trace(folder)
    trace.mark(f"start {item}")
    if item == slow:
        trace.wait_for(*(f"start {later}" for later in range(slow, last + 1)))


def quick_or_fatal(ctx: Context, folder, item, fatal):
    Trace(folder).mark(f"start {item}")
    if item == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
