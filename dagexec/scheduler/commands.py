"""What the scheduler asks of a backend."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from dagexec.model.events import WHOLE_RUN
from dagexec.model.names import fill
from dagexec.model.policies import RatedPool
from dagexec.model.resources import SubQueue
from dagexec.model.specs import takes_locks
from dagexec.scheduler import scopes
from dagexec.scheduler.locks import LockRequest
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.rates import Rate
from dagexec.scheduler.state import RunState


class Commands(Struct, gc=False):
    """All that followed from some events. It is carried out as one step."""

    offers: list[Node] = []
    """Tasks that may start as soon as a slot and the run's cap allow."""
    lock_requests: list[LockRequest] = []
    """`Granted` answers each."""
    releases: list[int] = []
    """Sub-workflows whose lock requests are over. No lane holds those, so none would end them."""
    withdraw: bool = False
    """Take back every unclaimed offer and task's lock request. `Withdrawn` answers it."""

    started: list[Node] = []
    progressed: list[Node] = []
    settled: list[Node] = []
    retrying: list[Node] = []
    """Tasks whose attempt failed or was lost, and that will run again."""
    awaiting: list[Node] = []
    """Tasks that began to wait for approval."""
    losses: int = 0
    failures: list[Node] = []
    """Tasks that failed for good by themselves, rather than through their members."""

    def drop_ended_requests(self, state: RunState) -> None:
        """Forget the requests of sub-workflows that ended before those went out.

        Releases are carried out first, so such a request would stay in line for good.
        """
        ended = {task for task in self.releases if not state.nodes[task].has_lock_request}
        self.lock_requests = [it for it in self.lock_requests if it.task not in ended]

    def drop_offers(self) -> None:
        """Forget what a withdrawal would take back anyway."""
        self.offers.clear()
        self.lock_requests = [it for it in self.lock_requests if it.task == WHOLE_RUN]


def queue_of(state: RunState, node: Node) -> str:
    """Return a task's queue, filled in. Raises ValueError if that gives no name."""
    queue = node.task.spec.queue
    return _filled(state, node, queue) if "{" in queue else queue


def sub_queue_of(state: RunState, node: Node) -> str:
    """Return where a task is offered: its queue, or the part of it for the resources it needs."""
    queue, needs = queue_of(state, node), node.task.spec.resources
    return SubQueue(queue, needs).name if needs else queue


def rates_of(state: RunState, node: Node) -> list[Rate] | None:
    """Return the rates that limit a task's starts. Raises ValueError for a bad name."""
    if not (uses := node.task.spec.uses):
        return None
    pools, rates = scopes.pools_of(state, node), []
    for name, weight in uses.items():
        if isinstance(pool := pools.get(name), RatedPool):
            rates.append(Rate.of(_filled(state, node, name), pool, weight))
    return rates or None


def question_of(state: RunState, node: Node) -> str:
    """Return what an approval asks, filled in. Raises ValueError if it cannot be."""
    question = node.task.spec.approval or ""
    return scopes.filler_for(state, node).text(question) if "{" in question else question


def lock_request_for(state: RunState, node: Node | None) -> LockRequest | None:
    """Return what a task, or with None the run, asks for. Raises ValueError for a bad name."""
    settings, request = state.settings, LockRequest()
    if not takes_locks(node.task.spec if node else settings):
        return None
    if node is None:
        request.add(settings, settings.pools, partial(fill, params=settings.params))
        return request
    request.add(node.task.spec, scopes.pools_of(state, node), partial(_filled, state, node))
    request.task, request.name = node.index, node.task.id
    request.within = tuple(owner.index for owner in scopes.lock_holders_around(state, node))
    if body := node.sub_workflow:
        request.add(body.settings, body.settings.pools, _filling_within(state, node))
    else:
        request.queue = sub_queue_of(state, node)
    return request if request.locks or request.shared_locks or request.uses else None


def _filled(state: RunState, node: Node, name: str) -> str:
    item = scopes.loaded_item(state, node) if "{item" in name else None
    return fill(name, scopes.params_in(state, scopes.scope_of(state, node)), item)


def _filling_within(state: RunState, owner: Node) -> Callable[[str], str]:
    params = scopes.params_in(state, scopes.scope_within(state, owner))
    return lambda name: fill(
        name, params, scopes.loaded_item(state, owner) if "{item" in name else None
    )
