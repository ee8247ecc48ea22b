"""`WorkflowService`: all that can be done with a fleet's registered workflows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from dagexec.backends.fleet import registered
from dagexec.backends.fleet.redis.registry import Change, History, Registry
from dagexec.errors import UnknownRun, UnreadableRun, UsageError, WorkflowChanged
from dagexec.model import limits, timetable
from dagexec.model.graph import Graph
from dagexec.model.names import name_fault
from dagexec.model.schedules import Backfill, MissedTime, Pause, WorkflowState
from dagexec.records.codec import RunInfo, new_run_id
from dagexec.records.workflows import Registered, Registration, Started, WorkflowInfo
from dagexec.scheduler import schedules
from dagexec.scheduler.backfills import times_left
from dagexec.service import backfills, destinations, registration, superseding

if TYPE_CHECKING:
    from dagexec.service.runs import RunService

T = TypeVar("T")

_PAGE = 100


class WorkflowService:
    """Acts as the user of a `RunService`. An unknown name raises `UnknownWorkflow`."""

    def __init__(self, runs: "RunService") -> None:
        self._runs, self._store = runs, runs.fleet("a registered workflow")
        self._registry = Registry(self._store)

    def register(self, graph: Graph) -> Registered:
        """Keep a graph from `Choices.for_registry` as its name's current version."""
        self._store.check_server_once()
        is_new = registration.register(self._store, graph, self._runs.user)
        warnings = destinations.undefined(self._store, graph.settings.notify)
        return Registered(self.get(graph.settings.name), is_new, warnings)

    def unregister(self, name: str) -> None:
        """Remove a workflow, with its schedule and its backfills. Runs under way go on."""
        if name_fault(name) or not self._registry.unregister(name):
            raise self._registry.unknown(name)

    def all(self, after: str = "", limit: int | None = None) -> list[WorkflowInfo]:
        """List workflows in the order of their names, from the first that is later than `after`."""
        found: list[WorkflowInfo] = []
        while names := self._registry.names(
            after, _PAGE if limit is None else min(_PAGE, limit - len(found))
        ):
            found += self._infos(names)
            after = names[-1]
        return found

    def get(self, name: str) -> WorkflowInfo:
        """Describe one workflow."""
        with suppress(UnreadableRun):
            self._registry.get(name)
        return next(self._infos([name]))

    def missed(self, name: str, limit: int = 100) -> list[MissedTime]:
        """List a workflow's missed times, newest first. The latest 1,000 are kept."""
        self._registry.get(name)
        return self._registry.missed(name, limit) if limit > 0 else []

    def start(
        self,
        name: str,
        params: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        supersede: bool = False,
        priority: int | None = None,
        only_own: bool = False,
    ) -> Started:
        """Start a run of the current version. With `only_own`, it supersedes no other user's."""
        if key is not None and (fault := name_fault(key)):
            raise UsageError(f"a key {fault}")
        if priority is not None and (type(priority) is not int or abs(priority) > limits.PRIORITY):
            raise UsageError(
                f"priority must be a whole number from -{limits.PRIORITY} to {limits.PRIORITY}"
            )
        store, request = (
            self._store,
            registered.Start(new_run_id(), self._runs.user, params or {}, key, priority=priority),
        )

        def attempt(workflow: Registration) -> str:
            graph = registered.read_graph(store, workflow)
            if supersede:
                superseding.require_run_locks(graph.settings)
            return registered.start(store, workflow, graph, request)

        run = self._with_current(name, attempt)
        cancelled = self._runs.supersede(run, only_own=only_own) if supersede else ()
        return Started(run, run == request.run, cancelled)

    def pause(self, name: str) -> WorkflowInfo:
        """Let no run of a workflow start. Its scheduled times are missed until it is resumed."""
        pause = Pause(self._runs.user, self._registry.now())
        self._change(name, lambda state: replace(state, paused=state.paused or pause))
        return self.get(name)

    def resume(self, name: str) -> WorkflowInfo:
        """Undo `pause`."""
        now = self._registry.now()
        self._change(name, lambda it: replace(it, paused=None, resumed=now) if it.paused else it)
        return self.get(name)

    def backfill(
        self,
        name: str,
        first: str,
        last: str,
        concurrency: int = 1,
        params: Mapping[str, Any] | None = None,
        *,
        redo: bool = False,
        dry_run: bool = False,
    ) -> Backfill:
        """Have the fleet run each past scheduled time in a range that has not succeeded.

        With `redo` it runs them all. With `dry_run` nothing is stored, and `skipped` counts the
        times that would not run.
        """
        graph = self._with_current(name, lambda it: registered.read_graph(self._store, it))
        user, now = self._runs.user, self._registry.now()
        new = backfills.new_backfill(graph, first, last, concurrency, params or {}, user, now)
        if redo:
            new = replace(new, redo=True)
        elif new.first <= (forgotten := self._registry.forgotten(name)):
            raise UsageError(
                f"{name!r} no longer records which times up to "
                f"{timetable.format_time(new.schedule, forgotten)} succeeded; "
                "start later, or run them all with --redo"
            )
        elif dry_run:
            succeeded, _ = self._registry.runs_for(name, list(times_left(new)))
            new = replace(new, skipped=len(succeeded))
        if not dry_run:
            self._change(name, lambda state: backfills.with_backfill(state, new))
        return new

    def cancel_backfill(self, name: str, backfill: str | None = None) -> list[Backfill]:
        """Cancel a workflow's backfill, or with None each that is under way, and their runs."""
        chosen: list[Backfill] = []

        def cancel(state: WorkflowState) -> WorkflowState:
            named = [it for it in state.backfills if backfill in (None, it.id)]
            if backfill is not None and not named:
                raise UsageError(f"{name!r} has no backfill {backfill!r:.80}")
            under_way = [it for it in named if it.is_under_way]
            chosen[:] = [replace(it, status="cancelled", problem=None) for it in under_way]
            by_id = {it.id: it for it in chosen}
            return replace(state, backfills=tuple(by_id.get(it.id, it) for it in state.backfills))

        self._change(name, cancel)
        for run in [run for it in chosen for run in it.running]:
            with suppress(UnknownRun):
                self._runs.cancel(run)
        return chosen

    def _with_current(self, name: str, action: Callable[[Registration], T]) -> T:
        """Act on a workflow as it is now, and again if it changes meanwhile."""
        while True:
            with suppress(WorkflowChanged):
                return action(self._registry.get(name))

    def _change(self, name: str, changed: Callable[[WorkflowState], WorkflowState]) -> None:
        def attempt(workflow: Registration) -> None:
            if not self._registry.change(name, Change(workflow.revision, changed(workflow.state))):
                raise WorkflowChanged

        self._with_current(name, attempt)

    def _infos(self, names: list[str]) -> Iterator[WorkflowInfo]:
        now, rows = self._registry.now(), list(self._registry.with_history(names))
        ids = [it[1].last_run for it in rows if isinstance(it, tuple) and it[1].last_run]
        runs = {info.id: info for info in self._store.summaries(ids)}
        for name, row in zip(names, rows, strict=True):
            if isinstance(row, tuple):
                yield _info(*row, runs.get(row[1].last_run or ""), now)
            else:
                yield WorkflowInfo(name, problem=str(row))


def _info(
    workflow: Registration, history: History, last_run: RunInfo | None, now: float
) -> WorkflowInfo:
    definition, state, schedule = workflow.definition, workflow.state, workflow.definition.schedule
    times = timetable.times_after(schedule, max(now, state.cursor)) if schedule else ()
    return WorkflowInfo(
        name=workflow.name,
        version=definition.version,
        user=definition.user,
        registered=definition.registered,
        tasks=definition.tasks,
        is_shipped=bool(definition.snapshot),
        params=history.params,
        schedule=schedule,
        schedule_text=timetable.describe(schedule) if schedule else None,
        next_times=tuple(islice(times, timetable.TIMES_SHOWN)),
        next_due=schedules.next_time(schedule, state),
        waiting=state.waiting,
        paused=state.paused,
        last_run=last_run,
        last_success=history.last_success,
        missed=history.missed,
        last_missed=history.last_missed,
        backfills=state.backfills,
        notify=definition.notify,
    )
