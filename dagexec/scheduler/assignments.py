"""Assignments: what a slot is given to run one attempt."""

import zlib
from collections import Counter
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from dagexec.model.refs import Ref, ValueBuffer
from dagexec.model.specs import TaskSpec
from dagexec.scheduler.commands import rates_of
from dagexec.scheduler.inputs import InputSource, item_of, origin_of_items, source_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.per_slot import SharedKinds, per_slot_of
from dagexec.scheduler.phases import FINAL
from dagexec.scheduler.rates import Rate
from dagexec.scheduler.rules import is_allowed_to_fail
from dagexec.scheduler.scopes import Binding, Scope, scope_within, sub_workflows_around
from dagexec.scheduler.state import RunState, RunStatus
from dagexec.scheduler.sub_workflows import deadline_of

ALONE = b"solo"
LOCKED = b"lock"
COMMAND = b"exec"

_ALWAYS_COPIED = 256
_MOST_BYTES_IN_COPIES = 32 * 1024
_MOST_COUNTED = 10_000


class Assignment(Struct, array_like=True, gc=False):
    """All that a slot needs to run one attempt. Anything large in it is a reference.

    The claim script reads three fields from the front of its bytes, and `kind` from the end.
    """

    task: int
    fence: int | None
    rates: list[Rate] | None
    id: str
    attempt: int
    spec: TaskSpec
    spec_key: str | None
    """While the assignment is in Redis, the key of a large spec, for which `spec` is blank."""
    args: dict[str, Ref] | None
    inputs: dict[str, Ref] | None
    sources: dict[str, InputSource] | None
    scope: Scope | None
    """In a sub-workflow, its params and its item."""
    is_retry: bool
    """An earlier attempt may have broken its process. A try that was not ready has not."""
    is_item: bool
    cleanup: bool
    may_see_failures: bool
    feeds: bool
    may_halt: bool
    """If it fails, nothing may start until the scheduler has heard."""
    no_cache: bool
    outlook: RunStatus | None
    """For a cleanup, how the run ends if nothing more goes wrong."""
    failures: int
    """How many of its attempts have failed since the run was last retried."""
    deadline: float | None
    """When its sub-workflow times out, by the store's clock."""
    per_slot: int
    """How many attempts of its kind may be in its slot at once."""
    steps: "list[Step] | None"
    """Those that follow it. See `chains.py`."""
    kind: bytes
    """Four bytes: `ALONE` or `LOCKED`; if it may be batched, `COMMAND` or a function's hash; or if
    it may share a slot, a hash of all that those in the slot must have in common."""


class Step(Struct, array_like=True, gc=False):
    """Tasks that may start, one after the other, as soon as some others have succeeded."""

    after: list[int]
    """The step before it."""
    earlier: list[int]
    """Its other prerequisites that had not settled, which the same lane must have run."""
    assignments: list[Assignment]
    """Where an input is to have the value of one of those tasks, it has the task's index."""
    is_urgent: bool = False
    """The coordinator must hear of its claim at once."""
    deadline: float = 0.0
    """The first of its assignments' deadlines, after which it cannot be claimed; or 0."""


_Arguments: TypeAlias = tuple[
    dict[str, Ref] | None, dict[str, Ref] | None, dict[str, InputSource] | None
]


class AssignmentBuilder:
    """Makes one run's assignments. With `values`, it replaces what is large in them by keys."""

    def __init__(
        self, state: RunState, values: ValueBuffer | None, failures_may_halt: bool
    ) -> None:
        self._state, self._failures_may_halt = state, failures_may_halt
        self._shorten = values.shorten if values else lambda ref: ref
        self._values = values
        self._copies: Counter[bytes] = Counter()
        self._shared_kinds = SharedKinds()
        self._last_spec, self._last_kind = TaskSpec(), ALONE
        self._of_items: dict[int, _Arguments] = {}
        self._fan_out_values: dict[int, Ref] = {}
        self._bindings: dict[int, tuple[Binding, Binding]] = {}
        """Each with its short form. It is kept so that its id stays its own."""

    def build(self, node: Node, is_early: bool = False) -> Assignment:
        """Return the assignment for an offered task's next attempt, or early for a `Step`."""
        task, state = node.task, self._state
        spec = task.spec
        args = inputs = sources = None
        if node.is_item:
            args, inputs, sources = self._item_arguments(node)
        elif task.args or task.inputs:
            args, inputs, sources = self._arguments(node, 1, is_early)
        scope, fence, upstream_failed = None, node.fence, node.upstream_failed
        for owner in sub_workflows_around(state, node) if state.has_sub_workflows else ():
            scope = self._scope(owner) if scope is None else scope
            fence, upstream_failed = fence or owner.fence, upstream_failed or owner.upstream_failed
        rates = rates_of(state, node) if spec.uses else None
        may_halt = self._failures_may_halt and not is_allowed_to_fail(node)
        per_slot = per_slot_of(node) if spec.per_slot else 1
        if node.fence is not None:
            kind = LOCKED
        elif per_slot > 1:
            kind = self._shared_kind(node, per_slot, fence)
        elif (
            may_halt
            or rates
            # Each would need a runner of its own.
            or (spec.fills and spec.env and (spec.fills.item or scope) and not spec.run)
            or (node.history is not None and node.history.runs_alone)
        ):
            kind = ALONE
        else:
            if spec is not self._last_spec:
                self._last_spec, self._last_kind = spec, _kind_of(spec)
            kind = self._last_kind
        return Assignment(
            node.index,
            fence or state.fence,
            rates,
            task.id,
            node.attempts + 1,
            spec,
            None,
            args,
            inputs,
            sources,
            scope,
            node.attempts > 0 and not (node.outcome and node.outcome.ending == "later"),
            node.is_item,
            node.cleanup,
            upstream_failed or (node.cleanup and state.counts["failed"] > 0),
            node.feeds,
            may_halt,
            state.no_cache,
            state.outlook if node.cleanup else None,
            node.history.failures if node.history else 0,
            deadline_of(state, node) if state.has_deadlines else None,
            per_slot,
            None,
            kind,
        )

    def _shared_kind(self, node: Node, per_slot: int, fence: int | None) -> bytes:
        """Return the kind of an attempt that may share a slot.

        A slot has one lease, one stop level and one environment, which params may fill in.
        """
        spec, owner = node.task.spec, None
        if spec.fills and spec.fills.environment and self._state.has_sub_workflows:
            owner = next((it.index for it in sub_workflows_around(self._state, node)), None)
        surroundings = fence is None, node.cleanup, owner, deadline_of(self._state, node)
        return self._shared_kinds.kind_of(spec, per_slot, surroundings)

    def forget(self) -> None:
        """Drop what is cached, since a retry of the run changes values."""
        self._of_items.clear()
        self._fan_out_values.clear()

    def _share(self, ref: Ref, copies: int) -> Ref:
        """Shorten a reference. A small value gets a key too, once its copies add up."""
        if type(ref) is not bytes or len(ref) <= _ALWAYS_COPIED or self._values is None:
            return ref
        if len(self._copies) > _MOST_COUNTED:
            self._copies.clear()
        self._copies[ref] += copies
        is_costly = self._copies[ref] * len(ref) > _MOST_BYTES_IN_COPIES
        return self._values.add(ref) if is_costly else self._shorten(ref)

    def _arguments(self, node: Node, copies: int, is_early: bool = False) -> _Arguments:
        task, state = node.task, self._state
        args = task.args and {name: self._share(ref, copies) for name, ref in task.args.items()}
        if not task.inputs:
            return args, None, None
        inputs, sources, is_sent = {}, {}, type(task.spec.call) is str
        usual = self._value_or_index if is_early else self._value
        value = self._value_for_cleanup if node.cleanup else usual
        for name, source in task.inputs.items():
            if isinstance(source, str):
                found = state.source(node, source)
                inputs[name] = self._share(value(found), copies)
                if is_sent:
                    sources[name] = source_of(state, [found], "value")
            else:
                nodes = [state.source(node, each) for each in source]
                inputs[name] = self._shorten(list(map(value, nodes)))
                if is_sent:
                    sources[name] = self._sent(source_of(state, nodes, "values"))
        return args, inputs, sources or None

    def _item_arguments(self, item: Node) -> _Arguments:
        """Return what a fan-out's items share, which is worked out once, with this one's item."""
        assert item.member_of is not None
        name = item.task.spec.item_name
        if item.member_of not in self._of_items:
            fan_out = self._state.nodes[item.member_of]
            assert fan_out.expansion is not None
            args, inputs, sources = self._arguments(fan_out, fan_out.expansion.size)
            if origin := origin_of_items(self._state, fan_out):
                sources = {**(sources or {}), name: origin}
            self._of_items[item.member_of] = args, inputs, sources
        args, inputs, sources = self._of_items[item.member_of]
        own = self._shorten(item_of(self._state, item))
        if sources and name in sources:
            is_sent = type(item.task.spec.call) is str
            return args, {**(inputs or {}), name: own}, sources if is_sent else None
        return {**(args or {}), name: own}, inputs, sources

    def _value_for_cleanup(self, node: Node) -> Ref:
        if node.phase == "failed":
            return self._shorten(self._state.value_or_outputs(node))
        return self._value(node)

    def _value_or_index(self, node: Node) -> Ref:
        return self._value(node) if node.phase in FINAL else node.index

    def _value(self, node: Node) -> Ref:
        if node.expansion is None:
            return node.outcome.value if node.outcome and node.phase == "succeeded" else None
        if node.task.for_each is None:
            if node.task.spec.workflow:
                return self._shorten(self._state.value(node))
            return self._state.value(node)
        if node.index not in self._fan_out_values:
            self._fan_out_values[node.index] = self._shorten(self._state.value(node))
        return self._fan_out_values[node.index]

    def _sent(self, source: InputSource) -> InputSource:
        is_short = len(source.calls) < 2
        return source if is_short else InputSource(self._shorten(source.calls), source.form)

    def _scope(self, owner: Node) -> Scope:
        """Return what a sub-workflow's tasks see. What its fan-out shares is shortened once."""
        state, derived = self._state, self._state.derived(owner)
        if derived.sent_scope is None:
            scope = scope_within(state, owner)
            is_sent = self._values is not None
            derived.sent_scope = (
                {it: self._binding(scope[it]) for it in scope} if is_sent else scope
            )
        return derived.sent_scope

    def _binding(self, binding: Binding) -> Binding:
        ref, source = binding.ref, binding.source
        if type(ref) is bytes and len(ref) <= _ALWAYS_COPIED and not (source and source.calls[1:]):
            return binding
        if (known := self._bindings.get(id(binding))) is None:
            if len(self._bindings) > _MOST_COUNTED:
                self._bindings.clear()
            sent = replace(binding, ref=self._share(ref, 1), source=source and self._sent(source))
            known = self._bindings[id(binding)] = binding, sent
        return known[1]


def _kind_of(spec: TaskSpec) -> bytes:
    """Return the kind of an attempt that holds no lock and has its slot to itself."""
    if (
        (spec.per_slot or 1) > 1
        or spec.resources
        or not (type(spec.call) is str or spec.run)
        or spec.on_worker_lost == "fail"
        or spec.run_as == "admin"
        or (spec.timeout is not None and spec.timeout < 1)
    ):
        return ALONE
    return COMMAND if spec.run else zlib.crc32(spec.call.encode()).to_bytes(4)
