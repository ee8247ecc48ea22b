"""Which phase a task moves to next. These functions only read the state."""

from itertools import pairwise
from typing import Literal, TypeAlias

from dagexec.model.events import TaskError
from dagexec.model.specs import is_cleanup, takes_locks
from dagexec.scheduler.ancestry import lineage
from dagexec.scheduler.conditions import holds
from dagexec.scheduler.nodes import Expansion, Node
from dagexec.scheduler.phases import Final, Phase
from dagexec.scheduler.rollbacks import watched_by
from dagexec.scheduler.scopes import lock_holders_around, sub_workflows_around
from dagexec.scheduler.state import RunState
from dagexec.scheduler.sub_workflows import timeout_around, will_be_retried

MOST_ACTIVE_ITEMS = 10_000
"""The concurrency of a fan-out that sets none."""
MOST_LOCK_REQUESTS = 10_000
"""Of one run at once. Every coordinator follows every request, so others would pay for more."""

Decision: TypeAlias = Phase | Literal["left out", "passed over", "overdue"]
"""`left out`: skipped for a reason that is no failure. `passed over`: not started, since the
fan-out or sub-workflow that it belongs to may not go on. `overdue`: failed unstarted, since that
sub-workflow has timed out."""


def after_waiting(state: RunState, node: Node) -> Decision:
    """Decide on a task whose prerequisites have settled and whose wave has come.

    Raises ValueError if its condition cannot be evaluated.
    """
    spec = node.task.spec
    if state.retries and node.member_of is not None and _expansion(state, node).is_closed:
        return "passed over"
    if node.expansion is None:
        if decision := _reason_not_to_run(state, node):
            return decision
        if node.task.for_each is not None:
            return "expanded"
    elif node.sub_workflow is None:  # Kept by a retry of the run, with the members that succeeded.
        return (node.is_item and _reason_to_wait_for_batch(state, node)) or "expanded"
    elif is_halted(state, node):
        return "passed over"
    if state.has_deadlines and timeout_around(state, node):
        return "overdue"
    if node.is_item and not node.is_active:
        if spec.serial and (decision := _reason_to_wait_for_batch(state, node)):
            return decision
        if _lacks_a_place(state, node):
            return "held"
    if spec.delay and not (node.history and node.history.has_waited):
        return "delayed"
    if spec.approval is not None:
        return "awaiting"
    if node.fence is None and takes_locks(spec):
        return "locking" if _may_request_locks(state, node) else "backlogged"
    return "offered" if spec.workflow is None else "expanded"


def _reason_not_to_run(state: RunState, node: Node) -> Decision | None:
    if (node.blocked_by or node.is_item) and _is_blocked(state, node):
        return "skipped"
    if node.skipped_by:
        return "left out"
    if node.history and node.history.is_barred:
        return "failed"
    if state.halt and not _survives_halt(state, node):
        return after_halt(state, node)
    if node.conditional and not _is_needed(state, node):
        return "skipped"
    condition = node.task.spec.only_if  # An active item has met it, and at some cost.
    if condition and not node.is_active and not holds(state, node, condition):
        return "left out"
    if type(node.task.for_each) is str and left_out_source(state, node):
        return "left out"
    return None


def left_out_source(state: RunState, node: Node) -> Node | None:
    """Return the task that was to give a fan-out its items, if that was left out."""
    name = node.task.for_each
    source = state.source(node, name) if isinstance(name, str) else None
    return source if source and source.skip_reason else None


def is_halted(state: RunState, node: Node) -> bool:
    """Whether a halt of the run applies to a task that is under way."""
    return state.halt is not None and (state.forced or not node.cleanup)


def retry_waits(state: RunState) -> bool:
    """Whether a retry of the run has been asked for, and must wait for the run to come to rest."""
    return state.pending_retry is not None and (state.withdrawing or bool(state.claims))


def parent_of(state: RunState, member: Node) -> Node:
    """Return the task that another is a member of."""
    assert member.member_of is not None
    return state.nodes[member.member_of]


def concurrency_of(item: Node) -> int:
    """Return how many items of a fan-out may be active at once."""
    return item.task.spec.concurrency or MOST_ACTIVE_ITEMS


def cause_of_passing_over(state: RunState, member: Node) -> str | None:
    """Return the failure that keeps a task's fan-out or sub-workflow from going on, if any."""
    if member.member_of is None:
        return None
    parent, items = parent_of(state, member), _expansion(state, member).members
    if member.is_item and member.task.spec.serial:
        before = state.nodes[max(member.index - 1, items.start)]
        if before.phase == "skipped" and before.blocked_by:  # Or each would search all the others.
            return before.blocked_by
        if (failed := state.first_having("failed", items.start, items.stop)) is not None:
            return state.nodes[failed].task.id
    return parent.task.id if parent.expansion_error else parent.blocked_by


def after_members(state: RunState, node: Node) -> Final:
    """Return the outcome of a task whose members have all settled."""
    if has_too_many_failures(node):
        return "failed"
    assert node.expansion is not None
    is_closed = node.expansion.is_closed
    if (node.blocked_by and not node.cleanup) or (is_closed and not state.halt):
        return "skipped"
    if state.halt and (is_closed or any(map(_was_cut_short, state.members(node)))):
        has_run = node.attempts or (node.sub_workflow and node.has_begun)
        is_untouched = state.halt == "fail_fast" and not (state.forced or has_run)
        return "skipped" if is_untouched else "cancelled"
    return "succeeded"


def is_allowed_to_fail(node: Node) -> bool:
    """Whether a task's failure harms neither its dependants nor what it is a member of."""
    return node.task.spec.allow_failure is True


def has_too_many_failures(node: Node, *, bound_to_fail: int = 0) -> bool:
    """Whether more of a task's members have failed, or are bound to, than it allows."""
    assert node.expansion is not None
    allowed = node.task.spec.allow_failure if node.task.for_each is not None else 0
    if isinstance(allowed, float):
        allowed = int(allowed * node.expansion.size + 1e-9)
    return node.expansion.failed + bound_to_fail > allowed


def dooms_run(state: RunState, failed: Node) -> bool:
    """Whether a task's failure means that the run cannot succeed."""
    if will_be_retried(state, failed):
        return False
    line = list(lineage(state, failed))
    return not any(map(is_allowed_to_fail, line)) and all(
        has_too_many_failures(parent, bound_to_fail=not member.settled)
        for member, parent in pairwise(line)
    )


def is_failure_for_cleanups(state: RunState, node: Node) -> bool:
    """Whether a task's outcome calls for the `when: failure` tasks below it."""
    if node.phase == "cancelled" and state.halt == "timed_out":
        return True
    if node.phase == "failed":
        return True
    return node.settled and node.phase != "succeeded" and not node.skip_reason and node.has_begun


def describe_failures(state: RunState, node: Node) -> TaskError:
    """Return the error of a task that failed because its members did."""
    members = state.members(node)
    failed = [each for each in members if each.phase == "failed" and not is_allowed_to_fail(each)]
    first, noun = failed[0].error, name_of_members(node)
    assert first is not None
    message = f"{len(failed):,} of {len(members):,} {noun} failed; {failed[0].task.id}: {first}"
    return TaskError(first.kind, message[:2000])


def name_of_members(node: Node) -> str:
    if node.task.for_each is not None:
        return "items"
    return "tasks" if node.sub_workflow else "spawned tasks"


def skipped_because(state: RunState, node: Node) -> str | None:
    """Return the failed task that caused a skip. A cleanup that was not needed has none."""
    if node.phase != "skipped" or node.skip_reason:
        return None
    if not node.conditional:
        return node.blocked_by or (state.halt_cause if state.halt == "fail_fast" else None)
    while node.phase == "skipped" and not is_cleanup(node.task.spec) and not node.is_item:
        earlier_steps = map(state.nodes.__getitem__, node.named_needs)
        if (step := next((it for it in earlier_steps if it.phase != "succeeded"), None)) is None:
            break
        node = step
    return node.task.id if node.phase == "failed" else None


def _is_blocked(state: RunState, node: Node) -> bool:
    if not node.is_item:
        return not is_cleanup(node.task.spec) and not node.conditional
    if not node.parents or _has_gone_well(state.nodes[node.parents[0]]):
        return node.is_spared
    return node.blocked_by is not None or node.cleanup or not state.halt


def _survives_halt(state: RunState, node: Node) -> bool:
    """Return whether a task still runs after its run has halted.

    With nothing started there is nothing to clean up, but a timeout still deserves an alert.
    """
    if not node.cleanup or state.forced:
        return False
    is_alert = state.halt == "timed_out" and any(it.conditional for it in lineage(state, node))
    is_due = node.member_of is not None if state.only_alerts_started else state.any_started
    if not (is_due or is_alert):
        return False
    around = sub_workflows_around(state, node) if state.has_sub_workflows else ()
    return all(owner.cleanup or _has_started(state, owner) for owner in around)


def _has_started(state: RunState, node: Node) -> bool:
    if node.attempts or node.has_begun:
        return True
    return any(_has_started(state, member) for member in state.members(node))


def _has_gone_well(node: Node) -> bool:
    return node.phase == "succeeded" or node.skip_reason is not None


def after_halt(state: RunState, node: Node) -> Final:
    """Return the outcome of a task that a halt keeps from starting."""
    if state.halt != "fail_fast" or state.forced:
        return "cancelled"
    return "skipped" if node.error is None else "failed"


def _is_needed(state: RunState, node: Node) -> bool:
    when = node.task.spec.when
    if node.is_item:
        return True
    if when == "failure":
        return node.upstream_failed
    if when != "incomplete":  # A further step of the cleanups that it needs.
        return all(_has_gone_well(state.nodes[index]) for index in node.named_needs)
    watched = watched_by(state, node)
    return not all(it.is_complete for it in watched) and any(it.has_begun for it in watched)


def _reason_to_wait_for_batch(state: RunState, item: Node) -> Decision | None:
    if not (serial := item.task.spec.serial):
        return None
    if has_too_many_failures(parent_of(state, item)):
        return "passed over"
    return "held" if item.index >= _expansion(state, item).batch_end(serial) else None


def _lacks_a_place(state: RunState, item: Node) -> bool:
    return _expansion(state, item).active >= concurrency_of(item)


def _may_request_locks(state: RunState, node: Node) -> bool:
    """Return whether the run's limit on lock requests allows a task's.

    The limit spares sub-workflows and the tasks of those that hold locks. The requests that fill it
    may all be waiting for such a one.
    """
    if state.lock_requests < MOST_LOCK_REQUESTS:
        return True
    return bool(node.sub_workflow or lock_holders_around(state, node))


def _expansion(state: RunState, member: Node) -> Expansion:
    expansion = parent_of(state, member).expansion
    assert expansion is not None
    return expansion


def _was_cut_short(member: Node) -> bool:
    if member.phase != "skipped":
        return member.phase == "cancelled"
    return member.blocked_by is None and not (member.cleanup or member.skip_reason)
