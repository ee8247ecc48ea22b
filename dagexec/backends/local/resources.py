"""The offers of a local run that need resources, and the shares that its lanes hold."""

import heapq
from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

from dagexec import settings
from dagexec.backends.machine import capacity_of, usable_cores
from dagexec.model.resources import SLOTS, Amounts, format_amounts, with_slot
from dagexec.scheduler.capacity import Capacity, Share

Offers: TypeAlias = list[tuple[int, int]]
"""A heap of scores and tasks."""


class LocalResources:
    """This machine's resources, as if the run were alone on it. Its user holds a lock."""

    def __init__(self, lanes: int, busy_lanes: Callable[[], int]) -> None:
        self.offers: dict[tuple[tuple[str, int], ...], Offers] = {}
        """By their needs."""
        self.shares: dict[str, Share] = {}
        """By lane."""
        self._lanes, self._busy_lanes = lanes, busy_lanes

    @cached_property
    def capacity(self) -> Capacity:
        declared = settings.resources()
        slots = max(self._lanes, declared.get(SLOTS) or usable_cores())
        return capacity_of(declared | {SLOTS: slots})

    def offer(self, needs: Amounts, score: int, task: int) -> None:
        heapq.heappush(self.offers.setdefault(tuple(needs.items()), []), (score, task))

    def next_offers(self, plain: Offers) -> Offers:
        """Return the heap whose first task is the best that may start. It may be empty."""
        self.offers = {needs: heap for needs, heap in self.offers.items() if heap}
        heaps = [(heap, self._to_take(dict(needs))) for needs, heap in self.offers.items()]
        heaps = sorted([*heaps, (plain, {})] if plain else heaps, key=lambda it: it[0][0])
        taken = self._busy_lanes() + sum(it.extra_slots for it in self.shares.values())
        verdicts = self.capacity.admits((it[1] for it in heaps), self.capacity.total[SLOTS] - taken)
        return next((it[0] for it, admits in zip(heaps, verdicts, strict=True) if admits), [])

    def offers_to_share(self, plain: Offers, needs: Amounts) -> Offers:
        """Return the heap that refills a shared slot, unless a better task awaits the slot."""
        own = self.offers.get(tuple(needs.items()), []) if needs else plain
        for other, heap in self.offers.items():
            if heap and own and heap[0] < own[0]:
                lacking = self.capacity.lacks(self._to_take(dict(other)))
                if not lacking or not lacking.isdisjoint(needs):
                    return []
        return own

    def take(self, lane: str, needs: Amounts) -> None:
        """Give a lane what its task needs, or the reason why it never can."""
        share = self.capacity.take(self._to_take(needs))
        self.shares[lane] = share._replace(refusal=self._refusal(needs))

    def give_back(self, lane: str) -> None:
        if lane in self.shares:
            self.capacity.give_back(self.shares.pop(lane))

    def _refusal(self, needs: Amounts) -> str | None:
        """Say why a task can never run here, if it cannot. Unlike a fleet, this will not grow."""
        total = self.capacity.total
        missing = {name: it for name, it in with_slot(needs).items() if total.get(name, 0) < it}
        if not missing:
            return None
        has = format_amounts({name: total.get(name, 0) for name in missing})
        wanted = format_amounts(missing)
        return (
            f"it needs {wanted}, and this machine has {has}; "
            f"to declare more, set DAGEXEC_RESOURCES={wanted}"
        )

    def _to_take(self, needs: Amounts) -> Amounts:
        """Return the resources that a task is given.

        One that can never fit takes only a slot, in which it is refused.
        """
        return needs if self.capacity.could_fit(needs) else {}
