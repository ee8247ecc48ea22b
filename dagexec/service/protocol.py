"""`Service`: all that the command line and `Client` may ask of a fleet or of this machine.

`RunService` does each thing itself, in the store. `RemoteService` asks a server to, and the server
calls its own `RunService`. So arguments and results are plain data, and none says who acts.

A new operation is a method here and in each of those, and one in `server/operations` for rights.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from sys import maxsize
from typing import TYPE_CHECKING, Any, Literal

from dagexec.engine.backend import Conditions
from dagexec.engine.controls import Controls
from dagexec.engine.observer import Event, Hooks
from dagexec.model import limits
from dagexec.model.code import RunCode
from dagexec.model.graph import Graph
from dagexec.records.codec import RunInfo
from dagexec.records.reader import RunReader
from dagexec.records.selection import Page, Selection
from dagexec.records.store import ReadableStore
from dagexec.records.workflows import Started
from dagexec.service.approvals import Answer
from dagexec.service.incidents import DrainingWorker, QueueState
from dagexec.service.prompts import Ask, Reply, asking
from dagexec.service.results import RunResult
from dagexec.service.retries import RetryPreview, RetryRequest
from dagexec.service.run_handle import Run
from dagexec.service.selecting import act_on
from dagexec.service.superseding import require_run_locks

if TYPE_CHECKING:
    from dagexec.authoring.builder import GraphBuilder
    from dagexec.service.doctor import Finding
    from dagexec.service.preparation import Choices
    from dagexec.service.workflow_protocol import Workflows

log = logging.getLogger("dagexec")


class Service(ABC):
    """Recorded runs, and what can be done with them."""

    store: ReadableStore
    user: str
    can_coordinate: bool
    """Whether this process can be a run's coordinator. If not, it can only follow one."""
    poll_seconds = 0.1
    """The longest pause of one who follows a run."""
    _next_look = 0.0
    """When a submission may next look for a coordinator. Never, once it has warned."""

    def prepare(self, builder: "GraphBuilder", choices: "Choices") -> Graph:
        """Check a workflow, and return its graph for where these runs take place."""
        prepare = choices.for_fleet if self.store.is_fleet else choices.for_this_machine
        return prepare(builder)

    def submit(self, graph: Graph, key: str | None, *, supersede: bool = False) -> Run:
        """Record a new run for the coordinator service, unless its key names one already."""
        if supersede:
            require_run_locks(graph.settings)
        run, is_new = self.create(graph, key)
        return self._handle(Started(run, is_new, self.supersede(run) if supersede else ()))

    def start(
        self,
        name: str,
        params: Mapping[str, Any] | None,
        key: str | None,
        *,
        supersede: bool,
        priority: int | None = None,
    ) -> Run:
        """Start a registered workflow, unless the key names a run already."""
        return self._handle(
            self.workflows.start(name, params, key, supersede=supersede, priority=priority)
        )

    def _handle(self, started: Started) -> Run:
        if started.is_new and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 1
            self.warn_if_unattended()
        run = Run(self, started.run, is_new=started.is_new)
        run.superseded = started.superseded
        return run

    def warn_if_unattended(self) -> None:
        """Warn if no coordinator service is alive."""
        if not self.store.has_service():
            self._next_look = float("inf")
            log.warning("no coordinator is alive; runs wait until `dagexec coordinator` starts")
            for note in self.workers()["notes"] if self.store.is_fleet else ():
                log.warning("%s", note)  # Such as that there is one, of another version.

    def act_on_each(
        self, verb: Literal["cancel", "delete"], runs: list[str], force: bool
    ) -> Iterator[tuple[str, str]]:
        """Cancel or delete runs in turn. Yields the id and the error of each that is left."""
        return act_on(runs, lambda run: getattr(Run(self, run), verb)(force=force))

    def get(self, run: str) -> Run:
        """Return a handle on the run that `find` finds."""
        return Run(self, self.find(run))

    def asking(self, hooks: Hooks, ask: Ask | None) -> AbstractContextManager[Hooks]:
        """Return a context whose hooks also put a run's approvals to somebody."""

        def send(event: Event, reply: Reply) -> None:
            self.answer(event.run, event.task, approves=reply.approves, note=reply.note)

        return asking(hooks, ask, send)

    # Runs

    @abstractmethod
    def find(self, run: str) -> str:
        """Return the id of a run, given that, its key or a unique prefix; or `last`, one's own."""

    @abstractmethod
    def summary(self, run: str) -> RunInfo:
        """Return a run's summary, even if the run has expired."""

    @abstractmethod
    def select(self, selection: Selection, limit: int = 50, after: str | None = None) -> Page:
        """Return a page of the selected runs, newest first, expired ones included."""

    def select_all(self, selection: Selection, limit: int | None = None) -> list[RunInfo]:
        """Return the selected runs, or the newest so many of them."""
        runs: list[RunInfo] = []
        after = None
        while size := min(limits.PAGE_OF_RUNS, maxsize if limit is None else limit - len(runs)):
            page = self.select(selection, size, after)
            runs += page.runs
            if (after := page.next) is None:
                break
        return runs

    @abstractmethod
    def size(self) -> int:
        """Count the tasks that are pending or running, over all runs."""

    def why(self, run: str, task: str | None) -> dict[str, str]:
        """Say what each unfinished task, or the given one and its members, is waiting for.

        The run is read here, a page at a time, so a large one costs a server no long request.
        """
        from dagexec.service.why import Explainer

        reader = RunReader(self.store, run)
        state, explain = reader.state, Explainer(self, reader).explain
        nodes = state.in_order(None if task is None else [state.find(task).index])
        return {node.task.id: explain(node) for node in nodes if not node.settled}

    @abstractmethod
    def conditions(self, info: RunInfo) -> Conditions:
        """Look at what an unfinished run depends on."""

    @abstractmethod
    def create(self, graph: Graph, key: str | None) -> tuple[str, bool]:
        """Record a run for the coordinator service. Returns its id, and whether it is new."""

    @abstractmethod
    def supersede(self, run: str, *, only_own: bool = False) -> tuple[str, ...]:
        """Cancel the runs of its workflow that wait ahead of one for the same locks."""

    @abstractmethod
    def cancel(self, run: str, *, force: bool = False) -> None:
        """Ask a run to stop. Its cleanups still run, unless forced."""

    @abstractmethod
    def answer(
        self,
        run: str,
        task: str | None,
        *,
        approves: bool,
        note: str | None,
        params: dict[str, str] | None = None,
    ) -> Answer:
        """Approve or reject a task, or the only one that waits. The first answer counts."""

    @abstractmethod
    def preview_retry(self, run: str, request: RetryRequest) -> RetryPreview:
        """Say what a retry would run again, or refuse as it would."""

    @abstractmethod
    def retry(self, run: str, request: RetryRequest, code: RunCode | None = None) -> bool:
        """Have the coordinator service retry a run. Returns False if there is nothing to redo."""

    @abstractmethod
    def delete(self, run: str, *, force: bool = False) -> None:
        """Remove a run. One that has not ended is refused, unless `force` kills its tasks."""

    # Seeing a run to its end

    @abstractmethod
    def run_to_end(self, graph: Graph, hooks: Hooks, controls: Controls) -> RunResult:
        """Record a new run, and return when it has ended."""

    @abstractmethod
    def retry_to_end(
        self,
        run: str,
        request: RetryRequest,
        code: RunCode | None,
        hooks: Hooks,
        controls: Controls,
    ) -> RunResult:
        """Retry a run, and return when it has ended."""

    @abstractmethod
    def finish_cancelling(self, run: str, force: bool, hooks: Hooks, controls: Controls) -> None:
        """Return when a cancelled run that has no coordinator has ended."""

    # The fleet

    @property
    @abstractmethod
    def workflows(self) -> "Workflows":
        """The fleet's registered workflows."""

    @abstractmethod
    def workers(self) -> dict[str, Any]:
        """Return a fleet's `workers`, `coordinators` and `queues`, and `notes` about them."""

    @abstractmethod
    def pause_queue(self, queue: str) -> QueueState:
        """Have no more of a queue's tasks start, until it is resumed."""

    @abstractmethod
    def resume_queue(self, queue: str) -> QueueState:
        """Undo `pause_queue`."""

    @abstractmethod
    def drain(self, worker: str) -> list[DrainingWorker]:
        """Have a worker, or all those of a host, finish the running tasks and exit."""

    @abstractmethod
    def locks(self) -> list[dict[str, Any]]:
        """List the holders of locks and pools, then the waiters in the order of the line."""

    @abstractmethod
    def doctor(self) -> "list[Finding]":
        """Check the store and its fleet. If the first finding is a problem, it is out of reach."""
