"""A success as a cache entry, and back. An entry owns copies of its value's objects."""

import os
from typing import Any

import msgspec
from msgspec import Struct

from dagexec import settings
from dagexec.model import trees
from dagexec.model.events import Outcome
from dagexec.model.refs import Held, Ref, is_in_storage, name_of_key, size_of
from dagexec.records.codec import pack
from dagexec.runtime.cache import outputs
from dagexec.runtime.cache.errors import NotCacheable
from dagexec.runtime.cache.fingerprint import fingerprint
from dagexec.runtime.data import reading, writing
from dagexec.runtime.data.codecs import codec_named
from dagexec.runtime.host import Host
from dagexec.runtime.signatures import signature_of
from dagexec.scheduler.assignments import Assignment


class _Entry(Struct, array_like=True, omit_defaults=True):
    value: Ref
    objects: list[str] | None = None
    area: str | None = None
    """Where its objects are, in a storage that lasts."""
    carried: dict[str, bytes] | None = None
    """The bytes of those that are not."""
    folder: str | None = None
    """The folder that it ran in, if the value mentions that. It is valid only there."""
    codecs: dict[str, bytes] | None = None
    """The fingerprint of each codec that wrote a part of it."""


_decode = msgspec.msgpack.Decoder(_Entry).decode


def save(outcome: Outcome, assignment: Assignment, host: Host, folder: str) -> bytes:
    """Return the entry for a success, having copied its objects."""
    assert assignment.spec.cache is not None
    entry = _Entry(outcome.value, outcome.objects, carried=outcome.carried)
    if is_held := isinstance(outcome.value, Held):
        entry.value = writing.pack(outcome.value.value, _returns(assignment, host), host.objects)
        entry.objects = trees.stored_in(entry.value) or None
    data = host.objects([entry.value])[0] if type(entry.value) is str else entry.value or b""
    entry.folder = folder if os.fsencode(folder) in data else None
    used = {it.detail for it in trees.leaves(trees.parse(data)) if it.format == "codec"}
    entry.codecs = {name: _of_codec(name, folder) for name in used} or None
    if entry.objects:
        _copy_out(entry, assignment.spec.cache.ttl, host)
    _check_size(len(data) if type(entry.value) is bytes else 0)
    if is_held:  # Later tasks must get the same as after a hit, or their own keys would differ.
        outcome.value = _held(entry.value, assignment, host)
    return pack(entry)


def restore(data: bytes, outcome: Outcome, assignment: Assignment, host: Host, folder: str) -> bool:
    """Give an outcome an entry's value, and its run the objects. Returns whether it fits here."""
    entry = _decode(data)
    if entry.folder not in (None, folder):
        return False
    if entry.codecs and any(_of_codec(name, folder) != it for name, it in entry.codecs.items()):
        return False
    if entry.objects and not _copy_back(entry, outcome, host):
        return False
    if assignment.spec.outputs:
        host.objects.carry(outcome.carried or {})
        try:
            outputs.put_back(entry.value, assignment, host, folder)
        finally:
            host.finish_with_objects()
    outcome.value = entry.value
    if host.shares_process and entry.value is not None:
        outcome.value, outcome.objects = _held(entry.value, assignment, host), None
    return True


def _copy_out(entry: _Entry, ttl: float, host: Host) -> None:
    storage, objects, carried = host.objects.storage, entry.objects or [], entry.carried or {}
    if storage is not None and not storage.config.is_temporary:
        entry.area = f"cache-{os.urandom(12).hex()}"
        area = storage.shared(entry.area)
        area.keep_for(ttl)
        area.copy_from(storage.run(host.run_context.run), objects)
    rest = [it for it in objects if it not in carried and not (entry.area and is_in_storage(it))]
    _check_size(sum(map(size_of, rest)))
    entry.carried = carried | dict(zip(rest, host.objects(rest), strict=True))


def _copy_back(entry: _Entry, outcome: Outcome, host: Host) -> bool:
    storage, objects, carried = host.objects.storage, entry.objects or [], entry.carried or {}
    if stored := list(filter(is_in_storage, objects)):
        if storage is None:
            return False
        area = storage.run(host.run_context.run)
        if entry.area:
            area.copy_from(storage.shared(entry.area), stored)
        else:
            for key in stored:
                area.add_bytes(carried.pop(key), name_of_key(key))
    outcome.objects, outcome.carried = objects, carried or None
    return True


def _held(value: Ref, assignment: Assignment, host: Host) -> Ref:
    returns = _returns(assignment, host)
    return host.pack(reading.read_as_returned(value, returns, host.objects), returns)


def _returns(assignment: Assignment, host: Host) -> Any:
    return signature_of(host.function(assignment.spec.call)).returns


def _of_codec(name: str, folder: str) -> bytes:
    codec = codec_named(name)
    return fingerprint((codec.write, codec.read), folder)


def _check_size(size: int) -> None:
    if size > settings.cache_bytes():
        raise NotCacheable(f"its value has {size:,} bytes, which is over DAGEXEC_CACHE_BYTES")
