"""One slot: finds a runner that suits some assignments, and has it carry them out."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf

from dagexec.backends.process import wire
from dagexec.backends.process.capture import Capture
from dagexec.backends.process.launch import Launch
from dagexec.backends.process.runner_cache import RunnerCache, RunnerKey
from dagexec.backends.process.runner_handle import RunnerHandle
from dagexec.backends.process.shared_supervisor import SharedRunnerSupervisor
from dagexec.backends.process.small_inputs import add_small_inputs
from dagexec.backends.process.supervisor import BatchSupervisor
from dagexec.backends.process.template_cache import CodeVersion, GaveUp
from dagexec.engine.slot_loop import TaskSource
from dagexec.engine.stopping import StopTimer
from dagexec.model.events import Outcome
from dagexec.model.specs import TaskSpec
from dagexec.records.cache import ScopedCache
from dagexec.records.report import Report
from dagexec.runtime.filling import fill_outside_runner
from dagexec.runtime.host import RunContext
from dagexec.runtime.masking import Masker
from dagexec.runtime.problems import Problem, describe
from dagexec.scheduler.assignments import Assignment


def stopped_before_starting(assignments: list[Assignment], stop: StopTimer, began: float) -> Report:
    """Return the report that the first assignment was stopped while it waited for its code."""
    first = assignments[0]
    report = Report(returned=[assignment.task for assignment in assignments[1:]])
    outcome = Outcome(first.task, first.attempt, began, time.time())
    stop.overrule(outcome, first)
    report.add(outcome, first)
    return report


class ProcessSlot:
    """Used by one thread at a time."""

    def __init__(self, launch: Launch, runners: RunnerCache) -> None:
        self._launch, self._runners = launch, runners
        self._background = ThreadPoolExecutor(1, "dagexec-store")
        self._last_key: tuple[RunContext, TaskSpec, RunnerKey] | None = None
        self._shipped: CodeVersion | None = None
        self._devices: tuple[str, ...] = ()
        self._last_masker: tuple[object, Masker] | None = None

    def perform(
        self,
        run_context: RunContext,
        assignments: list[Assignment],
        task_source: TaskSource,
        shipped: CodeVersion | None = None,
    ) -> Report:
        """Run assignments in turn. When this returns, none of their processes is left."""
        if shipped is not self._shipped:
            self._shipped, self._last_key = shipped, None
        try:
            fill_outside_runner(assignments[0], run_context, task_source.queries.values)
            key = self._key(run_context, assignments[0].spec)
        except Problem as problem:
            return Report.refusing(assignments, describe(problem), problem.ending)
        if len(assignments) == 1:
            return self._perform(run_context, assignments, task_source, key)
        together = self._count_sharing(run_context, assignments, task_source, key)
        add_small_inputs(assignments[:together], task_source.queries.values)
        report = self._perform(run_context, assignments[:together], task_source, key)
        if together < len(assignments):
            report.returned += [assignment.task for assignment in assignments[together:]]
        return report

    def use_devices(self, devices: tuple[str, ...]) -> None:
        """Give the tasks that follow these GPUs, which no other slot has meanwhile."""
        if devices != self._devices:
            self._devices, self._last_key = devices, None

    def close(self) -> None:
        """End its thread. Its runners are the pool's."""
        self._background.shutdown(wait=False)

    def _key(self, run_context: RunContext, spec: TaskSpec) -> RunnerKey:
        """Say which runners may run a task. Raises `Problem` if none may."""
        last, launch = self._last_key, self._launch
        if last and last[0] is run_context and not spec.cwd and last[1] == spec:
            return last[2]
        launch.check(spec)
        key = RunnerKey(
            self._shipped or self._runners.version_for(run_context),
            run_context.user,
            launch.accounts.account_for(run_context.user, spec.run_as),
            tuple(sorted(launch.own_environment(spec, self._devices).items())),
            self._devices,
        )
        self._last_key = run_context, spec, key
        return key

    def _count_sharing(
        self,
        run_context: RunContext,
        assignments: list[Assignment],
        task_source: TaskSource,
        key: RunnerKey,
    ) -> int:
        """Count the assignments at the front of a batch that can use the same runner."""
        first = assignments[0]
        spec, may_be_retry = first.spec, first.is_retry
        for position, assignment in enumerate(assignments):
            if assignment.is_retry and not may_be_retry and assignment.spec.run is None:
                return position
            if position and assignment.deadline and task_source.reason_to_stop(assignment):
                return position  # The supervisor asks that only of the first before it starts.
            if assignment.spec is not spec and assignment.spec != spec:
                try:
                    fill_outside_runner(assignment, run_context, task_source.queries.values)
                    spec = assignment.spec
                    if self._key(run_context, spec) != key:
                        return position
                except Problem:
                    return position
        return len(assignments)

    def _perform(
        self,
        run_context: RunContext,
        assignments: list[Assignment],
        task_source: TaskSource,
        key: RunnerKey,
    ) -> Report:
        first = assignments[0]
        # A function's retry gets a new process.
        runner = self._runners.take_idle(key, fresh=first.is_retry and first.spec.run is None)
        if runner is None:
            stop, began = StopTimer(), time.time()
            try:
                runner = self._new_runner(key, first, task_source, stop)
            except OSError as error:
                lost = describe(Problem("worker_lost", f"cannot start a process: {error}"))
                return Report.refusing(assignments, lost, "lost")
            except GaveUp:
                return stopped_before_starting(assignments, stop, began)
        supervisor = (SharedRunnerSupervisor if first.per_slot > 1 else BatchSupervisor)(
            runner,
            assignments,
            task_source,
            self._background.submit,
            lambda assignment: self._new_capture(run_context, assignment),
            lambda: ScopedCache(task_source.cache(), run_context.user, key.account),
        )
        try:
            return supervisor.run(run_context)
        except BaseException:
            runner.kill()
            supervisor.runner_is_spent = True
            raise
        finally:
            self._runners.give_back(key, runner, is_spent=supervisor.runner_is_spent)

    def _new_runner(
        self, key: RunnerKey, first: Assignment, task_source: TaskSource, stop: StopTimer
    ) -> RunnerHandle:
        """Have a runner forked, which may mean waiting for imports."""
        spec, permits = first.spec, self._launch.permits
        deadline = time.monotonic() + wire.LONGEST_IMPORT_SECONDS + (spec.timeout or inf)
        module = spec.call and spec.call.partition(":")[0]
        return self._runners.take_new(
            key,
            module if module and (self._shipped or permits.may_import(module)) else None,
            lambda: stop.check(
                first, task_source.reason_to_stop(first), deadline, time.monotonic()
            ),
        )

    def _new_capture(self, run_context: RunContext, assignment: Assignment) -> Capture:
        launch, spec = self._launch, assignment.spec
        if self._last_masker is None or self._last_masker[0] != (spec.env, spec.secrets):
            masker = Masker(launch.environment, launch.secrets + spec.secrets, spec.env)
            self._last_masker = (spec.env, spec.secrets), masker
        on_line = launch.on_output and partial(launch.on_output, run_context, assignment)
        return Capture(assignment, self._last_masker[1], on_line)
