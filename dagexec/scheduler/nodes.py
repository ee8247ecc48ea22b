"""One task of one run: what it is, and how far it has got."""

from collections.abc import Sequence

from msgspec import Struct

from dagexec.model.events import Answered, Outcome, Progress, TaskError
from dagexec.model.refs import Ref
from dagexec.model.specs import SubWorkflow, Task
from dagexec.scheduler.phases import FINAL, SETTLED_CODES, Phase, TaskStatus, status_of

_WITHOUT_WORK = ("unable", "skipped")


class Claim(Struct, array_like=True, eq=False, gc=False):
    """Who took an attempt, and when. The attempts of a batch share one."""

    lane: str
    worker: str
    label: str
    at: float
    code: str = ""
    """The fingerprint of the code that it was given."""
    progress: Progress | None = None
    """An attempt that reports progress gets a claim of its own."""
    waits_for: str = ""
    """What holds the attempt up, such as storage that is down."""


class Expansion(Struct, array_like=True, gc=False):
    """The members of a task: its items, the tasks that it spawned, or those of its sub-workflow."""

    first: int
    size: int
    unsettled: int
    failed: int = 0
    """Members whose failure counts against their parent."""
    active: int = 0
    """Items that count towards the fan-out's concurrency."""
    first_held: int | None = None
    """No item before this one is held; None if none is."""
    paired: list[int] = []
    """The first item of each fan-out whose items are paired with these."""
    started: float | None = None
    finished: float | None = None
    """The span of the settled members' last attempts."""
    leading_settled: int = 0
    """With `serial`, how many items at the start have settled."""
    is_closed: bool = False
    """A retry kept these members, but their sub-workflow may not go on."""

    @property
    def members(self) -> range:
        return range(self.first, self.first + self.size)

    def batch_end(self, serial: int) -> int:
        """Return the index before which items may start, when they go so many at a time."""
        return self.first + min(self.size, (self.leading_settled // serial + 1) * serial)

    def count_leading_settled(self, phases: bytearray) -> None:
        """Bring `leading_settled` up to date."""
        while (
            self.leading_settled < self.size
            and phases[self.first + self.leading_settled] in SETTLED_CODES
        ):
            self.leading_settled += 1

    def include_times_of(self, member: "Node") -> None:
        """Widen `started` and `finished` to cover a member that has settled."""
        own = member.outcome if member.claim else None
        if own and own.ending in _WITHOUT_WORK and not member.has_begun:
            return
        for span in (own, member.expansion):
            if span and span.started is not None and span.finished is not None:
                if self.started is None or span.started < self.started:
                    self.started = span.started
                if self.finished is None or span.finished > self.finished:
                    self.finished = span.finished


class AttemptHistory(Struct, array_like=True, gc=False):
    """What a task went through before its current attempt."""

    earlier: list[tuple[Outcome, Claim | None]]
    saved: int = 0
    """How many of the earlier attempts are stored already."""
    failures: int = 0
    losses: int = 0
    retry_at: float = 0.0
    """When its delay ends, its approval or sub-workflow times out, or its turn at a rate comes."""
    runs_alone: bool = False
    """It was in a batch that was lost, so it must run alone to be blamed or cleared."""
    is_barred: bool = False
    """It must not run twice, and the retry was asked for before its loss was reported."""
    waits: int = 0
    """How many attempts found it not ready."""
    since: float = 0.0
    """When it began to poll, or to wait for approval."""
    answer: Answered | None = None
    per_slot: int | None = None
    """It was lost in a shared slot, and may now share one with only so many."""
    has_waited: bool = False
    """Its `delay` has passed."""
    is_overdue: bool = False
    """It is a sub-workflow whose `timeout` has passed."""

    @property
    def was_tried(self) -> bool:
        """Whether an attempt has failed, been lost or waited since the run was last retried."""
        return bool(self.failures or self.losses or self.runs_alone or self.per_slot or self.waits)


class TaskDefinition(Struct, gc=False):
    """What is fixed when a task is added to its run."""

    index: int
    task: Task
    parents: Sequence[int]
    """Its prerequisites. For an item, that is the item it is paired with, if any."""
    children: Sequence[int]
    """The siblings that need it, in ascending order."""
    wave: int
    member_of: int | None = None
    """The fan-out that it is an item of, the task that spawned it, or its sub-workflow."""
    is_item: bool = False
    item: Ref = None
    cleanup: bool = False
    """It still runs after a halt."""
    conditional: bool = False
    """It is for when something goes wrong, so skipping it is no loss."""
    is_spared: bool = False
    """An item of a rollback whose counterpart never began."""
    feeds: bool = False
    """A fan-out is made from its value."""
    seconds_after: float = 0.0
    """How long its slowest line of descendants took in earlier runs."""
    subtree: int = 0
    """In a large stored graph, the range of depth-first numbers of some of its descendants.

    It shows at once that a task is an ancestor, however many lie between the two.
    """
    step: int = 0
    """How far along its item it is. Later steps go first, so that items finish one by one."""


class Node(TaskDefinition, gc=False):
    """A task's definition, followed by its record: all that changes as the run goes."""

    waiting: int = 0
    """Prerequisites that have not settled; for a member, one more until it is released."""
    phase: Phase = "waiting"
    attempts: int = 0
    outcome: Outcome | None = None
    claim: Claim | None = None
    blocked_by: str | None = None
    """The failed ancestor that keeps it, and its ordinary dependants, from running."""
    upstream_failed: bool = False
    """An ancestor failed, was stopped while running, or was cut off by the run's timeout."""
    follows: int | None = None
    """The fan-out whose items its own are paired with, and may start before all have ended."""
    is_active: bool = False
    """It counts towards its fan-out's concurrency."""
    has_lock_request: bool = False
    fence: int | None = None
    expansion: Expansion | None = None
    expansion_error: TaskError | None = None
    history: AttemptHistory | None = None
    wave_settled_by: str | None = None
    """On the first task of a wave: `chord` or `coordinator`."""
    skipped_by: str | None = None
    """The ancestor that was left out, so that this one will be."""
    skip_reason: str | None = None
    """Why it was left out: by its `only_if`, by `Skip`, or after another that was."""
    offered_at: float = 0.0
    """For metrics only, and not stored."""

    @property
    def settled(self) -> bool:
        return self.phase in FINAL

    @property
    def status(self) -> TaskStatus:
        return status_of(self.phase)

    @property
    def past(self) -> AttemptHistory:
        """Its history, which is made if it has none."""
        if self.history is None:
            self.history = AttemptHistory([])
        return self.history

    @property
    def due_at(self) -> float:
        """When its timer goes off, if it is in a phase that has one; 0 if it never had one."""
        return self.history.retry_at if self.history else 0.0

    @property
    def sub_workflow(self) -> SubWorkflow | None:
        """The graph that is its body. A fan-out has none; its items have."""
        return self.task.spec.workflow if self.task.for_each is None else None

    @property
    def is_cached(self) -> bool:
        """Whether it succeeded by reusing an earlier success."""
        return self.phase == "succeeded" and self.outcome is not None and self.outcome.cached

    @property
    def was_not_needed(self) -> bool:
        """Whether it is for when something goes wrong, and was skipped."""
        return self.phase == "skipped" and self.conditional

    @property
    def is_complete(self) -> bool:
        """Whether it has settled with nothing left to do."""
        return self.phase == "succeeded" or self.skip_reason is not None or self.was_not_needed

    @property
    def has_begun(self) -> bool:
        """Whether it, or any settled member, has ended an attempt that may have done work."""
        if self.outcome is None or self.claim is None:
            return self.expansion is not None and self.expansion.started is not None
        return self.outcome.ending not in _WITHOUT_WORK or bool(
            self.history and self.history.was_tried
        )

    @property
    def error(self) -> TaskError | None:
        return self.expansion_error or (self.outcome.error if self.outcome else None)

    @property
    def named_needs(self) -> Sequence[int]:
        """The prerequisites that its `needs` names, or all of them if it names none."""
        return self.parents[: self.task.spec.named_needs]
