"""What can happen to a run. On a fleet, events wait in its journal until they are acted on.

Events are stored as arrays tagged with their class's name, so a field may be added at the end, but
nothing may be renamed, moved or removed.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

from dagexec.model.refs import Ref
from dagexec.model.specs import Task

ErrorKind: TypeAlias = Literal["exception", "exit", "timeout", "worker_lost", "value", "refused"]
Halt: TypeAlias = Literal["fail_fast", "cancelled", "timed_out"]
Ending: TypeAlias = Literal["done", "final", "stopped", "lost", "unable", "skipped", "later"]
Progress: TypeAlias = tuple[int | float, int | float | None]
"""How much of its work an attempt has done, and of how much if it knows."""

WHOLE_RUN = -1
"""Stands for the run where a task's index is expected."""


class TaskError(Struct, frozen=True, array_like=True, gc=False):
    """Why an attempt failed."""

    kind: ErrorKind
    message: str
    type: str | None = None
    """The exception's class name."""
    traceback: str | None = None
    output: str = ""
    """The last of what the attempt printed."""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.type, self.message) if part)


class CacheEntry(Struct, frozen=True, array_like=True, gc=False):
    """Something to keep in the cache for `ttl` seconds."""

    key: bytes
    data: bytes
    ttl: float


class Outcome(Struct, array_like=True, omit_defaults=True, gc=False):
    """How one attempt ended. Times are by the store's clock."""

    task: int
    attempt: int
    started: float
    finished: float
    value: Ref = None
    error: TaskError | None = None
    ending: Ending = "done"
    """`done`: a success, or with an `error` a failure that may be retried. `final`: a failure not
    to retry. `stopped`: it was told to stop. `lost`: its process died. `unable`: this worker cannot
    run it, though another may. `skipped`: it raised `Skip`. `later`: it polls and is not ready, or
    raised `RetryAfter`. The last two have no error."""
    spawned: list[Task] | None = None
    cached: bool = False
    """Its value is that of an earlier success, and nothing ran."""
    cache_entries: list[CacheEntry] | None = None
    """What to keep if this success stands. Its slot takes them out before it reports."""
    objects: list[str] | None = None
    """The keys of the objects that its value is, or refers to."""
    carried: dict[str, bytes] | None = None
    """With no storage, those objects' bytes, until its slot's report takes them."""
    note: str | None = None
    """Why it skipped itself, or what showed that it is not ready."""
    delay: float | None = None
    """The seconds that it asked to wait, with `RetryAfter`."""

    @property
    def status(self) -> Literal["succeeded", "failed", "cancelled", "skipped", "pending"]:
        """How the attempt is shown. A try that was not ready is `pending`."""
        match self.ending:
            case "stopped":
                return "cancelled"
            case "later":
                return "pending"
            case "skipped":
                return "skipped"
        return "failed" if self.error else "succeeded"

    def take_cache_entries(self) -> list[CacheEntry]:
        """Remove its entries, and return them if it is still a success."""
        entries, self.cache_entries = self.cache_entries, None
        stands = self.error is None and self.ending == "done"
        self.cached &= stands
        return entries if entries and stands else []


class _Event(Struct, array_like=True, omit_defaults=True, tag=str.lower, gc=False):
    pass


class Begun(_Event):
    """The run was created."""


class Claimed(_Event):
    """A lane took offered tasks, to run one after the other, or beside those that it has."""

    lane: str
    worker: str
    tasks: list[int]
    label: str = ""
    code: str = ""


class Reported(_Event):
    """A lane ended attempts, or gave back tasks that it had not started."""

    lane: str
    outcomes: list[Outcome]
    returned: list[int] | None = None
    progress: tuple[int, Progress | str] | None = None
    """Of the task that it is running. Text says what that waits for, and is empty once over."""
    shared_progress: list[tuple[int, Progress | str]] | None = None
    """The same, of tasks that share its slot."""
    bystanders: list[int] | None = None
    """Tasks whose attempts were lost only because another in their slot would not stop."""
    is_async: bool = False
    """Its one outcome is that of an async function, which had the slot to itself."""


class Chained(_Event):
    """A lane ended its tasks, and in the same moment claimed the next step of their chain."""

    report: Reported
    claim: Claimed


class Lost(_Event):
    """A lane's lease was revoked. Nothing more from it will be accepted."""

    lane: str


class Tick(_Event):
    """Time reached `Scheduler.next_due`."""


class Gathered(_Event):
    """A group of lanes ended. That settles the wave, if all of its tasks have."""

    by: Literal["chord", "coordinator"]


class StopRequested(_Event):
    """A user, an `on_error` handler or a stall asked to halt the run."""

    halt: Halt
    force: bool = False
    """Stop the cleanups too."""
    cause: str | None = None


class Withdrawn(_Event):
    """Every unclaimed offer and task's lock request was taken back, as the scheduler asked."""


class Granted(_Event):
    """A request's locks and pools are now held."""

    task: int
    fence: int


class Lapsed(_Event):
    """A granted lock request went unclaimed for too long. It is still in line."""

    task: int


class Deadlocked(_Event):
    """A task's lock request could never be granted, and was dropped."""

    task: int
    cycle: str


class Throttled(_Event):
    """Offers were taken back as they were claimed, since their rates allow no start yet."""

    tasks: list[int]
    until: list[float]


class Answered(_Event):
    """A user approved or rejected a task. It counts only if that attempt is still waiting."""

    task: int
    attempt: int
    approves: bool
    user: str
    note: str | None = None
    params: bytes = b""
    """The JSON of what the user chose, checked; if empty, the defaults."""


class Restarted(_Event):
    """The run was taken up with none of its lanes, offers or tasks' lock requests left."""


class Reopened(_Event):
    """A user asked to run again what did not succeed."""

    start_from: list[str]
    concurrency: int | None = None
    resumes: bool = False
    """The run had not ended, so its user has been told of no loss."""
    no_cache: bool = False
    missing: list[str] = []
    """Tasks to redo since their values are missing from storage."""


Event: TypeAlias = (
    Begun
    | Claimed
    | Reported
    | Chained
    | Lost
    | Tick
    | Gathered
    | StopRequested
    | Withdrawn
    | Granted
    | Lapsed
    | Deadlocked
    | Throttled
    | Answered
    | Restarted
    | Reopened
)
