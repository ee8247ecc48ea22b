"""Where a run stands. Only the scheduler changes it; everything that reports reads it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal, Protocol, TypeAlias

from dagexec.errors import IllegalTransition, UsageError
from dagexec.model.cleanups import last_tasks
from dagexec.model.conditions import parse
from dagexec.model.graph import Graph, arrange, link
from dagexec.model.planning import remaining_paths, tasks_by_wave
from dagexec.model.refs import Fetch, Ref
from dagexec.model.specs import EITHER, Settings, SubWorkflow, is_cleanup
from dagexec.model.suggest import did_you_mean
from dagexec.scheduler.checkpoint import Checkpoint, RunEnding
from dagexec.scheduler.nodes import Expansion, Node
from dagexec.scheduler.phases import CODES, HAS_MEMBERS, TRANSITIONS, Phase

RunStatus: TypeAlias = Literal["pending", "running", "interrupted", RunEnding]

_HINTED_IDS = 5000
_MEMBER_STARTS = re.compile(r"[/\[]|\Z")
_POSITION = re.compile(r"\[(0|[1-9][0-9]{0,9})\]")


class NodeTable(Protocol):
    """A run's tasks by index: the declared ones, then members in the order they were added."""

    def __getitem__(self, index: int, /) -> Node: ...

    def extend(self, nodes: Iterable[Node], /) -> None: ...


class IdIndex(Protocol):
    """The index of each declared task, by id."""

    def get(self, task_id: str, /) -> int | None: ...


@dataclass(slots=True)
class SubWorkflowPlan:
    """What every instance of a sub-workflow shares."""

    body: SubWorkflow
    graph: Graph
    last_tasks: list[int]
    calls: str | None = None
    """See `inputs.call_of`."""


@dataclass(slots=True)
class Derived:
    """What is worked out once for a task's members. It is not stored, and goes when they end."""

    scope: dict[str, Any] | None = None
    """See `scopes.scope_within`. For a fan-out, the part that its items share."""
    sent_scope: dict[str, Any] | None = None
    """The same, with its references shortened."""
    condition: Callable[[Any], bool] | None = None


class RunState(Checkpoint):
    """A run's tasks and all that has happened to them."""

    settings: Settings
    nodes: NodeTable
    ids: IdIndex
    phases: bytearray
    """The code of each task's phase, for finding tasks without loading them."""
    waves: Sequence[Sequence[int]]
    """The declared tasks of each wave."""
    claims: dict[str, list[int]]
    """The tasks of each lane's latest claim, while any of them is running."""
    fetch: Fetch
    problem: str | None = None
    """For a reader, why the run was set aside as failed."""
    changed: set[int]
    """The tasks whose records have changed since they were last stored."""

    def move(self, node: Node, phase: Phase) -> None:
        """Put a task in a phase, which must follow its present one in `TRANSITIONS`."""
        if phase not in TRANSITIONS[node.phase]:
            raise IllegalTransition(f"task {node.task.id} cannot go from {node.phase} to {phase}")
        node.phase = phase
        self.phases[node.index] = CODES[phase] + HAS_MEMBERS if node.expansion else CODES[phase]
        self.changed.add(node.index)

    def classify(self, nodes: Iterable[Node]) -> None:
        """Note on new tasks, given after their prerequisites, what follows from their options."""
        for node in nodes:
            task = node.task
            node.waiting += len(node.parents)
            if task.spec.when != "success" and is_cleanup(task.spec):
                node.cleanup, node.conditional = True, task.spec.when != "always"
            elif node.parents and self.nodes[node.parents[0]].conditional:
                node.conditional = all(self.nodes[it].conditional for it in node.named_needs)
                node.cleanup |= node.conditional
            if type(task.for_each) is str:
                source = self.source(node, task.for_each)
                source.feeds |= source.task.for_each is None and not source.settled
                node.follows = self.pipelined_source(node)

    def pipelined_source(self, node: Node) -> int | None:
        """Return the fan-out whose end this one's items need not wait for, if there is one."""
        name = node.task.for_each
        if type(name) is not str or node.cleanup or name in node.task.input_sources():
            return None
        if (condition := node.task.spec.only_if) and name in parse(condition).tasks:
            return None
        source = self.source(node, name)
        is_paired = source.task.for_each is not None and source.member_of == node.member_of
        return source.index if is_paired else None

    def lookup(self, task_id: str) -> Node | None:
        """Return the task with an id, if there is one. A member is found through its parent."""
        if (index := self.ids.get(task_id)) is not None:
            return self.nodes[index]
        starts = [task_id[: found.start()] for found in _MEMBER_STARTS.finditer(task_id)]
        candidates = list(map(self.ids.get, starts[:-1]))
        while candidates:
            if (index := candidates.pop()) is None:
                continue
            node = self.nodes[index]
            if node.task.id == task_id:
                return node
            if node.expansion and node.task.for_each is None:
                prefix = node.task.id + "/"
                names = (it.removeprefix(prefix) for it in starts if it.startswith(prefix))
                candidates += (self._member_named(node, name) for name in names)
            elif node.expansion and (position := _POSITION.match(task_id, len(node.task.id))):
                candidates += node.expansion.members[int(position[1]) :][:1]
        return None

    def node(self, task_id: str) -> Node:
        """Return the task with an id. Raises KeyError if there is none."""
        if (node := self.lookup(task_id)) is None:
            raise KeyError(f"the run has no task {task_id!r}{self.hint(task_id)}")
        return node

    def source(self, node: Node, name: str) -> Node:
        """Return the task that a name means in a task's `inputs`, `for_each` and so on.

        Of alternatives, it is the first that has a value or may yet have one.
        """
        if EITHER in name:
            options = [self.source(node, it) for it in name.split(EITHER)]
            return min(
                options,
                key=lambda it: (it.settled and it.phase != "succeeded", it.skip_reason is not None),
            )
        if node.member_of is not None:
            return self.named(name, node.member_of)
        return self.node(name) if (index := self.ids.get(name)) is None else self.nodes[index]

    def named(self, name: str, parent: int | None) -> Node:
        """Return the task that a name means to a task's members. Raises KeyError if none.

        That is a sibling, a task of a sub-workflow around them, or the task with that whole id.
        """
        is_nearest = True
        while parent is not None:
            owner = self.nodes[parent]
            if owner.task.for_each is None:
                is_searched = owner.expansion and (is_nearest or owner.task.spec.workflow)
                if is_searched and (index := self._member_named(owner, name)) is not None:
                    return self.nodes[index]
                is_nearest = False
            parent = owner.member_of
        return self.node(name)

    def find(self, task_id: str) -> Node:
        """Return the task with an id that a user typed. Raises `UsageError` if there is none."""
        try:
            return self.node(task_id)
        except KeyError as error:
            raise UsageError(*error.args) from None

    def hint(self, task_id: str) -> str:
        """Suggest an id that is close to an unknown one."""
        return did_you_mean(task_id, {it.task.id for it in islice(self.in_order(), _HINTED_IDS)})

    def members(self, node: Node) -> list[Node]:
        """Return a task's items, the tasks that it spawned, or those of its sub-workflow."""
        return list(map(self.nodes.__getitem__, node.expansion.members)) if node.expansion else []

    def expansion_of(self, member: Node) -> Expansion:
        """Return the expansion that a task belongs to, which the caller is about to change."""
        assert member.member_of is not None
        found = self.nodes[member.member_of].expansion
        assert found is not None
        self.changed.add(member.member_of)
        return found

    def plan_of(self, body: SubWorkflow) -> SubWorkflowPlan:
        """Return a sub-workflow's graph, or raise ValueError if it is none."""
        if (plan := self._plans.get(id(body))) is None:
            graph, faults = link(body.settings, body.tasks)
            if faults:
                raise ValueError(str(faults[0]))
            plan = self._plans[id(body)] = SubWorkflowPlan(body, graph, last_tasks(graph))
        return plan

    def derived(self, node: Node) -> Derived:
        """Return what has been worked out for a task's members since the run was last retried."""
        key = node.index, self.retries
        return self._derived.get(key) or self._derived.setdefault(key, Derived())

    def forget_derived(self, node: Node) -> None:
        self._derived.pop((node.index, self.retries), None)

    def in_order(self, within: Iterable[int] | None = None) -> Iterator[Node]:
        """Yield every task as it was declared, each followed by its members."""
        for node in map(self.nodes.__getitem__, range(self.declared) if within is None else within):
            yield node
            if node.expansion:
                yield from self.in_order(node.expansion.members)

    def having(self, *phases: Phase) -> Iterator[Node]:
        """Yield the tasks that are in any of some phases, by index, and load no others."""
        codes = bytes(CODES[phase] + flag for phase in phases for flag in (0, HAS_MEMBERS))
        for found in re.finditer(b"[%b]" % re.escape(codes), bytes(self.phases)):
            if (node := self.nodes[found.start()]).phase in phases:
                yield node

    def first_having(self, phase: Phase, start: int, stop: int) -> int | None:
        """Return the first index in a range whose task is in a phase, and load no task."""
        plain = self.phases.find(CODES[phase], start, stop)
        other = self.phases.find(CODES[phase] + HAS_MEMBERS, start, stop if plain < 0 else plain)
        return other if other >= 0 else plain if plain >= 0 else None

    def running(self) -> list[Node]:
        """Return the tasks that lanes hold."""
        return [node for lane in self.claims for node in self.running_on(lane)]

    def attempts_at_once(self) -> int:
        """Count what runs against the cap: one for a batch, and each attempt in a shared slot."""
        held = self.claims.values()
        return sum(len(it) if self.nodes[it[0]].task.spec.per_slot else 1 for it in held)

    def running_on(self, lane: str) -> list[Node]:
        """Return the tasks that one lane holds."""
        nodes = map(self.nodes.__getitem__, self.claims[lane])
        return [it for it in nodes if it.phase == "running" and it.claim and it.claim.lane == lane]

    def value(self, node: Node) -> Ref:
        """Return a task's value, which is None unless it succeeded."""
        if node.phase != "succeeded":
            return None
        if node.task.for_each is not None:
            return list(map(self.value, self.members(node)))
        if node.outcome is not None:
            return node.outcome.value
        assert node.expansion is not None
        assert node.task.spec.workflow is not None
        plan, first = self.plan_of(node.task.spec.workflow), node.expansion.first
        return {
            plan.body.tasks[it].id: self.value(self.nodes[first + it]) for it in plan.last_tasks
        }

    def value_or_outputs(self, node: Node) -> Ref:
        """Return a task's value, or the `outputs` that it or its items wrote before failing."""
        if not node.task.spec.outputs or node.phase != "failed":
            return self.value(node)
        if node.task.for_each is not None:
            return list(map(self.value_or_outputs, self.members(node)))
        return node.outcome and node.outcome.value

    @property
    def status(self) -> RunStatus:
        """The run's status, supposing that it has a coordinator."""
        return self.ending or ("running" if self.any_started else "pending")

    def count_failures(self) -> int:
        """Count the tasks that failed. A fan-out is not counted again beside its items."""
        failed = CODES["failed"]
        return self.phases.count(failed) or self.phases.count(failed + HAS_MEMBERS)

    @property
    def listed_counts(self) -> tuple[int, int]:
        """How many tasks a list of runs gives it, and how many of those have settled.

        Once it has ended, a failure counts once, and not again for each task above it.
        """
        total, failed = self.total, CODES["failed"]
        if self.ending and self.counts["failed"] > 1 and failed in self.phases:
            total -= self.phases.count(failed + HAS_MEMBERS)
        return total, total - self.unsettled

    @property
    def outlook(self) -> RunEnding:
        """How the run ends if nothing more goes wrong."""
        if self.halt == "cancelled" or self.halt == "timed_out":
            return self.halt
        return "failed" if self.halt or self.is_doomed else "succeeded"

    @property
    def stop_level(self) -> int:
        """Which running attempts must stop: 0 none, 1 all but cleanups, 2 all."""
        return 0 if self.halt in (None, "fail_fast") else 1 + self.forced

    @cached_property
    def graph(self) -> Graph:
        """The declared tasks. For a stored run, this loads them all."""
        nodes = list(map(self.nodes.__getitem__, range(self.declared)))
        tasks = [node.task for node in nodes]
        index = {task.id: position for position, task in enumerate(tasks)}
        return arrange(self.settings, tasks, index, [tuple(node.parents) for node in nodes])

    @cached_property
    def _ids_by_expansion(self) -> dict[int, dict[str, int]]:
        return {}

    @cached_property
    def _plans(self) -> dict[int, SubWorkflowPlan]:
        return {}

    @cached_property
    def _derived(self) -> dict[tuple[int, int], Derived]:
        return {}

    def _member_named(self, node: Node, name: str) -> int | None:
        """Return the index of a spawned task, or a sub-workflow's task, by its short id."""
        assert node.expansion is not None
        known, first = self._ids_by_expansion, node.expansion.first
        if body := node.task.spec.workflow:
            position = self.plan_of(body).graph.index.get(name)
            return None if position is None else first + position
        if first not in known:
            start = len(node.task.id) + 1
            known[first] = {it.task.id[start:]: it.index for it in self.members(node)}
        return known[first].get(name)


def initial_state(
    graph: Graph, fetch: Fetch, durations: Mapping[str, float] | None = None
) -> RunState:
    """Return the state of a run that has not begun. `durations` are those of earlier runs."""
    size, settings = len(graph.tasks), graph.settings
    waves = tasks_by_wave(graph)
    state = RunState(
        size, size, size, size, len(waves), "]" in "".join(graph.index), settings.concurrency
    )
    state.settings, state.ids, state.waves, state.fetch = settings, graph.index, waves, fetch
    state.phases, state.claims, state.changed = bytearray(size), {}, set()
    numbers = graph.index.values()  # Counting afresh would take 32 more bytes for each task.
    nodes = list(map(Node, numbers, graph.tasks, graph.parents, graph.children, graph.waves))
    state.nodes, state.graph, state.no_cache = nodes, graph, settings.no_cache
    state.classify(map(nodes.__getitem__, graph.order))
    if durations:
        own = [durations.get(task.id, 0.0) for task in graph.tasks]
        for node, path, seconds in zip(nodes, remaining_paths(graph, own), own, strict=True):
            node.seconds_after = path - seconds
    return state
