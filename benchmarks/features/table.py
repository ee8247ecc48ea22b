"""The features. Each sets a trial up, and returns the part of it that is timed."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.features import tasks
from benchmarks.features.interfaces import PATIENCE, CommandLine, Python
from benchmarks.job import require
from dagexec import Client, Workflow
from dagexec.testing.waiting import wait_until

Timed = Callable[[], object]
ECHO = {"call": f"{tasks.__name__}:echo"}


@dataclass(frozen=True)
class Trial:
    size: int
    folder: Path
    """Empty, and its name is the workflow's."""
    user: Python | CommandLine
    client: Client
    """For what is not timed."""

    def save(self, tasks: dict, **keys: object) -> Path:
        file = self.folder / "flow.json"
        file.write_text(json.dumps({"name": self.folder.name, **keys, "tasks": tasks}))
        return file

    def run(self, tasks: dict, succeeding: int, **keys: object) -> Timed:
        file = self.save(tasks, **keys)
        return lambda: require(len(self.user.run(file)) == succeeding, "not every task succeeded")

    def fan_out(self, task: dict, **keys: object) -> Timed:
        return self.run({"each": {"for_each": [*range(self.size)], **task}}, self.size + 1, **keys)

    def queue_runs(self, queue: str = "unserved") -> str:
        flow = Workflow(self.folder.name, mode="eager")
        flow.add("echo", tasks.echo, queue=queue)
        for _ in range(self.size):
            self.client.submit(flow)
        return flow.name

    def wait_for_runs(self) -> None:
        unfinished = partial(self.client.runs, name=self.folder.name, status="unfinished", limit=1)
        wait_until(lambda: not unfinished(), "the runs to end", PATIENCE)


def call(function: str, **keys: object) -> dict:
    return {"call": f"{tasks.__name__}:{function}", **keys}


def handed_on(it: Trial, make: dict, measure: str, parameter: str, expected: int) -> Timed:
    file = it.save({"make": make, "measure": call(measure, inputs={parameter: "make"})})
    return lambda: require(it.user.run(file)["measure"] == expected, "the value was altered")


def storage(it: Trial) -> Timed:
    make = call("blob", args={"megabytes": it.size})
    return handed_on(it, make, "length", "value", it.size * 2**20)


def files(it: Trial) -> Timed:
    make = call("folder", args={"count": it.size, "inside": str(it.folder)})
    return handed_on(it, make, "count_files", "folder", it.size)


def shipping(it: Trial) -> Timed:
    for number in range(it.size):
        (it.folder / f"module_{number}.py").write_text(f"# {os.urandom(1000).hex()}")
    return it.run({"last": {"run": f"test -f module_{it.size - 1}.py"}}, 1, ship=True)


def cache(it: Trial) -> Timed:
    """Filling it, then reading it."""
    items = [f"{it.folder.name} {number}" for number in range(it.size)]
    run = it.run({"each": {**ECHO, "for_each": items, "cache": True}}, it.size + 1)
    return lambda: (run(), run())


def only_if(it: Trial) -> Timed:
    each = {**ECHO, "for_each": [*range(it.size)], "only_if": "item % 2 == 0"}
    return it.run({"each": each}, 1 + (it.size + 1) // 2)


def sub_workflows(it: Trial) -> Timed:
    body = {"tasks": {"first": ECHO, "second": {**ECHO, "needs": "first"}}}
    return it.run({"each": {"for_each": [*range(it.size)], "workflow": body}}, 1 + 3 * it.size)


def products(it: Trial) -> Timed:
    matrix = {"a": [*range(it.size)], "b": [*range(10)]}
    return it.run({"each": {**ECHO, "for_each": matrix}}, 1 + 10 * it.size)


def approvals(it: Trial) -> Timed:
    """Answering one of many, until the task after it has run."""
    asks = {f"ask{number}": {"approval": "Go on?"} for number in range(it.size)}
    file = it.save(asks | {"go": {**ECHO, "needs": "ask0"}}, mode="eager")
    run = it.client.submit(Workflow.load(file))
    wait_until(lambda: run.status() == "running", "the questions", PATIENCE)

    def answer() -> None:
        it.user.approve(run.id, "ask0")
        wait_until(lambda: run.info().done == 2, "the approved task", PATIENCE)

    return answer


def backfill(it: Trial) -> Timed:
    file = it.save({"echo": ECHO}, schedule={"cron": "0 0 * * *"})
    first = date(2020, 1, 1)

    def run() -> None:
        it.user.backfill(file, str(first), str(first + timedelta(it.size - 1)))
        done = it.client.runs(name=it.folder.name, status="succeeded")
        require(len(done) == it.size, "the backfill left some times out")

    return run


def selecting(it: Trial) -> Timed:
    name = it.queue_runs("default")
    it.wait_for_runs()
    return lambda: require(it.user.count(name) == it.size, "some runs were not listed")


def bulk_actions(it: Trial) -> Timed:
    """Cancelling runs that wait, then deleting them."""
    name = it.queue_runs()

    def act() -> None:
        it.user.act("cancel", name)
        it.wait_for_runs()
        it.user.act("delete", name)
        require(not it.client.runs(name=name), "some runs were not deleted")

    return act


FEATURES: dict[str, tuple[int, str, Callable[[Trial], Timed]]] = {
    "storage": (20, "MB", storage),
    "files": (300, "files", files),
    "shipping": (200, "files", shipping),
    "cache": (500, "tasks, twice", cache),
    "only_if": (1000, "items", only_if),
    "sub-workflows": (400, "items", sub_workflows),
    "products": (150, "by 10 items", products),
    "serial": (200, "items", lambda it: it.fan_out({**ECHO, "serial": 10})),
    "poll": (
        300,
        "items",
        lambda it: it.fan_out(
            call("second_time", args={"inside": str(it.folder)}, poll={"every": "10ms"})
        ),
    ),
    "approvals": (500, "waiting", approvals),
    "rates": (
        200,
        "items",
        lambda it: it.fan_out({**ECHO, "uses": "api"}, pools={"api": {"rate": "5000/s"}}),
    ),
    "per_slot": (1000, "items", lambda it: it.fan_out(call("echo_async", per_slot=500))),
    "resources": (200, "items", lambda it: it.fan_out({**ECHO, "resources": {"memory": "1M"}})),
    "backfill": (20, "runs", backfill),
    "selecting": (100, "runs", selecting),
    "bulk-actions": (50, "runs", bulk_actions),
}
"""Each with its smaller size, and what that counts."""
