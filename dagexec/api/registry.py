"""The methods of `Client` for a fleet's registered workflows."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from dagexec.api.workflow import Workflow
from dagexec.model.schedules import Backfill, MissedTime
from dagexec.records.workflows import WorkflowInfo
from dagexec.service.preparation import Choices
from dagexec.service.protocol import Service, log
from dagexec.service.run_handle import Run


class RegistryClient:
    """A name that is not registered raises `UnknownWorkflow`."""

    _service: Service

    def register(
        self, flow: Workflow, params: Mapping[str, Any] | None = None, *, ship: bool | None = None
    ) -> WorkflowInfo:
        """Keep a workflow on the fleet under its name, with its schedule and its shipped code.

        `params` replace its defaults. Registering it again changes future runs only.
        """
        registry = self._service.workflows
        done = registry.register(Choices(params, ship=ship).for_registry(flow._builder))
        for warning in done.warnings:
            log.warning("%s", warning)
        return done.workflow

    def unregister(self, name: str) -> None:
        """Remove a registered workflow, with its schedule. Runs that are under way go on."""
        self._service.workflows.unregister(name)

    def workflows(self) -> list[WorkflowInfo]:
        """Every registered workflow, in the order of their names."""
        return self._service.workflows.all()

    def workflow(self, name: str) -> WorkflowInfo:
        """One registered workflow, with its next times, its last run and its backfills."""
        return self._service.workflows.get(name)

    def missed(self, name: str, limit: int = 100) -> list[MissedTime]:
        """A workflow's scheduled times that gave no run, newest first."""
        return self._service.workflows.missed(name, limit)

    def start(
        self,
        name: str,
        params: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        supersede: bool = False,
        priority: int | None = None,
    ) -> Run:
        """Start a registered workflow. `key`, `supersede` and `priority` are as for `submit`."""
        return self._service.start(name, params, key, supersede=supersede, priority=priority)

    def backfill(
        self,
        name: str,
        first: date | str,
        last: date | str = "now",
        *,
        concurrency: int = 1,
        params: Mapping[str, Any] | None = None,
        redo: bool = False,
        dry_run: bool = False,
    ) -> Backfill:
        """Have the fleet run each scheduled time from `first` to `last` that has not succeeded.

        With `redo` it runs them all. It returns at once; `workflow(name).backfills` shows the
        progress.
        """
        registry = self._service.workflows
        return registry.backfill(
            name, str(first), str(last), concurrency, params, redo=redo, dry_run=dry_run
        )

    def cancel_backfill(self, name: str, backfill: str | None = None) -> list[Backfill]:
        """Cancel the backfill with an id, or every one of a workflow, and their runs."""
        return self._service.workflows.cancel_backfill(name, backfill)
