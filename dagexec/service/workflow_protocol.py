"""`Workflows`: the part of a `Service` that is about registered workflows."""

from collections.abc import Mapping
from typing import Any, Protocol

from dagexec.model.graph import Graph
from dagexec.model.schedules import Backfill, MissedTime
from dagexec.records.workflows import Registered, Started, WorkflowInfo


class Workflows(Protocol):
    """`WorkflowService` says what each method does. `RemoteWorkflows` has a server call it."""

    def register(self, graph: Graph) -> Registered: ...

    def unregister(self, name: str) -> None: ...

    def all(self, after: str = "", limit: int | None = None) -> list[WorkflowInfo]: ...

    def get(self, name: str) -> WorkflowInfo: ...

    def missed(self, name: str, limit: int = 100) -> list[MissedTime]: ...

    def start(
        self,
        name: str,
        params: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        supersede: bool = False,
        priority: int | None = None,
        only_own: bool = False,
    ) -> Started: ...

    def pause(self, name: str) -> WorkflowInfo: ...

    def resume(self, name: str) -> WorkflowInfo: ...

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
    ) -> Backfill: ...

    def cancel_backfill(self, name: str, backfill: str | None = None) -> list[Backfill]: ...
