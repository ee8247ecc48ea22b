"""Checking a workflow that a client has prepared. Only a faulty or hostile client fails here.

A file's faults were reported by the client, with their lines. This keeps out what no workflow file
could say, and what could harm other runs.
"""

from collections.abc import Iterator
from itertools import islice

import msgspec
from msgspec.structs import asdict

from dagexec.authoring import placeholders
from dagexec.authoring.conflicts import BODIES
from dagexec.authoring.schedules import schedule_faults
from dagexec.authoring.schema import BODY, BODY_KEYS, OPTIONS, SETTINGS
from dagexec.errors import Fault, InvalidWorkflow, NewerFormat, UsageError
from dagexec.model import limits, trees
from dagexec.model.code import RunCode
from dagexec.model.graph import Graph, link
from dagexec.model.keys import key_fields
from dagexec.model.names import name_fault
from dagexec.model.nesting import Level
from dagexec.model.notify import Subscription
from dagexec.model.policies import Cache, Poll, RatedPool, capacity_of
from dagexec.model.refs import Ref
from dagexec.model.resources import format_amount
from dagexec.model.specs import Settings, SubWorkflow, TaskSpec
from dagexec.records.graphs import decode_graph
from dagexec.runtime.data.reading import refuse_in_argument
from dagexec.runtime.snapshot_archive import digest_of

_PREPARED_KINDS = {"Capacities", "Choices", "Defaults", "Nested", "Params", "Tolerance"}
"""Those that a prepared graph holds in a form that users may not write."""


def received_graph(data: bytes) -> Graph:
    """Return an encoded graph, or raise `UsageError`."""
    try:
        graph = decode_graph(data)
        faults = list(islice(_faults(graph), limits.FAULTS))
        faults = faults or list(islice(placeholders.graph_faults(graph), limits.FAULTS))
    except RecursionError:
        raise UsageError("the workflow is nested too deeply") from None
    except UsageError:
        raise
    except (ValueError, NewerFormat) as error:
        raise UsageError(f"{error}; use the server's version of dagexec") from None
    if faults:
        raise InvalidWorkflow(faults)
    check_code(graph.code)
    return graph


def check_code(code: RunCode) -> None:
    """Refuse a snapshot under another's name, since runs share snapshots by their names."""
    snapshot = digest_of(code.archive) if code.archive else ""
    if (code.snapshot, code.size, code.is_in_storage) != (snapshot, len(code.archive), False):
        raise UsageError("the shipped code does not match its digest")
    if any("/" in name or "." in name or name_fault(name) for name in code.packages + code.modules):
        raise UsageError("the code's modules must be top-level names")


def _faults(graph: Graph, within: tuple[str, ...] = ()) -> Iterator[Fault]:
    settings = graph.settings
    if settings.folder is not None or settings.scheduled_for is not None:
        yield Fault("the workflow was not prepared for a fleet", within)
    if len(graph.tasks) > settings.max_tasks or sum(map(len, graph.parents)) > limits.EDGES:
        yield Fault("there are too many tasks or dependencies", (*within, "tasks"))
    yield from _key_faults(settings, within)
    yield from schedule_faults(settings)
    yield from _key_faults(settings.defaults, (*within, "defaults"))
    seen: set[int] = set()
    for task in graph.tasks:
        path = (*within, "tasks", task.id)
        if fault := name_fault(task.id):
            yield Fault(f"a task's id {fault}", path)
        if id(task.spec) not in seen:
            seen.add(id(task.spec))
            yield from _key_faults(task.spec, path)
            if sum(getattr(task.spec, key) is not None for key in BODIES) != 1:
                yield Fault(f"needs exactly one of {', '.join(BODIES)}", path)
            if task.spec.workflow:
                yield from _nested_faults(task.spec.workflow, (*path, "workflow"))
        has_sources = task.inputs or isinstance(task.for_each, str)
        if has_sources and not {*task.value_sources()} <= {*task.needs}:
            yield Fault("takes the value of a task that it does not need", path)
        if task.spec.fills and not {*task.spec.fills.args} <= {*(task.args or ())}:
            yield Fault("fills in an argument that it does not have", path)
        items = task.for_each if isinstance(task.for_each, list) else ()
        if (task.args or items) and not all(
            map(_is_literal, [*(task.args or {}).values(), *items])
        ):
            yield Fault("an argument or an item is not a plain value", path)


def _nested_faults(body: SubWorkflow, path: tuple[str, ...]) -> Iterator[Fault]:
    if len(path) > 3 * limits.SUB_WORKFLOW_DEPTH:  # Each level is `tasks`, an id and `workflow`.
        yield Fault(f"sub-workflows nest more than {limits.SUB_WORKFLOW_DEPTH} deep", path)
    elif not 0 < len(body.tasks) <= limits.SUB_WORKFLOW_TASKS:
        yield Fault(f"must have from 1 to {limits.SUB_WORKFLOW_TASKS:,} tasks", path)
    else:
        inner, faults = link(body.settings, body.tasks)
        yield from Level(inner, path).placed(faults) or _faults(inner, path)


def _key_faults(options: Settings | TaskSpec, path: tuple[str, ...]) -> list[Fault]:
    defaults = type(options)()
    keys = {
        name: _as_written(value)
        for name, field in key_fields(type(options)).items()
        if field.key.kind not in _PREPARED_KINDS
        and (value := getattr(options, name)) != getattr(defaults, name)
    }
    faults: list[Fault] = []
    if isinstance(options, Settings):
        SETTINGS.validate(keys, path, faults)
        for name, pool in options.pools.items():
            if name_fault(name) or not _is_pool(pool):
                faults.append(Fault("is not a capacity or a rate", (*path, "pools", name)))
    else:
        keys["resources"] = {it: format_amount(it, n) for it, n in options.resources.items()}
        BODY.validate({name: keys.pop(name) for name in BODY_KEYS & {*keys}}, path, faults)
        OPTIONS.validate(keys, path, faults)
    return faults


def _as_written(value: object) -> object:
    if isinstance(value, tuple):
        return list(map(_as_written, value))
    return asdict(value) if isinstance(value, Cache | Poll | Subscription) else value


def _is_pool(pool: int | RatedPool) -> bool:
    capacity = capacity_of(pool)
    return (capacity is None or 0 < capacity < 2**31) and (
        isinstance(pool, int) or (0 < pool.starts < 2**31 and 0 < pool.seconds <= limits.DURATION)
    )


def _is_literal(ref: Ref) -> bool:
    """Return whether a reference holds its own value, and would have no codec read it."""
    if type(ref) is not bytes:
        return ref is None
    try:
        refuse_in_argument(ref)
        msgspec.json.decode(trees.json_form(ref), type=msgspec.Raw)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
    return len(ref) <= limits.VALUE_BYTES
