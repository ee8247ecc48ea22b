"""The line of dependent tasks whose latest attempts took longest in total.

An item of a paired fan-out depends on its own counterpart, not on the whole of its source. So a
task with members is two steps: its own work, which they follow, and its end, which follows them.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from dagexec.records.pages import PAGE
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState
from dagexec.server.read_budget import ReadBudget
from dagexec.server.tasks import own_times
from dagexec.service.listing import chosen

_LISTED_STEPS = 100
_STEPS_LIKE_A_PAGE = 4 * PAGE
_UNKNOWN = -1.0


class CriticalPath:
    """Worked out over several requests if the run is large, so the run must not change."""

    def __init__(self, state: RunState, now: float) -> None:
        self._state, self._now = state, now
        self._work = self._search()
        self.seconds: dict[int, float] | None = None
        """The time of each task on the path, in order; None until it is known."""

    def advance(self, allowed: ReadBudget | None) -> None:
        """Go on as far as is allowed."""
        while self.seconds is None and (allowed is None or allowed.take()):
            next(self._work, None)

    def report(self, id_of: Callable[[int], str]) -> dict[str, Any] | None:
        """Describe the path, if it is known."""
        if self.seconds is None:
            return None
        first = islice(self.seconds.items(), _LISTED_STEPS)
        return {
            "length": len(self.seconds),
            "seconds": sum(self.seconds.values()),
            "tasks": [{"task": id_of(task), "seconds": seconds} for task, seconds in first],
        }

    def _search(self) -> Iterator[None]:
        """Find the path, yielding after about a page's worth of work.

        Step `task` is a task's own work, and step `size + task` is its end.
        """
        size = self._state.size
        own, ran = array("d", bytes(16 * size)), bytearray(2 * size)
        needs: list[Sequence[int]] = [()] * (2 * size)
        is_owner = bytearray(size)
        for start in range(0, size, PAGE):
            for node in map(self._state.nodes.__getitem__, range(start, min(size, start + PAGE))):
                index = node.index
                started, finished = own_times(node)
                if started is not None and node.phase != "dropped":
                    own[index], ran[index] = max(0.0, (finished or self._now) - started), 1
                if node.expansion and node.expansion.members.stop <= size:
                    is_owner[index] = 1
                    source = () if node.follows is None else (node.follows,)
                    needs[size + index] = [~index, *node.expansion.members, *source]
                needs[index] = _needs(node)
            yield
        total, previous = array("d", [_UNKNOWN]) * (2 * size), array("q", [-1]) * (2 * size)
        ends = [size + task for task in chosen(is_owner)]
        stack, steps = [*ends, *reversed(range(size))], 0
        while stack:
            step = stack.pop()
            if total[step] == _UNKNOWN:
                before = [~it if it < 0 else it + size * is_owner[it] for it in needs[step]]
                if unknown := [it for it in before if total[it] == _UNKNOWN]:
                    stack += step, *unknown
                elif before:
                    previous[step] = longest = max(before, key=total.__getitem__)
                    total[step] = total[longest] + own[step]
                else:
                    total[step] = own[step]
            if not (steps := (steps + 1) % _STEPS_LIKE_A_PAGE):
                yield
        path, step = [], total.index(max(total)) if size else -1
        while step >= 0:
            path.append(step)
            step = previous[step]
        self.seconds = {step: own[step] for step in reversed(path) if ran[step]}


def _needs(node: Node) -> Sequence[int]:
    """Return what a task's own work follows: tasks' ends, and as `~task` only their own work."""
    needs = node.parents
    if node.follows is not None:
        needs = [~it if it == node.follows else it for it in needs]
    return needs if node.member_of is None else (*needs, ~node.member_of)
