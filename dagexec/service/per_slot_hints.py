"""Suggesting `per_slot` for async tasks that queue for slots."""

from collections import defaultdict
from itertools import accumulate

from dagexec.model.events import Outcome
from dagexec.model.specs import takes_locks
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState

_WORTH_SAYING_SECONDS = 1.0
_SHORTEST_WAIT = 0.005


def could_share(state: RunState, node: Node) -> bool:
    """Return whether a task is known to be async, and nothing else rules out `per_slot` for it."""
    spec = node.task.spec
    return spec.call in state.async_calls and spec.per_slot is None and not takes_locks(spec)


def sharing_hint(state: RunState) -> str | None:
    """Return advice on the async tasks that lost most time to a lack of slots, if any did."""
    together: dict[object, list[Node]] = defaultdict(list)
    for node in state.in_order() if state.async_calls else ():
        if node.outcome and node.claim and could_share(state, node):
            peers = node.member_of if node.is_item else (node.member_of, node.parents)
            together[node.task.spec.call, peers].append(node)
    saving, nodes = max(
        ((_saving(state, each), each) for each in together.values()),
        key=lambda pair: pair[0],
        default=(0.0, []),
    )
    if saving < _WORTH_SAYING_SECONDS:
        return None
    first = nodes[0]
    owner = state.nodes[first.member_of] if first.is_item and first.member_of is not None else first
    return (
        f"hint: {owner.task.id} is async, and {len(nodes):,} like it took turns for slots;"
        f" with per_slot: {min(len(nodes), 100)} they would wait together"
    )


def _saving(state: RunState, nodes: list[Node]) -> float:
    """Estimate the seconds that running them all at once would save, if only slots prevent it."""
    outcomes = [node.outcome for node in nodes if node.outcome]
    durations = [it.finished - it.started for it in outcomes]
    at_once, spec = _most_at_once(outcomes), nodes[0].task.spec
    is_capped = any(cap and cap <= at_once for cap in (state.concurrency, spec.concurrency))
    if is_capped or spec.serial or sum(durations) < _SHORTEST_WAIT * len(durations):
        return 0.0
    return sum(durations) / at_once - max(durations)


def _most_at_once(outcomes: list[Outcome]) -> int:
    changes = sorted([(it.started, 1) for it in outcomes] + [(it.finished, -1) for it in outcomes])
    return max(1, *accumulate(change for _, change in changes))
