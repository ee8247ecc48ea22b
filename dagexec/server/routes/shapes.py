"""Bodies of requests and answers, for the OpenAPI document."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from dagexec.model.specs import Mode
from dagexec.scheduler.state import RunStatus


class Shape(BaseModel):
    """A JSON object with no other keys than those declared."""

    model_config = ConfigDict(extra="forbid")


class Fault(Shape):
    """One thing wrong with a workflow."""

    message: str
    path: list[str | int]
    file: str | None
    line: int | None


class Error(Shape):
    """Why a request was not carried out."""

    ok: bool
    error: str
    faults: list[Fault]


class Action(Shape):
    """Something that a user did to a run."""

    action: str
    user: str
    time: datetime
    task: str | None
    note: str | None


class Run(Shape):
    """How a run stands."""

    run: str
    name: str
    status: RunStatus
    mode: Mode
    user: str
    started: datetime
    finished: datetime | None
    tasks: int
    done: int
    key: str | None
    params: dict[str, str]
    duration: float | None
    expired: bool
    actions: list[Action]


class Submitted(Shape):
    """The run that a submission made or named."""

    run: str
    new: bool = Field(description="False if the key had named this run already.")
    superseded: list[str] = Field(default=[], description="With `supersede`, the runs cancelled.")


class Answer(Shape):
    """An approval or a rejection."""

    task: str | None = Field(default=None, description="It may be left out if only one waits.")
    note: str | None = None


class Approval(Answer):
    """An approval, with what its approver chose."""

    params: dict[str, Any] = Field(default={}, description="Those left out have their defaults.")


class Answered(Shape):
    """What became of it."""

    task: str
    has_taken_effect: bool = Field(description="If not, it does when a coordinator next acts.")


class Cancel(Shape):
    """How to cancel."""

    force: bool = Field(default=False, description="Stop the cleanups too.")


class Retry(Shape):
    """What to run again, besides what did not succeed."""

    start_from: list[str] = Field(default=[], description="Tasks to redo although they succeeded.")
    keep: bool = Field(
        default=False, description="Trust earlier successes although a cleanup has run."
    )
    concurrency: int | None = Field(default=None, ge=1, lt=2**31)
    no_cache: bool = Field(default=False, description="Run cached tasks anyway.")
    dry_run: bool = Field(default=False, description="Only say what would run again.")


class RetryPreview(Shape):
    """What a retry would run again."""

    tasks: int
    first: list[str]
