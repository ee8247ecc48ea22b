"""Routes that start, stop and delete runs."""

import inspect
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from dagexec.model.params import as_texts
from dagexec.model.specs import Mode, Policy
from dagexec.records.graphs import encode_graph
from dagexec.server import rights
from dagexec.server.replies import Json
from dagexec.server.routes import shapes
from dagexec.server.routes.dependencies import Caller, NamedRun, OnRuns, RunId, Service
from dagexec.server.routes.requests import FILE_BODY, taking, workflow_in
from dagexec.service.preparation import Choices
from dagexec.service.report import listing_report
from dagexec.service.retries import RetryPreview, RetryRequest
from dagexec.service.superseding import require_run_locks

router = APIRouter(prefix="/api/runs", tags=["runs"])


async def _workflow(request: Request, user: Caller) -> bytes:
    """Read the body, but only for a caller who may submit."""
    rights.require(user, "submit")
    return await request.body()


def _choices(
    param: Annotated[list[str] | None, Query(description="NAME=VALUE")] = None,
    only: Annotated[list[str] | None, Query(description="Only this and its ancestors.")] = None,
    mode: Mode | None = None,
    concurrency: int | None = None,
    on_failure: Policy | None = None,
    timeout: Annotated[str | None, Query(description="For the whole run, such as 2h.")] = None,
    priority: Annotated[int | None, Query(description="Among runs, for a free slot.")] = None,
    no_cache: Annotated[bool, Query(description="Run cached tasks anyway.")] = False,
) -> Choices:
    return Choices.typed(
        param,
        only,
        no_cache,
        mode=mode,
        concurrency=concurrency,
        on_failure=on_failure,
        timeout=timeout,
        priority=priority,
    )


@router.post(
    "",
    status_code=201,
    response_model=shapes.Submitted,
    openapi_extra=FILE_BODY,
    dependencies=[taking("key", "supersede", *inspect.signature(_choices).parameters)],
)
def submit(
    text: Annotated[bytes, Depends(_workflow)],
    choices: Annotated[Choices, Depends(_choices)],
    request: Request,
    runs: OnRuns,
    key: Annotated[str | None, Query(description="A known key gives the same run.")] = None,
    supersede: Annotated[bool, Query(description="Cancel runs that wait for its locks.")] = False,
) -> Json:
    """Submit the workflow file in the body, YAML or JSON, as the caller's run."""
    graph = choices.for_fleet(workflow_in(request, text), imports=False)
    if supersede:
        require_run_locks(graph.settings)
    run, is_new = runs.create(encode_graph(graph), key)
    answer: dict[str, object] = {"run": run, "new": is_new}
    if supersede:
        answer["superseded"] = runs.supersede(run, only_own=False)
    return Json(answer, 201 if is_new else 200, {"Location": f"/api/runs/{run}"})


@router.post("/{run}/cancel", status_code=202, response_model=shapes.Run, dependencies=[taking()])
def cancel(
    info: NamedRun, service: Service, runs: OnRuns, how: shapes.Cancel | None = None
) -> Json:
    """Ask a run to stop. For one that has ended, this does nothing."""
    runs.cancel(info.id, force=bool(how and how.force))
    return Json(listing_report(service.store.info(info.id)), 202)


@router.post("/{run}/approve", response_model=shapes.Answered, dependencies=[taking()])
def approve(run: RunId, runs: OnRuns, how: shapes.Approval | None = None) -> Json:
    """Let a task that waits for approval succeed."""
    how = how or shapes.Approval()
    return Json(runs.answer(run, how.task, True, how.note, as_texts(how.params)))


@router.post("/{run}/reject", response_model=shapes.Answered, dependencies=[taking()])
def reject(run: RunId, runs: OnRuns, how: shapes.Answer | None = None) -> Json:
    """Fail a task that waits for approval."""
    how = how or shapes.Answer()
    return Json(runs.answer(run, how.task, False, how.note))


@router.post(
    "/{run}/retry",
    status_code=202,
    response_model=shapes.Run,
    responses={200: {"model": shapes.RetryPreview, "description": "Nothing was changed."}},
    dependencies=[taking()],
)
def retry(run: RunId, service: Service, runs: OnRuns, how: shapes.Retry | None = None) -> Json:
    """Have the coordinator service run again what did not succeed, as the run's submitter."""
    how = how or shapes.Retry()
    request = RetryRequest(**how.model_dump(exclude={"dry_run"}))
    if how.dry_run:
        return Json(runs.preview_retry(run, request))
    if not runs.retry(run, request, None):
        return Json(RetryPreview(0, []))
    return Json(listing_report(service.store.info(run)), 202)


@router.delete("/{run}", status_code=204, dependencies=[taking("force")])
def delete(
    run: RunId,
    runs: OnRuns,
    force: Annotated[bool, Query(description="Kill its tasks if it has not ended.")] = False,
) -> Response:
    """Remove a run, with its values and logs. It takes an admin, and works when Redis is full."""
    runs.delete(run, force)
    return Response(status_code=204)
