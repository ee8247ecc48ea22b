"""How long a run would take, found by running the real scheduler against a pretend clock."""

import heapq
import re
from collections.abc import Mapping
from math import inf

from msgspec.structs import replace

from dagexec.model import events
from dagexec.model.graph import Graph
from dagexec.model.resources import SLOTS
from dagexec.model.specs import Mode, Settings, SubWorkflow, Task, TaskSpec
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.ranking import Ranking
from dagexec.scheduler.scheduler import Scheduler
from dagexec.scheduler.state import initial_state

_ROUNDING = 1e-6
_INDEX = re.compile(r"\[([0-9]{1,7})\](?=/|$)")


def forecast(
    graph: Graph, durations: Mapping[str, float], mode: Mode, slots: int, unknown: float = 0.0
) -> float:
    """Seconds until the end, if every task succeeds in its known time and no lock is in the way.

    A task with no known time takes `unknown`.
    """
    simple = _simplified(graph, durations, mode, fewest=int(unknown > 0))
    scheduler = Scheduler(initial_state(simple, _no_values, durations))
    state = scheduler.state
    ranking = Ranking(state, durations)
    cap, room = state.concurrency or inf, slots + _ROUNDING
    ready: list[tuple[int, int]] = []
    running: list[tuple[float, int]] = []
    now = 1.0
    scheduler.handle(now, events.Begun())
    while state.ending is None:
        for node in scheduler.take_commands().offers:
            heapq.heappush(ready, (ranking.score(node), node.index))
        while ready and len(running) < cap and _slots_for(state.nodes[ready[0][1]], slots) <= room:
            _, task = heapq.heappop(ready)
            room -= _slots_for(state.nodes[task], slots)
            scheduler.handle(now, events.Claimed(str(task), "", [task]))
            seconds = durations.get(state.nodes[task].task.id, unknown)
            heapq.heappush(running, (now + seconds, task))
        now, task = heapq.heappop(running)
        room += _slots_for(state.nodes[task], slots)
        scheduler.handle(now, events.Reported(str(task), [events.Outcome(task, 1, now, now)]))
    return now - 1.0


def _slots_for(node: Node, most: int) -> float:
    spec = node.task.spec
    return min(spec.resources.get(SLOTS, 1), most) / (spec.per_slot or 1)


def _no_values(keys: list[str]) -> list[bytes]:
    raise KeyError(keys)


def without_indexes(task_id: str) -> str:
    """Return the id that the items of a fan-out have in common: `roll[3]/drain` is `roll/drain`."""
    return _INDEX.sub("", task_id) if "[" in task_id else task_id


def _simplified(graph: Graph, durations: Mapping[str, float], mode: Mode, fewest: int) -> Graph:
    """Return the graph without locks or waits, and with as many items as each fan-out last had."""
    sizes: dict[str, int] = {}
    for task_id in durations:
        for item in _INDEX.finditer(task_id):
            fan_out = without_indexes(task_id[: item.start()])
            sizes[fan_out] = max(sizes.get(fan_out, 0), int(item[1]) + 1)

    def simple(tasks: list[Task], prefix: str) -> list[Task]:
        fan_outs = {task.id for task in tasks if task.for_each is not None}
        return [simple_task(task, prefix, fan_outs) for task in tasks]

    def simple_task(task: Task, prefix: str, fan_outs: set[str]) -> Task:
        old, items, path = task.spec, task.for_each, prefix + without_indexes(task.id)
        if (isinstance(items, str) and items not in fan_outs) or (old.fills and old.fills.for_each):
            items = [None] * sizes.get(path, fewest)
        if (body := old.workflow) and id(body) not in bodies:
            bodies[id(body)] = SubWorkflow(Settings(), simple(body.tasks, f"{path}/"))
        spec = TaskSpec(
            priority=old.priority,
            concurrency=old.concurrency,
            serial=old.serial,
            per_slot=old.per_slot,
            resources=old.resources,
            when=old.when,
            named_needs=old.named_needs,
            workflow=body and bodies[id(body)],
        )
        return Task(task.id, spec, task.needs, for_each=items)

    bodies: dict[int, SubWorkflow] = {}
    settings = replace(
        graph.settings, mode=mode, timeout=None, locks=(), shared_locks=(), uses={}, params={}
    )
    return replace(graph, settings=settings, tasks=simple(graph.tasks, ""))
