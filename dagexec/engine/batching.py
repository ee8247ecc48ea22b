"""How many assignments a lane takes at once."""

from dagexec.model.events import Outcome
from dagexec.scheduler.assignments import ALONE, COMMAND, LOCKED, Assignment

_QUICK_FUNCTION, _QUICK_COMMAND = 0.001, 0.004
"""Seconds. Starting a shell alone takes about a millisecond."""
_QUICK_TASKS_IN_A_BATCH = 4
_LARGEST_BATCH = 512
_MOST_KINDS = 64


def batch_seconds(assignments: list[Assignment]) -> float:
    """How long a batch is meant to take."""
    return _QUICK_TASKS_IN_A_BATCH * _quick_seconds(assignments)


def _quick_seconds(assignments: list[Assignment]) -> float:
    return _QUICK_COMMAND if assignments[0].kind == COMMAND else _QUICK_FUNCTION


class BatchSizer:
    """Batches only what it has seen to be quick in this run, and grows gradually."""

    def __init__(self, *, only_commands: bool = False) -> None:
        self._only_commands = only_commands
        self.most = 1
        self.quick_kinds: set[bytes] = set()

    def share(self, ready: int, free_slots: int) -> int:
        """Return how many of the ready tasks to take, if they are quick. `exchange.lua` agrees."""
        return min(self.most, max(-(-ready // free_slots), self.least))

    @property
    def least(self) -> int:
        """So few tasks are done sooner by this lane than by waking another for them."""
        return self.most // 4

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
        if each < (quick := _quick_seconds(assignments)):
            if len(self.quick_kinds) < _MOST_KINDS:
                self.quick_kinds |= kinds
            fitting = int(_QUICK_TASKS_IN_A_BATCH * quick / max(each, 1e-6))
            self.most = min(_LARGEST_BATCH, fitting, self.most * 4)
        else:
            self.quick_kinds -= kinds
            self.most = 1
