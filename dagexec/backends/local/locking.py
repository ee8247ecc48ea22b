"""A local run's locks, which it shares with every process that uses the same `DAGEXEC_HOME`."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from dagexec.engine.lock_grants import Granting
from dagexec.engine.metrics import MetricsBuffer
from dagexec.model.events import Deadlocked, Event, Granted
from dagexec.scheduler.locks import LockRequest

if TYPE_CHECKING:
    from dagexec.backends.local.sqlite.store import SqliteStore

_SWEEP_SECONDS = 0.2


class LocalLocks:
    def __init__(self, store: "SqliteStore", run: str, metrics: MetricsBuffer) -> None:
        self.waiting: set[int] = set()
        """The tasks, or `WHOLE_RUN`, whose requests are in line."""
        self._requests, self._run = store.locks, run
        self._granting = Granting(store.locks, run.__eq__, metrics)
        self._granted: set[int] = set()
        self._enclosing: set[int] = set()
        """Those of them that are the run's or a sub-workflow's."""
        self._swept = 0.0
        self.take_start = store.locks.take_start
        self._requests.release_all(run)  # Those of an earlier owner that was killed.

    def request(self, requests: list[LockRequest]) -> None:
        self._requests.request(self._run, requests)
        self.waiting.update(request.task for request in requests)

    def release(self, tasks: Iterable[int]) -> None:
        if known := [task for task in tasks if task in self._granted or task in self.waiting]:
            self._requests.release(self._run, known)
            self._granted.difference_update(known)
            self._enclosing.difference_update(known)
            self.waiting.difference_update(known)

    def release_all_but(self, kept: Iterable[int]) -> None:
        """End every request but these, and those that the run and its sub-workflows hold."""
        self.release((self.waiting | self._granted).difference(kept, self._enclosing))

    def answers(self) -> Iterator[Event]:
        """What has become of the requests in line."""
        if time.monotonic() - self._swept > _SWEEP_SECONDS:
            self._swept = time.monotonic()
            self._requests.sweep()
        for request, fence in self._granting.grant():
            self.waiting.discard(request.task)
            self._granted.add(request.task)
            if request.encloses:
                self._enclosing.add(request.task)
            yield Granted(request.task, fence)
        if self._enclosing and (found := self._granting.deadlock()):
            self.release(request.task for request, _ in found)
            yield from (Deadlocked(request.task, cycle) for request, cycle in found)
