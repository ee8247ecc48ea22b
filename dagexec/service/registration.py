"""Making a prepared graph the current version of a registered workflow."""

import os
from hashlib import sha256
from itertools import islice

from msgspec.structs import replace

from dagexec.backends.fleet import registered
from dagexec.backends.fleet.redis import snapshots
from dagexec.backends.fleet.redis.registry import Change, Registry
from dagexec.backends.fleet.redis.signals import of_missed
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.errors import InvalidWorkflow, NewerFormat, UnreadableRun, UsageError
from dagexec.model import limits
from dagexec.model.graph import Graph
from dagexec.model.schedules import Schedule, WorkflowState
from dagexec.model.specs import all_specs
from dagexec.records.codec import pack
from dagexec.records.graphs import encode_graph
from dagexec.records.workflows import Definition, Registration
from dagexec.scheduler import schedules

_WATCHED_QUEUES = 16


def register(store: RedisStore, graph: Graph, user: str) -> bool:
    """Register a graph. Returns False, and changes nothing, if it is the current version."""
    registry, name, code = Registry(store), graph.settings.name, graph.code
    if code.snapshot and store.storage():
        code = replace(code, is_in_storage=True, is_registered=True)
        graph = replace(graph, code=code)
    _check_scheduled_run(graph, registry.now())
    declared, defaults = graph.settings.declared_params(), graph.settings.params
    params = pack({name: replace(it, default=defaults[name]) for name, it in declared.items()})
    if len(params) > limits.REGISTERED_PARAMS_BYTES:
        most = limits.REGISTERED_PARAMS_BYTES >> 10
        raise UsageError(f"the params of {name!r}, with their defaults, are over {most} KiB")
    # Workers' code moves on while a version stays, and another checkout makes no new version.
    kept = replace(code, archive=b"", fingerprint="", folder="")
    data = encode_graph(replace(graph, code=kept))
    if len(data) > store.limits.run_bytes():
        raise UsageError(store.limits.describe())
    digest, stored = sha256(data).hexdigest(), None
    while True:
        earlier = _current(registry, name)
        if earlier and earlier.definition.digest == digest and _is_intact(store, earlier, graph):
            return False
        if stored is None:
            stored = _store_version(store, graph, data, digest, user)
        now, version = registry.now(), earlier.definition.version + 1 if earlier else 1
        change = _change(earlier, graph.settings.schedule, now)
        definition = replace(stored, version=version, registered=now)
        if len(change.missed) >= schedules.MOST_MISSED:  # More of the old times may be left.
            registry.change(name, change)
        elif registry.register(name, definition, params, change):
            return True


def _check_scheduled_run(graph: Graph, now: float) -> None:
    """Refuse a schedule that could never start a run, since it has a required param."""
    if graph.settings.schedule is None:
        return
    try:
        registered.bind(graph, registered.Start("", "", time=int(now)))
    except InvalidWorkflow as error:
        why = "a scheduled run gets only the defaults and the schedule's 'param'"
        faults = [it._replace(message=f"{it.message} ({why})") for it in error.faults]
        raise InvalidWorkflow(faults) from None


def _current(registry: Registry, name: str) -> Registration | None:
    """Return what is registered. What is damaged is removed, to make way."""
    try:
        return registry.find(name)
    except NewerFormat:
        raise
    except UnreadableRun:
        registry.unregister(name)
        return None


def _is_intact(store: RedisStore, workflow: Registration, graph: Graph) -> bool:
    try:
        Registry(store).graph(workflow)
        if graph.code.snapshot:
            snapshots.fetch(store, workflow.definition.id, graph.code)
    except (UnreadableRun, ValueError):
        return False
    return True


def _store_version(
    store: RedisStore, graph: Graph, data: bytes, digest: str, user: str
) -> Definition:
    """Store a version's graph and code."""
    version = f"workflow-{os.urandom(6).hex()}"
    snapshots.send(store, version, graph.code)
    queues = dict.fromkeys(
        spec.queue
        for spec in all_specs(graph.tasks)
        if not (spec.workflow or spec.approval or "{" in spec.queue)
    )
    return Definition(
        *(version, 0, digest, user, 0.0, Registry(store).store_graph(version, data)),
        tasks=len(graph.tasks),
        queues=tuple(islice(queues, _WATCHED_QUEUES)),
        snapshot=graph.code.snapshot,
        schedule=graph.settings.schedule,
        notify=graph.settings.notify,
    )


def _change(earlier: Registration | None, schedule: Schedule | None, now: float) -> Change:
    """Go on from the earlier version's state. New times count from now."""
    if earlier is None:
        return Change("", WorkflowState(cursor=int(now)))
    state, old = earlier.state, earlier.definition.schedule
    if schedule and schedule.has_times_of(old):
        return Change(earlier.revision, state)
    ended = schedules.miss_all(old, state, now, "changed") if old else schedules.Decision(state)
    state = ended.state
    if len(ended.missed) < schedules.MOST_MISSED:
        state = replace(state, cursor=max(state.cursor, int(now)))
    news = of_missed(earlier, ended.missed, now)
    return Change(earlier.revision, state, missed=ended.missed, signals=news)
