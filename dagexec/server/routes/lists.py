"""Pages of runs, tasks and output, for the OpenAPI document."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from dagexec.scheduler.phases import TaskStatus
from dagexec.server.routes.shapes import Run, Shape


class ListedRun(Run):
    """How a run stands, in a list."""

    seconds: float = Field(description="Its duration, or its time so far by the store's clock.")
    params_text: dict[str, str]
    version: int | None = Field(description="That of the registered workflow, if it is of one.")
    scheduled_for: datetime | None
    backfill: str | None = Field(description="The id of the backfill that started it.")
    may: list[str] = Field(description="What the caller may do to it.")
    may_act: bool
    awaits_approval: bool = Field(False, description="Known for a page's first 20 under way.")


class Runs(Shape):
    """A page of runs, newest first."""

    runs: list[ListedRun]
    more: bool
    total: int | None = Field(description="How many were found; null if there are more.")
    next: str | None = Field(description="The `after` that goes on from here.")


class Progress(Shape):
    """What a running task last gave to `ctx.progress`."""

    done: float
    total: float | None


class Task(Shape):
    """How a task stands."""

    task: str
    status: TaskStatus
    kind: Literal["task", "fan_out", "workflow", "approval"]
    owner: str | None = Field(description="The task that it is a member of.")
    members: dict[TaskStatus, int] | None
    item_text: str | None = Field(description="An item's value, in one short line.")
    attempts: int
    wave: int
    worker: str | None
    started: datetime | None
    finished: datetime | None
    seconds: float | None = Field(description="Its duration, or its time so far.")
    progress: Progress | None
    cached: bool
    skip_reason: str | None
    note: str | None = Field(description="Its error, why it was skipped, or what it waits for.")


class Tasks(Shape):
    """A page of tasks."""

    total: int = Field(description="How many match, over all pages.")
    tasks: list[Task]
    complete: bool = Field(description="If not, ask again: each request reads more of the run.")
    read: float = Field(description="The share of the run that has been read.")


class Output(Shape):
    """Some of what an attempt printed."""

    task: str | None = Field(description="Null for a note about the whole run's logs.")
    attempt: int
    text: str
    time: datetime | None = Field(description="When it was printed; null if that was not kept.")
    stream: str | None = Field(description="`stdout` or `stderr`; null if that was not kept.")
    at: int = Field(description="The `start` of a page that begins with it.")


class Logs(Shape):
    """A page of output."""

    run: str
    logs: list[Output]
    previous: int | None = Field(description="The `before` of the page before, if any.")
    more: bool = Field(description="There may be more already, from `next` on.")
    next: int = Field(description="The `start` of the next page.")
    ended: bool = Field(description="No more will come.")
