"""Keeping ready tasks in line for their rates, so that only a few are offered at a time.

The rate itself is enforced where tasks are claimed; see `rates.py`.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from dagexec.scheduler.commands import rates_of, sub_queue_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.scopes import lacks_locks_around
from dagexec.scheduler.state import RunState

_SECONDS_OFFERED = 0.25
"""A run offers as many tasks as their rate allows in this time, so that runs share it evenly."""


class _Line(NamedTuple):
    queue: str
    pools: tuple[str, ...]
    room: int
    """How many of its tasks may be admitted at once."""


class RateLines:
    """A task is admitted from when it is offered until it starts, even if a claim turns it away.

    All of this follows from the tasks' records, so none of it is stored.
    """

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._admitted: dict[int, _Line] = {}
        self._taken: Counter[_Line] = Counter()
        self._waiting: dict[_Line, list[tuple[int, int, int]]] = defaultdict(list)
        self.to_check: dict[_Line, None] = {}
        """The lines whose first task may have room."""
        for node in state.having("offered", "throttled") if state.has_rates else ():
            if line := self._line_of(node):
                (self._admit if node.phase == "offered" or node.due_at else self._join)(node, line)

    def admits(self, node: Node) -> bool:
        """Return whether a task may be offered now. If not, it is put in line."""
        if node.index in self._admitted or (line := self._line_of(node)) is None:
            return True
        self._state.has_rates = True
        if node.history:
            node.history.retry_at = 0.0  # Or it would be read back as turned away.
        self._join(node, line)
        return False

    def leave(self, node: Node) -> None:
        """Note that a task has started, or is no longer ready."""
        if (line := self._admitted.pop(node.index, None)) is not None:
            self._taken[line] -= 1
            self.to_check[line] = None

    def take_admitted(self) -> Iterator[Node]:
        """Yield the tasks in line for which there is room, best first."""
        while self.to_check:
            line, _ = self.to_check.popitem()
            waiting = self._waiting[line]
            while waiting and self._taken[line] < line.room:
                node = self._state.nodes[heapq.heappop(waiting)[-1]]
                if node.phase == "throttled" and node.index not in self._admitted:
                    self._admit(node, line)
                    yield node

    def _line_of(self, node: Node) -> _Line | None:
        """Return the line in which a task waits for its rates, if any.

        A task whose sub-workflow lacks its locks has none: their holder may be next in line.
        """
        if not (rates := rates_of(self._state, node)) or lacks_locks_around(self._state, node):
            return None
        room = ceil(_SECONDS_OFFERED / max(rate.interval for rate in rates))
        return _Line(sub_queue_of(self._state, node), tuple(rate.pool for rate in rates), room)

    def _join(self, node: Node, line: _Line) -> None:
        heapq.heappush(self._waiting[line], (-node.task.spec.priority, -node.step, node.index))
        self.to_check[line] = None

    def _admit(self, node: Node, line: _Line) -> None:
        self._admitted[node.index] = line
        self._taken[line] += 1
