"""The resource rule: which of the waiting tasks may start on one machine.

They are considered in order. One that does not fit yet keeps what it needs from those behind it,
so small tasks cannot starve it. It keeps slots only once it lacks nothing else: until then, tasks
that need only a slot go ahead. Now and then it lends what it keeps, since a running task may be
waiting for one of those behind it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dagexec.model.resources import GPU, SLOTS, Amounts, times_fitting, with_slot


def is_lending(waited: float, patience: float) -> bool:
    """Return whether a task that has waited so long keeps nothing from others for now.

    It lends after 1, 4, 16... times `patience`, for a quarter of its wait so far. So no task waits
    for ever on one behind it, and the gaps soon outlast any task that borrowed.
    """
    while waited >= 4 * patience:
        patience *= 4
    return patience <= waited < 1.25 * patience


class Share(NamedTuple):
    """What one lane has of a machine's resources."""

    needs: Amounts
    devices: tuple[str, ...] = ()
    refusal: str | None = None
    """Why its task cannot run, in place of both."""

    @property
    def extra_slots(self) -> int:
        """Those beyond the lane's own."""
        return self.needs.get(SLOTS, 1) - 1


class Capacity:
    """A machine's resources, and what is free of them. Its user counts slots, and holds a lock."""

    def __init__(self, total: Amounts, devices: Iterable[str]) -> None:
        self.total = total
        self.free = {name: it for name, it in total.items() if name != SLOTS}
        self._devices = list(devices)
        """The free ones. The last to be freed is first, since its processes are warm."""

    def could_fit(self, needs: Amounts) -> bool:
        return times_fitting(needs, self.total) > 0

    def lacks(self, needs: Amounts) -> set[str]:
        """Return the resources, other than slots, of which too little is free."""
        return {name for name, it in needs.items() if name != SLOTS and self.free[name] < it}

    def admits(self, waiting: Iterable[Amounts], free_slots: int) -> Iterator[bool]:
        """Say for each task in turn, all of which could fit, whether it may start now."""
        left = Counter({**self.free, SLOTS: free_slots})
        for needs in map(with_slot, waiting):
            short = {name for name, it in needs.items() if left[name] < it}
            yield not short
            if short - {SLOTS}:
                del needs[SLOTS]
            left.subtract(needs)

    def take(self, needs: Amounts) -> Share:
        """Take resources that are free."""
        self._add(needs, -1)
        count = needs.get(GPU, 0)
        taken, self._devices = self._devices[:count], self._devices[count:]
        return Share(needs, tuple(sorted(taken)))

    def give_back(self, share: Share) -> None:
        self._add(share.needs, 1)
        self._devices[:0] = share.devices

    def _add(self, needs: Amounts, sign: int) -> None:
        self.free = {name: it + sign * needs.get(name, 0) for name, it in self.free.items()}
