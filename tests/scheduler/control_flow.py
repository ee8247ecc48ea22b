"""Conditions, waits, rates and sub-workflows, sprinkled over a random workflow."""

from collections.abc import Callable
from random import Random
from typing import Any

from msgspec.structs import replace

from dagexec.model.graph import Graph
from dagexec.model.params import Param
from dagexec.model.policies import Poll, RatedPool
from dagexec.model.specs import Settings, SubWorkflow, Task, TaskSpec
from tests.scheduler.workflows import graph_of, random_shape, sometimes

POOLS = {"slow": RatedPool(1, 1.0), "quick": RatedPool(5, 1.0), "both": RatedPool(2, 1.0, 2)}
PARAMS = {"on": True, "off": False}
FIELDS = ("list", "number")
"""Those of a value that is a mapping."""


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError
    return value


# Each condition in CEL and in Python, given the params, the item and the task that `{}` names.
_Meaning = Callable[[dict[str, Any], Any, Any], bool]
_OF_PARAMS: dict[str, _Meaning] = {
    "params.on": lambda params, item, need: params["on"],
    "params.off": lambda params, item, need: params["off"],
    "params.on || params.missing": lambda params, item, need: params["on"] or params["missing"],
}
_OF_ITEM: dict[str, _Meaning] = {
    "item != 1": lambda params, item, need: item != 1,
    "item % 2 == 0": lambda params, item, need: _whole(item) % 2 == 0,
    "2 / item < 2": lambda params, item, need: 2 // _whole(item) < 2,
}
_OF_NEED: dict[str, _Meaning] = {
    'tasks.{}.status == "succeeded"': lambda params, item, need: need.status == "succeeded",
    "size(tasks.{}.value) > 1": lambda params, item, need: len(need.value) > 1,
}


def named_in(condition: str | None) -> str | None:
    """The task that a condition reads."""
    return (condition or "").partition("tasks.")[2].partition(".")[0] or None


def meaning_of(condition: str) -> _Meaning:
    """It raises if the condition errs."""
    name = named_in(condition)
    return _OF_NEED[condition.replace(name, "{}")] if name else (_OF_PARAMS | _OF_ITEM)[condition]


def with_control_flow(random: Random, graph: Graph) -> Graph:
    settings = graph.settings
    kept = ("mode", "concurrency", "on_failure", "timeout", "locks")
    return graph_of(
        varied(random, graph.tasks, 0),
        **{name: getattr(settings, name) for name in kept},
        pools=POOLS,
        params=PARAMS,
    )


def varied(random: Random, tasks: list[Task], depth: int, *, sees_item=False) -> list[Task]:
    """`depth` counts the sub-workflows and spawns around the tasks."""
    done: dict[str, Task] = {}
    for task in tasks:
        has_item = sees_item or task.for_each is not None
        spec = _with_rules(random, task, has_item, done.get(str(task.for_each)))
        task = replace(task, spec=spec)
        if sometimes(random, (0.3, 0.15, 0)[min(depth, 2)], True):
            task = _as_sub_workflow(random, task, depth, has_item)
        elif sometimes(random, 0.1, True):
            task = _as_approval(random, task)
        else:
            task.spec = _with_waits(random, spec)
        done[task.id] = task
    return list(done.values())


def _with_rules(random: Random, task: Task, has_item: bool, source: Task | None) -> TaskSpec:
    spec = task.spec
    conditions = [*_OF_PARAMS, *(list(_OF_ITEM) * 2 if has_item else ())]
    conditions += [it.format(random.choice(task.needs)) for it in _OF_NEED if task.needs]
    fields = FIELDS
    if source and source.spec.workflow:
        fields = [source.spec.workflow.tasks[-1].id]
    field = sometimes(random, 0.3 if source and source.for_each is None else 0, *fields)
    return replace(
        spec,
        when=sometimes(random, 0.3 * (spec.when == "success"), "no_failure", otherwise=spec.when),
        only_if=sometimes(random, 0.2, *conditions),
        serial=sometimes(random, 0.4 * (task.for_each is not None), 1, 2),
        locks=sometimes(random, 0.1, ("second",), otherwise=spec.locks),
        fields={"item": [field]} if field else {},
    )


def _with_waits(random: Random, spec: TaskSpec) -> TaskSpec:
    listed = sometimes(random, 0.5, (75,), ("timeout",), otherwise=())
    weights = [*({name: 1} for name in POOLS), {"quick": 2}, {"slow": 1, "both": 1}]
    return replace(
        spec,
        poll=sometimes(random, 0.2, Poll(1.0, 2.5), Poll(0.5, None)),
        retry=spec.retry and replace(spec.retry, on=listed),
        uses=sometimes(random, 0.25, *weights, otherwise={}),
    )


def _as_approval(random: Random, task: Task) -> Task:
    timeout = sometimes(random, 0.5, 1.0, 5.0)
    spec = replace(_without_work(task.spec), locks=(), shared_locks=(), timeout=timeout)
    return replace(task, spec=replace(spec, approval="Go on?"), args=None, inputs=None)


def _as_sub_workflow(random: Random, task: Task, depth: int, has_item: bool) -> Task:
    """It may override the param `on`, and `count` must be given a whole number."""
    tasks = random_shape(random, "uv"[depth], 3, plain=0.85)
    args = sometimes(random, 0.3, {"on": b"false"}, {"on": b"true"})
    inputs = task.inputs and {"count": task.inputs["value"]}
    types = {
        name: Param("bool" if name == "on" else "int") for name in {*(args or ()), *(inputs or ())}
    }
    settings = Settings(
        pools=POOLS,
        params=dict.fromkeys(sorted(types)),
        param_specs=dict(sorted(types.items())),
        locks=sometimes(random, 0.3, ("own",), ("second",), otherwise=()),
    )
    body = SubWorkflow(settings, varied(random, tasks, depth + 1, sees_item=has_item))
    spec = replace(_without_work(task.spec), workflow=body)
    return replace(task, spec=spec, args=args, inputs=inputs)


def _without_work(spec: TaskSpec) -> TaskSpec:
    return replace(spec, call=None, retry=None, on_worker_lost="rerun", queue="default", priority=0)
