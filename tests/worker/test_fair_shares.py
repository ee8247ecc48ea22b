"""Runs that want more than a large queue has are sent only their shares of lanes."""

import pytest

from dagexec.backends.fleet.coordinator.fair_shares import set_shares
from dagexec.backends.fleet.coordinator.lane_counts import MANY_SLOTS, LaneCounts
from dagexec.backends.fleet.redis.commits import Load, Loads
from dagexec.model.resources import QueueSlots


def lanes_to_send(lanes, ready, slots):
    """With every earlier lane closed."""
    loads = Loads(ready, 0, {"q": Load(ready, 0, 10**6, 10**6, ready)})
    lanes._sent.clear()
    return sum(lanes.shortfall(loads, slots, 0).values())


@pytest.mark.parametrize(
    ("slots", "ready", "priorities", "expected"),
    [
        (1000, [5000, 100, 5000], [0, 0, 0], [450, 100, 450]),
        (1000, [5000] * 3, [0, 0, 0], [333, 333, 334]),
        (1000, [5000] * 3, [1, 0, 0], [1000, 500, 500]),
        (1000, [300, 600], [0, 0], [300, 600]),
        (200, [50] * 300, [0] * 300, [8] * 300),
        (64, [5000] * 2, [0, 0], [64, 64]),
    ],
)
def test_shares(slots, ready, priorities, expected):
    slots = QueueSlots({"q": slots}, [])
    runs = {str(number): LaneCounts(it) for number, it in enumerate(priorities)}
    first = [lanes_to_send(*it, slots) for it in zip(runs.values(), ready, strict=True)]
    assert max(first) <= MANY_SLOTS
    stepped = set_shares(runs, slots)
    assert [lanes_to_send(*it, slots) for it in zip(runs.values(), ready, strict=True)] == expected
    assert stepped == {run for run, a, b in zip(runs, first, expected, strict=True) if b > a}


def test_a_run_is_stepped_when_its_rival_has_ended():
    slots, runs = QueueSlots({"q": 1000}, []), {"a": LaneCounts(0), "b": LaneCounts(0)}
    for lanes in runs.values():
        lanes_to_send(lanes, 5000, slots)
    set_shares(runs, slots)
    del runs["b"]
    assert set_shares(runs, slots) == {"a"}
    assert lanes_to_send(runs["a"], 5000, slots) == 1000
