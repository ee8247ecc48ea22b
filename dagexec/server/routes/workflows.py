"""Routes about registered workflows. A name may hold slashes, so the plainest paths come last."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from dagexec.errors import UsageError
from dagexec.model.specs import Settings
from dagexec.records.graphs import encode_graph
from dagexec.server import rights
from dagexec.server.replies import Json
from dagexec.server.routes import workflow_shapes as shapes
from dagexec.server.routes.dependencies import Caller, OnWorkflows, Service
from dagexec.server.routes.requests import FILE_BODY, taking, workflow_in
from dagexec.service.preparation import Choices

router = APIRouter(prefix="/api/workflows", tags=["workflows"])

_NO_OPTIONS = [taking()]


@router.get("", response_model=shapes.Workflows)
def list_workflows(
    service: Service,
    workflows: OnWorkflows,
    after: Annotated[str, Query(description="The `next` of the page before.")] = "",
    limit: Annotated[int, Query(ge=1, le=500)] = 100,
) -> Json:
    """List registered workflows, by name. One machine's history has none."""
    found = workflows.workflows(after, limit + 1) if service.store.is_fleet else []
    following = found[limit - 1].name if found[limit:] else None
    return shapes.Workflows.reply({"workflows": found[:limit], "next": following})


async def _file(request: Request, user: Caller) -> bytes:
    """Read the body, but only for a caller who may register."""
    rights.require(user, "register")
    return await request.body()


@router.post(
    "",
    status_code=201,
    response_model=shapes.Registered,
    openapi_extra=FILE_BODY,
    dependencies=[taking("name", "param")],
)
def register(
    text: Annotated[bytes, Depends(_file)],
    request: Request,
    workflows: OnWorkflows,
    name: Annotated[str | None, Query(description="In place of the file's own.")] = None,
    param: Annotated[list[str] | None, Query(description="NAME=VALUE, as a default")] = None,
) -> Json:
    """Register the workflow file in the body, under its `name`. 200 means that nothing differed."""
    choices = Choices.typed(param, None, name=name)
    graph = choices.for_fleet(workflow_in(request, text), imports=False, params_required=False)
    if name is None and graph.settings.name == Settings().name:  # It would replace the last such.
        raise UsageError("a registered workflow needs a name; give it the key 'name', or ?name=")
    registered = workflows.register(encode_graph(graph))
    return shapes.Registered.reply(registered, 201 if registered.is_new else 200)


@router.post(
    "/{name:path}/start", status_code=201, response_model=shapes.Started, dependencies=_NO_OPTIONS
)
def start(name: str, workflows: OnWorkflows, how: shapes.Start | None = None) -> Json:
    """Start a run of the current version, as the caller's. 200 means that the key was known."""
    how = how or shapes.Start()
    started = workflows.start(
        name, how.params, how.key, how.supersede, only_own=False, priority=how.priority
    )
    return shapes.Started.reply(started, 201 if started.is_new else 200)


@router.post("/{name:path}/pause", response_model=shapes.Workflow, dependencies=_NO_OPTIONS)
def pause_workflow(name: str, workflows: OnWorkflows) -> Json:
    """Let no run of it start. Its scheduled times are missed meanwhile."""
    return shapes.Workflow.reply(workflows.pause_workflow(name))


@router.post("/{name:path}/resume", response_model=shapes.Workflow, dependencies=_NO_OPTIONS)
def resume_workflow(name: str, workflows: OnWorkflows) -> Json:
    """Let its runs start again."""
    return shapes.Workflow.reply(workflows.resume_workflow(name))


@router.post(
    "/{name:path}/backfill",
    status_code=202,
    response_model=shapes.Backfill,
    dependencies=_NO_OPTIONS,
)
def backfill(name: str, workflows: OnWorkflows, how: shapes.BackfillRequest) -> Json:
    """Have the fleet run each scheduled time in a range that has not succeeded."""
    begun = workflows.backfill(name, **dict(how))
    return shapes.Backfill.reply(begun, 200 if how.dry_run else 202)


@router.post(
    "/{name:path}/backfill/cancel", response_model=shapes.Backfills, dependencies=_NO_OPTIONS
)
def cancel_backfill(
    name: str, workflows: OnWorkflows, which: shapes.BackfillChoice | None = None
) -> Json:
    """Cancel a backfill, with its runs."""
    cancelled = workflows.cancel_backfill(name, which.id if which else None)
    return shapes.Backfills.reply({"backfills": cancelled})


@router.get("/{name:path}/missed", response_model=shapes.MissedTimes)
def missed(
    name: str, workflows: OnWorkflows, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Json:
    """List the scheduled times that gave no run, newest first."""
    return shapes.MissedTimes.reply({"missed": workflows.missed(name, limit)})


@router.get("/{name:path}", response_model=shapes.Workflow)
def one_workflow(name: str, workflows: OnWorkflows) -> Json:
    """Get a workflow: its params, its schedule, its last run and its backfills."""
    return shapes.Workflow.reply(workflows.workflow(name))


@router.delete("/{name:path}", status_code=204, dependencies=_NO_OPTIONS)
def unregister(name: str, workflows: OnWorkflows) -> Response:
    """Remove a workflow, with its schedule and its backfills. Runs under way go on."""
    workflows.unregister(name)
    return Response(status_code=204)
