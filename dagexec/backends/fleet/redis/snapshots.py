"""Shipped code. A snapshot is named by its content, and is sent only if no run has it already.

With storage, each run has a copy there, which goes when the run does. Without, runs share one in
Redis, which goes with the last of them. A registered workflow's runs share one in storage too, so
that a coordinator can start them with no storage. Redis lists the runs that have each snapshot.
"""

import logging
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.backends.fleet.redis.writes import PART_BYTES
from dagexec.errors import MissingObject, StorageUnavailable
from dagexec.model.code import RunCode
from dagexec.model.refs import storage_key

log = logging.getLogger("dagexec.worker")

_COPIES_TRIED = 3
_SHARED = "code-"


def send(store: RedisStore, run: str, code: RunCode) -> RunCode:
    """Give a run, which need not exist yet, its snapshot if it has one. Returns what to record."""
    if not code.archive:
        return code
    link, storage = store.link, store.storage()
    others = link.run("hold_snapshot", run, code.snapshot, _COPIES_TRIED, needs_room=True)
    sent = replace(code, archive=b"", is_in_storage=storage is not None)
    if storage is not None:
        for other in () if code.is_registered else others:
            with suppress(MissingObject):
                storage.run(run).copy_from(storage.run(other.decode()), [_key(code)])
                return sent
        storage.run(_area(run, code)).add_bytes(code.archive, name=_name(code))
        return sent
    key = link.key("snapshot", code.snapshot)
    present = set(map(int, link.call("HKEYS", key)))
    if missing := [start for start in _starts(code) if start not in present]:
        store.limits.require_room(min(code.size, len(missing) * PART_BYTES))
    for start in missing:
        link.call("HSET", key, start, code.archive[start : start + PART_BYTES])
    return sent


def fetch(store: RedisStore, run: str, code: RunCode) -> bytes:
    """Return a run's snapshot. Raises ValueError if it cannot be had as it was sent."""
    from dagexec.runtime.snapshot_archive import digest_of
    from dagexec.storage.failures import patiently

    if not code.is_in_storage:
        key = store.link.key("snapshot", code.snapshot)
        data = b"".join(store.link.call("HGET", key, start) or b"" for start in _starts(code))
    elif (storage := store.storage()) is None:
        raise ValueError("it is in storage, and this worker has none; set DAGEXEC_STORAGE")
    else:
        try:
            read = partial(storage.run(_area(run, code)).read, _key(code))
            data = patiently(read, storage.config.wait, log.warning)
        except StorageUnavailable as error:
            raise ValueError(str(error)) from None
    if digest_of(data) != code.snapshot:
        raise ValueError("it is missing or damaged")
    return data


def key_that_keeps(store: RedisStore, area: str) -> str:
    """Return the key that exists for as long as a run's area, or a shared snapshot's, is needed."""
    if area.startswith(_SHARED):
        return store.link.key("snapshot_runs", area.removeprefix(_SHARED))
    return store.link.key("run", area)


def _area(run: str, code: RunCode) -> str:
    return _SHARED + code.snapshot if code.is_registered else run


def _starts(code: RunCode) -> range:
    return range(0, code.size, PART_BYTES)


def _name(code: RunCode) -> str:
    return f"code-{code.snapshot}"


def _key(code: RunCode) -> str:
    return storage_key(_name(code), code.size)
