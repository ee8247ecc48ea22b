"""Orders of events on a fleet that are too rare to leave to chance."""

from random import Random

import pytest

from dagexec.model.events import StopRequested
from dagexec.service.retries import RetryRequest
from tests.scheduler import sizes
from tests.scheduler.driver import task
from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.workflows import Result, graph_of


@pytest.fixture(params=[(), ("deploy",)], ids=["no locks", "its own locks"])
def world(request, redis_store, monkeypatch):
    """A run of one task, whose coordinator reads one event at a time."""
    monkeypatch.setattr(FleetWorld, "LUA_EDITS", sizes.ONE_EVENT_AT_A_TIME)
    graph = graph_of([task("deploy")], mode="eager", locks=request.param)
    with FleetWorld(redis_store, graph, Random(1), monkeypatch) as world:
        world.attempt = lambda _: (Result(True), "done")
        world.stop_request = lambda: StopRequested("cancelled")
        world.plan_retry = RetryRequest("deploy").plan
        world.begin()
        yield world


def test_a_retry_that_is_read_after_the_runs_end_is_carried_out(world):
    world.stop()
    world.retry()
    world.finish()
    assert world.store.info(world.run).status == "succeeded"


def test_a_withdrawal_that_is_answered_after_a_retry_offers_nothing_twice(world):
    while not world.held:
        world.coordinate()
        world.grant()
        world.start_lane()
    world.stop()
    while world.held:
        world.take_turn()
    world.retry()
    while world.coordinate() or world.grant():
        continue
    assert world.store.backlog([world.run]) == {"default": 1}
    world.finish()
    assert world.store.info(world.run).status == "succeeded"
