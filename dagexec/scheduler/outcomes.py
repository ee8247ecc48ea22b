"""What follows an attempt that did not succeed, and the end of a wait or of a time limit."""

from datetime import UTC, datetime

import msgspec

from dagexec.model import limits
from dagexec.model.durations import format_duration
from dagexec.model.events import Answered, Outcome, TaskError
from dagexec.scheduler.backoff import retry_delay
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.rules import is_halted
from dagexec.scheduler.sub_workflows import timeout_around
from dagexec.scheduler.transitions import Transitions

MOST_RERUNS = 3
"""How often a task starts again after its worker was lost."""


def after_attempt(moves: Transitions, node: Node, outcome: Outcome, seed: str) -> None:
    """Repeat, fail, skip or cancel a task whose attempt did not succeed."""
    if outcome.ending == "stopped":
        moves.settle(node, "cancelled")
    elif outcome.ending == "skipped":
        moves.leave_out(node, outcome.note or "it raised Skip")
    elif (delay := _delay_before_next(moves, node, outcome, seed)) is None:
        moves.fail(node)
    elif is_halted(moves.state, node) or timeout_around(moves.state, node):
        moves.requeue(node)
    else:
        if outcome.error:
            moves.commands.retrying.append(node)
        if delay:
            moves.delay(node, moves.now + delay)
        else:
            moves.requeue(node)


def after_timer(moves: Transitions, node: Node) -> None:
    """Go on with a task whose timer has gone off."""
    if node.phase == "awaiting":
        after_answer(moves, node, None)
    elif node.phase == "throttled":
        moves.offer(node)
    elif node.phase == "expanded":
        _time_out(moves, node)
    else:
        node.past.has_waited, node.past.retry_at = True, 0.0
        moves.requeue(node)


def _time_out(moves: Transitions, owner: Node) -> None:
    """Have a sub-workflow's waiting tasks decided on again. Their slots stop the running ones."""
    state, owner.past.is_overdue = moves.state, True
    state.changed.add(owner.index)
    for node in state.in_order([owner.index]):
        if node.phase in ("offered", "throttled", "locking", "backlogged"):
            moves.withdraw()
        elif node.phase in ("delayed", "awaiting") and timeout_around(state, node):
            moves.requeue(node)


def after_answer(moves: Transitions, node: Node, answer: Answered | None) -> None:
    """Settle a task that waits for approval. With no answer, its timeout has passed."""
    node.outcome = outcome = Outcome(node.index, node.attempts, node.past.since, moves.now)
    node.past.answer = answer
    if answer is None:
        limit = format_duration(node.task.spec.timeout or 0)
        outcome.error = TaskError("timeout", f"nobody approved it within {limit}")
    elif answer.approves:
        at = datetime.fromtimestamp(moves.now, UTC).isoformat(timespec="seconds")
        value = {"by": answer.user, "at": at, "note": answer.note}
        value |= {name: param.default for name, param in node.task.spec.params.items()}
        outcome.value = msgspec.json.encode(value | msgspec.json.decode(answer.params or b"{}"))
    else:
        why = f": {answer.note}" if answer.note else ""
        outcome.error = TaskError("refused", f"rejected by {answer.user}{why}")
    if outcome.error:
        moves.fail(node)
    else:
        moves.settle(node, "succeeded")


def _delay_before_next(moves: Transitions, node: Node, outcome: Outcome, seed: str) -> float | None:
    """Count an attempt, and return the wait before the next; None if there is to be none."""
    spec, history = node.task.spec, node.past
    if outcome.ending == "later":
        return _delay_of_a_wait(node, outcome, moves.now)
    if outcome.ending == "lost":
        history.losses += 1
        moves.commands.losses += 1
        moves.state.losses += 1
        return 0.0 if spec.on_worker_lost == "rerun" and history.losses <= MOST_RERUNS else None
    if outcome.ending != "done":
        return None
    history.failures += 1
    if outcome.delay is not None:  # A Celery task that keeps to its own limit, if it has one.
        return outcome.delay if history.failures <= limits.RETRY_AFTERS else None
    listed = spec.retry.on if spec.retry else ()
    if listed and outcome.error and outcome.error.kind == "timeout" and "timeout" not in listed:
        return None  # Statuses and exceptions are matched where they arise.
    return retry_delay(spec.retry, history.failures, f"{seed} {node.index} {node.attempts}")


def _delay_of_a_wait(node: Node, outcome: Outcome, now: float) -> float | None:
    """Return the wait before a task tries again, or give its outcome the error that ends it."""
    poll, history = node.task.spec.poll, node.past
    history.waits += 1
    history.since = history.since or (node.claim.at if node.claim else now)
    if poll is None:
        if history.waits <= limits.RETRY_AFTERS:
            return outcome.delay or 0.0
        message = f"it raised RetryAfter {history.waits:,} times; to wait longer, use poll"
    else:
        left = history.since + (poll.timeout or float("inf")) - now
        if left > 0 and (outcome.delay or 0) <= left:
            return min(poll.every, left) if outcome.delay is None else outcome.delay
        limit, tries = format_duration(poll.timeout or 0), history.waits
        message = f"not ready within {limit}; try {tries:,} gave: {outcome.note}"
    outcome.error, outcome.ending = TaskError("timeout", message), "final"
    return None
