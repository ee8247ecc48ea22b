"""Routes that read what tasks printed, took and returned."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from dagexec.errors import UsageError
from dagexec.records.reader import RunReader
from dagexec.runtime.task_view import view_of
from dagexec.server import previews, tasks
from dagexec.server.downloads import attachment
from dagexec.server.logs import END, RunLog
from dagexec.server.replies import Json
from dagexec.server.routes import lists
from dagexec.server.routes.dependencies import NamedRun, Service
from dagexec.server.values import Values, contents
from dagexec.service.report import task_report

router = APIRouter(prefix="/api/runs", tags=["runs"])

Cursor = Annotated[int, Query(ge=0, le=END, description="A `next`, or a piece's `at`.")]
Input = Annotated[str | None, Query(alias="input", description="This input, not the value.")]
PartNumber = Annotated[int | None, Query(ge=0, description="One of the preview's `parts`.")]


@router.get("/{run}/logs", response_model=lists.Logs)
def logs(
    info: NamedRun,
    service: Service,
    task: str | None = None,
    start: Cursor = 0,
    before: Annotated[int | None, Query(ge=0, le=END, description="A `previous`.")] = None,
    tail: Annotated[bool, Query(description="The last page.")] = False,
    size: Annotated[int, Query(alias="bytes", ge=1, le=2**22)] = 2**18,
) -> Json:
    """Get what the run, or a task and its members, printed. Ask again from `next` until `ended`."""
    if bool(start) + (before is not None) + tail > 1:
        raise UsageError("give only one of start, before and tail")
    log, stop = RunLog(service.store, info.id, task), END if tail else before
    return Json(log.after(start, size) if stop is None else log.before(stop, size))


@router.get("/{run}/logs/search")
def search_logs(
    info: NamedRun,
    service: Service,
    text: Annotated[str, Query(min_length=1, max_length=1000)],
    task: str | None = None,
    start: Cursor = 0,
) -> Json:
    """Get the lines with some text, in any case. Ask again from `next` while there is `more`."""
    return Json(RunLog(service.store, info.id, task).search(text.strip() or text, start))


@router.get("/{run}/logs/download", response_class=StreamingResponse)
def download_logs(
    info: NamedRun, service: Service, task: str | None = None, timestamps: bool = False
) -> StreamingResponse:
    """Get all that has been printed so far, as `dagexec logs` prints it."""
    content = RunLog(service.store, info.id, task).download(timestamps=timestamps)
    return attachment(content, f"{task or info.name}-{info.id}.log")


@router.get("/{run}/value")
def value(info: NamedRun, service: Service, task: str) -> Json:
    """Get a task's value, whatever its size; null unless it succeeded."""
    state = RunReader(service.store, info.id).state
    return Json(task_report(view_of(state, tasks.find(state, task)), state.fetch)["value"])


@router.get("/{run}/preview")
def preview(
    info: NamedRun, service: Service, task: str, name: Input = None, part: PartNumber = None
) -> Json:
    """Get the start of a task's value or input, or of a table, array or file within it."""
    reader = RunReader(service.store, info.id)
    values = Values(service.store, reader)
    ref = values.choose(tasks.find(reader.state, task), name)
    if part is None:
        return Json(values.preview(ref))
    return Json(previews.preview(values, values.part(ref, part)))


@router.get("/{run}/download", response_class=StreamingResponse)
def download(
    info: NamedRun, service: Service, task: str, name: Input = None, part: PartNumber = None
) -> StreamingResponse:
    """Get a task's value or input as JSON, or the file that holds one part of it."""
    reader = RunReader(service.store, info.id)
    values = Values(service.store, reader)
    ref = values.choose(tasks.find(reader.state, task), name)
    if part is None:
        return attachment(values.json(ref), f"{name or task}.json")
    found = values.part(ref, part)
    return attachment(contents(values.open(found.leaf)), found.name, found.size)
