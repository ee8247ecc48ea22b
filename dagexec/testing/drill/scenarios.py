"""Every scenario, and playing them side by side."""

import signal
import subprocess
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dagexec.errors import DagexecError
from dagexec.testing.drill import coordinator_faults, redis_faults, worker_faults
from dagexec.testing.drill.brokers import WatchedRedis, durable_redis
from dagexec.testing.drill.members import Member
from dagexec.testing.drill.message_faults import meddle_with_messages
from dagexec.testing.drill.stage import Finding, Stage
from dagexec.testing.redis_server import RedisServer


class Scenario(NamedTuple):
    """A fault, and how to do it to a stage."""

    fault: str
    play: Callable[[Stage], None]
    own_redis: Callable[[Path], RedisServer] | None = None
    """Makes the private Redis that it needs, if it cannot do with a shared one."""


def _kill_part(level: str, target: float | None) -> Callable[[Stage], None]:
    return partial(worker_faults.kill_part, level=level, target=target)


SCENARIOS = {
    "runner": Scenario("kill -9 a task's process", _kill_part("runner", 1.0)),
    "keeper": Scenario("kill -9 a keeper", _kill_part("keeper", 1.0)),
    "pool-child": Scenario("kill -9 a pool child", _kill_part("pool child", 1.0)),
    "celery": Scenario("kill -9 Celery's main process", _kill_part("celery", None)),
    "worker": Scenario("kill -9 a worker", partial(worker_faults.kill_worker, kill=Member.kill)),
    "worker-group": Scenario(
        "kill -9 a worker's process group",
        partial(worker_faults.kill_worker, kill=Member.kill_group),
    ),
    "freeze": Scenario("freeze a worker", worker_faults.freeze_worker),
    "cut": Scenario("cut a worker's network", worker_faults.cut_worker_off, durable_redis),
    "cut-lock": Scenario(
        "cut a lock holder's network", worker_faults.cut_lock_holder_off, durable_redis
    ),
    "gil": Scenario("hold the GIL for 3 leases", worker_faults.hold_the_gil),
    "restart": Scenario("rolling restart", worker_faults.restart_in_turn),
    "drain-timeout": Scenario("timeout during a drain", worker_faults.time_out_during_drain),
    "coordinator": Scenario("kill -9 a coordinator", coordinator_faults.kill_coordinator),
    "coordinators": Scenario(
        "kill -9 coordinators at random points", coordinator_faults.kill_coordinators_at_random
    ),
    "pause": Scenario("pause a coordinator", coordinator_faults.pause_coordinator),
    "drop": Scenario("drop messages", partial(meddle_with_messages, copies=0, most=2)),
    "duplicate": Scenario("duplicate messages", partial(meddle_with_messages, copies=3, most=100)),
    "redis-short": Scenario(
        "kill -9 Redis for 0.1 lease", partial(redis_faults.kill_redis, leases=0.1), durable_redis
    ),
    "redis-long": Scenario(
        "kill -9 Redis for 6 leases", partial(redis_faults.kill_redis, leases=6), durable_redis
    ),
    "sentinel": Scenario(
        "kill -9 Sentinel's master",
        partial(redis_faults.fail_over, harm=signal.SIGKILL),
        WatchedRedis,
    ),
    "sentinel-freeze": Scenario(
        "freeze Sentinel's master",
        partial(redis_faults.fail_over, harm=signal.SIGSTOP),
        WatchedRedis,
    ),
    "sentinel-planned": Scenario("a planned failover", redis_faults.switch_master, WatchedRedis),
    "outage-timeout": Scenario(
        "timeout during a Redis outage", redis_faults.time_out_during_outage, durable_redis
    ),
    "everything": Scenario("kill -9 everything", redis_faults.kill_everything, durable_redis),
}


def rehearse(
    names: Iterable[str],
    folder: Path,
    lease: float,
    *,
    at_once: int,
    broker: str | None = None,
) -> Generator[Finding, None, None]:
    """Play scenarios, each on a stage of its own in `folder`, and yield their findings in order.

    Without a `broker`, each gets a private Redis. Closing the generator calls off the rest.
    """
    called_off = threading.Event()

    def play(name: str) -> Finding:
        scenario, place = SCENARIOS[name], folder / name
        place.mkdir()
        with ExitStack() as stack:
            make_redis = scenario.own_redis or durable_redis
            shared = None if scenario.own_redis else broker
            redis = shared or stack.enter_context(make_redis(place / "redis"))
            stage = Stage(redis, place, lease, scenario.fault, called_off)
            with closing(stage):
                try:
                    scenario.play(stage)
                except (TimeoutError, subprocess.TimeoutExpired) as error:
                    stage.finding.broken.append(f"hung: {error}")
                except DagexecError as error:
                    stage.finding.broken.append(str(error))
            return stage.finding

    with ThreadPoolExecutor(at_once) as threads:
        try:
            yield from threads.map(play, names)
        finally:
            called_off.set()
