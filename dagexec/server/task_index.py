"""What searches, the order by duration and the timeline need to know of every task.

It takes far less memory than the tasks do. It is filled a few pages with each request, and a page
is read again only when it has changed.
"""

import heapq
import time
from array import array
from collections.abc import Iterator
from itertools import chain, compress, islice, repeat
from operator import contains

from dagexec.records.pages import PAGE
from dagexec.records.reader import RunReader, StoredState
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import CODES
from dagexec.server.read_budget import ReadBudget
from dagexec.server.tasks import times_of
from dagexec.server.timeline import Timeline
from dagexec.service.items import in_brief
from dagexec.service.listing import Mask, pages_of, with_codes

_URGENT_PAGES = 12
"""So many are read ahead of their turn, which leaves some of the allowance for the others."""
_LAG_SECONDS = 3.0
"""By how much a page of a live run may be out of date, with the index still called complete."""
_NOT_STARTED = -1.0


class _Page:
    """What is kept of one page of tasks."""

    def __init__(self) -> None:
        self.version: object = None
        self.text = ""
        """A line for each task, with its id and its item, in lower case."""
        self._matched = "", b""
        """The latest search, and its mask."""
        self.seconds = array("d")
        self.longest = _NOT_STARTED
        self.running: dict[int, float] = {}
        """When each running task started, by its position."""

    def take(self, nodes: list[Node]) -> None:
        if len(nodes) != len(self.seconds):
            self.text, self._matched = "\n".join(map(_searched, nodes)).lower(), ("", b"")
        self.seconds, self.running = array("d", [_NOT_STARTED]) * len(nodes), {}
        for at, (started, finished) in enumerate(map(times_of, nodes)):
            if started is not None and finished is None:
                self.running[at] = started
            elif started is not None and finished is not None:
                self.seconds[at] = finished - started
        self.longest = max(self.seconds)

    def matching(self, wanted: str) -> bytes:
        if self._matched[0] != wanted:
            lines = self.text.split("\n") if wanted in self.text else ()
            self._matched = wanted, bytes(map(contains, lines, repeat(wanted))).ljust(PAGE, b"\0")
        return self._matched[1]

    def at(self, now: float) -> "tuple[float, array[float]]":
        """Return its longest duration and each task's, with those of running tasks so far."""
        if not self.running:
            return self.longest, self.seconds
        for at, started in self.running.items():
            self.seconds[at] = max(0.0, now - started)
        return max(self.seconds), self.seconds


class TaskIndex:
    """The index of one run, until that run is retried."""

    def __init__(self, reader: RunReader) -> None:
        self._reader, self._state = reader, reader.state
        self._pages: list[_Page] = []
        self._outdated: dict[int, float] = {}
        """Since when each page has been, earliest first."""
        self.timeline = Timeline(reader.state)

    def catch_up(self, allowed: ReadBudget, search: str = "") -> float:
        """Read pages that are new or have changed. Returns the share that is up to date.

        A task whose id is searched for comes first, then failed tasks and running ones.
        """
        state, versions, now = self._state, self._reader.page_versions(), time.monotonic()
        self._pages += (_Page() for _ in range(len(self._pages), len(versions)))
        for number, (page, version) in enumerate(zip(self._pages, versions, strict=True)):
            if page.version != version:
                self._outdated.setdefault(number, now)
        for number in self._in_turn(search):
            # A run of format 1 is all in memory, and is read anew with each change.
            if not allowed.take() and isinstance(state, StoredState):
                break
            tasks = range(number * PAGE, min(state.size, (number + 1) * PAGE))
            nodes = list(map(state.nodes.__getitem__, tasks))
            self._pages[number].take(nodes)
            self.timeline.take(number, nodes)
            self._pages[number].version = versions[number]
            del self._outdated[number]
        behind = sum(
            state.ending is not None
            or len(self._pages[it].seconds) < min(PAGE, state.size - it * PAGE)
            or now - since > _LAG_SECONDS
            for it, since in self._outdated.items()
        )
        return 1 - behind / max(1, len(versions))

    def matching(self, search: str) -> Mask:
        """Choose the tasks with some text in their ids or items, of those that have been read."""
        return b"".join([page.matching(search.lower()) for page in self._pages])[: self._state.size]

    def slowest(self, mask: Mask, count: int, now: float) -> list[int]:
        """Return the slowest of the chosen tasks that have been read, running ones included."""
        timed = {number: self._pages[number].at(now) for number in pages_of(mask)}
        best: list[tuple[float, int]] = []  # Indexes are negated, so that ties go by them.
        for number in sorted(timed, key=lambda it: -timed[it][0]):
            start, (longest, seconds) = number * PAGE, timed[number]
            if len(best) == count and best[0] >= (longest, -start):
                break
            tasks = zip(seconds, range(-start, -start - PAGE, -1), strict=False)
            for task in compress(tasks, mask[start : start + PAGE]):
                if len(best) < count:
                    heapq.heappush(best, task)
                elif task > best[0]:
                    heapq.heapreplace(best, task)
        return [-index for _, index in sorted(best, reverse=True)]

    def _in_turn(self, search: str) -> Iterator[int]:
        outdated, phases = self._outdated, self._state.phases
        if not outdated:
            return
        failed, running = (with_codes(phases, [CODES[it]]) for it in ("failed", "running"))
        first = [named.index // PAGE] if search and (named := self._state.lookup(search)) else []
        urgent = filter(outdated.__contains__, chain(first, pages_of(failed), pages_of(running)))
        yield from islice(urgent, _URGENT_PAGES)
        with_failures = set(pages_of(failed))
        yield from sorted(outdated, key=lambda it: (outdated[it], it not in with_failures))


def _searched(node: Node) -> str:
    return f"{node.task.id}\t{in_brief(node.item)}" if node.item else node.task.id
