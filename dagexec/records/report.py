"""What a slot has to record about its attempts."""

import time
from typing import Self

from msgspec import Struct

from dagexec.model.events import Ending, Outcome, Progress, Reported, TaskError
from dagexec.model.refs import ValueBuffer, is_in_storage, new_key
from dagexec.model.specs import Task
from dagexec.records.codec import LogChunk, pack
from dagexec.scheduler.assignments import Assignment

_INLINE_VALUE_BYTES = 256
_SHORT_MESSAGE = 200
_COPIES_OF_AN_ERROR = 3
"""It is stored in the journal, in its task's record, and in a later record's history."""


class Report(Struct, gc=False):
    """Outcomes, with the values and logs that must be stored no later than they are."""

    outcomes: list[Outcome] = []
    returned: list[int] = []
    """Tasks that the slot claimed and did not start."""
    values: dict[str, bytes] = {}
    """Those too large to be part of a task's record, by key."""
    logs: list[LogChunk] = []
    may_halt: bool = False
    """One of the outcomes may halt the run, so nothing starts until the scheduler has heard."""
    progress: tuple[int, Progress | str] | None = None
    """Of the task that is still running."""
    shared_progress: list[tuple[int, Progress | str]] | None = None
    bystanders: list[int] | None = None
    is_async: bool = False
    """As in `Reported`."""

    @classmethod
    def refusing(cls, assignments: list[Assignment], error: TaskError, ending: Ending) -> Self:
        """Return the report that the first assignment could not start, and the rest go back."""
        first, now = assignments[0], time.time()
        outcome = Outcome(first.task, first.attempt, now, now, error=error, ending=ending)
        return cls([outcome], [each.task for each in assignments[1:]], may_halt=first.may_halt)

    def add(self, outcome: Outcome, assignment: Assignment) -> None:
        """Add an attempt's outcome. What is large is moved out of it, to be stored by key."""
        if outcome.objects:
            if outcome.error is None or outcome.value is not None:
                self.values |= {key: it for key, it in (outcome.carried or {}).items() if it}
            else:
                outcome.objects = None
            outcome.carried = None
        if outcome.error is not None:
            self.may_halt |= assignment.may_halt
        if type(outcome.value) is bytes and len(outcome.value) > _INLINE_VALUE_BYTES:
            key = new_key(outcome.value)
            self.values[key], outcome.value = outcome.value, key
        if outcome.spawned:
            self._move_literals(outcome.spawned)
        self.outcomes.append(outcome)

    def as_event(self, lane: str) -> Reported | None:
        """Return what the scheduler must hear of this, if anything."""
        outcomes, returned, progress = self.outcomes, self.returned or None, self.progress
        if outcomes or returned or progress or self.shared_progress:
            shared = self.shared_progress, self.bystanders
            return Reported(lane, outcomes, returned, progress, *shared, self.is_async)
        return None

    def bytes_besides_values(self) -> int:
        """Return what its errors and spawned tasks count against its run's size limit."""
        bulky = [outcome for outcome in self.outcomes if outcome.error or outcome.spawned]
        return _COPIES_OF_AN_ERROR * len(pack(bulky)) if bulky else 0

    def shrink(self, reason: str) -> None:
        """Drop all that takes room. A task that has a large value or spawned others fails."""
        for outcome in self.outcomes:
            keys = [outcome.value] if type(outcome.value) is str else []
            if outcome.spawned or not all(map(is_in_storage, keys + (outcome.objects or []))):
                outcome.value = outcome.spawned = outcome.objects = None
                if outcome.error is None:
                    outcome.error, outcome.ending = TaskError("value", reason), "final"
                    self.may_halt = True
                    continue
            if error := outcome.error:
                outcome.error = TaskError(error.kind, error.message[:_SHORT_MESSAGE], error.type)
        self.values = {}

    def _move_literals(self, spawned: list[Task]) -> None:
        values = ValueBuffer()
        for task in spawned:
            task.args = task.args and {name: values.shorten(it) for name, it in task.args.items()}
        self.values |= values.take()
