"""The registered workflows behind a server."""

from collections.abc import Mapping
from sys import maxsize
from typing import Any

from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model.graph import Graph
from dagexec.model.schedules import Backfill, MissedTime
from dagexec.model.specs import Settings
from dagexec.records.graphs import encode_graph
from dagexec.records.workflows import Registered, Started, WorkflowInfo
from dagexec.runtime.serialization import serialize_params
from dagexec.service.remote.connection import Connection
from dagexec.service.remote.wire import PAGE_OF_WORKFLOWS


class RemoteWorkflows:
    """`WorkflowService` says what each method does."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def register(self, graph: Graph) -> Registered:
        return self._server.act("register", Registered, graph=encode_graph(graph))

    def unregister(self, name: str) -> None:
        self._server.act("unregister", None, name=name)

    def all(self, after: str = "", limit: int | None = None) -> list[WorkflowInfo]:
        found: list[WorkflowInfo] = []
        while size := min(PAGE_OF_WORKFLOWS, maxsize if limit is None else limit - len(found)):
            page = self._server.read("workflows", list[WorkflowInfo], after=after, limit=size)
            found += page
            if len(page) < size:
                break
            after = page[-1].name
        return found

    def get(self, name: str) -> WorkflowInfo:
        return self._server.read("workflow", WorkflowInfo, name=name)

    def missed(self, name: str, limit: int = 100) -> list[MissedTime]:
        return self._server.read("missed", list[MissedTime], name=name, limit=limit)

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
        how = {"key": key, "supersede": supersede, "only_own": only_own, "priority": priority}
        return self._server.act("start", Started, name=name, params=_as_data(params), **how)

    def pause(self, name: str) -> WorkflowInfo:
        return self._server.act("pause_workflow", WorkflowInfo, name=name)

    def resume(self, name: str) -> WorkflowInfo:
        return self._server.act("resume_workflow", WorkflowInfo, name=name)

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
        how = {
            "concurrency": concurrency,
            "params": _as_data(params),
            "redo": redo,
            "dry_run": dry_run,
        }
        return self._server.act("backfill", Backfill, name=name, first=first, last=last, **how)

    def cancel_backfill(self, name: str, backfill: str | None = None) -> list[Backfill]:
        return self._server.act("cancel_backfill", list[Backfill], name=name, backfill=backfill)


def _as_data(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return params as a run records them: a date or a path as text, a model as a mapping."""
    faults: list[Fault] = []
    settings = serialize_params(Settings(params=dict(params or {})), faults)
    if faults:
        raise InvalidWorkflow(faults)
    return settings.params
