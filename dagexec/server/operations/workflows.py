"""Operations on registered workflows."""

from typing import Any

from dagexec.errors import UsageError
from dagexec.model.schedules import Backfill, MissedTime
from dagexec.records.workflows import Registered, Started, WorkflowInfo
from dagexec.server import rights, uploads
from dagexec.server.operations.base import Operations
from dagexec.service.remote.wire import PAGE_OF_WORKFLOWS


class WorkflowOperations(Operations):
    """`WorkflowService` says what each does."""

    def workflows(self, after: str, limit: int) -> list[WorkflowInfo]:
        if not 0 <= limit <= PAGE_OF_WORKFLOWS:
            raise UsageError(f"a page holds at most {PAGE_OF_WORKFLOWS:,} workflows")
        return self._service.workflows.all(after, limit)

    def workflow(self, name: str) -> WorkflowInfo:
        return self._service.workflows.get(name)

    def missed(self, name: str, limit: int) -> list[MissedTime]:
        return self._service.workflows.missed(name, limit)

    def register(self, graph: bytes) -> Registered:
        rights.require(self._user, "register")
        registered = self._service.workflows.register(uploads.received_graph(graph))
        if registered.is_new:
            workflow = registered.workflow
            self._log(
                "registered version %s of workflow %s",
                str(workflow.version),
                workflow.name,
                workflow=workflow.name,
            )
        return registered

    def unregister(self, name: str) -> None:
        rights.require(self._user, "register")
        self._service.workflows.unregister(name)
        self._log("unregistered workflow %s", name, workflow=name)

    def start(
        self,
        name: str,
        params: dict[str, Any],
        key: str | None,
        supersede: bool,
        only_own: bool,
        priority: int | None = None,
    ) -> Started:
        rights.require_start(self._user, name)
        only_own = only_own or not self._user.is_admin
        started = self._service.workflows.start(
            name, params, key, supersede=supersede, only_own=only_own, priority=priority
        )
        if started.is_new:
            self._log(
                "started run %s of workflow %s", started.run, name, run=started.run, workflow=name
            )
        return started

    def pause_workflow(self, name: str) -> WorkflowInfo:
        rights.require(self._user, "pause")
        paused = self._service.workflows.pause(name)
        self._log("paused workflow %s", name, workflow=name)
        return paused

    def resume_workflow(self, name: str) -> WorkflowInfo:
        rights.require(self._user, "pause")
        resumed = self._service.workflows.resume(name)
        self._log("resumed workflow %s", name, workflow=name)
        return resumed

    def backfill(
        self,
        name: str,
        first: str,
        last: str,
        concurrency: int,
        params: dict[str, Any],
        dry_run: bool,
        redo: bool,
    ) -> Backfill:
        rights.require(self._user, "backfill")
        workflows = self._service.workflows
        backfill = workflows.backfill(
            name, first, last, concurrency, params, redo=redo, dry_run=dry_run
        )
        if not dry_run:
            self._log("began backfill %s of workflow %s", backfill.id, name, workflow=name)
        return backfill

    def cancel_backfill(self, name: str, backfill: str | None) -> list[Backfill]:
        rights.require(self._user, "backfill")
        cancelled = self._service.workflows.cancel_backfill(name, backfill)
        for each in cancelled:
            self._log("cancelled backfill %s of workflow %s", each.id, name, workflow=name)
        return cancelled
