"""What a shared slot claims next, which is written once for a machine and once for a fleet.

Rates are left to `tests/scheduler/test_rates.py`.
"""

from random import Random

import pytest
from msgspec.structs import replace

from dagexec import Workflow
from dagexec.backends.fleet.redis.claims import MIDDLE_RANK
from dagexec.backends.local.ready_queue import ReadyQueue
from dagexec.backends.local.resources import LocalResources
from dagexec.engine.batching import BatchSizer
from dagexec.engine.controls import Controls
from dagexec.engine.driver import RunDriver
from dagexec.engine.observer import Hooks, Observer
from dagexec.engine.slot_loop import Refill
from dagexec.model.events import Begun
from dagexec.records.codec import pack
from dagexec.scheduler.per_slot import MOST_PASSED_OVER
from dagexec.scheduler.state import initial_state
from dagexec.service.execution import new_info

RUN = "abc"
SHARED = {"call": "jobs:fetch", "per_slot": 2000}
OTHERS = [{"call": "jobs:other", "per_slot": 2000}, {"call": "jobs:fetch"}]


def mixed(seed):
    random = Random(seed)
    return [random.choice([SHARED, SHARED, *OTHERS]) for _ in range(60)]


# Each with how many of the offers the slot takes in the end.
CASES = {
    "few to pass over": ([SHARED, *OTHERS * 3, SHARED, SHARED], 2),
    "the most to pass over": ([SHARED, *OTHERS[:1] * MOST_PASSED_OVER, SHARED], 1),
    "too many to pass over": ([SHARED, *OTHERS[:1] * (MOST_PASSED_OVER + 1), SHARED], 0),
    "a higher priority waits": ([SHARED, OTHERS[1] | {"priority": 1}, SHARED], 0),
    "a lower priority waits": ([SHARED, OTHERS[1] | {"priority": -1}, SHARED], 1),
    **{f"mixed {it}": ([SHARED, *mixed(it)], mixed(it).count(SHARED)) for it in range(3)},
}


@pytest.mark.parametrize(("tasks", "expected"), CASES.values(), ids=CASES)
def test_the_script_takes_what_the_ready_queue_takes(redis_writer, tasks, expected):
    flow = Workflow(mode="eager")

    for number, keys in enumerate(tasks):
        flow.add(f"t{number}", **keys)
    graph = flow._builder.compile()
    state = initial_state(graph, lambda keys: [])
    driver = RunDriver(new_info(graph), state, Observer(RUN, Hooks()))
    queue = ReadyQueue(driver, Controls(), None, LocalResources(1, lambda: 1))
    queue.apply(Begun())
    queue.act()
    offers = {
        task: (score, driver.scheduler.assignment(state.nodes[task]))
        for score, task in queue._ready
    }

    # The slot holds the first task, whatever else has been offered since.
    _, first = offers.pop(0)
    queue._ready[:] = sorted(it for it in queue._ready if it[1])
    redis_writer.create(RUN)
    redis_writer.commit(RUN, first, cap=5000)
    lane = redis_writer.lane(RUN)
    assert len(lane.exchange(None, "stay", BatchSizer())[1]) == 1
    ranked = [pack(("default", MIDDLE_RANK + score, it)) for score, it in offers.values()]
    redis_writer.client.commit([replace(redis_writer.decide(RUN), offers=ranked)])

    held = 1
    for room in (1, 4, 2, 1000):
        here = queue.claim_alike("lane", "worker", first, room)
        _, there = lane.exchange(None, "refill", Refill(first, held, room, print))
        assert [it.task for it in there] == [it.task for it in here]
        held += len(here)
    assert held - 1 == expected
