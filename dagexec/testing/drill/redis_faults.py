"""Scenarios in which Redis is harmed. They need a private one."""

import signal
import time
from collections.abc import Callable
from functools import partial

from dagexec.testing.drill.brokers import WatchedRedis
from dagexec.testing.drill.members import Member, send
from dagexec.testing.drill.plays import MODES, around, layers
from dagexec.testing.drill.stage import Stage
from dagexec.testing.drill.worker_faults import begin, time_out_during


def kill_redis(stage: Stage, leases: float) -> None:
    """One task in each mode ends during the outage, and one runs on past it."""
    stage.worker(slots=4)
    begin(stage)
    outage = leases * stage.lease
    ending = stage.submit(around(mode, args={"until": "outage"}) for mode in MODES)
    stage.held(ending)
    everyone = _services(stage)
    stage.redis.kill()
    stage.release("outage")
    stage.pause(outage)
    stage.redis.start()
    back = time.monotonic()
    for run in ending:
        stage.ended(run)
    stage.timed("runs carried on, once it was back", back, None)
    stage.pause(stage.lease * 1.3)  # Only now may a coordinator judge a worker lost.
    stage.finish()
    stage.require(_services(stage) == everyone, "a process was restarted")


def fail_over(stage: Stage, harm: signal.Signals) -> None:
    """Lose the master for good, under tasks that end before the replica has taken over.

    A frozen one closes no connection, like a machine that has lost its power.
    """
    stage.worker(slots=3)  # With a slot free, Celery is waiting for a reply from the master.
    runs = begin(stage)
    everyone = _services(stage)
    # A failover keeps only what the replica has.
    written = stage.fleet.store.link.key.prefix + "drill"
    stage.wait(
        lambda: stage.fleet.store.link.send([("SET", written, 1), ("WAIT", 1, 500)])[1],
        "the replica to catch up",
    )
    struck = time.monotonic()
    assert stage.redis.process is not None
    stage.redis.process.send_signal(harm)
    stage.release()
    for run in runs:
        stage.ended(run)
    stage.timed("runs ended", struck, None)
    stage.submit(around(mode) for mode in MODES)
    stage.finish()
    stage.require(_services(stage) == everyone, "a process was restarted")


def switch_master(stage: Stage) -> None:
    """A planned failover, while tasks start and end all the time. None of them may run twice."""
    assert isinstance(stage.redis, WatchedRedis)
    stage.worker(slots=6)
    stage.coordinator()
    runs = stage.submit(layers(mode, depth=60, width=2, seconds=0.02) for mode in MODES)
    for run in runs:
        stage.wait(partial(stage.effects, run, "end"), f"a task of {run.id} to end")
    stage.wait(stage.redis.begin_failover, "a sentinel to begin the failover")
    began = time.monotonic()
    stage.wait(stage.redis.is_replaced, "the replica to be promoted")
    (later,) = stage.submit([around("waves")])
    stage.timed("a new run's task started", began, 4.0, at=stage.held([later])[0].at)
    stage.finish()


def kill_everything(stage: Stage) -> None:
    """Under running tasks, and with runs that wait for a slot."""
    worker = stage.worker()
    runs = begin(stage)
    stage.submit(around(mode) for mode in MODES)
    with stage.striking(worker):
        everyone = [process for member in stage.members for process in member.tree()]
        send(everyone, signal.SIGSTOP)  # So that none sees another die.
        send(everyone, signal.SIGKILL)
        stage.redis.kill()
    stage.redis.start()
    back = time.monotonic()
    stage.worker(slots=4)
    stage.coordinator()
    latest = max(start.at for start in stage.held(runs, times=2))
    stage.timed("tasks started again, after the restart", back, None, at=latest)
    stage.finish()


def time_out_during_outage(stage: Stage) -> None:
    """Stopping a task must not wait for Redis."""

    def outage(_: Member) -> Callable[[], object]:
        stage.redis.kill()
        return stage.redis.start

    time_out_during(stage, outage)


def _services(stage: Stage) -> set[int]:
    return {process.pid for member in stage.members for process in member.tree()}
