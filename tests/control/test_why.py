"""`why`, asked while its run moves on."""

from unittest.mock import Mock

from dagexec.service.why import Explainer
from tests.scheduler.driver import Driver, task
from tests.scheduler.test_control_flow import nested


def test_a_task_that_is_newer_than_the_phases_that_were_read_is_explained():
    run = Driver(nested("host", [task("drain"), task("install", "drain")]))
    del run.state.phases[1:]
    backend = Mock(**{"conditions.return_value.obstacles": {}})

    reason = Explainer(backend, Mock(state=run.state)).explain(run["host/install"])

    assert reason == "waits for prerequisite host/drain"
