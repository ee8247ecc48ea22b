"""When each task that waits for a time is due."""

import heapq
from collections.abc import Iterator

from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState


class TaskTimers:
    """At most one timer for each task. Its time is in the task's record too, and is read back."""

    def __init__(self, state: RunState) -> None:
        self._heap: list[tuple[float, int]] = []
        self._due: dict[int, float] = {}
        for node in state.having("delayed", "throttled", "awaiting") if state.begun else ():
            if node.due_at:
                self.set(node, node.due_at)
        for node in state.having("expanded") if state.has_deadlines else ():
            if node.sub_workflow and node.task.spec.timeout and not node.past.is_overdue:
                self.set(node, node.due_at)

    @property
    def next_due(self) -> float | None:
        """The earliest time, which may be that of a timer that has since been cancelled."""
        return self._heap[0][0] if self._heap else None

    def set(self, node: Node, at: float) -> None:
        self._due[node.index] = node.past.retry_at = at
        heapq.heappush(self._heap, (at, node.index))

    def cancel(self, task: int) -> None:
        if self._due.pop(task, None) is not None and not self._due:
            self._heap.clear()

    def pop_due(self, now: float) -> Iterator[int]:
        """Remove and yield the tasks whose time has come, earliest first."""
        while self._heap and self._heap[0][0] <= now:
            at, task = heapq.heappop(self._heap)
            if self._due.get(task) == at:
                del self._due[task]
                yield task
