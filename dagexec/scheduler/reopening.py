"""What `retry RUN` runs again: all that did not succeed or was undone, and all downstream of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from dagexec.model.events import Reopened
from dagexec.scheduler.ancestry import is_ancestor, lineage
from dagexec.scheduler.expansion import has_alternative, inherit_skip, paired_items
from dagexec.scheduler.nodes import AttemptHistory, Node
from dagexec.scheduler.phases import FINAL
from dagexec.scheduler.rollbacks import watched_by
from dagexec.scheduler.scopes import sub_workflows_around
from dagexec.scheduler.state import RunState


def unexplained_cleanups(state: RunState, start_from: Sequence[Node] = ()) -> list[str]:
    """Return the cleanups that ran without saying, by `undoes`, whose work they reverse.

    Naming a task to start from answers for those after it, unless it keeps a success that they
    name under `needs`. It also answers for those with nothing to redo above.
    """
    ran = [
        node
        for node in _cleanups_that_ran(state)
        if node.task.spec.when in ("always", "failure") and node.task.spec.undoes is None
    ]
    if ran and state.has_sub_workflows:
        # A sub-workflow that is kept whole, or redone whole, cannot be left half undone.
        undone = {node.index for node in _undone(state, start_from)}
        ran = [
            node
            for node in ran
            if not any(
                it.phase == "succeeded" or it.index in undone
                for it in sub_workflows_around(state, node)
            )
        ]
    if ran and start_from:
        named, redone = {node.index for node in start_from}, _downstream(state, start_from)
        ran = [
            node
            for node in ran
            if not _is_answered(state, node, named, redone)
            and (
                node.upstream_failed or not all(state.nodes[it].is_complete for it in node.parents)
            )
        ]
    return [node.task.id for node in ran]


def _is_answered(state: RunState, cleanup: Node, named: set[int], redone: set[int]) -> bool:
    def is_redone(node: Node) -> bool:
        return any(
            it.index in redone or (it.index in named and it is not cleanup)
            for it in lineage(state, node)
        )

    needs = map(state.nodes.__getitem__, cleanup.named_needs)
    at_risk = (it for it in needs if it.phase == "succeeded" and not it.cleanup)
    return is_redone(cleanup) and all(map(is_redone, at_risk))


def reused_approvals(state: RunState, start_from: Sequence[Node]) -> list[str]:
    """Return the approvals that a retry would keep, though it repeats work that came after them.

    Redoing what failed or was undone only finishes what was approved, so that does not count.
    """
    tolerated = [it for it in state.having("failed") if it.task.spec.allow_failure]
    later = _downstream(state, [*start_from, *tolerated])
    redone = [it.index for it in start_from] + [it for it in later if not state.nodes[it].cleanup]
    repeated = {it.index: it for it in state.in_order(redone) if it.phase == "succeeded"}
    before = state.in_order(sorted(_upstream(state, repeated.values())))
    given = (it for it in before if it.history and it.history.answer and it.phase == "succeeded")
    return list(dict.fromkeys(it.task.id for it in given if it.index not in repeated))


def reopen(state: RunState, event: Reopened) -> None:
    """Make the tasks to redo wait again, and clear the run's ending. All must have settled."""
    _Review(state, event).review_all(list(map(state.nodes.__getitem__, chain(*state.waves))))
    live = list(state.in_order())
    state.total = len(live)
    state.counts = {ending: sum(node.phase == ending for node in live) for ending in FINAL}
    state.cached = sum(node.is_cached for node in live)
    state.unsettled = state.total - sum(state.counts.values())
    for node in live:
        if not node.settled:
            _reset_counters(state, node)
    state.pending_retry = state.ending = state.finished = state.halt = state.halt_cause = None
    state.forced = state.released = state.is_doomed = state.only_alerts_started = False
    state.retries += 1
    state.versions = {}


class _Review:
    """Decides, task by task, what a retry keeps."""

    def __init__(self, state: RunState, event: Reopened) -> None:
        self._state, self._resumes = state, event.resumes
        self._named = list(filter(None, map(state.lookup, event.start_from)))
        missing = list(filter(None, map(state.lookup, event.missing)))
        has_work = self._named or missing or state.halt or state.counts["failed"]
        undone = _undone(state, [*self._named, *missing]) if has_work else ()
        self._must_redo = {node.index for node in chain(self._named, undone)}
        state.no_cache |= event.no_cache or bool(self._must_redo)
        self._must_redo.update(node.index for node in missing)

    def review_all(self, nodes: list[Node]) -> None:
        """Review tasks, which must come after their prerequisites."""
        for node in nodes:
            if self._must_start_over(node):
                self._start_over(node)
            elif node.expansion is not None:
                members = self._state.members(node)
                self.review_all(members if node.task.for_each is not None else _sorted(members))
                is_intact = all(member.settled for member in members)
                if not is_intact or node.phase != "succeeded" or self._any_parent_waits(node):
                    node.expansion_error = None
                    if node.sub_workflow and node.history:
                        node.history.failures = 0
                    self._state.move(node, "waiting")

    def _must_start_over(self, node: Node) -> bool:
        if node.index in self._must_redo:
            return True
        for parent in (self._state.nodes[index] for index in node.parents):
            keeps_its_items = parent.index == node.follows and parent.expansion is not None
            if not parent.settled and not (keeps_its_items and node.expansion is not None):
                return True
        return node.expansion is None and not node.is_complete

    def _any_parent_waits(self, node: Node) -> bool:
        return not all(self._state.nodes[index].settled for index in node.parents)

    def _is_barred(self, node: Node) -> bool:
        """Whether a task must not be repeated unasked, since nobody was told of its loss."""
        is_lost = node.outcome is not None and node.outcome.ending == "lost"
        if not (self._resumes and is_lost and node.task.spec.on_worker_lost == "fail"):
            return False
        state, line = self._state, {it.index for it in lineage(self._state, node)}
        return not any(it.index in line or is_ancestor(state, it, node) for it in self._named)

    def _start_over(self, node: Node) -> None:
        state, history = self._state, node.history or AttemptHistory([])
        for member in list(state.in_order([node.index]))[1:]:
            state.move(member, "dropped")
        if node.outcome is not None:
            history.earlier.append((node.outcome, node.claim))
        if node.history or history.earlier:
            is_barred = self._is_barred(node)
            node.history = AttemptHistory(history.earlier, history.saved, is_barred=is_barred)
            node.history.has_waited = history.has_waited and not self._any_parent_waits(node)
        node.outcome = node.claim = node.expansion = node.expansion_error = node.skip_reason = None
        node.follows = state.pipelined_source(node)
        state.move(node, "waiting")


def _cleanups_that_ran(state: RunState) -> Iterator[Node]:
    """Return the cleanups that may have had an effect.

    In a run that has not ended, one that is offered may have run without being recorded yet.
    """
    for node in state.in_order():
        if node.cleanup and not node.is_item:
            attempts = state.in_order([node.index])
            if any(it.has_begun or it.phase in ("offered", "running") for it in attempts):
                yield node


def _undone(state: RunState, asked_for: Sequence[Node]) -> Iterator[Node]:
    """Yield the tasks whose work a cleanup has reversed, or has begun to. A fan-out's items are.

    A sub-workflow in which nothing else is to be redone is kept whole, whatever it tidied away.
    """
    unfinished = _sub_workflows_with_work(state, asked_for) if state.has_sub_workflows else ()
    for cleanup in _cleanups_that_ran(state):
        intact = {it.index for it in sub_workflows_around(state, cleanup)}.difference(unfinished)
        spec = cleanup.task.spec
        if spec.undoes is None:
            reversed_tasks = watched_by(state, cleanup) if spec.when == "incomplete" else []
        else:
            reversed_tasks = [it for name in spec.undoes if (it := _resolve(state, cleanup, name))]
        for node in reversed_tasks:
            owner = next(sub_workflows_around(state, node), None)
            if owner and owner.index in intact:
                continue
            work = [node] if node.task.for_each is None else state.members(node)
            yield from (it for it in work if it.skip_reason is None or it.has_begun)


def _sub_workflows_with_work(state: RunState, asked_for: Sequence[Node]) -> set[int]:
    to_redo = chain(asked_for, (node for node in state.in_order() if not node.is_complete))
    return {owner.index for node in to_redo for owner in sub_workflows_around(state, node)}


def _resolve(state: RunState, node: Node, name: str) -> Node | None:
    """Return the task that a name means to a given one, whose siblings have short ids."""
    with suppress(KeyError):
        return state.source(node, name)
    return None


def _downstream(state: RunState, starts: Iterable[Node]) -> set[int]:
    """Return all that wait for these tasks, or for what they are members of."""

    def below(node: Node) -> Sequence[int]:
        paired = paired_items(state, node) if node.is_item else ()
        return [*node.children, *(each.index for each in paired)]

    return _reachable(state, starts, below)


def _upstream(state: RunState, starts: Iterable[Node]) -> set[int]:
    """Return all that these tasks, or what they are members of, have waited for."""
    return _reachable(state, starts, lambda node: node.parents)


def _reachable(
    state: RunState, starts: Iterable[Node], neighbours: Callable[[Node], Sequence[int]]
) -> set[int]:
    found: set[int] = set()
    stack, followed = list(starts), set()
    while stack:
        for node in lineage(state, stack.pop()):
            if node.index not in followed:
                followed.add(node.index)
                found.update(indexes := neighbours(node))
                stack += map(state.nodes.__getitem__, indexes)
    return found


def _sorted(siblings: list[Node]) -> list[Node]:
    """Return spawned tasks with each after its prerequisites."""
    by_index = {node.index: node for node in siblings}
    waiting = {node.index: sum(index in by_index for index in node.parents) for node in siblings}
    order = [node for node in siblings if not waiting[node.index]]
    for node in order:
        for child in node.children:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(by_index[child])
    return order


def _reset_counters(state: RunState, node: Node) -> None:
    """Reset what a task inherited. Nothing that a retry keeps had failed."""
    node.blocked_by, node.skipped_by, node.upstream_failed = None, None, False
    for parent in map(state.nodes.__getitem__, node.parents):
        if parent.skip_reason is not None and not has_alternative(state, parent, node):
            inherit_skip(parent, node)
    node.waiting = sum(not state.nodes[index].settled for index in node.parents)
    node.waiting += node.member_of is not None
    if expansion := node.expansion:
        kept = [member for member in state.members(node) if member.settled]
        expansion.failed, expansion.unsettled = 0, expansion.size - len(kept)
        expansion.started = expansion.finished = None
        expansion.is_closed, expansion.leading_settled = False, 0
        expansion.count_leading_settled(state.phases)
        for member in kept:
            expansion.include_times_of(member)
