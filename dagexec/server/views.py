"""What the server keeps of runs between requests, for the graph, the timeline and searches."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import HTTPException

from dagexec.model.graph import gc_paused
from dagexec.records.codec import RunInfo
from dagexec.records.pages import PAGE
from dagexec.records.reader import RunReader
from dagexec.records.store import Store
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import SETTLED_CODES
from dagexec.scheduler.state import RunState
from dagexec.server import tasks
from dagexec.server.critical_path import CriticalPath
from dagexec.server.grouping import Grouping
from dagexec.server.read_budget import ReadBudget
from dagexec.server.task_index import TaskIndex
from dagexec.service.why import Explainer

_KEPT_TASKS = 2_000_000
_LOADED_COST = 3
"""A task that stays loaded takes so many times the memory of one that is only indexed."""
_KEPT_RUNS = 200
_KEPT_GROUPINGS = 20
_KEPT_ROWS = 2000
_IN_USE_SECONDS = 10.0
_SMALL_RUN = 10_000
"""Tasks. Such a run stays loaded, and has a critical path while it is still going."""


class View:
    """One run's state, and what has been worked out from it. Get one from `Views.open`."""

    _path: CriticalPath | None
    _path_version: object

    def __init__(self, store: Store, info: RunInfo) -> None:
        self.reader = RunReader(store, info.id)
        self._start_over()

    @property
    def state(self) -> RunState:
        """Where the run stands."""
        return self.reader.state

    def refresh(self) -> None:
        """Catch up with the store."""
        if (self.reader.refresh(), self.state.retries) != self._basis:
            self._start_over()

    def grouping(self, owner: Node | None = None) -> Grouping:
        """Return the boxes of the run's graph, or those of the tasks within one."""
        key = owner and (
            owner.index,
            owner.expansion and owner.expansion.first,
            owner.expansion and owner.expansion.members.stop <= self.state.size,
        )
        if key not in self._groupings:
            if len(self._groupings) >= _KEPT_GROUPINGS:
                self._groupings.clear()
            self._groupings[key] = Grouping(self.state, owner)
        return self._groupings[key]

    def rows(self, indexes: Iterable[int], why: Explainer) -> tuple[list[dict[str, Any]], bool]:
        """Describe some tasks, and say if that is all of them. Each may need a page of its own.

        The rows of settled tasks are kept, so that the next request gets further.
        """
        rows: list[dict[str, Any]] = []
        allowed, pages = ReadBudget(), set[int]()
        if len(self._rows) > _KEPT_ROWS:
            self._rows.clear()
        for index in indexes:
            if (row := self._rows.get(index)) is None:
                is_kept = self.state.phases[index] in SETTLED_CODES
                if is_kept and index // PAGE not in pages:
                    if not allowed.take():
                        return rows, False
                    pages.add(index // PAGE)
                row = tasks.row(self.state, self.state.nodes[index], why)
                if is_kept:
                    self._rows[index] = row
            rows.append(row)
        return rows, True

    def timeline(self, since: float | None, until: float | None, now: float) -> dict[str, Any]:
        """Describe the attempts between two times, and the critical path if it is known."""
        state, allowed = self.state, ReadBudget()
        read, is_small, path = self.index.catch_up(allowed), state.size <= _SMALL_RUN, None
        is_due = is_small or state.ending is not None
        if is_due and read == 1:
            if self._path is None or self._path_version != self.reader.version or not state.ending:
                self._path, self._path_version = CriticalPath(state, now), self.reader.version
            self._path.advance(None if is_small else allowed)
            path = self._path.report(self.index.timeline.id_of)
        critical = self._path.seconds if path and self._path else None
        return self.index.timeline.report(since, until, now, critical or ()) | {
            "critical_path": path,
            "complete": read == 1 and (path is not None or not is_due),
            "read": read,
        }

    def _start_over(self) -> None:
        self._basis = self.state, self.state.retries
        self.state.phases  # noqa: B018  # With these loaded, a refresh can tell what has changed.
        self.index = TaskIndex(self.reader)
        self._groupings: dict[object, Grouping] = {}
        self._rows: dict[int, dict[str, Any]] = {}
        self._path = self._path_version = None


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.view: View | None = None
        self.size = 0
        self.used = 0.0


class Views:
    """The runs used most lately. Each has a lock of its own, so a large one delays no other."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}

    @contextmanager
    def open(self, info: RunInfo) -> Iterator[View]:
        """Yield a run, at least as far on as `info`. It does not change until the block ends."""
        entry = self._entry(info)
        with entry.lock, gc_paused():
            view, entry.view = entry.view, None  # One that fails halfway is not kept.
            if view is None:
                view = View(self._store, info)
            else:
                view.refresh()
            try:
                yield view
            except HTTPException:  # The request was at fault.
                entry.view = view
                raise
            if view.state.size > _SMALL_RUN:
                view.reader.unload()
            entry.view, entry.used = view, time.monotonic()

    def _entry(self, info: RunInfo) -> _Entry:
        with self._lock:
            entries, now = self._entries, time.monotonic()
            entry = entries[info.id] = entries.pop(info.id, _Entry())
            entry.size, entry.used = (
                info.total * (_LOADED_COST if info.total <= _SMALL_RUN else 1),
                now,
            )
            excess = sum(each.size for each in entries.values()) - _KEPT_TASKS
            for run, oldest in list(entries.items()):
                fits = excess <= 0 and len(entries) <= _KEPT_RUNS
                if fits or oldest.lock.locked() or now - oldest.used < _IN_USE_SECONDS:
                    break
                excess -= entries.pop(run).size
            return entry
