"""`RemoteService`: each operation is one request, which `server/operations` carries out."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from dagexec.engine.backend import Conditions
from dagexec.engine.controls import Controls
from dagexec.engine.observer import Hooks
from dagexec.errors import DagexecError, StoreUnavailable, UsageError
from dagexec.model.code import RunCode
from dagexec.model.graph import Graph
from dagexec.records.codec import RunInfo
from dagexec.records.graphs import encode_graph
from dagexec.records.reader import RunReader
from dagexec.records.selection import Page, Selection
from dagexec.scheduler.state import initial_state
from dagexec.service.approvals import Answer
from dagexec.service.incidents import DrainingWorker, QueueState
from dagexec.service.protocol import Service
from dagexec.service.remote import wire
from dagexec.service.remote.connection import Connection
from dagexec.service.remote.store import RemoteStore
from dagexec.service.remote.workflows import RemoteWorkflows
from dagexec.service.results import RunResult
from dagexec.service.retries import RetryPreview, RetryRequest
from dagexec.service.selecting import NOT_TRIED
from dagexec.service.waiting import wait_for

if TYPE_CHECKING:
    from dagexec.service.doctor import Finding


class RemoteService(Service):
    """The runs behind a server, as the user of a token. `Service` says what each method does."""

    can_coordinate = False
    poll_seconds = 0.25

    def __init__(self, url: str, token: str | None) -> None:
        self._server = Connection(url, token)
        self.store = RemoteStore(self._server)

    @cached_property
    def user(self) -> str:  # type: ignore[override]
        return self._server.read("user", str)

    # Runs

    def find(self, run: str) -> str:
        return self._server.read("find", str, run=run)

    def summary(self, run: str) -> RunInfo:
        return self._server.read("summary", RunInfo, run=run)

    def select(self, selection: Selection, limit: int = 50, after: str | None = None) -> Page:
        selection.check()
        return self._server.read("select", Page, selection=selection, limit=limit, after=after)

    def size(self) -> int:
        return self._server.read("size", int)

    def conditions(self, info: RunInfo) -> Conditions:
        return self._server.read("conditions", Conditions, run=info.id)

    def create(self, graph: Graph, key: str | None) -> tuple[str, bool]:
        return self._server.act("create", tuple[str, bool], graph=encode_graph(graph), key=key)

    def supersede(self, run: str, *, only_own: bool = False) -> tuple[str, ...]:
        return self._server.act("supersede", tuple[str, ...], run=run, only_own=only_own)

    def cancel(self, run: str, *, force: bool = False) -> None:
        self._server.act("cancel", None, run=run, force=force)

    def answer(
        self,
        run: str,
        task: str | None,
        *,
        approves: bool,
        note: str | None,
        params: dict[str, str] | None = None,
    ) -> Answer:
        return self._server.act(
            "answer", Answer, run=run, task=task, approves=approves, note=note, params=params
        )

    def preview_retry(self, run: str, request: RetryRequest) -> RetryPreview:
        return self._server.read("preview_retry", RetryPreview, run=run, request=request)

    def retry(self, run: str, request: RetryRequest, code: RunCode | None = None) -> bool:
        return self._server.act("retry", bool, run=run, request=request, code=code)

    def delete(self, run: str, *, force: bool = False) -> None:
        self._server.act("delete", None, run=run, force=force)

    def act_on_each(
        self, verb: Literal["cancel", "delete"], runs: list[str], force: bool
    ) -> Iterator[tuple[str, str]]:
        if force and verb == "delete":  # Each may take a lease.
            yield from super().act_on_each(verb, runs, force)
            return
        is_cut_off = False
        for start in range(0, len(runs), wire.RUNS_AT_ONCE):
            some = runs[start : start + wire.RUNS_AT_ONCE]
            errors = dict.fromkeys(some, NOT_TRIED)
            if not is_cut_off:
                try:
                    errors = self._server.act(
                        "act_on_each", dict[str, str], verb=verb, runs=some, force=force
                    )
                    is_cut_off = NOT_TRIED in errors.values()
                except DagexecError as error:
                    errors = dict.fromkeys(some, str(error))
                    is_cut_off = type(error) is StoreUnavailable
            yield from errors.items()

    # Seeing a run to its end, by following the coordinator service

    def run_to_end(self, graph: Graph, hooks: Hooks, controls: Controls) -> RunResult:
        if hooks.on_error is not None:
            raise UsageError("on_error cannot be used through a server: it needs the coordinator")
        run, _ = self.create(graph, None)
        start = initial_state(graph, self.store.objects(run)) if hooks.on_event else None
        return wait_for(self, run, None, hooks, controls, start)

    def retry_to_end(
        self,
        run: str,
        request: RetryRequest,
        code: RunCode | None,
        hooks: Hooks,
        controls: Controls,
    ) -> RunResult:
        start = RunReader(self.store, run).snapshot()
        self.retry(run, request, code)
        request.preview(start)  # Reopens this copy, as the coordinator will the run.
        return wait_for(self, run, None, hooks, controls, start)

    def finish_cancelling(self, run: str, force: bool, hooks: Hooks, controls: Controls) -> None:
        wait_for(self, run, None, hooks, controls)

    # The fleet

    @property
    def workflows(self) -> RemoteWorkflows:
        return RemoteWorkflows(self._server)

    def workers(self) -> dict[str, Any]:
        return self._server.read("workers", dict[str, Any])

    def pause_queue(self, queue: str) -> QueueState:
        return self._server.act("pause_queue", QueueState, queue=queue)

    def resume_queue(self, queue: str) -> QueueState:
        return self._server.act("resume_queue", QueueState, queue=queue)

    def drain(self, worker: str) -> list[DrainingWorker]:
        return self._server.act("drain", list[DrainingWorker], worker=worker)

    def locks(self) -> list[dict[str, Any]]:
        return self._server.read("locks", list[dict[str, Any]])

    def doctor(self) -> "list[Finding]":
        from dagexec.service.doctor import Finding

        return self._server.read("doctor", list[Finding])
