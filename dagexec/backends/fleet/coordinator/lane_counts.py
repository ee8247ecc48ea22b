"""How many lanes a run needs to be sent."""

from collections.abc import Callable, Collection

from dagexec.backends.fleet.redis.commits import Load, Loads
from dagexec.backends.fleet.redis.membership import QueueInfo
from dagexec.model.resources import QueueSlots, with_priority

MANY_SLOTS = 128
"""A queue with more is divided into shares. Until a run has one, this is the most that it gets."""
_UNSTARTED_SECONDS = 2.0
_MOST_IN_A_COMMIT = 64


class LaneCounts:
    """Keeps each queue's lanes at the least of its work, the run's cap and its slots.

    That one rule covers new work, new workers, lost messages and lanes that gave way. Only queues
    that are served and in use are looked at, so a run may name any number.
    """

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.loads: dict[str, Load] = {}
        self.ready = 0
        self.shares: dict[str, int] = {}
        """The most lanes on each large queue: see `fair_shares.py`."""
        self.lacks_share = False
        self.last_queues: list[str] = []
        """Those that were last in use, on one of which a chord callback would wait."""
        self.unserved: set[str] | None = set()
        """Queues with offers and no worker; None if there are some, which are yet to be listed."""
        self.context = ""
        """What its first lanes are told of the run: see `LaneMessage`."""
        self._offered_on: set[str] = set()
        self._slots: QueueSlots | None = None
        self._overlooked: set[str] = set()
        self._sent: dict[str, int] = {}
        self._closed: dict[str, int] = {}
        self._sent_at: dict[str, float] = {}

    def knows(self, slots: QueueSlots) -> bool:
        """Whether the fleet's slots are as they were at the last commit."""
        return slots is self._slots

    def queues_to_watch(self, offered_on: set[str], slots: QueueSlots) -> list[str]:
        """Return the queues whose loads the next commit must read."""
        self._offered_on = offered_on
        queues, self._overlooked = offered_on.union(self.loads, self._overlooked), set()
        if not self.knows(slots):  # One that has just gained a worker may hold earlier offers.
            self._slots = slots
            queues.update(slots)
        return [queue for queue in queues if slots.of(queue) is not None]

    def sort_out(self, offered_on: Collection[str], slots: QueueSlots) -> bool:
        """Note which of the queues with offers are unserved. Returns whether any was overlooked.

        The fleet's slots do not list sub-queues, so earlier offers on those are found only here.
        """
        self.unserved = {queue for queue in offered_on if slots.of(queue) is None}
        self._overlooked = set(offered_on) - self.unserved - self.loads.keys()
        return bool(self._overlooked)

    def ahead(self, wanted: int, slots: QueueSlots, now: float, *, is_new: bool) -> dict[str, int]:
        """Return the lanes for offers on one queue, if the run is known to have none there.

        They go with the commit, and count as sent from here on.
        """
        if self.loads or len(self._offered_on) != 1:
            return {}
        (queue,) = self._offered_on
        closed = self._closed.get(queue, 0 if is_new else None)
        if closed is None or self._sent.get(queue, 0) > closed:
            return {}
        if not 0 < (count := min(wanted, slots.of(queue) or 0)) <= _MOST_IN_A_COMMIT:
            return {}
        self._sent[queue], self._sent_at[queue] = closed + count, now
        return {with_priority(queue, self.priority): count}

    def shortfall(self, loads: Loads, slots: QueueSlots, now: float) -> dict[str, int]:
        """Return the lanes to send to each queue, which count as sent from here on."""
        self.loads = {it: load for it, load in loads.by_queue.items() if _is_in_use(load)}
        self.ready, self.last_queues = loads.ready, list(self.loads) or self.last_queues
        self.unserved = None if loads.ready > sum(it.ready for it in self.loads.values()) else set()
        self._closed = {it: load.closed for it, load in loads.by_queue.items()} or self._closed
        short, self.lacks_share = {}, False
        for queue, load in self.loads.items():
            sent = max(self._sent.get(queue, 0), load.opened)
            wanted = min(slots.of(queue) or 0, load.busy + load.claimable)
            if (slots.of(queue) or 0) > MANY_SLOTS:
                self.lacks_share |= wanted > MANY_SLOTS and queue not in self.shares
                wanted = min(wanted, self.shares.get(queue, MANY_SLOTS))
            if (missing := wanted - (sent - load.closed)) > 0:
                short[with_priority(queue, self.priority)], self._sent_at[queue] = missing, now
                sent += missing
            self._sent[queue] = sent
        return short

    def forget_lost(self, now: float, look_at: Callable[[str], QueueInfo]) -> bool:
        """Stop counting on lanes that have left their queue, or been passed, without starting."""
        found = False
        for queue, load in self.loads.items():
            sent_at = self._sent_at.get(queue, now)
            if self._sent[queue] > load.opened and now - sent_at > _UNSTARTED_SECONDS:
                seen = look_at(with_priority(queue, self.priority))
                if not seen.messages or seen.head > sent_at + _UNSTARTED_SECONDS:
                    self._sent[queue], found = 0, True
        return found

    def demand(self) -> set[str]:
        """Return the queues that have work to be claimed."""
        return {queue for queue, it in self.loads.items() if it.claimable}.union(
            self.unserved or ()
        )


def _is_in_use(load: Load) -> bool:
    return bool(load.ready or load.opened > load.closed)
