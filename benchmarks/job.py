"""A piece of work, described so that dagexec and each of its peers can run it."""

import gc
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from benchmarks import tasks
from benchmarks.shapes import Shape
from dagexec import RunResult, Workflow

COMMAND = "true"


@dataclass(frozen=True)
class Job:
    """Every task returns 1 at once, unless the job has `sleeps` or `is_commands`."""

    name: str
    shape: Shape
    mode: str = "eager"
    options: dict[str, Any] = field(default_factory=dict)
    """dagexec's task options, for every task."""
    is_commands: bool = False
    sleeps: list[float] | None = None
    takes_values: bool = False
    """Each task is given its parents' values, as it always is on Ray and Dask."""

    def workflow(self, concurrency: int | None = None, call: Callable = tasks.noop) -> Workflow:
        flow = Workflow(self.name, mode=self.mode, concurrency=concurrency, defaults=self.options)
        ids = task_ids(len(self.shape))
        for task, parents in enumerate(self.shape):
            needs = [ids[parent] for parent in parents]
            if self.is_commands:
                flow.add(ids[task], run=COMMAND, needs=needs)
            elif self.sleeps:
                flow.add(ids[task], tasks.sleep, args={"seconds": self.sleeps[task]}, needs=needs)
            elif self.takes_values and needs:
                flow.add(ids[task], tasks.noop_of, inputs={"parents": needs})
            else:
                flow.add(ids[task], call, needs=needs)
        return flow

    def read(self, result: RunResult) -> None:
        """Read every task's value, as the peers have to."""
        self.check([task.value for task in result.raise_for_status().values()])

    def check(self, values: Iterable[object]) -> None:
        expected = [None if self.is_commands else 1] * len(self.shape)
        require(list(values) == expected, f"{self.name} gave wrong values")


def task_ids(size: int) -> list[str]:
    return [f"t{task}" for task in range(size)]


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def timed_afresh(action: Callable[[], object]) -> float:
    """Without the cost of collecting what earlier work left behind."""
    gc.collect()
    return timed(action)


def require(condition: object, complaint: str) -> None:
    """A figure from work that went wrong is worse than none."""
    if not condition:
        raise RuntimeError(complaint)
