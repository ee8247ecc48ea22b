"""Routes that read runs."""

from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from pydantic import AfterValidator

from dagexec.records.reader import RunReader
from dagexec.records.selection import SelectedStatus, Selection
from dagexec.scheduler.phases import TaskStatus
from dagexec.server import runs, tasks
from dagexec.server.read_budget import ReadBudget
from dagexec.server.replies import Json
from dagexec.server.routes import lists, shapes
from dagexec.server.routes.dependencies import CachedViews, Caller, NamedRun, RunId, Service
from dagexec.server.values import Values
from dagexec.service import listing
from dagexec.service.report import listing_report
from dagexec.service.selecting import selection_of
from dagexec.service.why import Explainer

router = APIRouter(prefix="/api/runs", tags=["runs"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Position = Annotated[int, Query(ge=0, lt=2**53)]
Seconds = Annotated[float | None, Query(ge=0, le=1e10, description="From the run's start.")]
Search = Annotated[str, Query(max_length=1000), AfterValidator(str.strip)]


def _selection(
    name: str | None = None,
    status: SelectedStatus | None = None,
    user: str | None = None,
    param: Annotated[list[str] | None, Query(description="NAME=VALUE")] = None,
    since: Annotated[str | None, Query(description="A time, or an age such as 2h.")] = None,
    until: str | None = None,
) -> Selection:
    params = dict(it.partition("=")[::2] for it in param or ())
    return selection_of(
        name=name, status=status, user=user, params=params, since=since, until=until
    )


@router.get("", response_model=lists.Runs)
def list_runs(
    service: Service,
    caller: Caller,
    selection: Annotated[Selection, Depends(_selection)],
    search: Search = "",
    after: Annotated[str | None, Query(description="The `next` of an earlier answer.")] = None,
    offset: Position = 0,
    limit: Limit = 50,
) -> Json:
    """List runs, newest first. `search` is text in the id, name, user, key or params."""
    wanted = slice(offset, offset + limit)
    return Json(runs.page(service, caller, selection, search, after, wanted))


@router.get("/{run}", response_model=shapes.Run)
def status(run: RunId, service: Service) -> Json:
    """Get a run's status. It costs the same however large the run is, so it is the one to poll."""
    return Json(listing_report(service.summary(run)))


@router.get("/{run}/summary")
def summary(info: NamedRun, service: Service, user: Caller) -> Json:
    """Get a run's params and counts, its first failures, its waits, and what the caller may do."""
    return Json(runs.summary(service, user, info))


@router.get("/{run}/report")
def report(info: NamedRun, service: Service) -> Response:
    """Get every task with its value, as `dagexec status RUN --json` prints them."""
    return Response(service.get(info.id).result().to_json(), media_type="application/json")


@router.get("/{run}/tasks", response_model=lists.Tasks)
def list_tasks(
    info: NamedRun,
    service: Service,
    views: CachedViews,
    status: TaskStatus | None = None,
    search: Search = "",
    group: Annotated[int | None, Query(description="A box of the graph, or of `owner`'s.")] = None,
    owner: Annotated[str | None, Query(description="Only this task's own members.")] = None,
    top: Annotated[bool, Query(description="Only the tasks that the workflow declares.")] = False,
    order: Literal["declared", "slowest"] = "declared",
    offset: Position = 0,
    limit: Limit = 100,
) -> Json:
    """List a page of the run's tasks. `search` is text in the id or the item, in any case."""
    with views.open(info) as view:
        state, why, allowed = view.state, Explainer(service.backend, view.reader), ReadBudget()
        parent = None if owner is None else tasks.find(state, owner)
        is_one_level = top or (parent is not None and group is None)
        mask, read = listing.with_status(state, status, once=not is_one_level), 1.0
        if is_one_level:
            mask = listing.within(
                mask, listing.members_of(parent) if parent else range(state.declared)
            )
        if group is not None:
            read = view.grouping(parent).follow(allowed)
            mask = listing.both(mask, view.grouping(parent).members(group))
        if search or order == "slowest":
            read = min(read, view.index.catch_up(allowed, search))
        if search:
            mask = listing.both(mask, view.index.matching(search))
        if order == "slowest":
            indexes = view.index.slowest(mask, offset + limit, why.now)[offset:]
        else:
            indexes = list(islice(listing.in_order(state, mask, offset), limit))
        rows, has_all = view.rows(indexes, why)
        is_complete = has_all and read == 1
        return Json({"total": mask.count(1), "tasks": rows, "complete": is_complete, "read": read})


@router.get("/{run}/task")
def one_task(info: NamedRun, service: Service, task: str) -> Json:
    """Get one task: its attempts, error, inputs, neighbours, and what it waits for."""
    reader = RunReader(service.store, info.id)
    node, why = tasks.find(reader.state, task), Explainer(service.backend, reader)
    inputs = Values(service.store, reader).inputs(node)
    return Json(tasks.detail(reader.state, node, why) | {"inputs": inputs})


@router.get("/{run}/graph")
def graph(
    info: NamedRun,
    service: Service,
    views: CachedViews,
    owner: Annotated[str | None, Query(description="The tasks within this one instead.")] = None,
) -> Json:
    """Get the run's graph, with similar tasks grouped and implied edges left out."""
    with views.open(info) as view:
        parent = None if owner is None else tasks.find(view.state, owner)
        return Json(view.grouping(parent).report(runs.clock(service)))


@router.get("/{run}/timeline")
def timeline(
    info: NamedRun,
    service: Service,
    views: CachedViews,
    since: Seconds = None,
    until: Seconds = None,
) -> Json:
    """Get attempts by worker, and the critical path."""
    with views.open(info) as view:
        return Json(view.timeline(since, until, runs.clock(service)))
