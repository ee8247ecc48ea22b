"""A cancel that a lane has heard can be undone: by a retry, or when Redis forgets it."""

import pytest

from dagexec.backends.fleet.backend import FleetBackend
from dagexec.service.retries import RetryRequest
from dagexec.testing.drill.workloads import HELD, MODES, around
from tests.faults.support import forgotten_writes


def cancelled_at_work(stage, run):
    """Cancel a run, and wait until its one busy lane has heard. `HELD` outlasts being told."""
    link = stage.fleet.store.link

    def latest_lease():
        return link.call("ZRANGE", link.key("leases"), -1, -1, "WITHSCORES")

    def renewal():
        before = latest_lease()
        stage.wait(lambda: latest_lease() != before, "the lane to renew its lease")

    run.cancel()
    renewal()
    renewal()  # It asks again only once it has the first answer.


def assert_done_again(stage, run):
    stage.release()
    stage.ended(run)
    result = run.result()
    assert (result.status, result[HELD].status, result[HELD].value) == ("succeeded", "succeeded", 2)


def test_a_lane_that_heard_a_cancel_does_not_stop_the_tasks_of_the_retry(stage):
    stage.worker(slots=1)
    first = stage.coordinator()
    [run] = stage.submit([around("eager", grace="10m", on_worker_lost="fail")])
    stage.held([run])
    cancelled_at_work(stage, run)

    # A retry that is asked for in advance begins while the lane still lingers.
    first.kill()
    stage.wait(lambda: not run.info().is_live, "the run to be interrupted")
    FleetBackend(stage.fleet.store).hand_over(run.id, RetryRequest().plan)
    stage.coordinator()
    stage.wait(lambda: run.info().is_live, "the run to be adopted")

    assert_done_again(stage, run)


@pytest.mark.parametrize("mode", MODES)
def test_a_task_stopped_by_a_cancel_that_redis_forgot_is_done_again(stage, mode):
    stage.worker(slots=1)
    stage.coordinator()
    [run] = stage.submit([around(mode, grace="10m")])
    stage.held([run])

    with forgotten_writes(stage):
        cancelled_at_work(stage, run)

    assert_done_again(stage, run)
