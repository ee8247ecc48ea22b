"""The functions that the benchmarks run, on dagexec and on its peers."""

import os
import time

from dagexec import Context


def noop() -> int:
    return 1


def noop_of(parents: list[int]) -> int:
    return 1


def noop_after(*_parents: object) -> int:
    """For peers, which can only say that one task follows another by passing it a value."""
    return 1


def sleep(seconds: float, *_parents: object) -> int:
    time.sleep(seconds)
    return 1


def compute(seconds: float) -> float:
    """Keep a core busy for so much CPU time, and return how much it was."""
    began = time.thread_time()
    while (used := time.thread_time() - began) < seconds:
        sum(range(200))
    return used


def noop_item(item: int) -> int:
    return 1


def stamp() -> float:
    return time.time()


def stamp_item(item: int) -> float:
    return time.time()


def sleep_on_record(task: int, seconds: float, record: str) -> int:
    """Appends to a file, so that a second call shows even if its outcome is thrown away."""
    started = time.monotonic()
    time.sleep(seconds)
    with open(record, "a") as file:
        file.write(f"{task} {started} {time.monotonic()}\n")
    return 1


def wait_for_file(path: str) -> int:
    while not os.path.exists(path):
        time.sleep(0.002)
    return 1


def require_file(path: str) -> int:
    os.stat(path)
    return 1


def fail_once(ctx: Context) -> int:
    if ctx.attempt == 1:
        raise RuntimeError("the first attempt fails")
    return 1


def chatter() -> int:
    print("one line of output")
    return 1


def text(size: int) -> str:
    return "x" * size


def length(value: str) -> int:
    return len(value)


def total(values: list[int]) -> int:
    return sum(values)


def time_result(ctx: Context, of: str) -> float:
    began = time.perf_counter()
    ctx.result(of)
    return time.perf_counter() - began


def item_beside(item: object, shared: object) -> int:
    return 1


def trickle(lines: int) -> int:
    for line in range(lines):
        print(f"line {line}", flush=True)
        time.sleep(0.0003)
    return 1
