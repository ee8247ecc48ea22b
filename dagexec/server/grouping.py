"""The boxes of a run's graph as they stand. `model/outline.py` decides what shares a box."""

from graphlib import TopologicalSorter
from itertools import compress
from typing import Any

from dagexec.model.outline import Outline, outline
from dagexec.records.outlines import outline_of
from dagexec.records.pages import PAGE
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState
from dagexec.server import read_budget
from dagexec.server.read_budget import ReadBudget
from dagexec.server.tasks import overview, times_of
from dagexec.service import listing
from dagexec.service.listing import STATUSES, Mask, both, chosen, with_codes

_NO_BOX = 255
_MOST_TIMED = 4 * PAGE
_BY_URGENCY = ("failed", "running", "pending", "cancelled", "succeeded", "skipped")


class Grouping:
    """Which box each task of a run is in, or each task within one. Members are in their owner's."""

    def __init__(self, state: RunState, owner: Node | None = None) -> None:
        self._state, self._is_whole_run = state, owner is None
        self._outline = outline_of(state) if owner is None else _outline_within(state, owner)
        first, box_of = listing.members_of(owner).start if owner else 0, self._outline.box_of
        self._first, self._box_of = first, bytearray([_NO_BOX]) * first + box_of
        self._unfollowed = bytearray()
        """Chooses the tasks whose members have no box yet."""
        self._tasks = [
            first + at if (at := box_of.find(box)) == box_of.rfind(box) else None
            for box in range(len(self._outline.labels))
        ]
        """The only task of each box, if it has only one."""

    def follow(self, allowed: ReadBudget) -> float:
        """Take in tasks that were added at run time. Returns the share that have a box."""
        state, box_of, unfollowed = self._state, self._box_of, self._unfollowed
        box_of += bytes([_NO_BOX]) * (state.size - len(box_of))
        unfollowed += b"\x01" * (state.size - len(unfollowed))
        owners = listing.with_members(state)
        if self._is_whole_run and len(only := set(compress(self._outline.box_of, owners))) == 1:
            box_of[state.declared :] = bytes(only) * (state.size - state.declared)
            return 1.0
        page, owners = -1, bytearray(both(owners, unfollowed))
        while 1 in (due := both(owners, with_codes(box_of, range(_NO_BOX)))):
            for index in chosen(due):
                if index // PAGE != page and not allowed.take():
                    return 1 - max(1, box_of.count(_NO_BOX)) / len(box_of)
                page, owners[index] = index // PAGE, 0
                members = listing.members_of(state.nodes[index])
                if members.stop <= state.size:  # Or else its page is ahead of the checkpoint.
                    unfollowed[index] = 0
                    box_of[members.start : members.stop] = bytes([box_of[index]]) * len(members)
        return 1.0

    def members(self, box: int) -> Mask:
        """Choose the tasks of a box."""
        return with_codes(self._box_of, [box] if 0 <= box < _NO_BOX else [])

    def report(self, now: float) -> dict[str, Any]:
        """Return the boxes as they stand, and the edges between them."""
        read = self.follow(ReadBudget())
        boxes = [self._box(box, counts, now) for box, counts in enumerate(self._counts())]
        return {"groups": boxes, "edges": self._outline.edges, "complete": read == 1, "read": read}

    def _counts(self) -> list[dict[str, int]]:
        """Count each box's tasks by status. A task with a box of its own is left out."""
        counted = bytearray(self._box_of)
        for task in self._tasks:
            if task is not None:
                counted[task] = _NO_BOX
        boxes = int.from_bytes(counted)
        counts: list[dict[str, int]] = [{} for _ in self._tasks]
        for status in listing.count_statuses(self._state.phases):
            # Setting every bit of the other tasks' bytes turns them into `_NO_BOX`.
            wanted = listing.with_status(self._state, status, once=True)
            others = int.from_bytes(wanted.translate(b"\xff" + bytes(255)))
            left = (boxes | others).to_bytes(len(counted)).translate(None, bytes([_NO_BOX]))
            for box, own in enumerate(counts):
                if box in left:
                    own[status] = left.count(box)
        return counts

    def _box(self, box: int, counts: dict[str, int], now: float) -> dict[str, Any]:
        shared = {"group": box, "label": self._outline.labels[box], "counts": counts}
        if (task := self._tasks[box]) is not None:
            own = overview(self._state, self._state.nodes[task], now)
            if own["kind"] == "fan_out":  # Its items count, and not the tasks within them.
                shared["counts"] = own["members"] or {}
            return shared | own
        statuses = counts or [STATUSES[self._state.phases[self._box_of.find(box)]]]
        status = next(it for it in _BY_URGENCY if it in statuses)
        blanks = dict.fromkeys(("task", "kind", "members", "progress"))
        return (
            shared
            | blanks
            | {"status": status, "cached": False, "seconds": self._seconds(box, now)}
        )

    def _seconds(self, box: int, now: float) -> float | None:
        """Return the time from a box's first start to its last end, if that is quick to find."""
        if len(self._outline.box_of) > _MOST_TIMED:
            return None
        tasks = chosen(with_codes(self._outline.box_of, [box]))
        times = [times_of(self._state.nodes[self._first + it]) for it in tasks]
        spans = [(started, finished or now) for started, finished in times if started is not None]
        return max(it[1] for it in spans) - min(spans)[0] if spans else None


def _outline_within(state: RunState, owner: Node) -> Outline:
    """Return the outline of a task's members. Items, and very many others, share one box."""
    members, name = listing.members_of(owner), owner.task.id
    if members.stop > state.size:  # Its page is ahead of the checkpoint.
        members = range(0)
    if members and (owner.task.for_each is not None or len(members) > read_budget.LEAST_TASKS):
        label = f"{name}/*" if owner.task.for_each is None else f"{name}[*]"
        return Outline(bytes(len(members)), [label], [])
    nodes = list(map(state.nodes.__getitem__, members))
    parents = [[it - members.start for it in node.parents if it in members] for node in nodes]
    sorter, waves = TopologicalSorter(dict(enumerate(parents))), []
    sorter.prepare()
    while ready := sorter.get_ready():
        waves.append(sorted(ready))
        sorter.done(*ready)
    return outline([node.task.id.removeprefix(f"{name}/") for node in nodes], waves, parents)
