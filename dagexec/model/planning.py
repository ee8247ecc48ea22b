"""Questions about a graph's shape: its waves, its longest paths, a part of it."""

from collections.abc import Collection, Container, Iterable, Sequence

from msgspec.structs import replace

from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model.cleanups import cleanups, named_needs
from dagexec.model.conditions import parse
from dagexec.model.graph import Graph, link
from dagexec.model.specs import Task, TaskSpec, is_cleanup
from dagexec.model.suggest import did_you_mean

_SKIPPED = TaskSpec(run="true", only_if="false")
"""Stands in for a task that `only` drops, though a cleanup that is kept reads its outcome."""


def tasks_by_wave(graph: Graph) -> list[list[int]]:
    """Return the task indexes of each wave."""
    waves: list[list[int]] = [[] for _ in range(max(graph.waves, default=0))]
    for task, wave in zip(graph.index.values(), graph.waves, strict=True):
        waves[wave - 1].append(task)
    return waves


def remaining_paths(graph: Graph, durations: Sequence[float]) -> list[float]:
    """Return, for each task, the time from its start to the end of its slowest descendants."""
    remaining = list(durations)
    for task in reversed(graph.order):
        if children := graph.children[task]:
            remaining[task] += max([remaining[child] for child in children])
    return remaining


def critical_path(graph: Graph, durations: Sequence[float]) -> list[int]:
    """Return the line of tasks that takes longest from start to end."""
    remaining = remaining_paths(graph, durations)
    path: list[int] = []
    choices = [task for task, parents in enumerate(graph.parents) if not parents]
    while choices:
        path.append(max(choices, key=remaining.__getitem__))
        choices = graph.children[path[-1]]
    return path


def only(graph: Graph, wanted: Collection[str]) -> Graph:
    """Return the part of a graph with the wanted tasks, their ancestors, and their cleanups."""
    if unknown := [name for name in wanted if name not in graph.index]:
        raise InvalidWorkflow(
            [Fault(f"only: no task {name!r}{did_you_mean(name, graph.index)}") for name in unknown]
        )
    required = {graph.index[name] for name in wanted}
    for index in reversed(graph.order):
        if index in required:
            required.update(graph.parents[index])
    kept = {graph.tasks[index].id: graph.tasks[index] for index in required}
    _keep_cleanups(graph, kept)
    sources = {name for task in kept.values() for name in _read_by(task)}
    kept |= {name: Task(name, _SKIPPED) for name in sources.difference(kept)}
    return link(graph.settings, [kept[task.id] for task in graph.tasks if task.id in kept])[0]


def cleanups_left_out(graph: Graph, part: Graph) -> list[Task]:
    """Return the cleanups that are missing from a part of a graph, though they may concern it."""
    kept = {task.id for task in part.tasks if task.spec is not _SKIPPED}
    missing = cleanups(graph) - kept
    return [
        task
        for task in graph.tasks
        if task.id in missing and (not task.needs or _cleans_up_after(graph, task, kept))
    ]


def _keep_cleanups(graph: Graph, kept: dict[str, Task]) -> None:
    """Add to `kept` the cleanups of the tasks in it, and of those cleanups in turn."""
    candidates = cleanups(graph).difference(kept)
    nearest_kept: dict[str, frozenset[str]] = {}  # Of each dropped task, among its ancestors.
    for task in map(graph.tasks.__getitem__, graph.order if candidates else ()):
        if task.id in kept:
            continue
        above = [frozenset([it]) if it in kept else nearest_kept[it] for it in task.needs]
        waits_for = above[0] if len(above) == 1 else frozenset().union(*above)
        subjects = _cleans_up_after(graph, task, kept) if task.id in candidates else []
        if subjects and _can_run_with(task, kept):
            kept[task.id] = _pruned(task, kept, subjects, sorted(waits_for))
        else:
            nearest_kept[task.id] = waits_for


def _cleans_up_after(graph: Graph, cleanup: Task, kept: Container[str]) -> list[str]:
    """Return the kept tasks that a cleanup names as needs, undoes, or rolls back item by item."""
    names = [*named_needs(cleanup), *(cleanup.spec.undoes or ())]
    if cleanup.spec.when == "incomplete" and isinstance(source := cleanup.for_each, str):
        names += [source] if graph.tasks[graph.index[source]].for_each is not None else []
    return [name for name in dict.fromkeys(names) if name in kept]


def _can_run_with(cleanup: Task, kept: Container[str]) -> bool:
    """Return whether a cleanup still has its items, and a follower its step and its inputs."""
    if is_cleanup(cleanup.spec):
        return not isinstance(cleanup.for_each, str) or cleanup.for_each in kept
    has_step = any(it in kept for it in named_needs(cleanup))
    return has_step and all(name in kept for name in cleanup.value_sources())


def _read_by(task: Task) -> list[str]:
    """Return the tasks that a task's inputs and its condition name."""
    condition = task.spec.only_if
    return [*task.input_sources(), *(parse(condition).tasks if condition else ())]


def _pruned(
    cleanup: Task, kept: Container[str], subjects: list[str], waits_for: Iterable[str]
) -> Task:
    """Return a cleanup that names kept tasks only, and still waits for all its kept ancestors."""
    named = [name for name in named_needs(cleanup) if name in kept] or subjects
    needs = tuple(dict.fromkeys([*named, *waits_for, *_read_by(cleanup)]))
    spec = replace(
        cleanup.spec,
        undoes=cleanup.spec.undoes and tuple(it for it in cleanup.spec.undoes if it in kept),
        named_needs=len(named) if len(named) < len(needs) else None,
    )
    return replace(cleanup, needs=needs, spec=spec)
