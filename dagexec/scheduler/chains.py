"""Chains: steps that a lane runs one after another, without waiting to be offered each.

A step is the tasks that become ready when those of the step before it succeed. An offer may carry
the steps that follow it. When its lane has run a whole step, it claims the next in the request
that records the outcomes. So a step takes one round trip, and the coordinator hears of it later.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, repeat

from dagexec.model.events import Outcome
from dagexec.scheduler import rules
from dagexec.scheduler.assignments import ALONE, COMMAND, LOCKED, Assignment, Step
from dagexec.scheduler.nodes import Claim, Node
from dagexec.scheduler.phases import FINAL
from dagexec.scheduler.state import RunState

_FEWEST, _MOST = 4, 128
"""Steps in the offers of one commit."""
_WIDEST = 150
"""Tasks in a step. For more, a trip to the coordinator is a small part of the cost."""
_NARROW = 8
"""The coordinator need not keep up with steps of so few tasks."""
_MOST_VALUES = 1024
"""That the tasks of one step take from earlier steps, since each is copied into its assignment."""
_ROUND_TRIP_SECONDS = 0.002
_QUICK_SECONDS = 0.1
"""After a longer attempt, going by the coordinator costs nothing that could be felt."""
_YET_TO_END = ("waiting", "offered", "running")
"""Further steps are made late, when those before them may have settled or been dropped."""


class ChainPlanner:
    """Finds steps. It offers more only as lanes use them, so few are made in vain."""

    def __init__(self, state: RunState, assignment_for: Callable[[Node, bool], Assignment]) -> None:
        self._state, self._assignment_for = state, assignment_for
        self._earned = 0
        self._further: Iterator[Step] = iter(())
        """The rest of the latest chain that follows a group of offers."""
        self._user, self._used = "", 0
        """The last lane to claim a step, and how many it has since it was last sent more."""

    def note_use(self, lane: str) -> None:
        """Note that a lane has claimed a step."""
        self._earned = min(self._earned + 2, _MOST - _FEWEST)
        self._user, self._used = lane, 1 + self._used * (lane == self._user)

    def length_for(self, offers: int) -> int:
        """Return how many steps may follow each of so many offers, or groups of them."""
        if not offers or self._state.halt or self._state.settings.mode != "eager":
            return 0
        return (_FEWEST + self._earned) // offers

    def suit_one_lane(
        self, offers: list[Node], firsts: list[Assignment], settled: list[Node]
    ) -> bool:
        """Whether offers are all the work there is, and one lane would soon be through them.

        They are expected to take as long as the tasks that have just settled.
        """
        if not 1 < len(offers) <= _WIDEST or self._state.claims or not self.length_for(1):
            return False
        if not _may_be_batched(firsts) or len({it.spec.queue for it in firsts}) > 1:
            return False
        times = [it.outcome.finished - it.outcome.started for it in settled[-8:] if it.outcome]
        return bool(times) and len(offers) * sum(times) < len(times) * _ROUND_TRIP_SECONDS / 2

    def after_all(self, offers: list[Node], firsts: list[Assignment]) -> Iterator[Step]:
        """Yield the first steps that follow offers which suit one lane. `further` has the rest."""
        self._further, self._used = self.steps(offers, firsts, _MOST // 2), 0
        return islice(self._further, min(1 + self._earned, 2 + _WIDEST // len(offers)))

    def further(self) -> tuple[str, Iterator[Step]]:
        """Return a lane, and as many more steps as it has used. It runs on while these are made."""
        used, self._used = self._used, 0
        if self._state.halt or self._state.ending:
            self._further = iter(())  # It also refers to this, and would keep the run in memory.
        return self._user, islice(self._further, used)

    def steps(self, group: list[Node], firsts: list[Assignment], most: int) -> Iterator[Step]:
        """Yield the steps that follow some offers, and that only their success holds back."""
        if any(it.fence or it.per_slot > 1 or it.may_see_failures or it.cleanup for it in firsts):
            return
        if any(it.blocked_by for it in group):
            return
        nodes, waiting = self._state.nodes, dict[int, int]()
        for _ in range(most):
            ready = []
            for node in group:
                if len(node.children) > _WIDEST or node.phase not in _YET_TO_END:
                    return
                for index in node.children:
                    left = waiting[index] = waiting.get(index, nodes[index].waiting) - 1
                    if not left:
                        ready.append(nodes[index])
            if not (step := self._step(group, ready)):
                return
            # The group's success may let a task start that is not in the step.
            step.is_urgent = len(ready) > _NARROW or any(
                not it.children or any(map(waiting.get, it.children)) for it in group
            )
            self._earned = max(0, self._earned - 1)
            yield step
            group = ready

    def _step(self, before: list[Node], ready: list[Node]) -> Step | None:
        """Return tasks as a step, if each would be offered on the queue of those before them."""
        if not 0 < len(ready) <= _WIDEST:
            return None
        state, own, spec = self._state, before[0].task.spec, None
        for node in ready:
            if node.task.spec is not spec:
                spec = node.task.spec
                if spec.only_if or spec.uses or spec.per_slot or "{" in spec.queue:
                    return None
                if spec.queue != own.queue or spec.resources != own.resources:
                    return None
            if node.cleanup or node.upstream_failed or node.task.for_each is not None:
                return None
            if rules.after_waiting(state, node) != "offered":
                return None
        after, earlier = [node.index for node in before], set[int]()
        for node in ready:
            if len(node.parents) > _MOST_VALUES:
                return None
            earlier.update(node.parents)
        earlier.difference_update(after)
        unsettled = [index for index in earlier if state.nodes[index].phase not in FINAL]
        assignments = list(map(self._assignment_for, ready, repeat(True)))
        if not (_may_be_batched(assignments) and _may_be_filled_in(ready, assignments)):
            return None
        step = Step(after, unsettled, assignments)
        if state.has_deadlines:
            step.deadline = min((it.deadline for it in assignments if it.deadline), default=0.0)
        return step


class Chain:
    """How far one lane has got along the steps that came with its claim."""

    def __init__(self) -> None:
        self._passed: dict[int, Outcome] = {}
        self._ahead: deque[Step] = deque()

    def next_after(self, outcomes: list[Outcome]) -> Step | None:
        """Return the step that the lane may ask for along with these outcomes, if any."""
        if not self._ahead or len(outcomes) != len((step := self._ahead[0]).after):
            return None
        if outcomes[-1].finished - outcomes[0].started > _QUICK_SECONDS:
            return None
        succeeded = {
            it.task for it in outcomes if it.ending == "done" and not (it.error or it.spawned)
        }
        if not succeeded.issuperset(step.after):
            return None
        return step if all(map(self._passed.__contains__, step.earlier)) else None

    @property
    def upcoming(self) -> list[Assignment]:
        """The assignments of the next step."""
        return self._ahead[0].assignments

    def move_on(self, outcomes: list[Outcome], further: Iterable[Step]) -> None:
        """Note that the lane was given the next step, and fill in the values that it takes.

        Any of the `further` steps that belong to another chain are never asked for.
        """
        passed, assignments = self._passed, self._ahead.popleft().assignments
        passed |= {outcome.task: outcome for outcome in outcomes}
        self._ahead += further
        for inputs in [it.inputs for it in assignments if it.inputs]:
            for name, ref in inputs.items():
                if type(ref) is int:
                    inputs[name] = passed[ref].value
                elif type(ref) is list:
                    inputs[name] = [passed[it].value if type(it) is int else it for it in ref]

    def begin(self, claimed: list[Assignment]) -> None:
        """Note that the lane was given offers instead, and keep any steps that they carry."""
        self._passed, self._ahead = {}, deque()
        for assignment in claimed:
            if assignment.steps:
                self._ahead, assignment.steps = deque(assignment.steps), None

    def add_to(self, state: RunState, claim: Claim) -> None:
        """Put the outcomes so far into a state that was read from the store, which may lag."""
        for outcome in self._passed.values():
            node = state.nodes[outcome.task]
            node.phase, node.attempts = "succeeded", outcome.attempt
            node.outcome, node.claim = outcome, claim


def _may_be_batched(assignments: list[Assignment]) -> bool:
    return len(assignments) == 1 or {ALONE, COMMAND, LOCKED}.isdisjoint(
        it.kind for it in assignments
    )


def _may_be_filled_in(nodes: list[Node], assignments: list[Assignment]) -> bool:
    """Whether a step's lists of values are few enough, and none is stored by key."""
    values = 0
    for node, assignment in zip(nodes, assignments, strict=True):
        for name, ref in assignment.inputs.items() if assignment.inputs else ():
            if type(ref) is list:
                values += len(ref)
            elif node.task.inputs and type(node.task.inputs[name]) is list:
                return False
    return values <= _MOST_VALUES
