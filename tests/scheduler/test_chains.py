"""When a lane may claim the next step of a chain by itself."""

from contextlib import contextmanager
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from dagexec.engine.batching import BatchSizer
from dagexec.engine.observer import Hooks, Observer
from dagexec.errors import StoreUnavailable
from dagexec.model.events import Outcome, StopRequested
from dagexec.model.policies import Retry
from dagexec.model.specs import Settings, SubWorkflow, Task, TaskSpec
from dagexec.records.report import Report
from dagexec.scheduler import chains
from dagexec.scheduler.assignments import Step
from tests.scheduler.driver import Driver, task
from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.workflows import Result, graph_of

ROW = [task("a"), task("b", "a"), task("c", "b")]


class CalmWorld(FleetWorld):
    """Nothing happens in it but what a test does."""

    @contextmanager
    def _amid_others(self):
        yield
        self.follow()

    def sizer(self):
        """That of a lane which has found all that it has run to be quick."""
        sizer = BatchSizer()
        sizer.most, sizer.least, sizer.quick_kinds = 8, 2, self._quick_kinds
        return sizer


@pytest.fixture
def begin(redis_store, monkeypatch):
    def begin(tasks, **settings):
        """Return a run whose one lane holds its first task."""
        graph = graph_of(tasks, **{"mode": "eager"} | settings)
        world = CalmWorld(redis_store, graph, Random(1), monkeypatch)
        world.attempt = lambda _: (Result(True), "done")
        world.stop_request = lambda: StopRequested("cancelled")
        world.random.random = lambda: 0.5  # No limit is lowered, and no reply is lost.
        world.begin()
        while not world.held:
            world.coordinate()
            world.start_lane()
        return world

    return begin


def layers(count, width):
    names = [[f"{depth}-{it}" for it in range(width)] for depth in range(count)]
    needs = zip(names, [["a"], *names], strict=False)
    return [task("a"), *(task(name, *before) for layer, before in needs for name in layer)]


def end_task(world, seconds=0.0):
    """End the first lane's tasks, and return the ids of those that it is given."""
    lane, assignments = next(iter(world.held.items()))
    report = Report()
    for assignment in assignments:
        report.add(world._outcome(assignment, 0, world.now), assignment)
    report.outcomes[-1].finished += seconds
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


def test_a_sub_workflows_timeout_ends_a_chain(begin):
    world = begin([Task("sub", TaskSpec(workflow=SubWorkflow(Settings(), ROW), timeout=2.0))])
    assert end_task(world) == ["sub/b"]
    world.tick()
    assert end_task(world) == []


def test_a_slow_task_is_followed_only_by_the_coordinators_word(begin):
    assert end_task(begin(ROW), seconds=1) == []


def test_a_task_that_is_offered_goes_before_a_step(begin):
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
    ],
    ids=["queue", "lock", "condition", "cleanup", "fan-out"],
)
def test_a_task_that_needs_deciding_on_is_no_step(begin, second):
    assert end_task(begin([task("a"), second])) == []


def test_waves_have_no_chains(begin):
    assert end_task(begin(ROW, mode="waves")) == []


def test_a_step_stands_if_its_lane_could_not_know_of_a_halt(begin):
    """A fan-out over no list fails in the coordinator, which halts a `fail_fast` run."""
    tasks = [task("source", priority=1), task("each", for_each="source"), *ROW]
    world = begin(tasks, on_failure="fail_fast", concurrency=1)
    assert end_task(world) == ["a"]
    assert end_task(world) == ["b"]
    while world.coordinate():
        continue
    assert end_task(world) == []
    world.finish()
    phases = {node.task.id: node.phase for node in world.judge.state.nodes}
    assert (phases["each"], phases["b"], phases["c"]) == ("failed", "succeeded", "skipped")


def test_a_lane_goes_through_a_diamond_of_quick_tasks(begin):
    world = begin([task("a"), task("b", "a"), task("c", "a"), task("d", "b", "c")])
    assert [end_task(world), end_task(world)] == [["b", "c"], ["d"]]


@pytest.mark.parametrize(
    "others",
    [
        [task(name, "a") for name in "cdef"],
        [Task("c", TaskSpec(call="jobs:unknown"), ("a",))],
        [task("c", "a", on_worker_lost="fail")],
    ],
    ids=["too many", "not known to be quick", "not to be batched"],
)
def test_tasks_that_are_better_shared_are_left_to_the_coordinator(begin, others):
    assert end_task(begin([task("a"), task("b", "a"), *others])) == []


def test_a_failure_in_a_batch_ends_a_chain(begin):
    world = begin(layers(2, 2))
    assert end_task(world) == ["0-0", "0-1"]
    world.attempt = lambda it: (Result(it.id != "0-0"), "done")
    assert end_task(world) == []


def test_a_lane_is_sent_further_steps_as_it_uses_them(begin, monkeypatch):
    monkeypatch.setattr(chains, "_WIDEST", 2)  # So that an offer of two carries three steps.
    world = begin(layers(14, 2))
    (lane,) = world.held
    while end_task(world):
        continue
    world.chained.clear()
    world.coordinate()
    world._exchange(lane, None, "stay", [])
    while end_task(world):
        world.coordinate()
    assert world.judge.state.ending == "succeeded"
    assert len(world.chained) == 9


def test_a_step_is_not_asked_for_by_a_lane_that_ran_only_some_of_its_prerequisites():
    outcomes, chain = [Outcome(1, 1, 0.0, 0.0)], chains.Chain()
    for earlier, is_asked_for in ([0], False), ([], True):
        step = Step([1], earlier, [])
        chain.begin([SimpleNamespace(steps=[step])])
        assert (chain.next_after(outcomes) is step) == is_asked_for


@pytest.mark.parametrize("env", [{}, {"LARGE": "x" * 100_000}], ids=["small spec", "large spec"])
def test_a_lane_that_cannot_wait_for_a_replica_asks_for_the_same_step_again(begin, env):
    world = begin([task("a"), task("b", "a", on_worker_lost="fail", env=env), task("c", "b")])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(world.link, "replication", Mock(side_effect=StoreUnavailable("down")))
        with pytest.raises(StoreUnavailable):
            end_task(world)
    (client,), (first,) = world._lanes.values(), *world.held.values()
    _, again = client.exchange(Report([Outcome(first.task, 1, 1.0, 1.0)]), "stay")
    assert [it.id for it in again] == ["b"]


def test_a_caller_hears_of_a_tasks_end_before_the_start_of_the_next(begin):
    world, heard = begin([*ROW[:2], task("c", "b", retry=Retry(attempts=2))]), []
    hooks = Hooks(on_event=lambda it: heard.append((it.task, it.kind)))
    world._held_run.driver.observer = Observer(world.run, hooks)
    end_task(world), end_task(world)
    world.attempt = lambda _: (Result(False), "done")
    end_task(world)
    world.coordinate()
    assert heard == [
        ("a", "started"),
        ("a", "succeeded"),
        ("b", "started"),
        ("b", "succeeded"),
        ("c", "started"),
        ("c", "retrying"),
    ]


def test_no_further_steps_follow_tasks_that_a_retry_has_dropped():
    run = Driver(task("parent"))
    members = [task("a"), task("b"), task("c", "a", "b"), task("d", "a", "c")]
    run.succeed("parent", spawned=members)
    planner, offers = run.scheduler.chains, run.commands.offers
    assert list(planner.after_all(offers, list(map(run.scheduler.assignment, offers))))
    run.succeed(*(f"parent/{it.id}" for it in members))
    run.retry("parent")
    planner.note_use("lane")
    assert list(planner.further()[1]) == []
