"""Random workflows with random mishaps, on each backend's own code. `judge.py` says what must hold.

For a longer search, set HYPOTHESIS_PROFILE=thorough.
"""

import os

import pytest

from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.local_world import LocalWorld, RestartingWorld, StallingWorld
from tests.scheduler.workflows import random_chains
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
