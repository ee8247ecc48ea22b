"""Requests of the command line's kind, each with one odd value in it."""

from contextlib import suppress
from functools import reduce
from math import inf, nan
from operator import getitem

import msgspec
import pytest

from dagexec import Workflow
from dagexec.errors import InvalidWorkflow, UsageError
from dagexec.model.code import RunCode
from dagexec.records.graphs import encode_graph
from dagexec.records.writer import RunWriter
from dagexec.scheduler.state import initial_state
from dagexec.server.uploads import received_graph
from dagexec.service.preparation import Choices
from dagexec.service.remote import wire
from dagexec.service.retries import RetryRequest
from tests.server.test_roles import CALLS

ODD = {
    bool: [True, False],
    int: [-1, 0, 2**31, 2**63 - 1, 2**64 - 1, -(2**63)],
    float: [-1.0, 0.0, 1e300, inf, nan],
    str: ["", " ", "\0", "a\nb", "*", "../a", "{", "{item}", "é" * 5000, "1e999", "9999-12-31"],
    bytes: [b"", b"\xff", b"{"],
    list: [[], [""], [-1]],
    dict: [{}, {"": ""}, {"\0": 1}],
}
ANY_ODD = [it for values in ODD.values() for it in values]
REGISTERED = """
name: odd
params: {day: {type: date}, size: 1}
schedule: {cron: "0 0 1 1 *", param: day}
tasks: {a: {run: "true"}}
"""
EVERY_KEY = """
name: every-key
params: {size: {type: int, default: 1, choices: [1, 2]}}
pools: {api: {rate: 1000/s, capacity: 5}}
schedule: "0 0 1 1 *"
notify: [{to: ops, on: [failed]}]
timeout: 1m
tasks:
  items: {run: "true", for_each: [1, 2], env: {A: "{item}"}, retry: 2, uses: {api: 1}, serial: 1}
  polls: {run: "true", poll: 10ms, needs: items, only_if: params.size > 0, locks: [odd]}
  inner: {workflow: {tasks: {a: {run: "true", cache: {files: []}}}}, needs: polls}
  takes: {run: "true", inputs: {all: items}, resources: {memory: 1M}, value: stdout}
  undo: {run: "true", needs: items, when: incomplete, undoes: [items]}
"""


def variations(value):
    """Yield the path to each place in a value, and a copy with something odd there."""
    for odd in ANY_ODD if value is None else ODD[type(value)]:
        yield [odd], odd
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (([key, *path], value | {key: it}) for path, it in variations(inner))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            for path, it in variations(inner):
                yield [at, *path], [*value[:at], it, *value[at + 1 :]]


def call(caller, operation, **arguments):
    return caller.post(wire.OPERATIONS + operation, content=msgspec.msgpack.encode(arguments))


def in_full(struct):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(msgspec.structs.asdict(struct)))


def encoded(text):
    return encode_graph(Choices().for_registry(Workflow.loads(text)._builder))


@pytest.mark.parametrize("operation", [name for name, (_, body) in CALLS.items() if body])
def test_an_odd_argument_is_taken_or_refused_with_a_reason(admin, operation):
    call(admin, "register", graph=encoded(REGISTERED)).raise_for_status()
    usual = {
        "run": admin.finish("tasks: {a: {run: 'echo; false'}}"),
        "name": "odd",
        "params": {"day": "2020-01-01"} if operation == "start" else {"size": "2"},
        "request": in_full(RetryRequest()),
        "code": in_full(RunCode()),
        "selection": dict.fromkeys(["name", "user", "since", "until"]) | {"params": {"a": ""}},
        **({"first": "2020-01-01", "last": "2021-01-01"} if operation == "backfill" else {}),
    }
    body = {name: usual.get(name, value) for name, value in CALLS[operation][1].items()}

    replies = [(path, call(admin, operation, **it)) for path, it in variations(body)]

    call(admin, "unregister", name="odd")
    for queue in ODD[str] if operation == "pause_queue" else ():
        call(admin, "resume_queue", queue=queue)
    assert [f"{path!r:.100} {it.text:.200}" for path, it in replies if it.status_code >= 500] == []


def test_a_workflow_with_an_odd_field_is_refused_or_can_be_stored():
    taken = 0
    for _, graph in variations(msgspec.msgpack.decode(encoded(EVERY_KEY))):
        with suppress(UsageError, InvalidWorkflow):
            received = received_graph(msgspec.msgpack.encode(graph))
            RunWriter(initial_state(received, lambda keys: [])).changes()
            taken += 1
    assert taken > 100


@pytest.mark.parametrize(
    ("path", "odd"),
    [
        (["format"], 2**31),
        (["settings", "schedule", "cron"], "*"),
        (["settings", "schedule", "param"], "*"),
        (["settings", "notify", 0, "to"], "../a"),
        (["specs", 3, "resources", "memory"], -1),
        (["specs", 2, "workflow", "tasks", 0, 1, "cache", "ttl"], nan),
        (["pages", 0, 0, 3, 4, "all"], "*"),
    ],
)
def test_what_no_file_could_say_is_refused(admin, path, odd):
    whole = msgspec.msgpack.decode(encoded(EVERY_KEY))
    received_graph(msgspec.msgpack.encode(whole))
    reduce(getitem, path[:-1], whole)[path[-1]] = odd

    reply = call(admin, "create", graph=msgspec.msgpack.encode(whole), key=None)

    assert reply.status_code in (400, 422)
