"""What a run would do, and what a finished one could have done."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct, json
from msgspec.structs import asdict

from dagexec.model import planning
from dagexec.model.graph import Graph, gc_paused, link
from dagexec.model.policies import RatedPool
from dagexec.model.resources import SLOTS
from dagexec.model.specs import Settings, Task, TaskSpec

if TYPE_CHECKING:  # `dagexec check` uses this module, and need not load the scheduler.
    from dagexec.scheduler.state import RunState

_WORTH_SAYING = 0.2
_NOTICEABLE_SECONDS = 0.5


class SubWorkflowPlan(Struct):
    """The waves of a sub-workflow."""

    tasks: list[str]
    """Those that run it. Elsewhere in a plan, its tasks are named as the first one's."""
    waves: list[list[str]]


class Plan(Struct):
    """What `dagexec plan` shows."""

    name: str
    mode: str
    waves: list[list[str]]
    critical_path: list[str]
    measured: int
    """How many tasks have a remembered duration. With none, each counts as one step."""
    critical_seconds: float | None
    slots: int | None
    forecast: dict[str, float] | None
    """For each mode, seconds; or steps, if nothing has been measured."""
    may_be_cached: list[str]
    params: dict[str, dict[str, Any]]
    sub_workflows: list[SubWorkflowPlan]
    controls: dict[str, dict[str, Any]]
    """The keys that make a task conditional or make it wait, for each that has any."""
    rates: dict[str, RatedPool]


def make_plan(graph: Graph, durations: Mapping[str, float], slots: int | None) -> Plan:
    """Work out a graph's waves and critical path and, given slots, forecast both modes."""
    from dagexec.scheduler.forecast import forecast, without_indexes

    ids = [task.id for task in graph.tasks]
    longest_member: dict[str, float] = {}
    for task_id, seconds in durations.items():
        owner = task_id if task_id in graph.index else without_indexes(task_id)
        longest_member[owner] = max(seconds, longest_member.get(owner, 0.0))
    owners = {task_id.partition("/")[0] for task_id in longest_member}
    measured = sum(
        it.id in longest_member or (it.id in owners and bool(it.spec.workflow))
        for it in graph.tasks
    )
    unknown = 0.0 if measured else 1.0
    own = _own_durations(graph, longest_member if measured else {}, unknown)
    if not measured:
        durations = dict(zip(ids, own, strict=True))
    graphs = [([""], graph), *_sub_workflows(graph)]
    tasks = [(f"{users[0]}/" if users[0] else "", each.tasks) for users, each in graphs]
    path = planning.critical_path(graph, own)
    with gc_paused():
        forecasts = slots and {
            "waves": forecast(graph, durations, "waves", slots, unknown),
            "eager": forecast(graph, durations, "eager", slots, unknown),
        }
    return Plan(
        graph.settings.name,
        graph.settings.mode,
        _waves(graph),
        [ids[task] for task in path],
        measured,
        sum(own[task] for task in path) if measured else None,
        slots,
        forecasts or None,
        [prefix + task.id for prefix, group in tasks for task in group if task.spec.cache],
        describe_params(graph.settings),
        [SubWorkflowPlan(users, _waves(inner)) for users, inner in graphs[1:]],
        {
            prefix + task.id: controls
            for prefix, group in tasks
            for task in group
            if (controls := controls_of(task.spec))
        },
        {
            name: pool
            for _, each in reversed(graphs)
            for name, pool in each.settings.pools.items()
            if isinstance(pool, RatedPool)
        },
    )


def controls_of(spec: TaskSpec) -> dict[str, Any]:
    """Return the keys that make a task conditional, or make it wait."""
    if not (
        spec.only_if or spec.serial or spec.delay or spec.poll or spec.approval or spec.resources
    ):
        return {}
    keys = ("only_if", "serial", "delay", "poll", "approval", "resources")
    return {key: value for key in keys if (value := getattr(spec, key))}


def nested_tasks(tasks: list[Task]) -> int:
    """Count the tasks of the sub-workflows of some tasks. A fan-out's are counted once."""
    counts: dict[int, int] = {}
    bodies = [task.spec.workflow for task in tasks if task.spec.workflow]
    for body in bodies:
        if id(body) not in counts:
            counts[id(body)] = len(body.tasks) + nested_tasks(body.tasks)
    return sum(counts[id(body)] for body in bodies)


def _waves(graph: Graph) -> list[list[str]]:
    return [[graph.tasks[task].id for task in wave] for wave in planning.tasks_by_wave(graph)]


def _sub_workflows(graph: Graph, prefix: str = "") -> Iterator[tuple[list[str], Graph]]:
    """Yield each distinct sub-workflow, with the ids of the tasks that run it."""
    found: dict[int, tuple[list[str], Graph]] = {}
    for task in graph.tasks:
        if body := task.spec.workflow:
            if id(body) not in found:
                found[id(body)] = [], link(body.settings, body.tasks)[0]
            found[id(body)][0].append(prefix + task.id)
    for users, inner in found.values():
        yield users, inner
        yield from _sub_workflows(inner, f"{users[0]}/")


def _own_durations(
    graph: Graph, known: Mapping[str, float], unknown: float, prefix: str = ""
) -> list[float]:
    """Return each task's duration. A sub-workflow's is its critical path, in its first use."""
    own = [known.get(prefix + task.id, unknown) for task in graph.tasks]
    lengths: dict[int, float] = {}
    for index, task in enumerate(graph.tasks):
        if body := task.spec.workflow:
            if id(body) not in lengths:
                inner = link(body.settings, body.tasks)[0]
                steps = _own_durations(inner, known, unknown, f"{prefix}{task.id}/")
                lengths[id(body)] = sum(steps[it] for it in planning.critical_path(inner, steps))
            own[index] = lengths[id(body)]
    return own


def describe_params(settings: Settings) -> dict[str, dict[str, Any]]:
    """Return each param's declaration and its `value`, as JSON data."""
    described = {
        name: asdict(param) | {"value": settings.params[name]}
        for name, param in settings.declared_params().items()
    }
    return json.decode(json.encode(described, enc_hook=str), type=dict[str, dict[str, Any]])


def eager_saving(state: "RunState") -> float | None:
    """Return the seconds that eager mode would have saved a run, if they are worth knowing."""
    from dagexec.scheduler.forecast import forecast
    from dagexec.scheduler.ranking import measured_durations

    if state.settings.mode != "waves" or state.ending != "succeeded" or state.wave_count < 2:
        return None
    durations = measured_durations(state)
    if sum(durations.values()) < _NOTICEABLE_SECONDS:
        return None
    slots = _most_at_once(state)
    with gc_paused():
        in_waves = forecast(state.graph, durations, "waves", slots)
        saving = in_waves - forecast(state.graph, durations, "eager", slots)
    is_worth_it = saving > max(_WORTH_SAYING * (in_waves - saving), _NOTICEABLE_SECONDS / 2)
    return saving if is_worth_it else None


def _most_at_once(state: "RunState") -> int:
    """Count the slots that the run is known to have had. A batch or a shared slot counts once."""
    changes = []
    for node in state.in_order():
        if (claim := node.claim) and node.outcome:
            lane = claim.lane, node.task.spec.resources.get(SLOTS, 1)
            changes += [(claim.at, 1, lane), (node.outcome.finished, -1, lane)]
    held: Counter[tuple[str, int]] = Counter()
    running = most = 0
    for _, change, lane in sorted(changes):
        was_busy = held[lane] > 0
        held[lane] += change
        running += lane[1] * ((held[lane] > 0) - was_busy)
        most = max(most, running)
    return max(most, 1)
