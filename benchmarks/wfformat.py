"""Recorded workflows in WfCommons' WfFormat 1.5."""

import json
from graphlib import TopologicalSorter
from pathlib import Path

from benchmarks.job import Job, require


def read(file: Path) -> Job:
    """A job whose tasks sleep for as long as they once ran."""
    workflow = json.loads(file.read_bytes())["workflow"]
    parents = {task["id"]: task["parents"] for task in workflow["specification"]["tasks"]}
    runtimes = {task["id"]: task["runtimeInSeconds"] for task in workflow["execution"]["tasks"]}
    order = list(TopologicalSorter(parents).static_order())
    place = {task: number for number, task in enumerate(order)}
    shape = [tuple(place[parent] for parent in parents[task]) for task in order]
    sleeps = [float(runtimes[task]) for task in order]
    require(any(sleeps), "no task took any time")
    return Job(file.stem, shape, sleeps=sleeps)


def lower_bound(job: Job, slots: int) -> float:
    """No schedule beats the longest path, or all the work spread evenly."""
    ends: list[float] = []
    for parents, seconds in zip(job.shape, job.sleeps, strict=True):
        ends.append(seconds + max((ends[parent] for parent in parents), default=0))
    return max(*ends, sum(job.sleeps) / slots)
