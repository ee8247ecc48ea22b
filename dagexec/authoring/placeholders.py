"""Checks on all that may name a param or the item: names, `env`, `cwd`, `args` and `only_if`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from dagexec.authoring import hints
from dagexec.authoring.conditions import condition_faults
from dagexec.authoring.fills import environment_texts
from dagexec.authoring.outputs import collision_faults
from dagexec.errors import Fault
from dagexec.model.durations import format_duration
from dagexec.model.graph import Graph
from dagexec.model.names import PLACEHOLDER, fill, param_variable
from dagexec.model.nesting import levels
from dagexec.model.policies import Cache, RatedPool, capacity_of
from dagexec.model.refs import Ref
from dagexec.model.specs import Settings, Task, TaskSpec, takes_locks
from dagexec.model.suggest import did_you_mean
from dagexec.model.templates import (
    Filler,
    implied_input,
    is_item,
    keys_in,
    param_of,
    task_of,
    texts_in,
)

MOST_FAULTS = 200
"""No more are looked for, since the hint for each is a search."""

_NOT_FILLED_IN = (
    "{{{key:.80}}} is filled only into a command's or a function's own 'env', 'cwd' and 'args'"
)

_Place = tuple[str, ...]


def graph_faults(graph: Graph) -> Iterator[Fault]:
    """Check a compiled graph and its sub-workflows, as when it is given other params."""
    for level in levels(graph):
        settings, tasks = level.graph.settings, level.graph.tasks
        users = list({id(task.spec): task for task in tasks}.values())
        found = name_faults(settings, tasks, users, level.sees_item)
        yield from level.placed(islice(found, MOST_FAULTS))


def name_faults(
    settings: Settings, tasks: Sequence[Task], first_users: Sequence[Task], sees_item: bool = False
) -> Iterator[Fault]:
    """Check a workflow and its tasks. `first_users` has a task for each spec.

    With `sees_item`, every task has an item, which is that of an enclosing fan-out.
    """
    yield from _faults(settings, settings, sees_item)
    yield from task_faults(settings, tasks, first_users, sees_item)


def task_faults(
    settings: Settings, tasks: Sequence[Task], first_users: Sequence[Task], sees_item: bool
) -> Iterator[Fault]:
    """Check only the tasks of a workflow."""
    named = {id(it.spec) for it in first_users if _may_name_something(it.spec)}
    # Each spec is checked once, since `defaults` may give every task many names.
    found: dict[tuple[int, bool], tuple[Fault, ...]] = {}
    for task in tasks if named else ():
        if id(task.spec) in named:
            has_item = sees_item or task.for_each is not None
            if (kind := (id(task.spec), has_item)) not in found:
                found[kind] = tuple(islice(_faults(task.spec, settings, has_item), MOST_FAULTS))
            for fault in (*found[kind], *_own_faults(task, settings, sees_item)):
                yield fault._replace(path=("tasks", task.id, *fault.path))


def _may_name_something(spec: TaskSpec) -> bool:
    has_names = takes_locks(spec) or spec.queue != "default" or spec.cache or spec.outputs
    return bool(has_names or spec.fills or spec.only_if or spec.approval)


def _faults(holder: TaskSpec | Settings, settings: Settings, has_item: bool) -> Iterator[Fault]:
    """Check what the tasks of one spec share, or the workflow's own names."""
    for key, name in _names(holder):
        if message := _name_fault(name, settings.params, has_item or key == "pools"):
            yield Fault(message, (key,))
    for pool, weight in holder.uses.items():
        if pool not in settings.pools:
            hint = did_you_mean(pool, settings.pools) or hints.about_pool(pool)
            yield Fault(f"pool {pool!r} is not declared under 'pools'{hint}", ("uses",))
        elif message := _pool_fault(holder, pool, settings.pools[pool], weight):
            yield Fault(message, ("uses",))
    if isinstance(holder, Settings):
        return
    if "," in holder.queue or holder.queue != holder.queue.strip():
        yield Fault("must be one queue, with no comma or outer space", ("queue",))
    for place, text in environment_texts(holder) if holder.fills else ():
        yield from _text_faults(place, text, settings.params, has_item)
    if holder.cache and holder.run:
        yield from _cached_param_faults(holder.cache, str(holder.run), settings)
    if holder.approval:
        yield from _text_faults(("approval",), holder.approval, settings.params, has_item)
    for message in condition_faults(holder.only_if, settings, has_item) if holder.only_if else ():
        yield Fault(message, ("only_if",))


def _cached_param_faults(cache: Cache, command: str, settings: Settings) -> Iterator[Fault]:
    path = ("cache", "params")
    for name in cache.params or ():
        if name not in settings.params:
            yield Fault(f"there is no param {name!r}{did_you_mean(name, settings.params)}", path)
    for name in sorted(cache.withheld(settings.params)):
        if re.search(rf"\b{param_variable(name)}\b", command):
            yield Fault(f"must list {name!r}, since the command reads it", path)


def _pool_fault(
    holder: TaskSpec | Settings, name: str, pool: int | RatedPool, weight: int
) -> str | None:
    if isinstance(pool, RatedPool):
        if isinstance(holder, Settings) or holder.workflow:
            return (
                f"pool {name!r} has a rate, which counts starts of tasks; put 'uses' on its tasks"
            )
        if weight > pool.starts:
            period = format_duration(pool.seconds)
            return f"asks for {weight} of pool {name!r}, which allows {pool.starts} in {period}"
    if (capacity := capacity_of(pool)) is None:
        return None
    if weight > capacity:
        return f"asks for {weight} of pool {name!r}, which holds {capacity}"
    if isinstance(holder, TaskSpec) and (holder.per_slot or 1) > 1:
        return (
            f"pool {name!r} has a capacity, and an attempt that holds some needs a slot of its own;"
            " with 'per_slot', use a pool that has only a rate, and 'concurrency'"
        )
    return None


def _own_faults(task: Task, settings: Settings, sees_item: bool) -> Iterator[Fault]:
    """Check a task's `args`, and that its listed items have the keys that it names."""
    spec, args, items = task.spec, task.args or {}, task.for_each
    has_item = sees_item or items is not None
    if spec.outputs:
        yield from collision_faults(task, settings, sees_item)
    if spec.fills and spec.fills.for_each:
        try:
            items = _known_items(spec.fills.for_each, settings.params, sees_item)
        except ValueError as error:
            yield Fault(str(error), ("for_each",))
    filled = spec.fills.args if spec.fills else ()
    texts: list[tuple[_Place, str]] = [
        (("args", name), text) for name in filled for text in texts_in(args[name])
    ]
    for place, text in texts:
        yield from _text_faults(place, text, settings.params, has_item)
    texts += [*environment_texts(spec), (("approval",), spec.approval or "")]
    for place, text in texts:
        for key in keys_in(text) if "{tasks." in text else ():
            if (source := task_of(key)) and implied_input(source) not in (task.inputs or ()):
                yield Fault(_NOT_FILLED_IN.format(key=key), place)
    if isinstance(items, list):
        texts += (((key,), name) for key, name in _names(spec))
        places = {key: place for place, text in texts for key in keys_in(text)}
        for key, place in places.items():
            if key.startswith("item.") and (message := _lacking(key, items)):
                yield Fault(message, place)


def _known_items(key: str, params: Mapping[str, Any], sees_item: bool) -> list[Ref]:
    """Return the items that a placeholder gives, if they are known yet. Raises ValueError."""
    if is_item(key) and not sees_item:
        raise ValueError(f"{{{key:.80}}} is only for a task in the sub-workflow of a fan-out")
    if message := _key_fault(key, params, sees_item):
        raise ValueError(message)
    name = param_of(key, params)
    return [] if name is None or params[name] is None else Filler(params).items(key)


def _names(holder: TaskSpec | Settings) -> Iterator[tuple[str, str]]:
    names = {"locks": holder.locks, "shared_locks": holder.shared_locks, "uses": holder.uses}
    if isinstance(holder, TaskSpec):
        names["queue"], names["outputs"] = (holder.queue,), tuple(holder.outputs.values())
        names["cache"] = (holder.cache and holder.cache.files) or ()
    else:
        names["pools"] = holder.pools
    return ((key, name) for key, group in names.items() for name in group if "{" in name)


def _name_fault(name: str, params: Mapping[str, Any], has_item: bool) -> str | None:
    for key in PLACEHOLDER.findall(name):
        if message := _key_fault(key, params, has_item):
            return hints.about_expression(name) or message

    def is_known(key: str) -> bool:
        return not is_item(key) and params[param_of(key, params) or ""] is not None

    try:
        fill(PLACEHOLDER.sub(lambda it: it[0] if is_known(it[1]) else "x", name), params)
    except ValueError as error:
        return str(error)
    return None


def _text_faults(
    place: _Place, text: str, params: Mapping[str, Any], has_item: bool
) -> Iterator[Fault]:
    for key in dict.fromkeys(keys_in(text)):
        if task_of(key):  # Whether it may be named depends on the task, not on its spec.
            continue
        if message := _key_fault(key, params, has_item):
            yield Fault(f"{message} (to keep it as text, write \\{{{key:.80}}})", place)
        elif (
            (name := param_of(key, params)) and key != f"params.{name}" and params[name] is not None
        ):
            try:
                Filler(params).value_of(key)
            except ValueError as error:
                yield Fault(str(error), place)


def _key_fault(key: str, params: Mapping[str, Any], has_item: bool) -> str | None:
    if is_item(key):
        return None if has_item else f"{{{key:.80}}} needs 'for_each'"
    if param_of(key, params) is not None:
        return None
    if task_of(key):
        return _NOT_FILLED_IN.format(key=key)
    known = [f"params.{param}" for param in params] + ["item"] * has_item
    return f"{{{key:.80}}} is neither a declared param nor item{did_you_mean(key, known)}"


def _lacking(key: str, items: list[Ref]) -> str | None:
    """Say why, if no item has a key. That some lack it is no fault: `only_if` may skip those."""
    for item in reversed(items[1:]):
        with suppress(ValueError, TypeError):
            Filler({}, item).value_of(key)
            return None
    try:
        for item in items[:1]:
            Filler({}, item).value_of(key)
    except (ValueError, TypeError) as error:
        return str(error)
    return None
