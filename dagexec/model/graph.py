"""A workflow as a graph of task indexes, and the O(V+E) checks that it is one."""

import gc
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from msgspec import Struct

from dagexec.errors import Fault
from dagexec.model import limits
from dagexec.model.code import RunCode
from dagexec.model.conditions import parse
from dagexec.model.specs import Settings, Task
from dagexec.model.suggest import did_you_mean

_HINTED_FAULTS = 20


class Graph(Struct):
    """Tasks and their edges. Every list is by task index."""

    settings: Settings
    tasks: list[Task]
    index: dict[str, int]
    parents: list[tuple[int, ...]]
    children: list[list[int]]
    waves: list[int]
    order: list[int]
    """Indexes with every task after its prerequisites. Tasks on or below a cycle are missing."""
    code: RunCode = RunCode()
    """Set when it is prepared for a fleet."""


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the cycle collector, which would walk a large graph again and again as it grows."""
    was_enabled = gc.isenabled()
    if was_enabled:  # Otherwise another thread's pause could end just before, and this undo that.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def link(
    settings: Settings,
    tasks: list[Task],
    outside: Collection[str] = (),
    enclosing: Collection[str] = (),
) -> tuple[Graph, list[Fault]]:
    """Resolve ids into edges. Needs that name something in `outside` are valid but no edge.

    Those that name a task of the `enclosing` workflow are faults, with a hint of their own.
    """
    faults: list[Fault] = []
    index = {task.id: position for position, task in enumerate(tasks)}
    if len(index) < len(tasks):
        faults += [
            Fault("this id is used twice", ("tasks", task.id))
            for position, task in enumerate(tasks)
            if index[task.id] != position
        ]
    look_up = index.__getitem__
    try:
        parents = [tuple(map(look_up, task.needs)) if task.needs else () for task in tasks]
    except KeyError:
        parents = [tuple(index[need] for need in task.needs if need in index) for task in tasks]
        faults += _unknown_needs(tasks, index, outside, enclosing)
    graph = arrange(settings, tasks, index, parents)
    if len(graph.order) < len(tasks):
        faults += islice(_cycles(graph), limits.FAULTS)
    return graph, faults


def arrange(
    settings: Settings, tasks: list[Task], index: dict[str, int], parents: list[tuple[int, ...]]
) -> Graph:
    """Work out children, waves and an order, with Kahn's algorithm."""
    children: list[list[int]] = [[] for _ in tasks]
    for child, needs in enumerate(parents):
        for parent in needs:
            children[parent].append(child)
    waiting = list(map(len, parents))
    waves = [1] * len(tasks)
    order = [task for task, count in enumerate(waiting) if not count]
    # `order` is also the queue. It is walked wave by wave, so the prerequisite that frees a
    # task is one of its latest.
    for task in order:
        for child in children[task]:
            waiting[child] -= 1
            if not waiting[child]:
                waves[child] = waves[task] + 1
                order.append(child)
    return Graph(settings, tasks, index, parents, children, waves, order)


def _unknown_needs(
    tasks: list[Task], index: dict[str, int], outside: Collection[str], enclosing: Collection[str]
) -> list[Fault]:
    faults: list[Fault] = []
    for task in tasks:
        for need in task.needs:
            if need in index or need in outside or len(faults) >= limits.FAULTS:
                continue
            key = "for_each" if need == task.for_each else "needs"
            key = "inputs" if task.inputs and need in task.input_sources() else key
            if key == "needs" and task.spec.only_if and need in parse(task.spec.only_if).tasks:
                key = "only_if"
            hint = did_you_mean(need, index) if len(faults) < _HINTED_FAULTS else ""
            if key == "for_each" and ("params." in need or need.startswith("item.")):
                hint = '; for a param or the item, write "{params.NAME}" or "{item.KEY}"'
            if "|" in need:
                hint = "; only in 'inputs' may | join tasks, and then all with the same field"
            if need in enclosing or need.partition(".")[0] in enclosing:
                hint = (
                    " in this sub-workflow; pass it as a param, with 'inputs' on the workflow task"
                )
            faults.append(Fault(f"there is no task {need!r:.300}{hint}", ("tasks", task.id, key)))
    return faults


def _cycles(graph: Graph) -> Iterator[Fault]:
    """Yield each cycle, by following prerequisites among the tasks that Kahn's algorithm left."""
    left = set(range(len(graph.tasks))).difference(graph.order)
    visited: set[int] = set()
    for task in sorted(left):
        trail: list[int] = []
        while task not in visited:
            visited.add(task)
            trail.append(task)
            task = next(parent for parent in graph.parents[task] if parent in left)
        if task in trail:
            ids = [graph.tasks[member].id for member in trail[trail.index(task) :]]
            yield Fault(f"cycle: {_as_path(ids)} (each needs the next)", ("tasks", ids[0], "needs"))


def _as_path(ids: Sequence[str]) -> str:
    shown = ids if len(ids) <= 30 else [*ids[:20], f"({len(ids) - 25:,} more)", *ids[-5:]]
    return " -> ".join([*shown, ids[0]])
