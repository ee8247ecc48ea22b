"""Checks a run against the times that its tasks wrote down themselves."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise

from benchmarks import shapes
from benchmarks.job import Job


def violations(job: Job, record: str, cap: int) -> Iterator[str]:
    """Each line of the record is a task's number, its start and its end."""
    lines = [line.split() for line in record.splitlines()]
    calls = Counter(int(task) for task, _, _ in lines)
    if wrong := [task for task in range(len(job.shape)) if calls[task] != 1]:
        yield from (f"task {task} ran {calls[task]} times" for task in wrong)
        return
    starts = {int(task): float(start) for task, start, _ in lines}
    ends = {int(task): float(end) for task, _, end in lines}
    for task, parents in enumerate(job.shape):
        if any(starts[task] < ends[parent] for parent in parents):
            yield f"task {task} started before a parent had ended"
    if job.mode == "waves":
        for number, (before, wave) in enumerate(pairwise(shapes.waves(job.shape)), start=2):
            if min(starts[task] for task in wave) < max(ends[task] for task in before):
                yield f"wave {number} started before the one before had ended"
    steps = sorted([*((at, 1) for at in starts.values()), *((at, -1) for at in ends.values())])
    if (most := max(accumulate(step for _, step in steps))) > cap:
        yield f"{most} tasks ran at once, and the cap is {cap}"
