"""Scenarios in which a worker cannot reach Redis."""

from dagexec.backends.fleet.redis.claims import LEASES_WITH_LOCKS
from dagexec.testing.drill.processes import living
from dagexec.testing.drill.worker_faults import (
    await_reruns,
    begin,
    check_late_results,
    lease_target,
)
from dagexec.testing.drill.workloads import MODES, around
from tests.faults.harness import PrivateHarness


def cut_worker_off(harness: PrivateHarness) -> None:
    """Its tasks end while it is cut off, and their results arrive after their reruns started."""
    network = harness.proxy()
    worker = harness.worker(through=network)
    runs = begin(harness)
    harness.joined(harness.worker())
    with harness.fault_window(worker) as began:
        network.cut()
        harness.release(1)
        harness.held(runs, kind="end")
        await_reruns(harness, runs, began, lease_target(harness))
        network.mend()
    check_late_results(harness, runs)


def cut_lock_holder_off(harness: PrivateHarness) -> None:
    """A holder that cannot renew must be dead before its lock goes to its rerun."""
    network = harness.proxy()
    worker = harness.worker(through=network)
    harness.coordinator()
    runs = harness.submit(around(mode, lock=mode, args={"strays": True}) for mode in MODES)
    firsts = harness.held(runs)
    holders = [harness.processes([first]) for first in firsts]
    harness.joined(harness.worker())
    with harness.fault_window(worker) as began:
        network.cut()
    for run, first, holder in zip(runs, firsts, holders, strict=True):
        [second] = harness.held([run], times=2)
        harness.require(not living(holder), "a lock was granted while its last holder still ran")
        harness.require((second.fence or 0) > (first.fence or 0), "the fence did not grow")
    longer_by = (LEASES_WITH_LOCKS - 1) * harness.lease
    await_reruns(harness, runs, began, lease_target(harness) + longer_by)
    harness.finish()
