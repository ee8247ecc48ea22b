"""When a lane may claim a successor by itself."""

from random import Random

import pytest

from dagexec.model.events import StopRequested
from dagexec.model.specs import Task, TaskSpec
from tests.scheduler.driver import task
from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.workflows import Result, graph_of

ROW = [task("a"), task("b", "a"), task("c", "b")]


@pytest.fixture
def begin(redis_store, monkeypatch):
    def begin(tasks, **settings):
        """Return a run whose one lane holds its first task."""
        graph = graph_of(tasks, **{"mode": "eager"} | settings)
        world = FleetWorld(redis_store, graph, Random(1), monkeypatch)
        world.attempt = lambda _: (Result(True), "done")
        world.stop_request = lambda: StopRequested("cancelled")
        world.begin()
        while not world.held:
            world.coordinate()
            world.start_lane()
        return world

    return begin


def end_task(world, seconds=0.0):
    """End the first lane's task, and return the ids of those that it is given."""
    lane, assignments = next(iter(world.held.items()))
    report = None
    while not (report and report.outcomes):
        report, _ = world.perform(lane, 0, world.now)
    report.outcomes[0].finished += seconds
    world._exchange(lane, report, "stay", [])
    return [it.id for it in world.held.get(lane, []) if it not in assignments]


def test_a_lane_goes_along_a_chain_while_the_coordinator_does_nothing(begin):
    world = begin(ROW)
    assert [end_task(world), end_task(world), end_task(world)] == [["b"], ["c"], []]
    world.finish()
    assert world.store.info(world.run).status == "succeeded"


@pytest.mark.parametrize("has_been_acted_on", [False, True])
def test_a_cancel_ends_a_chain(begin, has_been_acted_on):
    world = begin(ROW)
    world.stop()
    while has_been_acted_on and world.coordinate():
        continue
    assert end_task(world) == []


def test_a_slow_task_is_followed_only_by_the_coordinators_word(begin):
    assert end_task(begin(ROW), seconds=1) == []


def test_a_task_that_is_offered_goes_before_a_successor(begin):
    world = begin([task("a", priority=1), *ROW[1:], task("other")], concurrency=1)
    assert end_task(world) == ["other"]


@pytest.mark.parametrize(
    "second",
    [
        task("b", "a", queue="other"),
        task("b", "a", locks=("own",)),
        task("b", "a", only_if="true"),
        task("b", "a", when="failure"),
        task("b", "a", for_each=2),
        Task("b", TaskSpec(call="jobs:work"), ("a",), inputs={"all": ["a"]}),
    ],
    ids=["queue", "lock", "condition", "cleanup", "fan-out", "a list of values"],
)
def test_a_task_that_needs_deciding_on_is_no_successor(begin, second):
    assert end_task(begin([task("a"), second])) == []


def test_waves_have_no_chains(begin):
    assert end_task(begin(ROW, mode="waves")) == []


def test_a_successor_stands_if_its_lane_could_not_know_of_a_halt(begin):
    """A fan-out over no list fails in the coordinator, which halts a `fail_fast` run."""
    tasks = [task("source", priority=1), task("each", for_each="source"), *ROW]
    world = begin(tasks, on_failure="fail_fast", concurrency=1)
    assert end_task(world) == ["a"]
    assert end_task(world) == ["b"]
    world.finish()
    phases = {node.task.id: node.phase for node in world.judge.state.nodes}
    assert (phases["each"], phases["b"], phases["c"]) == ("failed", "succeeded", "skipped")
