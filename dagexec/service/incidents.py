"""Holding a fleet's work back: pausing queues and draining workers."""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct

from dagexec.errors import UsageError
from dagexec.model.names import name_fault
from dagexec.model.wording import some
from dagexec.records.codec import FORMAT

if TYPE_CHECKING:
    from dagexec.backends.fleet.redis.store import RedisStore
    from dagexec.service.protocol import Service

_POLL_SECONDS = 0.2


class QueueState(Struct, frozen=True):
    """A queue, just after it was paused or resumed."""

    queue: str
    has_changed: bool
    """False if it was so already."""
    workers: int
    """How many serve it."""
    paused_by: str | None = None
    paused_at: float | None = None


class DrainingWorker(Struct, frozen=True):
    """A worker that has been asked to drain."""

    id: str
    name: str
    busy: int
    """How many of its slots were in use."""


def set_paused(store: "RedisStore", queue: str, user: str, *, is_paused: bool) -> QueueState:
    """Pause a queue or resume it. It need not have a worker or any work yet."""
    if fault := name_fault(queue):
        raise UsageError(f"a queue's name {fault}")
    presence = store.presence
    has_changed = presence.pause_queue(queue, user) if is_paused else presence.resume_queue(queue)
    membership = presence.membership()
    workers = sum(queue in it.queues and not it.is_draining for it in membership.workers)
    if pause := membership.paused.get(queue):
        return QueueState(queue, has_changed, workers, pause.user, pause.time)
    return QueueState(queue, has_changed, workers)


def drain(store: "RedisStore", worker: str, user: str) -> list[DrainingWorker]:
    """Ask the worker with a name or an id to drain, or every worker of a host."""
    alive = sorted(store.presence.membership().workers, key=lambda it: it.name)
    chosen = [it for it in alive if worker in (it.name, it.id, it.name.rpartition(":")[0])]
    if not chosen:
        names = some([it.name for it in alive], 5)
        known = f"the workers are {names}" if alive else "none is alive"
        raise UsageError(f"there is no worker {worker[:300]!r}; {known}")
    if older := [it.name for it in chosen if it.format < FORMAT]:
        raise UsageError(f"worker {older[0]} is too old to be drained from afar; send it SIGTERM")
    for each in chosen:
        store.presence.ask_to_drain(each.id, user)
    owners = [lane.partition(".")[0] for lane in store.presence.lanes()]
    return [DrainingWorker(it.id, it.name, owners.count(it.id)) for it in chosen]


def wait_until_gone(
    service: "Service", workers: Collection[DrainingWorker], timeout: float | None = None
) -> None:
    """Return when none of some workers is listed. A `TimeoutError` leaves them draining."""
    began, ids = time.monotonic(), {it.id for it in workers}
    while left := [it["name"] for it in service.workers()["workers"] if it["id"] in ids]:
        if timeout is not None and time.monotonic() - began >= timeout:
            raise TimeoutError(f"worker {left[0]} is still draining after {timeout:g} s")
        time.sleep(_POLL_SECONDS)
