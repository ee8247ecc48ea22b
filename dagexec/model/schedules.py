"""A workflow's schedule, and what a fleet remembers about it."""

from shlex import quote
from typing import Any, Literal, TypeAlias

from msgspec import Struct

Overlap: TypeAlias = Literal["queue", "skip", "allow"]
CatchUp: TypeAlias = Literal["latest", "all", "none"]
MissedReason: TypeAlias = Literal["overlap", "outage", "paused", "changed", "error"]

LATE_SECONDS = 60
"""A time that has not been acted on for this long fell in an outage."""

_REASONS: dict[MissedReason, str] = {
    "overlap": "an earlier run had not ended",
    "outage": "no coordinator could start it in time",
    "paused": "the workflow was paused",
    "changed": "the schedule was changed before it could start",
    "error": "it could not be started",
}


class Schedule(Struct, frozen=True, forbid_unknown_fields=True):
    """When a registered workflow starts by itself. It has either `cron` or `every`."""

    cron: str | None = None
    every: int | None = None
    """Seconds."""
    timezone: str = "UTC"
    param: str | None = None
    """The param that is given the scheduled time."""
    overlap: Overlap = "queue"
    catch_up: CatchUp = "latest"

    def has_times_of(self, other: "Schedule | None") -> bool:
        """Return whether another schedule is written with the same times."""
        own = self.cron, self.every, self.timezone
        return other is not None and own == (other.cron, other.every, other.timezone)


class MissedTime(Struct, frozen=True):
    """A scheduled time that gave no run."""

    time: int
    reason: MissedReason
    detail: str
    """The reason in words."""

    @classmethod
    def of(cls, time: int, reason: MissedReason, cause: str = "") -> "MissedTime":
        return cls(time, reason, _REASONS[reason] + (f": {cause}" if cause else ""))


class Pause(Struct, frozen=True):
    """Who paused a workflow, and when."""

    user: str
    time: float


class Backfill(Struct, frozen=True):
    """A request for a run at each scheduled time from `first` to `last`, and how far it has got."""

    id: str
    workflow: str
    user: str
    created: float
    schedule: Schedule
    first: int
    last: int
    total: int
    """How many scheduled times that range has."""
    concurrency: int = 1
    params: dict[str, Any] = {}
    status: Literal["running", "finished", "cancelled", "failed"] = "running"
    """`finished` says nothing of its runs' outcomes; `failed` is one that cannot start them."""
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    """Times that another run had succeeded for."""
    running: dict[str, int] = {}
    """The scheduled time of each run that is under way."""
    cursor: int = 0
    """It has started or skipped every time up to this one."""
    problem: str | None = None
    """Why it failed, or what keeps it from starting its next run."""
    redo: bool = False
    """It also runs the times that have succeeded."""
    failures: dict[str, int] = {}
    """The scheduled time of each of its first few runs that failed."""

    @property
    def is_under_way(self) -> bool:
        """Whether it has runs left to start, or any that has not ended."""
        return self.status == "running" or bool(self.running)


class WorkflowState(Struct, frozen=True):
    """All that changes about a registered workflow. Each change replaces it as a whole."""

    cursor: int = 0
    """Every scheduled time up to this one has a run, is missed, or is `waiting`."""
    waiting: int | None = None
    """The time that starts when `run` has ended."""
    run: str | None = None
    """The schedule's latest run."""
    is_catching_up: bool = False
    """With `catch_up: all`, it is still working through the times of an outage."""
    paused: Pause | None = None
    backfills: tuple[Backfill, ...] = ()
    resumed: float = 0.0
    """When its latest pause ended. No time before that starts, however late it is looked at."""


def describe_paused(name: str) -> str:
    """Say why no run of a workflow can start."""
    return f"{name!r} is paused; resume it with: dagexec resume --workflow {quote(name)}"
