"""A user's request to retry a run, and when it is refused."""

from collections.abc import Collection
from shlex import quote

from msgspec import Struct

from dagexec.errors import NotAllowed, UsageError
from dagexec.model.events import Reopened
from dagexec.records.objects import tasks_with_missing_objects
from dagexec.scheduler.reopening import reopen, reused_approvals, unexplained_cleanups
from dagexec.scheduler.state import RunState

_PREVIEWED = 20


class RetryPreview(Struct, frozen=True):
    """How many tasks a retry would run again, and the first few of them."""

    tasks: int
    first: list[str]


class RetryRequest(Struct, frozen=True):
    """What to run again, besides what did not succeed or was undone."""

    start_from: str | Collection[str] = ()
    keep: bool = False
    concurrency: int | None = None
    no_cache: bool = False
    may_approve: bool = True
    """If not, no approved work is repeated unless its approval is asked for again."""

    def plan(self, state: RunState) -> Reopened:
        """Return the event that begins the retry. Raises `UsageError` if it is not safe."""
        names = [self.start_from] if isinstance(self.start_from, str) else list(self.start_from)
        starts = [state.find(name) for name in names]
        if self.concurrency is not None and self.concurrency < 1:
            raise UsageError("concurrency must be at least 1")
        cleanups = unexplained_cleanups(state, starts)  # It loads every task, so damage shows now.
        if cleanups and not self.keep and (state.counts["failed"] or state.halt):
            raise UsageError(
                f"the cleanup {', '.join(cleanups[:5])} has run, and may have undone earlier tasks;"
                " give --from for each task before it that must be redone, or --keep to trust them."
                " A cleanup that lists what it reverses under 'undoes' needs neither"
            )
        if not self.may_approve and (approvals := reused_approvals(state, starts)):
            again = " ".join(f"--from {quote(it)}" for it in approvals[:5])
            raise NotAllowed(
                f"this would repeat work that was approved once; to ask again, add {again}"
                + (f", and so on for {len(approvals) - 5:,} more" if approvals[5:] else "")
            )
        start_from = [node.task.id for node in starts]
        missing = tasks_with_missing_objects(state)
        return Reopened(start_from, self.concurrency, state.ending is None, self.no_cache, missing)

    def is_needless(self, state: RunState) -> bool:
        """Return whether there is nothing to redo, not even an allowed failure."""
        is_flawless = state.ending == "succeeded" and not state.counts["failed"]
        return is_flawless and not self.start_from and not tasks_with_missing_objects(state)

    def preview(self, state: RunState) -> RetryPreview:
        """Say what would run again. The state is used up."""
        if self.is_needless(state):
            return RetryPreview(0, [])
        event = self.plan(state)
        if not state.unsettled:
            reopen(state, event)
        again = [node.task.id for node in state.in_order() if not node.settled]
        return RetryPreview(len(again), again[:_PREVIEWED])
