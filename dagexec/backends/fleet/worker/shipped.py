"""The folders in which a worker runs shipped code: one for each run, until the run ends."""

import logging
import os
import pwd
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dagexec.backends.fleet.redis import snapshots
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.backends.fleet.worker.outages import retry_until_available
from dagexec.backends.process.pool import RunnerPool
from dagexec.backends.process.template_cache import CodeVersion
from dagexec.engine.threads import in_background
from dagexec.errors import StoreUnavailable, UnknownRun, UnreadableRun
from dagexec.runtime import snapshot_archive
from dagexec.runtime.host import RunContext
from dagexec.storage import disk_cache

log = logging.getLogger("dagexec.worker")

_SWEEP_SECONDS = 0.5


@dataclass(eq=False)
class _Folder:
    run: str
    path: Path
    version: Future[CodeVersion]
    users: int = 0

    @property
    def has_failed(self) -> bool:
        return self.version.done() and self.version.exception() is not None


class ShippedFolders:
    """Any thread may call `using`. What is left when the worker ends, its keeper removes."""

    def __init__(self, store: RedisStore, runners: RunnerPool) -> None:
        self._store, self._runners = store, runners
        self._lock = threading.Lock()
        self._all: list[_Folder] = []
        self._current: dict[tuple[str, str, bool], _Folder] = {}
        """By run, snapshot, and whether the submitter's account owns it."""

    @contextmanager
    def using(self, run_context: RunContext, run_as: str) -> Iterator[Future[CodeVersion]]:
        """Keep a run's folder, which is made in the background if it is not there yet.

        Tasks that run as root get a copy that the submitter cannot change.
        """
        is_submitters = self._runners.launch.accounts.as_submitter and run_as == "submitter"
        key = run_context.run, run_context.code.snapshot, is_submitters
        with self._lock:
            folder = self._current.get(key)
            if folder is None or folder.has_failed:
                path = Path(self._runners.scratch_path())
                version = in_background(partial(self._unpack, run_context, path, is_submitters))
                folder = self._current[key] = _Folder(run_context.run, path, version)
                if not self._all:
                    threading.Thread(target=self._sweep, name="dagexec-code", daemon=True).start()
                self._all.append(folder)
            folder.users += 1
        try:
            yield folder.version
        finally:
            with self._lock:
                folder.users -= 1

    def _unpack(self, run_context: RunContext, path: Path, is_submitters: bool) -> CodeVersion:
        fetch = partial(snapshots.fetch, self._store, run_context.run, run_context.code)
        data = retry_until_available(fetch)
        path.mkdir(0o700)
        start, import_path = snapshot_archive.unpack(data, path)
        if is_submitters:
            with suppress(KeyError):  # Its tasks are then refused.
                _give(path, pwd.getpwnam(run_context.user))
        return CodeVersion(folder=start, path=tuple(import_path))

    def _sweep(self) -> None:
        """Remove the folders of runs that have ended, until there is none."""
        while True:
            time.sleep(_SWEEP_SECONDS)
            idle = [it for it in self._all.copy() if not it.users and it.version.done()]
            ended = [it for it in idle if it.has_failed or self._has_ended(it.run)]
            with self._lock:
                ended = [it for it in ended if not it.users]
                self._all = [it for it in self._all if it not in ended]
                self._current = {key: it for key, it in self._current.items() if it not in ended}
                is_last = not self._all
            for folder in ended:
                if not folder.has_failed:
                    self._runners.forget(folder.version.result())
                _remove(folder.path)
            if is_last:
                return

    def _has_ended(self, run: str) -> bool:
        try:
            return self._store.info(run).finished is not None
        except (UnknownRun, UnreadableRun):
            return True
        except StoreUnavailable:
            return False


def _give(top: Path, account: pwd.struct_passwd) -> None:
    """Change the owner of a tree. Its top comes last, since until then nobody else can enter."""
    for path in [*top.rglob("*"), top]:
        os.lchown(path, account.pw_uid, account.pw_gid)


def _remove(top: Path) -> None:
    disk_cache.remove(top)
    if top.exists():
        log.warning("cannot remove %s, the folder of a run that has ended", top)
