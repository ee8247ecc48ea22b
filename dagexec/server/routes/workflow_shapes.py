"""Bodies about registered workflows."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, computed_field

from dagexec.model.notify import Occasion
from dagexec.model.params import ParamType
from dagexec.model.refs import Held, as_text
from dagexec.model.schedules import CatchUp, MissedReason, Overlap
from dagexec.server.routes.answers import Answer
from dagexec.server.routes.shapes import Shape
from dagexec.service.report import listing_report

_PARAMS = "Each as text, as with -p, or as JSON."


class Param(Answer):
    """What a param takes."""

    type: ParamType | None = Field(description="Null if it takes any value.")
    required: bool
    default: Any
    choices: list[Any] | None
    description: str | None

    @computed_field(description="As `-p` takes it, with every digit.")
    def default_text(self) -> str | None:
        return None if self.required else as_text(Held(self.default))

    @computed_field
    def choices_text(self) -> list[str] | None:
        return self.choices and [as_text(Held(choice)) for choice in self.choices]


class Schedule(Answer):
    """When a workflow starts by itself."""

    cron: str | None
    every: int | None = Field(description="Seconds.")
    timezone: str
    param: str | None
    overlap: Overlap
    catch_up: CatchUp


class Subscription(Answer):
    """A destination, and what it is told of."""

    to: str
    on: list[Occasion]


class Pause(Answer):
    """Who paused it, and when."""

    user: str
    time: datetime


class MissedTime(Answer):
    """A scheduled time that gave no run."""

    time: datetime
    reason: MissedReason
    detail: str


class Backfill(Answer):
    """Runs for the scheduled times in a range, and how far they have got."""

    id: str
    workflow: str
    user: str
    created: datetime
    first: datetime
    last: datetime
    concurrency: int
    params: dict[str, Any]
    status: Literal["running", "finished", "cancelled", "failed"]
    total: int = Field(description="Scheduled times in the range.")
    succeeded: int
    failed: int
    skipped: int = Field(description="Times that another run had succeeded for.")
    running: dict[str, datetime] = Field(description="The scheduled time of each run under way.")
    problem: str | None = Field(description="Why it failed, or what it waits for.")
    redo: bool = Field(description="It also runs the times that have succeeded.")
    failures: dict[str, datetime] = Field(description="Its first runs that failed, as `running`.")


class Workflow(Answer):
    """A registered workflow."""

    name: str
    version: int
    user: str = Field(description="Who registered this version.")
    registered: datetime
    tasks: int
    is_shipped: bool
    params: dict[str, Param]
    schedule: Schedule | None
    notify: list[Subscription]
    schedule_text: str | None
    next_times: list[datetime]
    next_due: datetime | None = Field(description="In the past if the schedule is overdue.")
    waiting: datetime | None = Field(description="A time that starts when the last run has ended.")
    paused: Pause | None
    last_run: Annotated[
        dict[str, Any] | None,
        BeforeValidator(lambda info: info and listing_report(info)),
        Field(description="As `GET /api/runs/RUN` gives it."),
    ]
    last_success: datetime | None
    missed: int = Field(description="How many times it has missed in all.")
    last_missed: MissedTime | None
    backfills: list[Backfill]
    problem: str | None = Field(description="Why nothing more can be read of it.")


class Workflows(Answer):
    """A page of workflows, by name."""

    workflows: list[Workflow]
    next: str | None = Field(description="The `after` of the next page, if there is one.")


class MissedTimes(Answer):
    """A workflow's latest missed times, newest first."""

    missed: list[MissedTime]


class Backfills(Answer):
    """The backfills that were cancelled."""

    backfills: list[Backfill]


class Registered(Answer):
    """The result of registering."""

    workflow: Workflow
    new: bool = Field(validation_alias="is_new", description="False if nothing differed.")
    warnings: list[str]


class Started(Answer):
    """The run that a start made or named."""

    run: str
    new: bool = Field(validation_alias="is_new", description="False if the key was known.")
    superseded: list[str] = Field(description="The runs that were cancelled in its favour.")


class Start(Shape):
    """How to start a workflow. Nothing else about it can be chosen."""

    params: dict[str, Any] = Field(default={}, description=_PARAMS)
    key: str | None = Field(default=None, description="A known key gives the same run.")
    supersede: bool = Field(default=False, description="Cancel runs that wait for its run locks.")
    priority: int | None = Field(default=None, description="In place of the workflow's own.")


class BackfillRequest(Shape):
    """The range to run. Both ends are included, and are dates or times in the schedule's zone."""

    first: str = Field(alias="from")
    last: str = Field(alias="to", default="now")
    concurrency: int = Field(default=1, ge=1, lt=2**31, description="Runs at once.")
    params: dict[str, Any] = Field(default={}, description=_PARAMS)
    redo: bool = Field(default=False, description="Also run the times that have succeeded.")
    dry_run: bool = Field(default=False, description="Only count the times.")


class BackfillChoice(Shape):
    """Which backfill to cancel."""

    id: str | None = Field(default=None, description="By default, each that is under way.")
