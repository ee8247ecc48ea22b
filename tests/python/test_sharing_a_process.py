"""Runs and clients that come and go in one program."""

import threading

import psutil
import pytest

from dagexec import Client, Workflow
from tests.behaviour.tasks import nothing


def test_clients_that_are_closed_leave_no_connection_open(fleet):
    fleet.start_worker(imports=["tests"])

    def descriptors_after(runs):
        for _ in range(runs):
            with Client(fleet.broker) as client:
                assert client.run(Workflow().then("a", nothing)).ok
        return psutil.Process().num_fds()

    before = descriptors_after(2)
    assert descriptors_after(20) < before + 10


@pytest.mark.parametrize("run_locks", [[], ["own"]])
def test_an_abandoned_thread_does_not_end_a_run_that_waits_for_another_runs_lock(run_locks):
    held, let_go, unstick = threading.Event(), threading.Event(), threading.Event()
    holder = Workflow().then("hold", lambda: (held.set(), let_go.wait(60)), locks="x")
    holding = threading.Thread(target=holder.run)
    holding.start()
    assert held.wait(60)

    flow = Workflow(mode="eager", concurrency=4, locks=run_locks)
    flow.add("stuck", lambda: unstick.wait(60), timeout=0.05, grace=0, allow_failure=True)
    flow.add("waiter", nothing, locks="x")
    later = threading.Timer(0.2, let_go.set)
    try:
        result = flow.run(on_event=lambda it: it.error and later.start())
    finally:
        let_go.set()
        unstick.set()
        holding.join()
    assert (result.status, result.abandoned) == ("succeeded", ("stuck",))
