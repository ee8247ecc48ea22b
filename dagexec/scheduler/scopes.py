"""What the tasks of a sub-workflow see: its params and its item, over those of the run."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from dagexec.errors import Fault
from dagexec.model.fields import select
from dagexec.model.params import ParamType, resolve
from dagexec.model.policies import Pools
from dagexec.model.refs import NESTED, Held, Ref, as_data, with_lists
from dagexec.model.specs import SubWorkflow
from dagexec.model.templates import Filler
from dagexec.scheduler.inputs import InputSource, item_of, origin_of_items, source_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState


class Binding(Struct, array_like=True, gc=False):
    """A param or the item of a sub-workflow, and how it was given."""

    ref: Ref
    given_as: Literal["param", "literal", "argument", "input"]
    """`param`: JSON data, as a run's params are. `literal`: an argument as a file spells it."""
    type: ParamType | None = None
    source: InputSource | None = None
    fields: list[str | None] | None = None
    """For an input written as `task.field`, what is yet to be taken from `ref`."""


Scope: TypeAlias = dict[str, Binding]

_NO_SCOPE: Scope = {}


def sub_workflows_around(state: RunState, node: Node) -> Iterator[Node]:
    """Yield the sub-workflows that a task is part of, innermost first."""
    while node.member_of is not None:
        node = state.nodes[node.member_of]
        if node.sub_workflow is not None:
            yield node


def lock_holders_around(state: RunState, node: Node) -> list[Node]:
    """Return the sub-workflows that hold locks for a task, innermost first."""
    around = sub_workflows_around(state, node) if state.lock_holders else ()
    return [owner for owner in around if owner.has_lock_request]


def lacks_locks_around(state: RunState, node: Node) -> bool:
    """Return whether a sub-workflow around a task has yet to regain its locks."""
    return not all(owner.fence for owner in lock_holders_around(state, node))


def scope_of(state: RunState, node: Node) -> Scope:
    """Return what a task sees besides the run's params. Nobody may change it."""
    owner = next(sub_workflows_around(state, node), None) if state.has_sub_workflows else None
    return _NO_SCOPE if owner is None else scope_within(state, owner)


def scope_within(state: RunState, owner: Node) -> Scope:
    """Return what the tasks of a sub-workflow see, or raise ValueError for a wrong param."""
    derived = state.derived(owner)
    if derived.scope is None:
        assert owner.sub_workflow is not None
        derived.scope = _bound(state, owner, owner.sub_workflow)
    return derived.scope


def params_in(state: RunState, scope: Scope) -> Mapping[str, Any]:
    """Return the params of a scope as JSON data. Each is read only when it is asked for."""
    return _Params(state, scope) if scope else state.settings.params


def item_seen_by(state: RunState, node: Node) -> Ref:
    """Return a task's own item, or else that of the sub-workflow that it is part of."""
    if node.is_item:
        return item_of(state, node)
    item = scope_of(state, node).get("item")
    return item and _selected(state, item)


def loaded_item(state: RunState, node: Node) -> Ref:
    """Return the item that a task sees, in the form that placeholders are filled in from."""
    return _loaded(state, item_seen_by(state, node))


def filler_for(state: RunState, node: Node) -> Filler:
    """Return what fills in a task's placeholders."""
    return Filler(params_in(state, scope_of(state, node)), loaded_item(state, node))


def listed_items(state: RunState, fan_out: Node) -> list[Ref]:
    """Return the items of a fan-out that takes them from no task, or raise ValueError."""
    fills = fan_out.task.spec.fills
    if fills and fills.for_each:
        return filler_for(state, fan_out).items(fills.for_each)
    return list(fan_out.task.for_each or ())


def pools_of(state: RunState, node: Node) -> Pools:
    """Return the pools that are declared for a task."""
    owner = next(sub_workflows_around(state, node), None) if state.has_sub_workflows else None
    body = owner and owner.sub_workflow
    return (body.settings if body else state.settings).pools


def _given(state: RunState, caller: Node) -> Scope:
    """Return a sub-workflow's `args` and `inputs`, which the items of a fan-out share."""
    task, spec = caller.task, caller.task.spec
    given = {
        name: Binding(ref, "literal" if spec.as_typed else "argument")
        for name, ref in (task.args or {}).items()
    }
    for name, named in (task.inputs or {}).items():
        if isinstance(named, str):
            node = state.source(caller, named)
            ref, source = state.value(node), source_of(state, [node], "value")
        else:
            nodes = [state.source(caller, each) for each in named]
            ref, source = list(map(state.value, nodes)), source_of(state, nodes, "values")
        given[name] = Binding(ref, "input", None, source, spec.fields.get(name))
    if task.for_each is not None:
        origin = origin_of_items(state, caller)
        given_as: Any = "input" if origin else "literal" if spec.as_typed else "argument"
        given["item"] = Binding(None, given_as, None, origin)
    return given


def _bound(state: RunState, owner: Node, body: SubWorkflow) -> Scope:
    spec = owner.task.spec
    if owner.is_item and owner.member_of is not None:
        shared = state.derived(fan_out := state.nodes[owner.member_of])
        shared.scope = shared.scope or _given(state, fan_out)
        like = shared.scope["item"]
        item = Binding(item_of(state, owner), like.given_as, None, like.source)
        given = shared.scope | {"item": item, spec.item_name: item}
    else:
        given = _given(state, owner)
    for name in spec.fills.args if spec.fills else ():
        template = _loaded(state, given[name].ref)
        given[name] = Binding(filler_for(state, owner).json(template), "literal")
    scope = scope_of(state, owner) | given
    if not body.settings.params:
        return scope
    values, faults = {}, list[Fault]()
    declared, seen = body.settings.declared_params(), params_in(state, scope)
    for name, param in list(declared.items()):
        if name in given or (param.required and name in seen):
            if param.type is None:
                del declared[name]  # It is passed on as it is, which suits a table or a file.
            else:
                values[name] = _spelled(scope.get(name), param.type) or seen[name]
    for name, value in resolve(declared, values, faults).items():
        scope[name] = Binding(msgspec.json.encode(value), "param", declared[name].type)
    if faults:
        raise ValueError(f"param {faults[0].path[-1]!r} {faults[0].message.partition('; give')[0]}")
    return scope


def _spelled(binding: Binding | None, kind: ParamType) -> str | None:
    """Return a number from a file as it was typed, if text is wanted: 1.10 is not 1.1."""
    if binding is None or binding.given_as != "literal" or kind != "text":
        return None
    ref = binding.ref
    return ref.decode() if type(ref) is bytes and ref[:1] in b"-0123456789" else None


def _loaded(state: RunState, ref: Ref) -> Ref:
    if type(ref := with_lists(ref, state.fetch)) is str:
        return state.fetch([ref])[0]
    return Held(as_data(ref, state.fetch)) if type(ref) in NESTED else ref


def _selected(state: RunState, binding: Binding) -> Ref:
    return select(binding.ref, binding.fields, state.fetch) if binding.fields else binding.ref


class _Params(Mapping[str, Any]):
    def __init__(self, state: RunState, scope: Scope) -> None:
        self._state, self._scope, self._of_run = state, scope, state.settings.params

    def __getitem__(self, name: str) -> Any:
        if (binding := self._scope.get(name)) is None:
            return self._of_run[name]
        return as_data(_selected(self._state, binding), self._state.fetch)

    def __contains__(self, name: object) -> bool:
        return name in self._scope or name in self._of_run

    def __iter__(self) -> Iterator[str]:
        return iter(self._of_run | self._scope)

    def __len__(self) -> int:
        return len(self._of_run | self._scope)
