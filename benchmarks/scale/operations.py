"""What an operator does to a large run: read it, retry it, move it to another coordinator."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from benchmarks import shapes, tasks
from benchmarks.figures import Figure
from benchmarks.job import Job, require, task_ids, timed
from benchmarks.rig import Rig, rig
from benchmarks.scale import SLOTS, at_sizes, growth, scaled_sizes
from dagexec.testing.waiting import wait_until

_PATIENCE = 600


def history(scale: float) -> Iterator[Figure]:
    """Whole commands, on a run whose tasks each printed a line and whose last task failed."""
    seconds: dict[str, dict[int, float]] = defaultdict(dict)
    with rig(SLOTS) as it:
        for size in scaled_sizes(scale):
            mended = it.folder / f"mended-{size}"
            flow = Job("history", shapes.layered(size)).workflow(call=tasks.chatter)
            flow.add("last", tasks.require_file, args={"path": str(mended)})
            seconds["running it"][size] = timed(partial(it.run, flow))
            require(it.fleet.client.get("last").status() == "failed", "the run was meant to fail")
            mended.touch()
            for words in ("status", "status --json", "logs", "logs t1", "retry"):
                verb, *rest = words.split()
                command = [sys.executable, "-m", "dagexec", verb, "last", *rest]
                seconds[words][size] = timed(partial(_quietly, command, it))
    for words, by_size in seconds.items():
        yield from growth(words, by_size)


def hand_over(scale: float) -> Iterator[Figure]:
    """From one coordinator's SIGTERM until the other has finished the run's last two tasks."""

    def measure(size: int) -> float:
        gate = it.folder / f"gate-{size}"
        flow = Job("hand-over", shapes.layered(size)).workflow()
        flow.add("gate", tasks.wait_for_file, args={"path": str(gate)}, needs=task_ids(size)[-1:])
        flow.add("last", tasks.noop, needs=["gate"])
        run, owner = it.fleet.client.submit(flow), it.fleet.processes[-1]
        wait_until(lambda: run.info().done == size, "all but two tasks", _PATIENCE)
        it.fleet.start_coordinator()
        began = time.perf_counter()
        owner.terminate()
        owner.wait()
        gate.touch()
        wait_until(lambda: run.status() == "succeeded", "the run to end", _PATIENCE)
        return time.perf_counter() - began

    with rig(SLOTS) as it:
        it.fleet.start_coordinator()
        seconds = at_sizes(measure, scale)
    yield from growth("to another coordinator", seconds)


def _quietly(command: list[str], it: Rig) -> None:
    subprocess.check_call(command, env=os.environ | it.fleet.env, stdout=subprocess.DEVNULL)
