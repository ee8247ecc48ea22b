"""Adding tasks at run time: a fan-out's items, a sub-workflow's tasks, and spawned ones."""

from collections.abc import Mapping
from contextlib import suppress

from dagexec.model.fields import select
from dagexec.model.graph import Graph, link
from dagexec.model.refs import Ref, split
from dagexec.model.specs import EITHER, SubWorkflow, Task, all_specs
from dagexec.scheduler.ancestry import is_ancestor, lineage
from dagexec.scheduler.inputs import item_of
from dagexec.scheduler.nodes import Expansion, Node
from dagexec.scheduler.rollbacks import spare_untouched
from dagexec.scheduler.scopes import listed_items, scope_within
from dagexec.scheduler.state import RunState

_DEEPEST_SPAWN = 100


def add_items(state: RunState, fan_out: Node) -> None:
    """Give a fan-out its items, or raise ValueError."""
    task, first = fan_out.task, state.size
    source = state.source(fan_out, task.for_each) if isinstance(task.for_each, str) else None
    is_rollback = task.spec.when == "incomplete"
    pairs: list[Node] = []
    if source is None:
        items = listed_items(state, fan_out)
    elif source.task.for_each is None:
        items = _items(state, task, source)
    elif is_rollback:
        items = [item_of(state, each) for each in state.members(source)]
    else:
        pairs = state.members(source)
        items = [None] * len(pairs)
    body = None if task.spec.only_if else task.spec.workflow
    _check_room(state, len(items) * (1 + len(body.tasks) if body else 1))
    shared = fan_out.wave, fan_out.index, True
    members = [
        Node(
            first + position,
            Task(f"{task.id}[{position}]", task.spec),
            (),
            (),
            *shared,
            item,
            fan_out.cleanup,
            fan_out.conditional,
            step=pairs[position].step + 1 if pairs else fan_out.step,
            waiting=1,
            upstream_failed=fan_out.upstream_failed,
        )
        for position, item in enumerate(items)
    ]
    if state.has_bracketed_ids:
        _check_ids(state, members)
    _add(state, fan_out, members)
    for member, pair in zip(members, pairs, strict=False):
        member.parents = (pair.index,)
        if pair.settled:
            inherit_from_pair(pair, member)
        else:
            member.waiting += 1
    if pairs and source and source.expansion and source.member_of == fan_out.member_of:
        source.expansion.paired.append(first)
        state.changed.add(source.index)
    if is_rollback:
        spare_untouched(state, fan_out, members)


def add_spawned(state: RunState, parent: Node, spawned: list[Task]) -> None:
    """Give a task those that its attempt spawned, or raise ValueError."""
    _check_room(state, len(spawned))
    if len(list(lineage(state, parent))) > _DEEPEST_SPAWN:
        raise ValueError(f"spawned tasks are nested more than {_DEEPEST_SPAWN} deep")
    needs_admin = any(spec.run_as == "admin" for spec in all_specs(spawned))
    if needs_admin and parent.task.spec.run_as != "admin":
        raise ValueError("only a task with run_as: admin may spawn another that has it")
    outside: dict[str, int] = {}
    for need in {need for task in spawned for need in task.needs} - {task.id for task in spawned}:
        with suppress(KeyError):
            if is_ancestor(state, found := state.named(need, parent.index), parent):
                outside[need] = found.index
        if need not in outside:
            raise ValueError(f"a spawned task needs {need!r}: neither a sibling nor an ancestor")
    siblings, faults = link(state.settings, spawned, outside)
    if faults:
        raise ValueError(str(faults[0]))
    _add_graph(state, parent, siblings, outside)


def add_sub_workflow(state: RunState, parent: Node, body: SubWorkflow) -> None:
    """Give a task those of its sub-workflow, or raise ValueError."""
    _check_room(state, len(body.tasks))
    scope_within(state, parent)  # A wrong param fails it before any of them exists.
    state.has_sub_workflows = True
    _add_graph(state, parent, state.plan_of(body).graph, {})


def _add_graph(state: RunState, parent: Node, graph: Graph, outside: Mapping[str, int]) -> None:
    """Add a graph's tasks as members. `outside` has the ancestors of the parent that they need."""
    first, prefix, is_spawn = state.size, parent.task.id + "/", parent.sub_workflow is None
    in_item = parent.is_item or parent.step > 0
    members = [
        Node(
            first + position,
            Task(prefix + task.id, task.spec, (), task.args, task.inputs, task.for_each),
            [outside[it] if it in outside else first + graph.index[it] for it in task.needs],
            [first + child for child in graph.children[position]],
            parent.wave,
            parent.index,
            cleanup=parent.cleanup,
            step=parent.step + graph.waves[position] - (not is_spawn) if in_item else 0,
            waiting=1 + len(graph.parents[position]) - len(task.needs),
            # A sub-workflow's cleanups are about its own tasks.
            upstream_failed=is_spawn and parent.upstream_failed,
        )
        for position, task in enumerate(graph.tasks)
    ]
    if is_spawn or not parent.is_item or state.has_bracketed_ids:
        _check_ids(state, members)
    state.has_bracketed_ids |= "]" in "".join(graph.index)
    _add(state, parent, members)
    state.classify(map(members.__getitem__, graph.order))


def paired_items(state: RunState, item: Node) -> list[Node]:
    """Return the items of other fan-outs that wait for this one."""
    assert item.member_of is not None
    expansion = state.nodes[item.member_of].expansion
    assert expansion is not None
    followers = (state.nodes[first + item.index - expansion.first] for first in expansion.paired)
    return [each for each in followers if each.phase != "dropped"]


def inherit_from_pair(pair: Node, item: Node) -> None:
    """Tell an item which failure, if any, kept the item that it is paired with from succeeding."""
    if pair.skip_reason is not None:
        inherit_skip(pair, item)
    elif pair.phase != "succeeded":
        item.blocked_by = pair.task.id if pair.phase == "failed" else pair.blocked_by


def has_alternative(state: RunState, parent: Node, child: Node) -> bool:
    """Whether a task takes a prerequisite's value only as `a | b`, and not all are left out."""
    if child.skipped_by or child.task.spec.when != "success":  # The answer would change nothing.
        return False
    written = child.task.input_choices()
    if EITHER not in "".join(written):
        return False
    choices = [
        choice
        for choice in written
        if any(state.source(child, it) is parent for it in choice.split(EITHER))
    ]
    return bool(choices) and all(state.source(child, it).skip_reason is None for it in choices)


def inherit_skip(parent: Node, child: Node) -> None:
    """Have a task left out after a prerequisite that was, unless its `when` lets it run."""
    when = child.task.spec.when
    if when == "success" or (child.is_item and when != "no_failure"):
        child.skipped_by = child.skipped_by or parent.skipped_by or parent.task.id


def _items(state: RunState, task: Task, source: Node) -> list[Ref]:
    if source.phase != "succeeded":
        raise ValueError(f"for_each: {source.task.id!r} did not succeed, so it has no value")
    value, field = state.value(source), task.spec.fields.get(task.spec.item_name)
    try:
        value = select(value, field, state.fetch) if field else value
    except ValueError as error:
        raise ValueError(f"for_each: {error}") from None
    try:
        return split(value, state.fetch)
    except ValueError as error:
        raise ValueError(f"for_each: the value of {source.task.id!r} {error}") from None


def _check_room(state: RunState, added: int) -> None:
    most = state.settings.max_tasks
    if state.total + added > most:
        raise ValueError(f"{added:,} more tasks would take the run past max_tasks, {most:,}")


def _check_ids(state: RunState, members: list[Node]) -> None:
    for member in members:
        if state.lookup(member.task.id):
            raise ValueError(f"the id {member.task.id!r} is already taken")


def _add(state: RunState, parent: Node, members: list[Node]) -> None:
    parent.expansion = Expansion(state.size, len(members), len(members))
    state.nodes.extend(members)
    state.phases += bytes(len(members))
    state.size += len(members)
    state.total += len(members)
    state.unsettled += len(members)
