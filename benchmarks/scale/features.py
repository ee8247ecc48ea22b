"""Fan-outs, values, shipping, joins, retries, timeouts and skips, from building to reading."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import shapes, tasks
from benchmarks.figures import Figure, scaled
from benchmarks.job import Job, require, task_ids, timed, timed_afresh
from benchmarks.rig import Rig, rig
from benchmarks.scale import SIZES, SLOTS, at_sizes, growth
from dagexec import Workflow

_SHIPPED = """
tasks:
  rows: {call: "edited:rows"}
  scale: {call: "edited:scale", for_each: rows}
  total: {call: "edited:total", inputs: {parts: scale}}
"""
_EDITED = """
def rows() -> list[int]: return [0, 1, 2, 3]
def scale(item: int) -> int: return item * {number}
def total(parts: list[int]) -> int: return sum(parts)
"""


def for_each(scale: float) -> Iterator[Figure]:
    size = scaled(100_000, scale)
    job = Job("static", shapes.wide(size))

    def fan_out() -> None:
        flow = Workflow("fan-out", mode="eager")
        each = flow.add("each", tasks.noop_item, for_each=range(size))
        job.check(it.run(flow)[each].value)

    with rig(SLOTS) as it:
        pairs = [
            (timed_afresh(lambda: job.read(it.run(job.workflow()))), timed_afresh(fan_out))
            for _ in range(3)
        ]
    static, dynamic = map(statistics.median, zip(*pairs, strict=True))
    yield Figure(f"a static graph of {size:,}", static, "s")
    yield Figure(f"for_each over {size:,}", dynamic, "s")
    yield Figure("for_each over static", dynamic / static, "x", at_most=1.5)


def values(scale: float) -> Iterator[Figure]:
    def hand_on(size: int) -> None:
        flow = Workflow("values", mode="eager")
        made = flow.add("make", tasks.text, args={"size": size})
        measured = flow.add("measure", tasks.length, inputs={"value": made})
        result = it.run(flow)
        require(len(result[made].value) == result[measured].value == size, "a value was altered")

    with rig(SLOTS) as it:
        for size in (scaled(10**power, scale) for power in range(3, 8)):
            seconds = statistics.median(timed_afresh(partial(hand_on, size)) for _ in range(5))
            yield Figure(f"{size:,} bytes, to a task and to the caller", seconds * 1e3, "ms")


def ship(scale: float) -> Iterator[Figure]:
    """The whole command, on a warm worker that has none of the code."""

    def edit_and_run(number: int) -> None:
        (project / "edited.py").write_text(_EDITED.format(number=number))
        command = [sys.executable, "-m", "dagexec", "run", "flow.yaml", "--ship", "--json"]
        done = subprocess.run(
            command, cwd=project, env=os.environ | it.fleet.env, capture_output=True, check=True
        )
        total = json.loads(done.stdout)["tasks"]["total"]["value"]
        require(total == 6 * number, "the run did not get the edit")

    with rig(SLOTS) as it:
        (project := it.folder / "project").mkdir()
        (project / "flow.yaml").write_text(_SHIPPED)
        for number in range(scaled(100, scale)):
            (project / f"module_{number}.py").write_text(f"# {os.urandom(4000).hex()}")
        subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
        seconds = [timed(partial(edit_and_run, 10**n)) for n in range(scaled(7, scale))]
    what = "from saving an edit to the result of a shipped run of 7 tasks"
    yield Figure(what, statistics.median(seconds), "s", at_most=1.5)


def join(scale: float) -> Iterator[Figure]:
    def run(it: Rig, size: int) -> None:
        flow = Job("join", shapes.wide(size)).workflow()
        total = flow.add("total", tasks.total, inputs={"values": task_ids(size)})
        require(it.run(flow)[total].value == size, "the join missed some values")

    yield from on_a_fleet("one task takes every value", run, scale)


def retries(scale: float) -> Iterator[Figure]:
    def run(it: Rig, size: int) -> None:
        options = {"retry": {"attempts": 2, "delay": "1ms", "backoff": "fixed"}}
        job = Job("retries", shapes.wide(size), options=options)
        job.read(it.run(job.workflow(call=tasks.fail_once)))

    yield from on_a_fleet("each fails once", run, scale)


def timeouts(scale: float) -> Iterator[Figure]:
    def unused(it: Rig, size: int) -> None:
        job = Job("timeouts", shapes.wide(size), options={"timeout": "1m"})
        job.read(it.run(job.workflow()))

    def reached(it: Rig, size: int) -> None:
        options = {"timeout": "10ms", "grace": "10ms"}
        job = Job("timeouts", shapes.wide(size), options=options, sleeps=[60] * size)
        kinds = [task.error.kind for task in it.run(job.workflow()).failures]
        require(kinds == ["timeout"] * size, "some tasks did not time out")

    yield from on_a_fleet("each has a timeout", unused, scale)
    with rig(SLOTS) as it:
        size = scaled(20, scale)
        yield Figure(f"{size} that time out at 10 ms", timed(partial(reached, it, size)), "s")


def skips(scale: float) -> Iterator[Figure]:
    def run(it: Rig, size: int) -> None:
        result = it.run(Job("skips", shapes.chain(size)).workflow(call=tasks.fail_once))
        causes = [task.skipped_because for task in result.values()]
        require(causes == [None] + ["t0"] * (size - 1), "the failure did not skip the chain")

    yield from on_a_fleet("a chain whose first task fails", run, scale)


def cache(scale: float) -> Iterator[Figure]:
    size = scaled(10_000, scale)

    def run(it: Rig, *, is_cached: bool) -> None:
        flow = Workflow("cache", mode="eager", defaults={"cache": True})
        for number in range(size):
            flow.add(f"t{number}", tasks.noop_item, args={"item": number})
        found = [task.cached for task in it.run(flow).raise_for_status().values()]
        require(found == [is_cached] * size, "the cache was not used as it should be")

    with rig(SLOTS) as it:
        first = timed_afresh(partial(run, it, is_cached=False))
        again = [timed_afresh(partial(run, it, is_cached=True)) for _ in range(3)]
    yield Figure(f"{size:,} tasks that fill the cache", first, "s")
    yield Figure(f"{size:,} tasks, all cached", statistics.median(again), "s", at_most=3)


def on_a_fleet(
    what: str,
    run: Callable[[Rig, int], None],
    scale: float,
    sizes: tuple[int, ...] = SIZES,
) -> Iterator[Figure]:
    with rig(SLOTS) as it:
        seconds = at_sizes(lambda size: timed_afresh(partial(run, it, size)), scale, sizes)
    yield from growth(what, seconds)
