"""The `timeout` and `retry` of a sub-workflow as a whole."""

from collections.abc import Iterator

from dagexec.model.durations import format_duration
from dagexec.model.events import Outcome, TaskError
from dagexec.model.specs import is_cleanup
from dagexec.scheduler.backoff import retry_delay
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.scopes import sub_workflows_around
from dagexec.scheduler.state import RunState


def deadline_of(state: RunState, node: Node) -> float | None:
    """Return when the first timeout of the sub-workflows around a task passes."""
    return min((owner.due_at for owner in _timed_around(state, node)), default=None)


def timeout_around(state: RunState, node: Node) -> TaskError | None:
    """Return the error of a task whose sub-workflow has timed out, if one has."""
    for owner in _timed_around(state, node):
        if owner.past.is_overdue:
            limit = format_duration(owner.task.spec.timeout or 0)
            return TaskError("timeout", f"its sub-workflow timed out after {limit}")
    return None


def _timed_around(state: RunState, node: Node) -> Iterator[Node]:
    """Yield the sub-workflows whose timeouts limit a task. Their own cleanups are spared."""
    while state.has_deadlines and node.member_of is not None:
        if node.conditional or is_cleanup(node.task.spec):
            return
        node = state.nodes[node.member_of]
        if node.sub_workflow and node.task.spec.timeout:
            yield node


def will_be_retried(state: RunState, failed: Node) -> bool:
    """Whether a task's failure is not final, since a sub-workflow around it has attempts left."""
    around = sub_workflows_around(state, failed) if state.has_sub_workflows else ()
    return _is_retriable(failed) and any(map(_has_attempts_left, around))


def count_failure(state: RunState, owner: Node, now: float) -> float | None:
    """Count a sub-workflow's failed attempt, and return the wait before the next, if any."""
    members, history = owner.expansion, owner.past
    assert members is not None
    history.failures += 1
    failed = (it for it in state.in_order(members.members) if it.phase == "failed")
    if not all(_is_retriable(it) or it.task.spec.allow_failure is True for it in failed):
        return None
    if members.is_closed or timeout_around(state, owner):
        return None
    delay = retry_delay(owner.task.spec.retry, history.failures, f"{owner.index} {now}")
    if delay is not None:
        owner.attempts = owner.attempts or 1
        outcome = Outcome(
            owner.index, owner.attempts, members.started or now, now, None, owner.error
        )
        history.earlier.append((outcome, None))
    return delay


def drop_members(state: RunState, owner: Node) -> None:
    """Take a failed attempt's tasks out of the run, to make way for the next attempt's."""
    for member in list(state.in_order([owner.index]))[1:]:
        state.counts[member.phase] -= 1
        state.cached -= member.is_cached
        state.total -= 1
        state.move(member, "dropped")
    owner.attempts += 1
    owner.expansion = owner.expansion_error = None


def _has_attempts_left(owner: Node) -> bool:
    retry, failures = owner.task.spec.retry, owner.history.failures if owner.history else 0
    return retry is not None and failures + 1 < retry.attempts


def _is_retriable(failed: Node) -> bool:
    """Return whether a failure allows its sub-workflow to be tried again.

    It does not after `Fail`, a rejection, a bad value, or a loss that must not be repeated.
    """
    outcome = failed.outcome
    if outcome is None or outcome.error is None or outcome.error.kind == "timeout":
        return True
    return outcome.ending == "done" and outcome.error.kind in ("exception", "exit")
