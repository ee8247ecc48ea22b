"""Registered workflows in Redis. `lua/shared/workflows.lua` describes each one's hash."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from heapq import nsmallest
from math import inf
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from dagexec.backends.fleet.redis import writes
from dagexec.backends.fleet.redis.link import Link
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.errors import UnknownRun, UnknownWorkflow, UnreadableRun
from dagexec.model.graph import Graph
from dagexec.model.names import name_fault
from dagexec.model.params import Param
from dagexec.model.refs import new_key
from dagexec.model.schedules import MissedTime, Schedule, WorkflowState
from dagexec.model.suggest import did_you_mean
from dagexec.model.timetable import times_after
from dagexec.records.codec import check_format, pack
from dagexec.records.graphs import decode_graph
from dagexec.records.workflows import Definition, Registration

T = TypeVar("T")

_NAMES_FOR_A_HINT = 1000
_PAGE = 200
_SUCCEEDED = b"+"


class Change(Struct, frozen=True):
    """A workflow's next state, to be stored only if it still has the revision that was read."""

    revision: str
    state: WorkflowState
    due: float | None = 0.0
    """When a coordinator should next look at it: by default at once, and with None never."""
    missed: tuple[MissedTime, ...] = ()
    signals: bytes = b""
    """What `signals.of_missed` made of those times."""

    def as_arguments(self) -> list[Any]:
        is_paused, due = int(self.state.paused is not None), "" if self.due is None else self.due
        missed = map(pack, self.missed)
        return [self.revision, pack(self.state), is_paused, due, self.signals, *missed]


class History(Struct, frozen=True):
    """What a listing shows of a workflow, besides its `Registration`."""

    params: dict[str, Param]
    last_run: str | None
    last_success: float | None
    missed: int
    last_missed: MissedTime | None


class Taken(Struct):
    """The workflows that a coordinator has been given."""

    now: float
    next_due: float
    workflows: list[tuple[Registration, int]]
    """Each with how often it has been taken since its last change."""
    unreadable: list[UnreadableRun]


class Registry:
    """Safe to share between threads."""

    def __init__(self, store: RedisStore) -> None:
        self._store, self._key = store, store.link.key
        self._link: Link = store.link

    def now(self) -> float:
        """Return the time by Redis's clock, which every schedule goes by."""
        seconds, microseconds = self._link.call("TIME")
        return int(seconds) + int(microseconds) / 1e6

    # Reading

    def names(self, after: str, most: int) -> list[str]:
        """Return the next names in order."""
        bounds = f"({after}", "+", "BYLEX", "LIMIT", 0, most
        return [it.decode() for it in self._link.call("ZRANGE", self._key("workflows"), *bounds)]

    def get(self, name: str) -> Registration:
        """Return a workflow, or raise `UnknownWorkflow` or `UnreadableRun`."""
        if name_fault(name) or (found := self.find(name)) is None:
            raise self.unknown(name)
        return found

    def find(self, name: str) -> Registration | None:
        """Return a workflow if there is one, or raise `UnreadableRun`."""
        fields = "revision", "definition", "state"
        (row,) = self._link.send_each([("HMGET", self._key("workflow", name), *fields)])
        return None if row == [None] * len(fields) else _registration(name, row)

    def revision(self, name: str) -> str:
        """Return the revision of a workflow that may be unknown or unreadable."""
        found: bytes = self._link.call("HGET", self._key("workflow", name), "revision") or b""
        return found.decode()

    def with_history(
        self, names: Sequence[str]
    ) -> Iterator[tuple[Registration, History] | UnreadableRun]:
        """Yield each of some workflows, or why it cannot be read."""
        fields = "revision", "definition", "state", "params", "last_run", "last_success", "missed"
        replies = self._link.send_each(
            [("HMGET", self._key("workflow", name), *fields) for name in names]
            + [("LINDEX", self._key("workflow_missed", name), 0) for name in names]
        )
        for name, row, missed in zip(names, replies, replies[len(names) :], strict=False):
            try:
                workflow = _registration(name, row)
                params, run, success, count = row[3:]
                yield (
                    workflow,
                    History(
                        _decoded(name, params, dict[str, Param]),
                        run and run.decode(),
                        success and float(success),
                        int(count or 0),
                        _decoded(name, missed, MissedTime) if isinstance(missed, bytes) else None,
                    ),
                )
            except UnreadableRun as error:
                yield error

    def every(self) -> Iterator[tuple[Registration, float]]:
        """Yield each readable workflow, and the time up to which it owes no success."""
        after, fields = "", ("revision", "definition", "state", "covered")
        while names := self.names(after, _PAGE):
            reads = [("HMGET", self._key("workflow", name), *fields) for name in names]
            for name, row in zip(names, self._link.send_each([*reads]), strict=True):
                with suppress(UnreadableRun):
                    found = _registration(name, row)
                    starts = found.definition.registered, found.state.resumed
                    yield found, max(*starts, float(row[3] or 0))
            after = names[-1]

    def first_owed(self, most: int) -> dict[str, float]:
        """Return the next time that should succeed, for the workflows in which it is earliest."""
        owed = (
            (_first_time(workflow.definition.schedule, since), workflow.name)
            for workflow, since in self.every()
            if workflow.definition.schedule and not workflow.state.paused
        )
        return {name: time for time, name in nsmallest(most, owed)}

    def missed(self, name: str, most: int) -> list[MissedTime]:
        """Return the times that were last recorded as missed, newest first."""
        found = self._link.call("LRANGE", self._key("workflow_missed", name), 0, -1)
        return [_decoded(name, it, MissedTime) for it in found[:most]]

    def graph(self, workflow: Registration) -> Graph:
        """Return a version's graph. Raises `UnreadableRun` if that is damaged or was replaced."""
        definition = workflow.definition
        try:
            return decode_graph(self._store.values(definition.id, [definition.graph])[0])
        except UnknownRun:
            raise _damaged(workflow.name, "its graph is missing") from None
        except ValueError as error:
            raise _damaged(workflow.name, error) from None

    def endings(self, runs: Collection[str]) -> dict[str, str]:
        """Return the status of those runs that have ended. One that is gone counts as failed."""
        reads = [("HMGET", self._key("run", run), "status", "finished") for run in runs]
        rows = (
            it if isinstance(it, list) else [None, None] for it in self._link.send_each([*reads])
        )
        return {
            run: (status or b"failed").decode()
            for run, (status, finished) in zip(runs, rows, strict=True)
            if finished or not status
        }

    def runs_for(self, name: str, times: Sequence[int]) -> tuple[set[int], dict[str, int]]:
        """Look at some ascending times. Returns those that succeeded, and each other run's time."""
        key = self._key("workflow_times", name)
        flat = self._link.call("ZRANGE", key, times[0], times[-1], "BYSCORE", "WITHSCORES")
        pairs = (
            flat if flat and isinstance(flat[0], list) else zip(flat[::2], flat[1::2], strict=True)
        )
        runs = {run: int(float(time)) for run, time in pairs}
        succeeded = {time for run, time in runs.items() if run.endswith(_SUCCEEDED)}
        others = {run.decode(): time for run, time in runs.items() if time not in succeeded}
        return succeeded.intersection(times), others

    def forgotten(self, name: str) -> int:
        """Return the latest time whose success is no longer recorded, or 0."""
        return int(self._link.call("HGET", self._key("workflow", name), "forgotten") or 0)

    def unknown(self, name: str) -> UnknownWorkflow:
        hint = did_you_mean(name, self.names("", _NAMES_FOR_A_HINT))
        advice = hint or "; register it with: dagexec register FILE"
        return UnknownWorkflow(f"no workflow {name!r:.300} is registered{advice}")

    # Writing

    def store_graph(self, version: str, data: bytes) -> str:
        """Store a graph, which expires unless its version is registered. Returns its key."""
        self._store.limits.require_room(len(data))
        key = new_key(data)
        for part in writes.in_parts([("values", writes.of_values({key: data}))]):
            self._link.run("write", version, 0, 0, *writes.as_arguments(part), needs_room=True)
        return key

    def register(self, name: str, definition: Definition, params: bytes, change: Change) -> bool:
        """Make a version current. Returns False if the change is outdated."""
        arguments = name, definition.id, pack(definition), params, *change.as_arguments()
        return bool(self._link.run("workflow_register", *arguments))

    def unregister(self, name: str) -> bool:
        """Remove a workflow. Returns False if there is none."""
        return bool(self._link.run("workflow_unregister", name))

    def change(self, name: str, change: Change) -> bool:
        """Store a change. Returns False if it is outdated."""
        return bool(self._link.run("workflow_change", name, *change.as_arguments()))

    def take_due(self, lease: float, most: int, in_progress: Mapping[str, str]) -> Taken:
        """Take some workflows that are due, and keep those in progress, given by their revision."""
        arguments = lease, most, *writes.flat(in_progress.items())
        now, next_due, rows = self._link.run("workflow_take", *arguments)
        taken = Taken(float(now), float(next_due), [], [])
        for name, *row in rows:
            try:
                taken.workflows.append((_registration(name.decode(), row[1:]), row[0]))
            except UnreadableRun as error:
                taken.unreadable.append(error)
        return taken


@lru_cache(maxsize=2**14)  # Every scrape of the metrics asks again.
def _first_time(schedule: Schedule, after: float) -> float:
    return next(times_after(schedule, after), inf)


def _registration(name: str, row: object) -> Registration:
    if not isinstance(row, list) or not row or None in row[:3]:
        raise _damaged(name, "its definition is missing")
    definition = _decoded(name, row[1], Definition)
    check_format(definition.format, f"the workflow {name!r}")
    return Registration(name, definition, _decoded(name, row[2], WorkflowState), row[0].decode())


def _decoded(name: str, data: bytes | None, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data or b"", type=kind)
    except msgspec.DecodeError as error:
        raise _damaged(name, error) from None


def _damaged(name: str, cause: object) -> UnreadableRun:
    return UnreadableRun(f"the workflow {name!r} is damaged: {cause}; register it again")
