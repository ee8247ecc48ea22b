"""Random workflows with random mishaps, on each backend's own code. `judge.py` says what must hold.

For a longer search, set HYPOTHESIS_PROFILE=thorough.
"""

import os

import pytest

from dagexec.records.report import Report
from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.local_world import LocalWorld, RestartingWorld, StallingWorld
from tests.scheduler.workflows import random_chains, random_layers
from tests.scheduler.world import live_through

EFFORT = 20 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 1


@pytest.mark.parametrize("first", range(0, 250 * EFFORT, 50))
def test_local_runs_and_their_retries_survive_mishaps(sqlite_store, first):
    for seed in range(first, first + 50):
        live_through(LocalWorld, sqlite_store, seed)


@pytest.mark.parametrize("first", range(0, 125 * EFFORT, 25))
def test_local_runs_with_control_flow_survive_mishaps(sqlite_store, first):
    for seed in range(first, first + 25):
        live_through(LocalWorld, sqlite_store, seed, control_flow=True)


@pytest.mark.parametrize("first", range(200, 200 + 50 * EFFORT, 25))
def test_runs_with_control_flow_survive_restarts(sqlite_store, first):
    for seed in range(first, first + 25):
        live_through(RestartingWorld, sqlite_store, seed, control_flow=True)


@pytest.mark.parametrize("first", range(0, 30 * EFFORT, 10))
def test_fleet_runs_with_control_flow_survive_mishaps(redis_store, first):
    for seed in range(first, first + 10):
        live_through(FleetWorld, redis_store, seed, control_flow=True)


@pytest.mark.parametrize("first", range(0, 50 * EFFORT, 50))
def test_runs_that_time_out_early_raise_their_alerts(sqlite_store, first):
    for seed in range(first, first + 50):
        live_through(StallingWorld, sqlite_store, seed)
    for seed in range(first, first + 50, 2):
        live_through(StallingWorld, sqlite_store, seed, control_flow=True)


@pytest.mark.parametrize("first", range(0, 125 * EFFORT, 25))
def test_fleet_runs_and_their_retries_survive_mishaps(redis_store, first):
    for seed in range(first, first + 25):
        live_through(FleetWorld, redis_store, seed)


@pytest.mark.parametrize("first", range(0, 40 * EFFORT, 40))
def test_chains_on_a_fleet_survive_mishaps(redis_store, first):
    worlds = [
        live_through(FleetWorld, redis_store, seed, control_flow=seed % 4 == 0, make=random_chains)
        for seed in range(first, first + 40)
    ]
    assert any(world.chained for world in worlds)


class SteadyWorld(FleetWorld):
    """Its lanes mostly get through whole batches, or few would go on by themselves."""

    def sizer(self):
        sizer = super().sizer()
        if self.random.random() < 0.9:
            sizer.most, sizer.least, sizer.quick_kinds = 12, 3, self._quick_kinds
        return sizer

    def perform(self, lane, stop_level, now):
        if self.random.random() < 0.15:
            return super().perform(lane, stop_level, now)
        report = Report()
        for assignment in self.held[lane]:
            report.add(self._outcome(assignment, stop_level, now), assignment)
        self._values |= report.values
        return report, []

    def _random_attempt(self, assignment):
        attempt = super()._random_attempt(assignment)
        is_plain = attempt[0].ok and not attempt[0].spawned
        return attempt if is_plain or self.random.random() < 0.2 else self.attempt(assignment)


@pytest.mark.parametrize("first", range(0, 25 * EFFORT, 25))
def test_chains_of_batches_survive_mishaps(redis_store, first):
    worlds = [
        live_through(SteadyWorld, redis_store, seed, make=random_layers)
        for seed in range(first, first + 25)
    ]
    assert any(size > 1 for world in worlds for size in world.chained)
