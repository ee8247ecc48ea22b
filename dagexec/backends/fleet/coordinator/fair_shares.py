"""Dividing a large queue's slots among the runs that want more than it has.

Lanes give way to any that wait, which shares the slots too. But on thousands of slots that costs a
message for every slot each second. Runs that keep to their shares leave no lane waiting.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from dagexec.backends.fleet.coordinator.lane_counts import MANY_SLOTS, LaneCounts
from dagexec.model.resources import QueueSlots

_LEAST_SHARE = 8


def set_shares(runs: Mapping[str, LaneCounts], slots: QueueSlots) -> set[str]:
    """Give runs of one priority equal shares of each queue. Returns those that may send more."""
    rivals: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
    for run, lanes in runs.items():
        for queue, load in lanes.loads.items():
            rivals[queue, lanes.priority][run] = load.busy + load.claimable
    has_more = set()
    for (queue, _), wanted in rivals.items():
        if (total := slots.of(queue) or 0) > MANY_SLOTS:
            for run, share in _divide(total, wanted):
                if runs[run].shares.get(queue, MANY_SLOTS) < min(share, wanted[run]):
                    has_more.add(run)
                runs[run].shares[queue] = share
    return has_more


def _divide(total: int, wanted: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """Yield each run's share. One that can have all that it wants is not limited."""
    left = total
    for position, run in enumerate(sorted(wanted, key=wanted.__getitem__)):
        share = max(left // (len(wanted) - position), _LEAST_SHARE)
        left -= min(share, wanted[run])
        yield run, share if share < wanted[run] else total
