"""Routes that act on all selected runs. Rights are checked for each, as if it were named alone."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from dagexec.errors import UsageError
from dagexec.records.selection import SelectedStatus
from dagexec.server import rights
from dagexec.server.replies import Json
from dagexec.server.routes import shapes
from dagexec.server.routes.dependencies import Caller, OnRuns, Service
from dagexec.server.routes.requests import taking
from dagexec.service.retries import RetryRequest
from dagexec.service.selecting import Verb, act_on, runs_to, selection_of

router = APIRouter(prefix="/api/runs", tags=["runs"], dependencies=[taking()])

MOST_RUNS = 1000


class Selection(shapes.Shape):
    """Conditions on runs, all of which must hold. There must be at least one."""

    name: str | None = None
    status: SelectedStatus | None = None
    user: str | None = None
    params: dict[str, Any] | None = None
    since: str | None = Field(default=None, description="A time, or how long ago, such as 2h.")
    until: str | None = None


class Many(shapes.Shape):
    """Which runs to act on."""

    select: Selection
    dry_run: bool = Field(default=False, description="Only list them.")


class CancelMany(Many, shapes.Cancel):
    """Which runs to cancel, and how."""


class RetryMany(Many, shapes.Retry):
    """Which runs to retry, and how."""


class DeleteMany(Many):
    """Which runs to delete."""

    force: bool = Field(default=False, description="Those that have not ended too.")


class Outcome(shapes.Shape):
    """What came of it."""

    ok: bool = Field(description="Whether `errors` is empty.")
    runs: list[str] = Field(description="Those that were selected, oldest first.")
    errors: dict[str, str] = Field(description="By id, why some were left as they were.")


@router.post("/cancel", response_model=Outcome)
def cancel_many(how: CancelMany, service: Service, user: Caller, runs: OnRuns) -> Json:
    """Cancel each selected run that has not ended."""
    return _act("cancel", how, service, user, lambda run: runs.cancel(run, how.force))


@router.post("/retry", response_model=Outcome)
def retry_many(how: RetryMany, service: Service, user: Caller, runs: OnRuns) -> Json:
    """Retry each selected run; with no `status`, those that failed or timed out."""
    request = RetryRequest(**how.model_dump(exclude={"select", "dry_run"}))
    return _act("retry", how, service, user, lambda run: runs.retry(run, request, None))


@router.post("/delete", response_model=Outcome)
def delete_many(how: DeleteMany, service: Service, user: Caller, runs: OnRuns) -> Json:
    """Delete each selected run that has ended."""
    return _act("delete", how, service, user, lambda run: runs.delete(run, how.force), how.force)


def _act(
    verb: Verb,
    how: Many,
    service: Service,
    user: Caller,
    act: Callable[[str], object],
    force: bool = False,
) -> Json:
    rights.require(user, verb)
    selected = runs_to(verb, service, selection_of(**dict(how.select)), force=force)
    if len(selected) > MOST_RUNS:
        raise UsageError(
            f"that selects {len(selected):,} runs, and a request acts on at most {MOST_RUNS:,};"
            f" narrow it with 'since' and 'until', or use `dagexec {verb}`"
        )
    errors = dict(act_on([] if how.dry_run else [info.id for info in selected], act))
    return Json({"ok": not errors, "runs": [info.id for info in selected], "errors": errors})
