"""Which code a worker gives each run: a snapshot that was shipped, or a version of its own."""

from concurrent.futures import wait
from functools import lru_cache
from math import inf
from time import monotonic, time

from dagexec.backends.fleet.redis.claims import LaneCode
from dagexec.backends.fleet.redis.membership import WorkerInfo
from dagexec.backends.fleet.redis.store import RedisStore, as_dict
from dagexec.backends.fleet.worker.shipped import ShippedFolders
from dagexec.backends.process import fingerprints
from dagexec.backends.process.pool import RunnerPool
from dagexec.backends.process.slot import ProcessSlot, stopped_before_starting
from dagexec.backends.process.template_cache import CodeVersion
from dagexec.engine.slot_loop import Slot, TaskSource
from dagexec.engine.stopping import StopTimer
from dagexec.errors import DagexecError
from dagexec.model.code import PARTIAL
from dagexec.records.report import Report
from dagexec.runtime.host import RunContext
from dagexec.runtime.problems import Problem, describe
from dagexec.scheduler.assignments import Assignment

_LOOK_SECONDS = 0.1


class WorkerCode:
    """Safe to share between a worker's lanes."""

    def __init__(self, store: RedisStore, worker: WorkerInfo, runners: RunnerPool) -> None:
        self._store, self._worker, self._runners = store, worker, runners
        self._served = set(fingerprints.packages_of(worker.imports))
        self._folders = ShippedFolders(store, runners) if worker.allows_shell else None
        self._fingerprint = lru_cache(maxsize=256)(self._take_fingerprint)

    def for_lane(self, run_context: RunContext) -> LaneCode:
        """Return what a lane of a run tells Redis of its code."""
        code, generation = run_context.code, run_context.generation
        if code.snapshot or not self._served.intersection(code.packages):
            return LaneCode(generation, code.snapshot[: fingerprints.LENGTH])
        version = self._runners.version_for(run_context)
        fingerprint = self._fingerprint(version, code.packages + code.modules)
        if not self._served.issuperset(code.packages):  # Comparing it with others means nothing.
            return LaneCode(generation, PARTIAL + fingerprint)
        return LaneCode(generation, fingerprint, version.build)

    def slot_for(self, run_context: RunContext, slot: ProcessSlot) -> Slot:
        """Return a slot that runs tasks with the run's code."""
        return _ShippedSlot(slot, self._folders) if run_context.code.snapshot else slot

    def take_over(self, run: str, queue: str, own: LaneCode) -> bool:
        """Make this worker's version the run's on a queue, unless another has the present one."""
        link = self._store.link
        known = as_dict(link.call("HGETALL", link.key("versions", run)))
        if not (wanted := known.get(f"queue:{queue}")):
            return True
        for worker in self._store.presence.membership().workers:
            has = known.get(f"worker:{worker.id}") or known.get(f"build:{worker.build}")
            if has == wanted and worker.serves(queue) and not worker.is_draining:
                return worker.id == self._worker.id
        link.run("take_over", run, queue, wanted, own.fingerprint)
        return True

    def _take_fingerprint(self, version: CodeVersion, names: tuple[str, ...]) -> str:
        path = self._runners.launch.path
        return fingerprints.take(sorted(set(names)), path, version.sources).digest


class _ShippedSlot:
    """Runs a shipped run's tasks in its folder, having waited for that to be made."""

    def __init__(self, slot: ProcessSlot, folders: ShippedFolders | None) -> None:
        self._slot, self._folders = slot, folders

    def perform(
        self, run_context: RunContext, assignments: list[Assignment], task_source: TaskSource
    ) -> Report:
        if self._folders is None:
            reason = "this worker takes no shipped code; start it with --allow-shell"
            return _refusal(assignments, reason)
        first, stop, began = assignments[0], StopTimer(), time()
        with self._folders.using(run_context, first.spec.run_as) as folder:
            while not folder.done() and wait([folder], _LOOK_SECONDS).not_done:
                if stop.check(first, task_source.reason_to_stop(first), inf, monotonic()):
                    return stopped_before_starting(assignments, stop, began)
            try:
                version = folder.result()
            except (DagexecError, OSError, ValueError) as error:
                again = f"dagexec retry {run_context.run} --ship"
                reason = f"cannot take the shipped code: {error}. To send it again: {again}"
                return _refusal(assignments, reason)
            return self._slot.perform(run_context, assignments, task_source, version)


def _refusal(assignments: list[Assignment], reason: str) -> Report:
    return Report.refusing(assignments, describe(Problem("refused", reason)), "unable")
