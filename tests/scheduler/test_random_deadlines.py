"""Random mishaps in workflows with delays, and sub-workflows that time out or are retried.

The reference knows none of these, so outcomes are not judged. The run must end, keep its counts,
locks and places right, and read back from the store as it is.
"""

import pytest
from msgspec.structs import replace

from dagexec.model.specs import Retry, Settings, SubWorkflow, Task, TaskSpec
from tests.scheduler import control_flow, world
from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.judge import Judge
from tests.scheduler.local_world import RestartingWorld
from tests.scheduler.test_random_runs import EFFORT, SteadyWorld
from tests.scheduler.workflows import graph_of, random_layers, sometimes


class StructureJudge(Judge):
    def take(self, at, event):
        self.scheduler.handle(at, event)
        self.scheduler.take_commands()
        self.is_halt_in_force &= bool(self.state.halt)  # A retry ends it.
        self._outcomes = {it.index: it.phase for it in self.state.in_order() if it.settled}

    def check_start(self, assignment, fetch):
        assert self.state.nodes[assignment.task].phase == "offered"

    def _check_end(self, live):
        has_failed = any(
            it.phase == "failed" and it.member_of is None and it.task.spec.allow_failure is not True
            for it in live
        )
        assert self.state.halt or (self.state.ending == "failed") == has_failed


@pytest.fixture(autouse=True)
def with_limits(monkeypatch):
    plain = control_flow.varied

    def varied(random, *arguments, **keys):
        tasks = plain(random, *arguments, **keys)
        for task in tasks:
            task.spec = replace(task.spec, delay=sometimes(random, 0.2, 0.5, otherwise=0.0))
            if task.spec.workflow:
                retry = sometimes(random, 0.7, Retry.fixed(2, 0), Retry.fixed(3, 0.5))
                task.spec = replace(
                    task.spec, retry=retry, timeout=sometimes(random, 0.6, 0.4, 2.0)
                )
        return tasks

    monkeypatch.setattr(control_flow, "varied", varied)
    monkeypatch.setattr(world, "Judge", StructureJudge)


def test_local_runs_survive_restarts(sqlite_store):
    for seed in range(20 * EFFORT):
        world.live_through(RestartingWorld, sqlite_store, seed, control_flow=True)


def test_fleet_runs_survive_mishaps(redis_store):
    for seed in range(10 * EFFORT):
        world.live_through(FleetWorld, redis_store, seed, control_flow=True)


def layers_in_sub_workflows(random):
    tasks = []
    for name in ("u", "v")[: random.randint(1, 2)]:
        layers = random_layers(random).tasks
        for task in layers:
            task.spec = replace(task.spec, delay=sometimes(random, 0.05, 0.5, otherwise=0.0))
        spec = TaskSpec(
            workflow=SubWorkflow(Settings(), layers),
            retry=sometimes(random, 0.7, Retry.fixed(2, 0), Retry.fixed(3, 0.5)),
            timeout=sometimes(random, 0.6, 0.05, 0.4),
        )
        tasks.append(Task(name, spec, for_each=sometimes(random, 0.3, [b"0", b"1"])))
    return graph_of(tasks, mode="eager")


def test_chains_in_sub_workflows_survive_mishaps(redis_store):
    worlds = [
        world.live_through(SteadyWorld, redis_store, seed, make=layers_in_sub_workflows)
        for seed in range(6 * EFFORT)
    ]
    assert any(it.chained for it in worlds)
