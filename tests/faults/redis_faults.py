"""Scenarios in which Redis is harmed. They need a private one."""

import signal
import time
from collections.abc import Callable
from functools import partial

from dagexec.testing.drill.processes import FleetProcess, send
from dagexec.testing.drill.worker_faults import begin, time_out_during
from dagexec.testing.drill.workloads import MODES, around, layers
from tests.faults.harness import PrivateHarness
from tests.faults.redis_servers import SentinelRedis


def kill_redis(harness: PrivateHarness, leases: float) -> None:
    """One task in each mode ends during the outage, and one runs on past it."""
    harness.worker(slots=4)
    begin(harness)
    outage = leases * harness.lease
    ending = harness.submit(around(mode, args={"until": "outage"}) for mode in MODES)
    harness.held(ending)
    everyone = _processes(harness)
    harness.redis.kill()
    harness.release("outage")
    harness.pause(outage)
    harness.redis.start()
    back = time.monotonic()
    for run in ending:
        harness.ended(run)
    harness.timed("runs carried on, once it was back", back, None)
    harness.pause(harness.lease * 1.3)  # Only now may a coordinator judge a worker lost.
    harness.finish()
    harness.require(everyone <= _processes(harness), "a process was restarted")


def fail_over(harness: PrivateHarness, harm: signal.Signals) -> None:
    """Lose the master for good, under tasks that end before the replica has taken over.

    A frozen one closes no connection, like a machine that has lost its power.
    """
    harness.worker(slots=3)  # With a slot free, Celery is waiting for a reply from the master.
    runs = begin(harness)
    everyone = _processes(harness)
    # A failover keeps only what the replica has.
    written = harness.fleet.store.link.key.prefix + "drill"
    harness.wait(
        lambda: harness.fleet.store.link.send([("SET", written, 1), ("WAIT", 1, 500)])[1],
        "the replica to catch up",
    )
    began = time.monotonic()
    assert harness.redis.process is not None
    harness.redis.process.send_signal(harm)
    harness.release()
    for run in runs:
        harness.ended(run)
    harness.timed("runs ended", began, None)
    harness.submit(around(mode) for mode in MODES)
    harness.finish()
    harness.require(everyone <= _processes(harness), "a process was restarted")


def switch_master(harness: PrivateHarness) -> None:
    """A planned failover, while tasks start and end all the time. None of them may run twice."""
    assert isinstance(harness.redis, SentinelRedis)
    harness.worker(slots=6)
    harness.coordinator()
    runs = harness.submit(layers(mode, depth=60, width=2, seconds=0.02) for mode in MODES)
    for run in runs:
        harness.wait(partial(harness.effects, run, "end"), f"a task of {run.id} to end")
    harness.wait(harness.redis.begin_failover, "a sentinel to begin the failover")
    began = time.monotonic()
    harness.wait(harness.redis.is_replaced, "the replica to be promoted")
    (later,) = harness.submit([around("waves")])
    harness.timed("a new run's task started", began, 4.0, at=harness.held([later])[0].at)
    harness.finish()


def kill_everything(harness: PrivateHarness) -> None:
    """Under running tasks, and with runs that wait for a slot."""
    worker = harness.worker()
    runs = begin(harness)
    harness.submit(around(mode) for mode in MODES)
    with harness.fault_window(worker):
        everyone = [process for each in harness.started for process in each.tree()]
        send(everyone, signal.SIGSTOP)  # So that none sees another die.
        send(everyone, signal.SIGKILL)
        harness.redis.kill()
    harness.redis.start()
    back = time.monotonic()
    harness.worker(slots=4)
    harness.coordinator()
    latest = max(start.at for start in harness.held(runs, times=2))
    harness.timed("tasks started again, after the restart", back, None, at=latest)
    harness.finish()


def time_out_during_outage(harness: PrivateHarness) -> None:
    """Stopping a task must not wait for Redis."""

    def outage(_: FleetProcess) -> Callable[[], object]:
        harness.redis.kill()
        return harness.redis.start

    time_out_during(harness, outage)


def _processes(harness: PrivateHarness) -> set[int]:
    """There may be more of them later, since a runner is forked when a slot first needs one."""
    return {process.pid for each in harness.started for process in each.tree()}
