"""Random faults, one after another, on a fleet that is never without work."""

import random
import signal
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.soak_shipping import ShippedRuns
from dagexec.errors import StoreUnavailable
from dagexec.service.run_handle import Run
from dagexec.testing.drill.message_faults import MessageInterceptor
from dagexec.testing.drill.processes import LEVELS, FleetProcess, send
from dagexec.testing.drill.workloads import MODES, Workload
from tests.faults.harness import PrivateHarness
from tests.faults.proxy import Proxy
from tests.faults.tasks import load, store, stored_text

_RUNS_AT_ONCE = 3
_LAYERS, _WIDTH = 10, 65
_MOST_GROWTH = 1.1
_SLOTS = 2
_MOST_RUNNERS = _SLOTS + 8
_MOST_TEMPLATES = 8
"""As docs/reference/processes.md says."""
_ENDING = _SLOTS + 1
"""Processes that may be on their way out: one for each slot, and an idle one."""


def random_play(chance: random.Random) -> Workload:
    """Layers of tasks: most are batched, some take a while, and a few of those hold a lock.

    Beside each layer, one task's value goes through storage to another.
    """
    workload = Workload(chance.choice(MODES), chance.choice([None, 2, 3]))
    above: list[str] = []
    for layer in range(_LAYERS):
        tasks = [f"{layer}-{place}" for place in range(_WIDTH)]
        for task in tasks:
            seconds = chance.uniform(0, 0.12) if chance.random() < 0.08 else 0.0
            lock = f"{chance.getrandbits(1)}" if seconds and chance.random() < 0.2 else None
            needs = chance.sample(above, min(3, len(above)))
            workload.add(task, needs=needs, lock=lock, args={"seconds": seconds})
        workload.flow.add(f"store-{layer}", store, needs=above[:1])
        workload.flow.add(f"load-{layer}", load, inputs={"text": f"store-{layer}"})
        above = tasks
    return workload


class Soak:
    """One worker and one coordinator are never killed, so that their memory can be watched."""

    def __init__(self, stage: PrivateHarness, seed: int) -> None:
        self.faults: Counter[str] = Counter()
        self.runs = self.tasks = self.reruns = 0
        """Of the runs that have ended and been checked."""
        self._stage = stage
        self._fault_chance, self._play_chance = random.Random(seed), random.Random(seed)
        self._network = stage.proxy()
        self._steady = {"worker": self._start_worker(None), "coordinator": stage.coordinator()}
        self._worker, self._coordinator = self._start_worker(self._network), stage.coordinator()
        self._memory: dict[str, list[int]] = defaultdict(list)
        self.shipped = ShippedRuns(stage, seed)
        self._active: list[Run] = []
        self._harms: dict[str, Callable[[], None]] = {
            **{f"kill -9: {level}": partial(self._kill_part, level) for level in LEVELS[1:]},
            "kill -9: worker": partial(self._replace_worker, FleetProcess.kill),
            "kill -9: worker's group": partial(self._replace_worker, FleetProcess.kill_group),
            "drain a worker": self._drain_worker,
            "freeze a worker": self._freeze_worker,
            "cut a worker's network": self._cut_network,
            "kill -9: coordinator": partial(self._replace_coordinator, signal.SIGKILL),
            "stop a coordinator": partial(self._replace_coordinator, signal.SIGTERM),
            "pause a coordinator": self._pause_coordinator,
            "kill -9: Redis": self._kill_redis,
            "take the storage away": self._take_storage_away,
            "drop messages": partial(self._intercept, 0),
            "duplicate messages": partial(self._intercept, 2),
        }

    def step(self, fault: str | None = None) -> None:
        """Top up the runs, do a fault, and wait until its victim is back in the fleet."""
        stage = self._stage
        stage.joined(self._worker, self._coordinator)
        self._top_up()
        self.shipped.step()
        stage.pause(self._fault_chance.uniform(0.1, 0.9))
        fault = fault or self._fault_chance.choice(list(self._harms))
        self._harms[fault]()
        self.faults[fault] += 1
        self._measure()

    def finish(self) -> None:
        """Wait for the last runs, and check that they left nothing behind."""
        stage, redis = self._stage, self._stage.fleet.store
        for run in self._active:
            stage.ended(run)
        self._check_ended()
        self.shipped.finish()
        stage.wait(lambda: not redis.presence.lanes(), "every lane to close")
        requests = redis.link.call("HLEN", redis.link.key("lock_requests"))
        stage.require(not requests, f"{requests} lock requests outlived their runs")
        for member in self._steady.values():
            stage.require(member.is_running, f"{member.name} exited")

    def memory(self) -> dict[str, tuple[float, float]]:
        """The median resident bytes in the second quarter of the soak, and in the last."""
        medians = {}
        for role, samples in self._memory.items() if self.faults else ():
            quarter = max(1, len(samples) // 4)
            early, late = samples[: 2 * quarter][-quarter:], samples[-quarter:]
            medians[role] = statistics.median(early), statistics.median(late)
        return medians

    def require_flat_memory(self) -> None:
        """Note it as broken if any kind of process has grown by more than a tenth."""
        for role, (early, late) in self.memory().items():
            growth = f"the {role}'s memory grew by {late / early - 1:.0%}"
            self._stage.require(late <= early * _MOST_GROWTH, growth)

    def _top_up(self) -> None:
        self._check_ended()
        missing = _RUNS_AT_ONCE - len(self._active)
        self._active += self._stage.submit(random_play(self._play_chance) for _ in range(missing))

    def _start_worker(self, through: Proxy | None) -> FleetProcess:
        return self._stage.worker("--allow-shell", slots=_SLOTS, through=through)

    def _measure(self) -> None:
        """Note the size of the largest process of each kind, and check how many there are.

        Their sum would not do: each rerun takes a new runner, so idle ones add up to their bound.
        """
        worker = self._steady["worker"]
        kinds = {level: worker.level(level) for level in LEVELS}
        kinds["coordinator"] = self._steady["coordinator"].tree()
        for kind, processes in kinds.items():
            if largest := max(map(_resident_bytes, processes), default=0):
                self._memory[kind].append(largest)
        most = {"keeper": 1, "template": _MOST_TEMPLATES, "runner": _MOST_RUNNERS + _ENDING}
        for kind, bound in most.items():
            count = len(kinds[kind])
            self._stage.require(count <= bound, f"a worker has {count} {kind}s")

    def _check_ended(self) -> None:
        stage = self._stage
        for run in [run for run in self._active if stage.wait(run.info, "Redis").finished]:
            size = len(stage.workloads[run.id].needs)
            stage.check(run)
            self._check_stored_values(run)
            self._active.remove(run)
            self.runs, self.tasks = self.runs + 1, self.tasks + size
            self.reruns += len(stage.effects(run)) - size
        if self._active and self._active[0].info().created < time.time() - 3 * stage.patience:
            raise TimeoutError(f"run {self._active[0].id} has not ended")

    def _check_stored_values(self, run: Run) -> None:
        """Each value must be that of its task's last attempt, and the one that the next took."""
        stage = self._stage
        result = stage.wait(run.result, "a result")
        for layer in range(_LAYERS) if result.ok else ():
            made, taken = result[f"store-{layer}"], result[f"load-{layer}"].value
            text = stage.wait(lambda made=made: made.value, "a stored value")
            is_right = taken == made.attempts and text == stored_text(made.id, taken)
            stage.require(is_right, f"run {run.id}: {made.id} has another attempt's value")

    def _a_while(self) -> float:
        """Shorter than a lease, or longer."""
        return self._fault_chance.uniform(0.1, 1.6) * self._stage.lease

    def _kill_part(self, level: str) -> None:
        def found() -> list[psutil.Process]:
            self._top_up()  # A worker has a runner only once it has been given work.
            return self._worker.level(level)

        victims = self._stage.wait(found, f"a {level}")
        with self._stage.fault_window(self._worker):
            send([victims[int(self._fault_chance.random() * len(victims))]], signal.SIGKILL)

    def _replace_worker(self, kill: Callable[[FleetProcess], None]) -> None:
        with self._stage.fault_window(self._worker):
            kill(self._worker)
        self._worker = self._start_worker(self._network)

    def _drain_worker(self) -> None:
        old, self._worker = self._worker, self._start_worker(self._network)
        self._stop(old, signal.SIGTERM)

    def _freeze_worker(self) -> None:
        with self._stage.fault_window(self._worker):
            self._worker.freeze()
            self._stage.pause(self._a_while())
            self._worker.thaw()

    def _cut_network(self) -> None:
        with self._stage.fault_window(self._worker):
            self._network.cut()
            self._stage.pause(self._a_while())
            self._network.mend()

    def _replace_coordinator(self, number: signal.Signals) -> None:
        old, self._coordinator = self._coordinator, self._stage.coordinator()
        self._stop(old, number)

    def _stop(self, member: FleetProcess, number: signal.Signals) -> None:
        member.process.send_signal(number)
        self._stage.wait(lambda: not member.is_running, f"{member.name} to exit")
        status = member.process.returncode
        self._stage.require(status in (0, -signal.SIGKILL), f"{member.name} exited with {status}")

    def _pause_coordinator(self) -> None:
        paused = self._fault_chance.choice([self._coordinator, self._steady["coordinator"]])
        paused.freeze()
        self._stage.pause(self._a_while())
        paused.thaw()

    def _kill_redis(self) -> None:
        with self._stage.fault_window(None):
            self._stage.redis.kill()
            self._stage.pause(self._a_while())
            self._stage.redis.start()

    def _take_storage_away(self) -> None:
        """No task may fail or run again for this, so it has no fault window."""
        folder = Path(self._stage.fleet.storage)
        away = folder.rename(folder.with_name("away"))
        self._stage.pause(self._a_while())
        away.rename(folder)

    def _intercept(self, copies: int) -> None:
        interceptor = MessageInterceptor(self._stage)
        for _ in range(10):
            with suppress(StoreUnavailable):
                interceptor.intercept(copies, most=10)


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0
