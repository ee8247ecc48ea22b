"""`RunService`: the `Service` that works in the store itself."""

from contextlib import suppress
from copy import copy
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

from dagexec import settings
from dagexec.engine.backend import Conditions
from dagexec.engine.controls import Controls
from dagexec.engine.observer import Hooks, Observer
from dagexec.errors import DagexecError, StoreUnavailable, UnknownRun, UsageError
from dagexec.model import limits
from dagexec.model.code import RunCode
from dagexec.model.events import Reopened, StopRequested
from dagexec.model.graph import Graph
from dagexec.model.names import name_fault
from dagexec.records.codec import Action, RunInfo
from dagexec.records.reader import RunReader
from dagexec.records.selection import (
    NEWEST,
    Page,
    Selection,
    cursor_text,
    parse_cursor,
)
from dagexec.scheduler.state import RunState
from dagexec.service import approvals, execution, incidents
from dagexec.service.approvals import Answer
from dagexec.service.incidents import DrainingWorker, QueueState
from dagexec.service.protocol import Service
from dagexec.service.results import RunResult
from dagexec.service.retries import RetryPreview, RetryRequest

if TYPE_CHECKING:
    from dagexec.backends.fleet.redis.store import RedisStore
    from dagexec.backends.local.sqlite.store import SqliteStore
    from dagexec.service.doctor import Finding
    from dagexec.service.workflows import WorkflowService


class RunService(Service):
    """A fleet's Redis, or this machine's history. `Service` says what each method does."""

    store: "RedisStore | SqliteStore"
    can_coordinate = True

    def __init__(self, store: "RedisStore | SqliteStore", user: str | None = None) -> None:
        self.store, self.backend = store, execution.backend_of(store)
        self.user = user or settings.user()
        """Who is recorded as having acted."""

    @classmethod
    def open(
        cls,
        broker: str | None = None,
        namespace: str | None = None,
        user: str | None = None,
        storage: str | None = None,
    ) -> Self:
        """Open a fleet or, with no broker given or set, this machine's history."""
        broker = settings.broker() if broker is None else broker
        return cls(execution.open_store(broker, namespace, storage), user)

    def acting_as(self, user: str) -> Self:
        """Return a service for another user, over the same connections."""
        other = copy(self)
        other.user = user
        return other

    def fleet(self, purpose: str) -> "RedisStore":
        """Return the fleet's store, or raise `UsageError` saying what needs one."""
        if self.store.is_fleet is False:
            raise UsageError(f"{purpose} needs a fleet; give --broker URL or set DAGEXEC_BROKER")
        return self.store

    # Runs

    def find(self, run: str) -> str:
        if run == "last":
            found = [info.id for info in self.select(Selection(user=self.user), 1).runs]
            if not found:
                raise UnknownRun(f"{self.user} has no runs yet")
        else:
            found = self.store.find(run) if run else []
        if found != [run] and (keyed := self.store.by_keys([run])):
            return keyed[run].id
        if len(found) > 1:
            raise UsageError(f"{run!r} starts several run ids, such as {found[0]} and {found[1]}")
        return found[0] if found else self.store.info(run).id

    def summary(self, run: str) -> RunInfo:
        return self.store.summary(run)

    def select(self, selection: Selection, limit: int = 50, after: str | None = None) -> Page:
        if not 0 < limit <= limits.PAGE_OF_RUNS:
            raise UsageError(f"a page holds 1 to {limits.PAGE_OF_RUNS:,} runs, not {limit}")
        selection.check()
        start = parse_cursor(after) if after else NEWEST
        runs = list(islice(self.store.select(selection, start, limit + 1), limit + 1))
        return Page(runs[:limit], cursor_text(runs[limit - 1]) if runs[limit:] else None)

    def size(self) -> int:
        return sum(info.total - info.done for info in self.store.unfinished())

    def conditions(self, info: RunInfo) -> Conditions:
        return self.backend.conditions(info)

    def create(self, graph: Graph, key: str | None) -> tuple[str, bool]:
        from dagexec.backends.fleet.backend import FleetBackend

        store = self.fleet("submitting")
        if key is not None and (fault := name_fault(key)):
            raise UsageError(f"a key {fault}")
        info = execution.new_info(graph, user=self.user)
        run = FleetBackend(store).submit(info, graph, key)
        return run, run == info.id

    def supersede(self, run: str, *, only_own: bool = False) -> tuple[str, ...]:
        from dagexec.service.superseding import supersede

        return supersede(self.fleet("superseding"), run, self.user, only_own=only_own)

    def cancel(self, run: str, *, force: bool = False) -> None:
        if self.store.summary(run).finished is None:
            self.store.request_stop(run, StopRequested("cancelled", force=force))
            self.store.record_action(run, Action("cancelled", self.user))

    def answer(
        self,
        run: str,
        task: str | None,
        *,
        approves: bool,
        note: str | None,
        params: dict[str, str] | None = None,
    ) -> Answer:
        return approvals.answer(
            self.store, run, task, self.user, approves=approves, note=note, params=params
        )

    def preview_retry(self, run: str, request: RetryRequest) -> RetryPreview:
        return request.preview(RunReader(self.store, run).state)

    def retry(self, run: str, request: RetryRequest, code: RunCode | None = None) -> bool:
        reader = RunReader(self.store, run)
        if reader.info.status == "succeeded" and request.is_needless(reader.state):
            return False
        self.backend.hand_over(run, request.plan, code)
        self.store.record_action(run, Action("retried", self.user))
        return True

    def delete(self, run: str, *, force: bool = False) -> None:
        if force:
            with suppress(DagexecError):  # Its own process then knows why it is being stopped.
                self.store.record_action(run, Action("deleted", self.user))
        if not self.store.delete(run, force=force):
            raise UsageError(
                f"run {run} has not ended; cancel it first, which runs its cleanups, or force"
                " the deletion (--force), which kills its tasks"
            )
        with suppress(StoreUnavailable):  # A sweep removes what cannot be removed from here.
            if storage := self.store.storage():
                storage.run(run).remove()

    # Seeing a run to its end, as its coordinator

    def run_to_end(self, graph: Graph, hooks: Hooks, controls: Controls) -> RunResult:
        result = execution.run_recorded(self.backend, graph, hooks, controls, self.user)
        self._record_own_cancel(result.id, controls)
        return result

    def retry_to_end(
        self,
        run: str,
        request: RetryRequest,
        code: RunCode | None,
        hooks: Hooks,
        controls: Controls,
    ) -> RunResult:
        record_once = cache(partial(self.store.record_action, run, Action("retried", self.user)))

        def plan(state: RunState) -> Reopened:
            event = request.plan(state)
            record_once()  # Now that it is accepted, and not hours later when it has ended.
            return event

        state = self.backend.retry(plan, Observer(run, hooks), controls, code)
        self._record_own_cancel(run, controls)
        return RunResult(self.store.info(run), state)

    def finish_cancelling(self, run: str, force: bool, hooks: Hooks, controls: Controls) -> None:
        self.backend.finish_cancelling(force, Observer(run, hooks), controls)

    def _record_own_cancel(self, run: str, controls: Controls) -> None:
        if controls.is_cancelled:
            with suppress(StoreUnavailable):
                self.store.record_action(run, Action("cancelled", self.user))

    # The fleet

    @property
    def workflows(self) -> "WorkflowService":
        from dagexec.service.workflows import WorkflowService

        return WorkflowService(self)

    def workers(self) -> dict[str, Any]:
        from dagexec.service.overview import fleet_report

        store = self.fleet("listing workers")
        membership = store.presence.membership()
        notes = [*membership.describe_pauses().values(), *membership.of_other_formats()]
        return {**fleet_report(store), "notes": notes}

    def pause_queue(self, queue: str) -> QueueState:
        return incidents.set_paused(self.fleet("pausing"), queue, self.user, is_paused=True)

    def resume_queue(self, queue: str) -> QueueState:
        return incidents.set_paused(self.fleet("resuming"), queue, self.user, is_paused=False)

    def drain(self, worker: str) -> list[DrainingWorker]:
        return incidents.drain(self.fleet("draining"), worker, self.user)

    def locks(self) -> list[dict[str, Any]]:
        from dagexec.service.overview import lock_reports

        return lock_reports(self.store)

    def doctor(self) -> "list[Finding]":
        from dagexec.service.doctor import examine

        return examine(self.store)
