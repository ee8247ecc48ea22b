"""What routes are given: the caller, the store, and the run that the path names."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Request

from dagexec.records.codec import RunInfo
from dagexec.server.operations.fleet import FleetOperations
from dagexec.server.operations.runs import RunOperations
from dagexec.server.operations.workflows import WorkflowOperations
from dagexec.server.rights import User
from dagexec.server.views import Views
from dagexec.service.runs import RunService


async def _service(request: Request) -> RunService:
    service: RunService = request.app.state.service
    return service.acting_as(request.user.name)


async def _views(request: Request) -> Views:
    views: Views = request.app.state.views
    return views


async def _caller(request: Request) -> User:
    user: User = request.user
    return user


Service = Annotated[RunService, Depends(_service)]
CachedViews = Annotated[Views, Depends(_views)]
Caller = Annotated[User, Depends(_caller)]


async def _on_runs(service: Service, user: Caller) -> RunOperations:
    return RunOperations(service, user)


async def _on_workflows(service: Service, user: Caller) -> WorkflowOperations:
    return WorkflowOperations(service, user)


async def _on_fleet(service: Service, user: Caller) -> FleetOperations:
    return FleetOperations(service, user)


OnFleet = Annotated[FleetOperations, Depends(_on_fleet)]
OnRuns = Annotated[RunOperations, Depends(_on_runs)]
OnWorkflows = Annotated[WorkflowOperations, Depends(_on_workflows)]


def _run_id(
    run: Annotated[
        str, Path(description="An id, a key, a unique prefix, or `last`: the caller's newest.")
    ],
    service: Service,
) -> str:
    return service.find(unquote(run))  # See `EncodedRuns`.


RunId = Annotated[str, Depends(_run_id)]


def _run(run_id: RunId, service: Service) -> RunInfo:
    return service.store.info(run_id)


NamedRun = Annotated[RunInfo, Depends(_run)]
