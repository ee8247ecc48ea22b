"""Writes to a run's keys, cut into parts that each keep Redis busy for only a moment."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import starmap
from typing import Any, Literal, TypeAlias

import msgspec

from dagexec.model.refs import size_of
from dagexec.model.specs import takes_locks
from dagexec.records.codec import FORMAT, pack
from dagexec.records.layout import PHASES_BLOCK, Changes
from dagexec.records.selection import param_texts
from dagexec.records.writer import RunWriter
from dagexec.scheduler.locks import LockRequest

Kind: TypeAlias = Literal[
    "fields",
    "values",
    "chunks",
    "outdated",
    "phases",
    "log_index",
    "offers",
    "lock_releases",
    "lock_requests",
    "signals",
    "steps",
    "messages",
]
Writes: TypeAlias = list[tuple[Kind, list[Any]]]
"""Groups of writes, each with its arguments in pairs. See `lua/shared/writes.lua`."""

PART_BYTES = 512 * 1024
"""The most of a value in one field. Redis can be set to take no more than 1 MiB in one piece."""
_MOST_PAIRS: dict[Kind, int] = {
    "lock_releases": 1000,
    "lock_requests": 1000,
    "phases": 1000,
    "offers": 4,
}
_USUAL_MOST_PAIRS = 4000
_MOST_BUNDLED = 1000


def flat(pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
    return [it for pair in pairs for it in pair]


def value_fields(key: str) -> list[str]:
    """Return the fields of a run's values that hold the parts of one."""
    return [key, *(f"{key}+{start}" for start in range(PART_BYTES, size_of(key), PART_BYTES))]


def of_values(values: Mapping[str, bytes]) -> list[Any]:
    """Return the fields and parts that store values."""
    pairs = []
    for key, data in values.items():
        if size_of(key) <= PART_BYTES:
            pairs.append((key, data))
        else:
            parts = (data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES))
            pairs += zip(value_fields(key), parts, strict=True)
    return flat(pairs)


def of_changes(changes: Changes) -> Writes:
    """Return the writes that store a commit's values and tasks."""
    phases: list[Any] = []
    for page, block in changes.phases:
        phases += page * PHASES_BLOCK, block
    return [
        ("values", of_values(changes.values) if changes.values else []),
        ("chunks", flat(changes.chunks)),
        ("outdated", flat(changes.outdated)),
        ("phases", phases),
    ]


def of_first_commit(writer: RunWriter) -> tuple[Writes, dict[str, Any]]:
    """Return the writes that store a run's values and tasks afresh, and its hash's fields."""
    stored_settings, changes = writer.settings(), writer.changes()
    everything = of_changes(changes)
    return everything, {
        "format": FORMAT,
        "brief": stored_settings,
        "params": msgspec.json.encode(param_texts(writer.state.settings.params)),
        "checkpoint": changes.checkpoint,
        "commit": changes.number,
        "locked": int(takes_locks(writer.state.settings)),
        "bytes": sum(size_in_bytes(arguments) for _, arguments in everything if arguments),
    }


def of_lock_requests(requests: list[LockRequest]) -> tuple[Kind, list[Any]]:
    return "lock_requests", [it for each in requests for it in (each.task, pack(each))]


def of_lock_releases(tasks: list[int]) -> tuple[Kind, list[Any]]:
    return "lock_releases", [it for task in tasks for it in (task, "")]


def of_offers(offers: list[bytes]) -> tuple[Kind, list[Any]]:
    """Return offers in bundles, each with its count: an argument apiece costs Redis far more."""
    pairs: list[Any] = []
    stack = [offers[it : it + _MOST_BUNDLED] for it in range(0, len(offers), _MOST_BUNDLED)]
    while stack:
        some = stack.pop()
        bundle = b"".join([len(offer).to_bytes(4) + offer for offer in some])
        if len(bundle) <= PART_BYTES or len(some) == 1:
            pairs += len(some), bundle
        else:
            stack += some[: len(some) // 2], some[len(some) // 2 :]
    return "offers", pairs


def in_parts(writes: Writes) -> list[Writes]:
    """Cut writes into parts, in order. There is always at least one."""
    writes = [each for each in writes if each[1]]
    if sum(starmap(_share, writes)) <= PART_BYTES:
        return [writes]
    parts: list[Writes] = [[]]
    room = PART_BYTES
    for kind, arguments in writes:
        for some, size in _slices(kind, arguments):
            if size > room and parts[-1]:
                parts.append([])
                room = PART_BYTES
            parts[-1].append((kind, some))
            room -= size
    return parts


def as_arguments(writes: Writes) -> list[Any]:
    """Return writes as a script takes them."""
    arguments: list[Any] = [len(writes)]
    for kind, some in writes:
        arguments += kind, len(some)
        arguments += some
    return arguments


def size_in_bytes(arguments: list[Any]) -> int:
    """Return about how many bytes some pairs take, of which the second of each may be large."""
    return sum(map(len, arguments[1::2])) if isinstance(arguments[1], bytes) else 4 * len(arguments)


def _share(kind: Kind, arguments: list[Any]) -> int:
    """Return how much of a part some pairs take, by their bytes or by their number."""
    most = _MOST_PAIRS.get(kind, _USUAL_MOST_PAIRS)
    return max(size_in_bytes(arguments), PART_BYTES * len(arguments) // (2 * most))


def _slices(kind: Kind, arguments: list[Any]) -> Iterator[tuple[list[Any], int]]:
    """Yield runs of pairs that fit in a part, each with the share of a part that it takes."""
    most = _MOST_PAIRS.get(kind, _USUAL_MOST_PAIRS)
    stack = [arguments[start : start + 2 * most] for start in range(0, len(arguments), 2 * most)]
    stack.reverse()
    while stack:
        some = stack.pop()
        size = _share(kind, some)
        if size <= PART_BYTES or len(some) == 2:
            yield some, size
        else:
            middle = len(some) // 4 * 2
            stack += some[middle:], some[:middle]
