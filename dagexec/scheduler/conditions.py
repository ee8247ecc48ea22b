"""Evaluating a task's `only_if`."""

from collections.abc import Callable
from typing import Any

from dagexec.model.conditions import Condition, parse
from dagexec.model.params import Param, as_object
from dagexec.model.refs import as_data
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.scopes import item_seen_by, params_in, scope_of
from dagexec.scheduler.state import RunState


def holds(state: RunState, node: Node, text: str) -> bool:
    """Return whether a task's condition lets it run, or raise ValueError.

    A fan-out's is evaluated for each item if it names the item, and otherwise once.
    """
    try:
        condition = parse(text)
        if node.is_item != condition.uses_item and (node.is_item or node.task.for_each is not None):
            return True
        if node.member_of is None or not node.is_item:
            evaluate = _bound(state, node, condition)
        else:
            shared = state.derived(state.nodes[node.member_of])
            evaluate = shared.condition = shared.condition or _bound(state, node, condition)
        item = item_seen_by(state, node) if condition.uses_item else None
        return evaluate(as_data(item, state.fetch, describes=False))
    except ValueError as error:
        raise ValueError(f"only_if: {error}") from None


def _bound(state: RunState, node: Node, condition: Condition) -> Callable[[Any], bool]:
    scope, declared = scope_of(state, node), state.settings.param_specs
    seen = params_in(state, scope)
    params = {
        name: as_object(
            seen[name], Param(scope[name].type) if name in scope else declared.get(name)
        )
        for name in condition.params
        if name in seen
    }
    tasks: dict[str, dict[str, Any]] = {}
    for name, fields in condition.tasks.items():
        source = state.source(node, name)
        tasks[name] = {"status": source.status}
        if "value" in fields:
            tasks[name]["value"] = as_data(state.value(source), state.fetch, describes=False)
    return condition.bind(params, tasks)
