"""The part of a run's state that belongs to no one task."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from dagexec.model.events import Halt, Reopened
from dagexec.scheduler.phases import FINAL

RunEnding: TypeAlias = Literal["succeeded", "failed", "cancelled", "timed_out"]


@dataclass(eq=False)
class Checkpoint:
    """All of a run's state but its tasks. It is stored by position, so new fields go last."""

    declared: int = 0
    """How many tasks the graph itself has."""
    size: int = 0
    """How many tasks were ever added, dropped ones included."""
    total: int = 0
    unsettled: int = 0
    wave_count: int = 0
    has_bracketed_ids: bool = False
    """Some id ends as an item's does, so a new item's id may be taken."""
    concurrency: int | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FINAL, 0))
    wave: int = 0
    """The wave that has been released; in eager mode, the last."""
    left_in_wave: int | None = None
    wave_used_lanes: bool = False
    gathering_since: float | None = None
    """When the wave's last task settled, while its chord is awaited."""
    released: bool = False
    """The run has been granted its own locks, if it has any, so tasks may start."""
    fence: int | None = None
    lacks_locks: bool = False
    """The run has lost its own locks. Until it has them again its tasks ask for nothing: they
    would carry a stale fence, or take what the new holder's tasks need."""
    withdrawing: bool = False
    """Offers are being taken back, so new ones wait to be made again with the rest."""
    lock_requests: int = 0
    first_backlogged: int | None = None
    """No task before this one is backlogged; None if none is."""
    offers_made: int = 0
    losses: int = 0
    """How many attempts were lost."""
    deadline: float | None = None
    halt: Halt | None = None
    halt_cause: str | None = None
    forced: bool = False
    """The halt applies to cleanups too."""
    any_started: bool = False
    is_doomed: bool = False
    """A task has failed in a way that fails the run."""
    pending_retry: Reopened | None = None
    """A retry of the run that begins once its running tasks have ended."""
    retries: int = 0
    """How often the run was retried."""
    begun: float = 0.0
    finished: float | None = None
    ending: RunEnding | None = None
    only_alerts_started: bool = False
    """It timed out before any task had started."""
    versions: dict[str, str] = field(default_factory=dict)
    """The first few versions of the code that ran since the last retry, and a worker of each."""
    cached: int = 0
    """How many tasks succeeded from the cache."""
    no_cache: bool = False
    """Cached tasks run anyway: the user asked, or a retry has work to redo."""
    traceparent: str = ""
    """The span that was active where the run was started, if any."""
    retried_at: float = 0.0
    """In a run that is traced, when its latest retry began."""
    has_sub_workflows: bool = False
    has_rates: bool = False
    """Whether any task has reached that point. Until then, nothing need look for them."""
    lock_holders: int = 0
    """How many sub-workflows have lock requests, which `lock_requests` leaves out."""
    async_calls: tuple[str, ...] = ()
    """The first few functions that were seen to be async, while each had a slot to itself."""
    has_deadlines: bool = False
    """Whether any sub-workflow with a `timeout` has begun."""
