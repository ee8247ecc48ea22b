"""A coordinator's copy of the lock table, from which it grants its own runs' requests."""

import time
from collections.abc import Callable

from dagexec.engine.metrics import MetricsBuffer
from dagexec.records.store import LockChanges, LockStore
from dagexec.scheduler.deadlock import find_deadlock
from dagexec.scheduler.locks import LockRequest, LockTable

_DEADLOCK_SECONDS = 1.0


class Granting:
    """A copy that is behind only grants less, so coordinators need not agree with each other."""

    def __init__(
        self, store: LockStore, is_mine: Callable[[str], bool], metrics: MetricsBuffer
    ) -> None:
        self.table = LockTable()
        self.version: int | None = None
        self._store, self._is_mine, self._metrics = store, is_mine, metrics
        self._first_seen: dict[str, float] = {}
        self._searched: tuple[float, int | None] = (0.0, None)

    def grant(self) -> list[tuple[LockRequest, int]]:
        """Catch up, and grant what may be. Returns those requests, each with its fence."""
        changes = self._store.changes(self.version)
        mine = self.choose(changes)
        return self.note(mine, self._store.grant(mine, changes.version)) if mine else []

    def choose(self, changes: LockChanges) -> list[LockRequest]:
        """Take in changes, and return the requests that may be granted."""
        now = time.monotonic()
        if changes.is_everything:
            self.table = LockTable()
            self._first_seen = {key: self._first_seen.get(key, now) for key in changes.requests}
        for key, request in changes.requests.items():
            if request is None:
                self.table.remove(key)
                self._first_seen.pop(key, None)
            else:
                self.table.put(request)
                self._first_seen.setdefault(key, now)
        self.version = changes.version
        return [request for request in self.table.grantable() if self._is_mine(request.run)]

    def note(
        self, mine: list[LockRequest], fences: list[int | None]
    ) -> list[tuple[LockRequest, int]]:
        """Count the grants that the store accepted, and return them."""
        now = time.monotonic()
        granted = [(request, fence) for request, fence in zip(mine, fences, strict=True) if fence]
        waits = [now - self._first_seen[request.id] for request, _ in granted]
        self._metrics.observe("lock_wait_seconds", waits)
        return granted

    def deadlock(self) -> list[tuple[LockRequest, str]]:
        """Requests of one of this coordinator's runs that must be refused, and why."""
        now, (last, version) = time.monotonic(), self._searched
        if now - last < _DEADLOCK_SECONDS or version == self.version:
            return []
        found = find_deadlock(self.table.requests.values())
        if found and self._is_mine(found[0][0].run):
            self._searched = last, None  # A fan-out's next items may take their place at once.
            return found
        self._searched = now, None if found else self.version
        return []
