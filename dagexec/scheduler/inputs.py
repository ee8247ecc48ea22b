"""Where a task's inputs and items come from."""

from typing import Literal

import msgspec
from msgspec import Struct

from dagexec.model.refs import Ref
from dagexec.model.specs import TaskSpec
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState


class InputSource(Struct, array_like=True, gc=False):
    """Where an input came from, for a parameter that has no annotation to convert it by."""

    calls: Ref
    """`call_of` each source; listed once if they are all alike."""
    form: Literal["value", "values", "element"]
    """The value of one source, a list with one for each, or an element of the one's list."""
    field: str | None = None
    """For an item of `for_each: task.field`, the field that it was taken from."""


def call_of(state: RunState, spec: TaskSpec) -> str | None:
    """Return the name of the function that makes a task's value, if it has one.

    For a sub-workflow it is JSON with the same for each of its last tasks, in a list for a fan-out.
    """
    if spec.workflow is None:
        return spec.call if type(spec.call) is str else None
    plan = state.plan_of(spec.workflow)
    if plan.calls is None:
        calls: dict[str, object] = {}
        for task in map(plan.graph.tasks.__getitem__, plan.last_tasks):
            call = call_of(state, task.spec)
            own = msgspec.Raw(call) if call and task.spec.workflow else call
            calls[task.id] = own if task.for_each is None else [own]
        plan.calls = msgspec.json.encode(calls).decode()
    return plan.calls


def source_of(
    state: RunState, nodes: list[Node], form: Literal["value", "values", "element"]
) -> InputSource:
    """Describe the tasks whose values make an input."""
    calls = [call_of(state, it.task.spec) for it in nodes]
    return InputSource(calls[:1] if len(set(calls)) < 2 else calls, form)


def item_of(state: RunState, node: Node) -> Ref:
    """Return what an item was made from."""
    return state.value(state.nodes[node.parents[0]]) if node.parents else node.item


def origin_of_items(state: RunState, fan_out: Node) -> InputSource | None:
    """Return where a fan-out's items come from, or None if they are literals."""
    if not isinstance(name := fan_out.task.for_each, str):
        return None
    source = state.source(fan_out, name)
    spec, is_list = fan_out.task.spec, source.task.for_each is None
    if not is_list and spec.when == "incomplete":
        return origin_of_items(state, source)
    origin = source_of(state, [source], "element" if is_list else "value")
    (origin.field,) = spec.fields.get(spec.item_name) or [None]
    return origin
