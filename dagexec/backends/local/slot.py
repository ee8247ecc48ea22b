"""One of a local run's slots."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dagexec.backends.local.serialization import serialize_assignment
from dagexec.backends.local.threads import ThreadSlot
from dagexec.engine.batching import BatchSizer
from dagexec.engine.slot_loop import TaskSource
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model.resources import GPU
from dagexec.records.report import Report
from dagexec.runtime.host import RunContext
from dagexec.runtime.problems import Problem, describe
from dagexec.runtime.serialization import serialize_params
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.capacity import Share

if TYPE_CHECKING:
    from dagexec.backends.process.slot import ProcessSlot


class LocalSlot:
    """Runs assignments in a process of their own, or if it has a `thread`, there when it can."""

    def __init__(
        self, name: str, thread: ThreadSlot | None, open_slot: Callable[[], "ProcessSlot"]
    ) -> None:
        self.name = name
        self.thread = thread
        self.process: ProcessSlot | None = None
        self.batch_sizer = BatchSizer(only_commands=thread is not None)
        self.assignments: list[Assignment] = []
        self.share: Share | None = None
        """The resources of those assignments, if they need any."""
        self.is_abandoned = False
        """Its thread was told to stop and has not, so the run has gone on without it."""
        self.newly_abandoned: list[Assignment] = []
        """Attempts that shared it and have been abandoned, of which nobody has been warned."""
        self._open_slot, self._is_sharing = open_slot, False
        self._run_context: RunContext | None = None

    @property
    def is_sure_to_end(self) -> bool:
        """Whether what it is running, if anything, will be killed or abandoned if need be."""
        if self._is_sharing:
            return not self.is_abandoned
        return self.process is not None and (self.thread is None or self.thread.assignment is None)

    def can_share(self, assignment: Assignment) -> bool:
        """Whether it would run others beside an attempt that allows that."""
        return self.thread is None or not self.thread.has_executor or _needs_a_process(assignment)

    def perform(
        self, run_context: RunContext, assignments: list[Assignment], task_source: TaskSource
    ) -> Report:
        first, share = assignments[0], self.share
        if share and share.refusal:
            return Report.refusing(
                assignments, describe(Problem("refused", share.refusal)), "final"
            )
        if self.thread is not None:
            if not _needs_a_process(first):
                if first.per_slot > 1 and self.can_share(first) and _is_found(self.thread, first):
                    return self._share(self.thread, first, task_source)
                return Report([self.thread.perform(first, task_source.cache)])
            try:
                run_context, assignments = (
                    self._serialized(run_context),
                    [serialize_assignment(each, self.thread.objects) for each in assignments],
                )
            except ValueError as error:
                if len(assignments) > 1:  # One by one, it will be clear which is to blame.
                    return Report(returned=[assignment.task for assignment in assignments])
                return Report.refusing(assignments, describe(Problem("value", str(error))), "final")
        self.process = self.process or self._open_slot()
        self.process.use_devices(share.devices if share else ())
        return self.process.perform(run_context, assignments, task_source)

    def _share(self, thread: ThreadSlot, first: Assignment, task_source: TaskSource) -> Report:
        from dagexec.backends.local.shared_threads import SharedThreads

        self._is_sharing = True
        shared = SharedThreads(thread, first, task_source, self.newly_abandoned.append)
        try:
            shared.supervise()
        finally:
            if shared.abandoned:  # From here on, it is as any slot whose thread will not stop.
                self.is_abandoned, thread.assignment = True, next(iter(shared.abandoned.values()))
            shared.close()
            thread.assignment, self._is_sharing = None, False
        return Report()

    def _serialized(self, run_context: RunContext) -> RunContext:
        if self._run_context is None:
            faults: list[Fault] = []
            settings = serialize_params(run_context.settings, faults)
            if faults:
                raise InvalidWorkflow(faults)
            self._run_context = replace(run_context, settings=settings, is_on_threads=True)
        return self._run_context


def _needs_a_process(assignment: Assignment) -> bool:
    """Return whether a task cannot run on a thread.

    A folder, an environment and GPUs belong to a whole process.
    """
    spec = assignment.spec
    return bool(spec.run is not None or spec.env or spec.cwd or GPU in spec.resources)


def _is_found(thread: ThreadSlot, assignment: Assignment) -> bool:
    """Whether its function can be imported. If not, an ordinary attempt says why."""
    try:
        thread.function(assignment.spec.call)
    except BaseException:
        return False
    return True
