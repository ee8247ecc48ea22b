"""Chains: tasks that a lane runs one after another, without waiting to be offered each.

An offer may carry its task's successors. When the task succeeds, its lane claims the first of them
in the request that records the outcome. So a step takes one round trip, and the coordinator hears
of it afterwards.
"""

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from dagexec.model.events import Outcome
from dagexec.scheduler import rules
from dagexec.scheduler.assignments import Assignment, Successor
from dagexec.scheduler.nodes import Claim, Node
from dagexec.scheduler.state import RunState

_FEWEST, _MOST = 4, 128
"""Successors in the offers of one step."""
_QUICK_SECONDS = 0.1
"""After a longer attempt, going by the coordinator costs nothing that could be felt."""


class ChainPlanner:
    """Finds successors. It offers more only as lanes use them, so few are made in vain."""

    def __init__(self, state: RunState, assignment_for: Callable[[Node], Assignment]) -> None:
        self._state, self._assignment_for = state, assignment_for
        self._earned = 0

    def note_use(self) -> None:
        """Note that a lane has claimed a successor."""
        self._earned = min(self._earned + 2, _MOST - _FEWEST)

    def length_for(self, offers: int) -> int:
        """Return how many successors each of one step's offers may have."""
        if not offers or self._state.halt or self._state.settings.mode != "eager":
            return 0
        return (_FEWEST + self._earned) // offers

    def successors(self, node: Node, first: Assignment, most: int) -> list[Successor] | None:
        """Return the tasks that follow one in a row, and that only its success holds back."""
        found: list[Successor] = []
        if first.fence is None and first.per_slot == 1 and not first.may_see_failures:
            while len(found) < most and (child := self._only_child(node)):
                if (takes := self._inputs_from(node, child)) is None:
                    break
                found.append(Successor(self._assignment_for(child), takes))
                node = child
        self._earned = max(0, self._earned - len(found))
        return found or None

    def _only_child(self, node: Node) -> Node | None:
        """Return a task's one dependant, if its success would have that offered on its queue."""
        if len(node.children) != 1 or node.cleanup or node.blocked_by:
            return None
        child = self._state.nodes[node.children[0]]
        own, spec = node.task.spec, child.task.spec
        is_plain = child.waiting == 1 and not (
            child.cleanup or child.upstream_failed or spec.only_if or spec.uses or spec.per_slot
        )
        is_near = spec.queue == own.queue and spec.resources == own.resources
        if not (is_plain and is_near) or "{" in spec.queue or child.task.for_each is not None:
            return None
        return child if rules.after_waiting(self._state, child) == "offered" else None

    def _inputs_from(self, node: Node, child: Node) -> list[str] | None:
        """Return the child's inputs that are a task's value; None if that is in a list of them."""
        takes, source = [], self._state.source
        for name, names in (child.task.inputs or {}).items():
            if not isinstance(names, str):
                if any(source(child, it) is node for it in names):
                    return None
            elif source(child, names) is node:
                takes.append(name)
        return takes


class Chain:
    """How far one lane has got along the successors of its claim."""

    def __init__(self) -> None:
        self._passed: list[Outcome] = []
        self._ahead: deque[Successor] = deque()

    def next_after(self, outcomes: list[Outcome]) -> Assignment | None:
        """Return the assignment that the lane may ask for along with these outcomes, if any."""
        if not (self._ahead and outcomes):
            return None
        outcome, successor = outcomes[0], self._ahead[0]
        has_succeeded = outcome.ending == "done" and not (outcome.error or outcome.spawned)
        if not has_succeeded or outcome.finished - outcome.started > _QUICK_SECONDS:
            return None
        if not successor.takes:
            return successor.assignment
        given = dict.fromkeys(successor.takes, outcome.value)
        return replace(successor.assignment, inputs=(successor.assignment.inputs or {}) | given)

    def move_on(self, outcomes: list[Outcome], claimed: list[Assignment]) -> None:
        """Note what the lane was given in place of its last claim, and keep any successors."""
        ahead = self._ahead
        if ahead and claimed and outcomes and claimed[0].task == ahead[0].assignment.task:
            ahead.popleft()
            self._passed.append(outcomes[0])
        elif ahead or self._passed:
            ahead.clear()
            self._passed = []
        if len(claimed) == 1 and claimed[0].successors:
            ahead += claimed[0].successors
            claimed[0].successors = None

    def add_to(self, state: RunState, claim: Claim) -> None:
        """Put the outcomes so far into a state that was read from the store, which may lag."""
        for outcome in self._passed:
            node = state.nodes[outcome.task]
            node.phase, node.attempts = "succeeded", outcome.attempt
            node.outcome, node.claim = outcome, claim
