"""How much of a large run one request may read. The next request goes on from there."""

import time

from dagexec.records.pages import PAGE

LEAST_TASKS = 16 * PAGE
SECONDS = 0.04


class ReadBudget:
    """A few pages of tasks however long they take, and then as many as there is time for."""

    def __init__(self) -> None:
        self._tasks, self._deadline = LEAST_TASKS, time.monotonic() + SECONDS

    def take(self, tasks: int = PAGE) -> bool:
        """Count some more tasks, and return whether they may be read."""
        self._tasks -= tasks
        return self._tasks >= 0 or time.monotonic() < self._deadline
