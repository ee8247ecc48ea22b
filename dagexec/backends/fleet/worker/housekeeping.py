"""A worker's care of the storage: checking that it works, and removing what nothing needs."""

import logging
import threading
import time
from collections.abc import Iterator
from functools import cache

from dagexec import settings
from dagexec.backends.fleet.redis.archive import archive
from dagexec.backends.fleet.redis.membership import StorageStatus
from dagexec.backends.fleet.redis.snapshots import key_that_keeps
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.errors import DagexecError, RequestRefused, StoreUnavailable
from dagexec.logs import about
from dagexec.model.refs import is_in_storage, size_of
from dagexec.records.codec import FORMAT
from dagexec.records.objects import keys_of_values
from dagexec.records.reader import StoredState
from dagexec.storage.areas import RUNS, Storage
from dagexec.storage.sweeping import remove_unused, sweep

log = logging.getLogger("dagexec.worker")

_LEASES_BETWEEN_PROBES = 6
_WORTH_ARCHIVING = 256 * 1024
_RUNS_AT_ONCE = 256


class Housekeeper:
    """Probes and sweeps on threads of its own, so that slow storage holds up nothing else."""

    def __init__(self, store: RedisStore) -> None:
        """Raises `StorageUnavailable` if the storage's setting cannot work."""
        self._store, self._url = store, store.storage_setting.url
        Storage(store.storage_setting).create()
        self.status = StorageStatus(self._url)
        self._interval, self._lease = settings.sweep_interval(), settings.lease()

    def start(self) -> None:
        for duty in (self._keep_probing, self._keep_sweeping):
            threading.Thread(target=duty, name="dagexec-storage", daemon=True).start()

    def probe(self) -> None:
        """Find out whether the storage can be written and read, and which one it is."""
        storage, before = self._storage(), self.status.problem
        try:
            self.status = StorageStatus(self._url, storage.probe())
        except DagexecError as error:
            self.status = StorageStatus(self._url, problem=str(error))
        if self.status.problem and not before:
            log.warning("%s", self.status.problem)
        elif before and not self.status.problem:
            log.info("the storage can be used again")

    def sweep(self) -> None:
        """Remove the objects of runs that are gone, and tidy the runs that ended a while ago."""
        storage, link = self._storage(), self._store.link
        sweep(storage, lambda runs: self._unknown(runs, storage))
        membership, untidy = self._store.presence.membership(), link.key("untidy")
        # What goes to a folder that only some workers see would be lost to everybody else.
        identities = {it.storage and it.storage.identity for it in membership.workers}
        may_archive = identities <= {storage.identity()} and None not in identities
        with_objects, ended_by = set(storage.driver.folders(RUNS)), membership.now - self._interval
        while runs := link.call(
            "ZRANGE", untidy, 0, ended_by, "BYSCORE", "LIMIT", 0, _RUNS_AT_ONCE
        ):
            for run, is_bulky in self._with_bulk([it.decode() for it in runs]):
                if run in with_objects or (is_bulky and may_archive):
                    self._tidy(storage, run, archives=is_bulky and may_archive)
            link.call("ZREM", untidy, *runs)

    def _tidy(self, storage: Storage, run: str, *, archives: bool) -> None:
        store, area = self._store, storage.run(run)

        @cache
        def as_it_ended() -> tuple[int, list[str] | None]:
            """Return its last commit and its values' keys, if it is over and nothing is pending."""
            state = StoredState.read(store, run)
            keys = list(dict.fromkeys(keys_of_values(state, forgets=True)))
            fields = ("finished", "problem", "commit")
            finished, problem, commit = store.link.call(
                "HMGET", store.link.key("run", run), *fields
            )
            is_over = finished and not problem and int(commit) == state.commit
            return state.commit, keys if is_over else None

        try:
            if store.info(run).format != FORMAT:
                return
            remove_unused(area, lambda: as_it_ended()[1])
            commit, keys = as_it_ended() if archives else (0, None)
            if keys is not None:
                in_redis = [key for key in keys if size_of(key) and not is_in_storage(key)]
                archive(store.link, run, commit, in_redis, store.objects(run), area)
        except DagexecError as error:
            is_lasting = isinstance(error, RequestRefused) or getattr(error, "is_lasting", False)
            if isinstance(error, StoreUnavailable) and not is_lasting:
                raise
            # It is gone, damaged or out of reach for good, which must not hold up the others.
            log.debug("run %s is left as it is: %s", run, error, extra=about(run))

    def _with_bulk(self, runs: list[str]) -> Iterator[tuple[str, bool]]:
        """Yield each run with whether it has enough in Redis to be worth archiving."""
        link = self._store.link
        fields = ("archive", "bytes", "logged")
        rows = link.send_each([("HMGET", link.key("run", run), *fields) for run in runs])
        for run, row in zip(runs, rows, strict=True):
            if isinstance(row, list):
                yield run, not row[0] and sum(int(it or 0) for it in row[1:]) >= _WORTH_ARCHIVING

    def _unknown(self, runs: list[str], storage: Storage) -> list[str]:
        link, unknown = self._store.link, []
        for start in range(0, len(runs), _RUNS_AT_ONCE):
            some = runs[start : start + _RUNS_AT_ONCE]
            questions = [("EXISTS", key_that_keeps(self._store, run)) for run in some]
            *found, storage_id = link.send([*questions, ("GET", link.key("storage_id"))])
            if not storage_id or not storage.config.scope.endswith(storage_id.decode()):
                return []  # Redis has lost its data, which may yet be restored.
            unknown += [run for run, exists in zip(some, found, strict=True) if not exists]
        return unknown

    def _keep_probing(self) -> None:
        while True:
            try:
                self.probe()
            except DagexecError as error:  # Redis is away, which the heartbeat logs.
                log.debug("the storage was not probed: %s", error)
            time.sleep(self._lease * (_LEASES_BETWEEN_PROBES if self.status.identity else 0.2))

    def _keep_sweeping(self) -> None:
        link, milliseconds = self._store.link, int(self._interval * 900)
        while True:
            time.sleep(self._interval / 5)
            try:
                # Workers take turns. Two that overlap do no harm.
                if self.status.identity and link.call(
                    "SET", link.key("sweeping"), 1, "NX", "PX", milliseconds
                ):
                    self.sweep()
            except DagexecError as error:
                log.debug("the storage was not swept: %s", error)
            except Exception:
                log.exception("sweeping the storage broke")

    def _storage(self) -> Storage:
        storage = self._store.storage()
        assert storage is not None
        return storage
