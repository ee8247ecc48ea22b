"""The size of a batch, which one machine works out in Python and a fleet in a script."""

from itertools import product

from dagexec.backends.fleet.coordinator.fleet_run import FleetRun
from dagexec.backends.fleet.redis.claims import LaneClient
from dagexec.backends.fleet.redis.commits import CoordinatorClient
from dagexec.engine.batching import BatchSizer
from dagexec.engine.metrics import MetricsBuffer
from dagexec.engine.observer import Hooks, Observer
from dagexec.model.events import Outcome
from dagexec.model.resources import QueueSlots
from dagexec.records.codec import RunInfo
from dagexec.records.report import Report
from dagexec.records.writer import RunWriter
from dagexec.scheduler.state import initial_state
from tests.scheduler.driver import no_values, task
from tests.scheduler.fleet_world import WORKER
from tests.scheduler.workflows import graph_of


def offer(store, run, items, slots):
    """Begin a run of one fan-out, and return its items' kind."""
    info = RunInfo(run, "flow", "ada", "eager", 1.0)
    graph = graph_of([task("load", for_each=items)], mode="eager")
    writer = RunWriter(initial_state(graph, no_values))
    _, journal = store.create(info, writer, owner="me")
    held = FleetRun(info, writer, Observer(run, Hooks()), MetricsBuffer(), {}, len(journal))
    step = held.step(journal, QueueSlots({"default": slots}, []), 1.0)
    CoordinatorClient(store.link, "me").commit([step])
    return held.driver.scheduler.assignment(writer.state.nodes[1]).kind


def test_the_script_gives_each_lane_the_share_that_the_sizer_does(redis_store):
    for case in product([1, 7, 100], [1, 3, 8], [1, 4, 16, 512]):
        (ready, slots, most), run = case, "x".join(map(str, case))
        sizer = BatchSizer()
        sizer.most, sizer.least = most, most // 4
        sizer.quick_kinds = {offer(redis_store, run, ready, slots)}
        lanes = [
            LaneClient(redis_store, run, "default", 1.0, f"{run}.{number}", WORKER, 60)
            for number in range(slots)
        ]
        held = {}
        for lane in lanes * 2:
            report = Report([Outcome(it.task, 1, 1.0, 1.0) for it in held.pop(lane, ())])
            share = min(ready, sizer.share(ready, slots - len(held)))
            _, held[lane] = lane.exchange(report, "stay", sizer)
            assert len(held[lane]) == share, case
            ready -= share
