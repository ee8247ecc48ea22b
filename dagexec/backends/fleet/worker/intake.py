"""Which message a worker takes next, given its free resources and the priorities of runs.

While its queues have no sub-queues, that is the first to come, and costs one request.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import NamedTuple

from dagexec.backends.fleet.redis.claims import Rivals
from dagexec.backends.fleet.redis.link import Link
from dagexec.backends.fleet.redis.membership import WorkerInfo
from dagexec.backends.fleet.worker.pool import ThreadPool
from dagexec.errors import DagexecError
from dagexec.model.resources import SLOTS, Amounts, SubQueue, plain_queue
from dagexec.scheduler.capacity import Capacity, Share, is_lending

_START_SECONDS = 1.0
"""The longest wait for a lane to take its resources. A message that is damaged starts none."""
_PATIENCE_LEASES = 3
_DEMOTED_SECONDS = 2.0


class _Candidate(NamedTuple):
    """A queue or a sub-queue whose tasks could fit this worker."""

    name: str
    sent_at: float
    """Of its oldest message; `inf` if it has none."""
    has_work: bool
    priority: float

    @property
    def needs(self) -> Amounts:
        """What its next lane needs. One that would find no task only opens and closes."""
        return SubQueue.named(self.name).needs if self.has_work or self.sent_at == inf else {}


class Intake:
    """One thread takes messages. Lanes take and free resources on their own threads."""

    def __init__(self, link: Link, worker: WorkerInfo, capacity: Capacity, lease: float) -> None:
        self.pool: ThreadPool
        self._link, self._worker, self._capacity = link, worker, capacity
        self._queues = deque(worker.queues)
        self._plain = Rivals((), worker.queues)
        self._bells = [link.key("sub_queue_bell", it) for it in worker.queues]
        self._own_bell = link.key("worker_bell", worker.id)
        self._prefix = link.key("messages", "")
        self._candidates: list[_Candidate] = []
        """In the order in which they are served. Empty while there are no sub-queues."""
        self._lock = threading.Lock()
        self._has_started = threading.Event()
        self._has_started.set()
        self._is_short = False
        """Something may be waiting for what a lane holds."""
        self._patience = _PATIENCE_LEASES * lease
        self._first_refused: tuple[_Candidate | None, float] = None, 0.0
        """The first that waits for resources, and since when."""
        self._demoted: dict[str, float] = {}
        """Until when each sub-queue ranks last."""

    def used(self) -> dict[str, int]:
        """Return the resources that lanes hold, and the slots that they hold beyond their own."""
        total = self._capacity.total
        used = {name: total[name] - it for name, it in self._capacity.free.items()}
        return {name: it for name, it in (used | {SLOTS: self.pool.extra}).items() if it}

    def look(self) -> None:
        """Find out which sub-queues there are, and what waits in them."""
        listed = self._link.run("sub_queues", *self._queues)
        found, now = [], time.monotonic()
        for key, sent_at, has_work in listed:
            _, needs, priority = SubQueue.named(name := key.decode())
            if self._capacity.could_fit(needs):
                rank = -inf if now < self._demoted.get(name, -inf) else priority
                found.append(_Candidate(name, float(sent_at or inf), bool(has_work), rank))
        self._candidates = sorted(found, key=lambda it: (-it.priority, it.sent_at))

    def demote(self, name: str) -> None:
        """Rank a sub-queue last for a while, since this worker has declined its tasks."""
        now = time.monotonic()
        with self._lock:
            kept = {it: until for it, until in self._demoted.items() if until > now}
            self._demoted = kept | {name: now + _DEMOTED_SECONDS}

    def take(self, seconds: float) -> tuple[str, bytes] | None:
        """Wait for a message whose lane may start. Returns the key of its plain queue, and it."""
        self._queues.rotate()  # BRPOP favours the first.
        if self._candidates:
            self._has_started.wait(_START_SECONDS)
            self._has_started.set()
            self.look()
        if self._candidates:
            keys = [*(self._prefix + it for it in self._admitted()), self._own_bell]
        else:
            self._is_short = False
            keys = [*self._bells, *(self._prefix + it for it in self._queues)]
        popped = self._link.call("BRPOP", *keys, seconds)
        if not popped or (key := popped[0].decode()) == self._own_bell:
            return None
        if key in self._bells:
            self.look()
            return None
        if SubQueue.named(key).needs:
            self._has_started.clear()
        return plain_queue(key), popped[1]

    @contextmanager
    def holding(self, needs: Amounts) -> Iterator[Share | None]:
        """Hold resources for a lane. Yields None if they are not free."""
        share = Share({})
        if not needs:
            yield share
            return
        with self._lock:
            fits = not self._capacity.lacks(needs) and self.pool.hold(Share(needs).extra_slots)
            share = self._capacity.take(needs) if fits else share
        self._has_started.set()
        try:
            yield share if fits else None
        finally:
            with self._lock:
                self._capacity.give_back(share)
                self.pool.release(share.extra_slots)

    def notice_room(self) -> None:
        """End the wait in `take`, if a lane that has just ended may have been in the way."""
        if self._is_short:
            self._is_short = False
            with suppress(DagexecError):
                self._link.send([("RPUSH", self._own_bell, 1), ("EXPIRE", self._own_bell, 5)])

    def rivals(self, own: SubQueue) -> Rivals:
        """Return where the messages wait that a lane should give way to."""
        if not self._candidates and not own.priority:
            return self._plain
        higher, equal = [], []
        ranked = {it.name: it.priority for it in self._candidates}
        for name, priority in (ranked or dict.fromkeys(self._worker.queues, 0)).items():
            lacking = self._capacity.lacks(SubQueue.named(name).needs)
            if not lacking or not lacking.isdisjoint(own.needs):  # Or leaving would not help it.
                if priority > own.priority:
                    higher.append(name)
                elif priority == own.priority:
                    equal.append(name)
        return Rivals(higher, equal)

    def _admitted(self) -> list[str]:
        """Return the candidates whose next lane may start, in order."""
        self._is_short = True  # Before counting, so that no lane ends unnoticed.
        waiting = [it for it in self._candidates if it.sent_at != inf]
        with self._lock:
            admits, free_slots = self._capacity.admits, self.pool.room
            fitting = [it for it in waiting if all(admits([it.needs], free_slots))]
            if self._is_lending(next((it for it in waiting if it not in fitting), None)):
                waiting = fitting
            ahead = [it.needs for it in waiting]
            verdicts = dict(zip(waiting, admits(ahead, free_slots), strict=True))
            for it in self._candidates:
                if it not in verdicts:  # It may get a message meanwhile, which then stands last.
                    *_, verdicts[it] = admits([*ahead, it.needs], free_slots)
        if all(verdicts.values()):
            self._is_short = False
        return [it.name for it in self._candidates if verdicts[it]]

    def _is_lending(self, first_refused: _Candidate | None) -> bool:
        """Return whether small tasks may use what a waiting one has reserved.

        All that wait lend at the same time, by the clock of the first.
        """
        now = time.monotonic()
        if first_refused != self._first_refused[0]:
            self._first_refused = first_refused, now
        return is_lending(now - self._first_refused[1], self._patience)
