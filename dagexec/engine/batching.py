"""How many assignments a lane takes at once."""

from dagexec.model.events import Outcome
from dagexec.scheduler.assignments import ALONE, COMMAND, LOCKED, Assignment

RECALL_SECONDS = 0.05
"""If a batch takes longer, its unstarted tasks go back."""
_QUICK_SECONDS, _BATCH_SECONDS = 0.004, 0.02
_WAKING_SECONDS = 0.001
_LARGEST_BATCH = 512
_MOST_KINDS = 64


class BatchSizer:
    """Batches only what it has seen to be quick in this run, and grows gradually."""

    def __init__(self, *, only_commands: bool = False) -> None:
        self._only_commands = only_commands
        self.most = 1
        self.least = 0
        """So few tasks are done sooner by this lane than by waking another for them."""
        self.quick_kinds: set[bytes] = set()

    def share(self, ready: int, free_slots: int) -> int:
        """Return how many of the ready tasks to take, if they are quick. `exchange.lua` agrees."""
        return min(self.most, max(-(-ready // free_slots), self.least))

    def would_take(self, assignments: list[Assignment]) -> bool:
        """Whether this lane would be through some tasks before the coordinator had shared them."""
        if len(assignments) == 1:
            return True
        kinds = {assignment.kind for assignment in assignments}
        return len(assignments) <= 2 * self.least and kinds <= self.quick_kinds

    def learn(self, assignments: list[Assignment], outcomes: list[Outcome]) -> None:
        """Adjust the size of batches to how long the last one took."""
        first, count = assignments[0], len(assignments)
        kind = first.kind
        if kind in (ALONE, LOCKED) or (self._only_commands and kind != COMMAND):
            return
        if first.per_slot > 1:
            return
        kinds = {assignment.kind for assignment in assignments} if count > 1 else {kind}
        is_whole = len(outcomes) == count and outcomes[0].ending != "unable"
        each = (outcomes[-1].finished - outcomes[0].started) / count if is_whole else 1.0
        if each < _QUICK_SECONDS:
            if len(self.quick_kinds) < _MOST_KINDS:
                self.quick_kinds |= kinds
            each = max(each, 1e-6)
            self.most = min(_LARGEST_BATCH, int(_BATCH_SECONDS / each), self.most * 4)
            self.least = min(self.most // 4, int(_WAKING_SECONDS / each))
        else:
            self.quick_kinds -= kinds
            self.most, self.least = 1, 0
