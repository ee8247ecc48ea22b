"""When each attempt ran on which worker, in as many bars as a screen can show."""

import heapq
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import chain, islice, pairwise
from math import inf
from operator import itemgetter
from typing import Any, TypeAlias

from dagexec.model.events import Outcome
from dagexec.records.pages import PAGE
from dagexec.scheduler.nodes import Claim, Node
from dagexec.scheduler.state import RunState

_Span: TypeAlias = tuple[float, float, str, int]
"""An attempt's start, end, status and task. One that is running ends at infinity."""

_START, _END, _STATUS, _TASK = map(itemgetter, range(4))
_BY_URGENCY = ("failed", "running", "cancelled", "succeeded", "skipped", "pending")
_MOST_BARS = 2000
_MOST_PER_ROW = 300
_MOST_BY_SLOT = 20_000
"""With more attempts than this on show, each worker has one row."""
_MOST_ROWS = 300
"""A worker that ran more attempts than this at once has one row too."""
_LISTED_FAILURES = 50


class _Spans:
    """One worker's attempts of one status, in the order of their starts."""

    def __init__(self) -> None:
        self.all: list[_Span] = []
        self.added: list[_Span] = []
        self.longest, self.last_end = 0.0, -inf

    def sort(self) -> None:
        """Put those that were added in their places, which are usually near the end."""
        if added := self.added:
            self.longest = max(self.longest, *[span[1] - span[0] for span in added])
            self.last_end = max(self.last_end, *map(_END, added))
            at = self.before(min(map(_START, added)))
            self.all[at:], self.added = sorted(self.all[at:] + added, key=_START), []

    def before(self, time: float) -> int:
        """Count those that started before a time."""
        return bisect_left(self.all, time, key=_START)

    def through(self, time: float) -> int:
        return bisect_right(self.all, time, key=_START)

    def under_way(self, time: float) -> list[_Span]:
        """Return those that started before a time, and ended after it."""
        earlier = self.all[self.before(time - self.longest) : self.before(time)]
        return [span for span in earlier if span[1] > time]

    def between(self, since: float, until: float) -> list[_Span]:
        return self.under_way(since) + self.all[self.before(since) : self.through(until)]


class Timeline:
    """A run's attempts. It is given each page of tasks, again whenever that has changed."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._ended: dict[tuple[str, str], _Spans] = defaultdict(_Spans)
        """By worker and status. A task that failed before any worker had it is under no name."""
        self._taken: dict[int, array[float]] = {}
        """For each page, when each task's last attempt in `_ended` finished."""
        self._ids: dict[int, str] = {}
        """For each page, its tasks' ids, a line each."""
        self._lost: set[tuple[str, float]] = set()
        self._passing: dict[int, list[tuple[Claim, _Span, bool]]] = {}
        """For each page, what later records replace: running attempts, and polls' last tries.
        With each is whether it may be one of a batch."""

    def take(self, page: int, nodes: list[Node]) -> None:
        """Take in the attempts of a page's tasks that are new."""
        taken = self._taken.setdefault(page, array("d"))
        if len(taken) < len(nodes):
            taken.extend([-inf] * (len(nodes) - len(taken)))
            self._ids[page] = "\n".join([node.task.id for node in nodes])
        self._passing[page] = passing = []
        for at, node in enumerate(nodes):
            attempts = [(node.outcome, node.claim)] if node.outcome else []
            last = taken[at]
            for outcome, claim in node.history.earlier + attempts if node.history else attempts:
                if outcome.ending == "later" and claim:
                    passing.append((claim, _span(node.index, outcome), False))
                elif outcome.finished > last:
                    self._add(node, outcome, claim)
                    taken[at] = max(taken[at], outcome.finished)
            if node.claim and node.phase == "running":
                span = node.claim.at, inf, "running", node.index
                passing.append((node.claim, span, _may_be_batched(node)))

    def id_of(self, task: int) -> str:
        """Return the id of a task that was taken in, without loading its page again."""
        page, position = divmod(task, PAGE)
        return self._ids[page].split("\n", position + 1)[position]

    def report(
        self, since: float | None, until: float | None, now: float, critical: Container[int] = ()
    ) -> dict[str, Any]:
        """Describe what lies between two times, in seconds from the start of the run."""
        state, groups = self._state, {**self._ended, **self._passing_spans()}
        for spans in groups.values():
            spans.sort()
        # In a run of format 1, workers' clocks may be ahead of the store's.
        ends = (spans.last_end for spans in self._ended.values())
        length = max([state.finished or now, *ends]) - state.begun if state.begun else 0.0
        until = length if until is None else min(until, length)
        since = min(since or 0.0, until)
        # A window that reaches an end of the run takes in all that lies beyond it.
        first = state.begun + since if since else -inf
        last = state.begun + until if until < length else inf
        by_worker: dict[str, dict[str, _Spans]] = defaultdict(dict)
        for (worker, status), spans in sorted(groups.items()):
            by_worker[worker][status] = spans
        by_worker.pop("", None)
        is_merged = (
            sum(it.through(last) - it.before(first) for it in groups.values()) > _MOST_BY_SLOT
        )
        window = _Window(state.begun, (since, until), (first, last), critical, self.id_of)
        rows = window.by_worker(by_worker) if is_merged else window.by_slot(by_worker)
        return {
            "seconds": length,
            "since": since,
            "until": until,
            "merged": is_merged,
            "workers": [{"name": worker, "rows": own} for worker, own in rows.items()],
            "failures": window.failures(groups),
        }

    def _add(self, node: Node, outcome: Outcome, claim: Claim | None) -> None:
        if outcome.ending == "lost" and claim and _may_be_batched(node):
            # The tasks of a batch that was lost all have the same times: one bar stands for them.
            if (claim.lane, claim.at) in self._lost:
                return
            self._lost.add((claim.lane, claim.at))
        span = _span(node.index, outcome)
        self._ended[claim.worker if claim else "", span[2]].added.append(span)

    def _passing_spans(self) -> dict[tuple[str, str], _Spans]:
        """Return them by worker and status. A running batch's first task stands for the rest."""
        groups: dict[tuple[str, str], _Spans] = defaultdict(_Spans)
        latest: dict[object, tuple[str, _Span]] = {}
        for claim, span, is_batched in sorted(
            chain(*self._passing.values()), key=lambda it: (it[1][0], -it[1][3])
        ):
            latest[claim.lane if is_batched else span] = claim.worker, span
        for worker, span in latest.values():
            groups[worker, span[2]].added.append(span)
        return groups


class _Window:
    """Makes the bars for a stretch of time."""

    def __init__(
        self,
        begun: float,
        shown: tuple[float, float],
        bounds: tuple[float, float],
        critical: Container[int],
        id_of: Callable[[int], str],
    ) -> None:
        self._begun, self._critical, self._id = begun, critical, id_of
        self._since, self._until = shown
        self._bounds = bounds

    def by_slot(self, workers: Mapping[str, Mapping[str, _Spans]]) -> dict[str, list[Any]]:
        """Give each worker a row for each attempt that it ran at once."""
        rows = {
            worker: _rows([span for it in own.values() for span in it.between(*self._bounds)])
            for worker, own in workers.items()
        }
        crowded = self.by_worker({it: workers[it] for it in rows if len(rows[it]) > _MOST_ROWS})
        count = sum(len(crowded.get(it, own)) for it, own in rows.items())
        grain = (self._until - self._since) / _bars_per_row(count)
        return {
            it: crowded.get(it) or [list(self._slot_bars(row, grain)) for row in own]
            for it, own in rows.items()
        }

    def by_worker(self, workers: Mapping[str, Mapping[str, _Spans]]) -> dict[str, list[Any]]:
        """Give each worker one row, at a cost that does not depend on its number of attempts."""
        count, start = _bars_per_row(len(workers)), self._begun + self._since
        cuts = [start + (self._until - self._since) * it / count for it in range(1, count)]
        return {worker: [self._worker_bars(own, cuts)] for worker, own in workers.items()}

    def failures(self, groups: Mapping[tuple[str, str], _Spans]) -> list[dict[str, Any]]:
        """List the first attempts that failed, with any that no worker had."""
        failed = [
            (span, worker)
            for (worker, status), spans in groups.items()
            if status == "failed"
            for span in spans.between(*self._bounds)[:_LISTED_FAILURES]
        ]
        return [
            {"task": self._id(task), "worker": worker or None, **self._times(start, end)}
            for (start, end, _, task), worker in islice(sorted(failed), _LISTED_FAILURES)
        ]

    def _slot_bars(self, row: list[_Span], grain: float) -> Iterator[dict[str, Any]]:
        """Yield a row's bars. Attempts within one `grain` share a bar."""
        at = 0
        while at < len(row):
            after = max(at + 1, bisect_right(row, row[at][0] + grain, at, key=_END))
            spans, at = row[at:after], after
            bar = self._bar(spans[0][0], spans[-1][1], Counter(map(_STATUS, spans)))
            bar["task"] = self._id(spans[0][3]) if len(spans) == 1 else None
            bar["critical"] = any(map(self._critical.__contains__, map(_TASK, spans)))
            yield bar

    def _worker_bars(self, own: Mapping[str, _Spans], cuts: list[float]) -> list[dict[str, Any]]:
        """Return a bar for the attempts that started between each two cuts."""
        first, last = self._bounds
        edges = {
            it: [own[it].before(first), *map(own[it].before, cuts), own[it].through(last)]
            for it in own
        }
        parts: list[tuple[float, dict[str, int]]] = []
        if earlier := [span for it in own.values() for span in it.under_way(first)]:
            parts.append((first, Counter(map(_STATUS, earlier))))
        for at in range(len(cuts) + 1):
            if counts := {it: n for it in own if (n := edges[it][at + 1] - edges[it][at])}:
                parts.append((min(own[it].all[edges[it][at]][0] for it in counts), counts))
        bars, reach = [], max(map(_END, earlier), default=-inf)
        for (start, counts), (following, _) in pairwise([*parts, (min(last, inf), {})]):
            for spans in own.values() if reach < following else ():
                stop = spans.before(following)
                latest = spans.all[stop - 1][0] if stop else inf
                begun = spans.before(max(start, latest - spans.longest))
                reach = max([reach, *map(_END, spans.all[begun:stop])])
            bars.append(self._bar(start, min(reach, following), counts))
        return bars

    def _bar(self, start: float, end: float, counts: Mapping[str, int]) -> dict[str, Any]:
        return self._times(start, end) | {
            "status": next(it for it in _BY_URGENCY if it in counts),
            "task": None,
            "attempts": sum(counts.values()),
            "failed": counts.get("failed", 0),
            "counts": counts,
            "critical": False,
        }

    def _times(self, start: float, end: float) -> dict[str, Any]:
        return {
            name: round(min(max(time - self._begun, self._since), self._until), 6)
            for name, time in (("start", start), ("end", end))
        }


def _may_be_batched(node: Node) -> bool:
    """Tasks that are claimed together run in turn, unless they share the slot."""
    return (node.task.spec.per_slot or 1) == 1


def _span(task: int, outcome: Outcome) -> _Span:
    return outcome.started, outcome.finished, outcome.status, task


def _bars_per_row(rows: int) -> int:
    return max(1, min(_MOST_PER_ROW, _MOST_BARS // max(1, rows)))


def _rows(spans: list[_Span]) -> list[list[_Span]]:
    """Put spans in as few rows as hold them without overlap."""
    spans.sort(key=_START)
    rows: list[list[_Span]] = [[]]
    free_from = [(-inf, 0)]
    for span in spans:
        end, row = free_from[0]
        if end <= span[0]:
            heapq.heapreplace(free_from, (span[1], row))
            rows[row].append(span)
        else:
            heapq.heappush(free_from, (span[1], len(rows)))
            rows.append([span])
    return rows
