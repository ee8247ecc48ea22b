"""Every role against every route, and against every operation of the command line."""

import msgspec
import pytest
from fastapi.routing import iter_route_contexts

from dagexec import Workflow
from dagexec.records.graphs import encode_graph
from dagexec.server.app import create_app
from dagexec.server.rights import ROLES
from dagexec.server.routes.client import OPERATIONS
from dagexec.server.tokens import Tokens
from dagexec.service.preparation import Choices
from dagexec.service.remote import wire
from dagexec.service.remote.service import RemoteService
from dagexec.service.runs import RunService
from tests.server.serving import TOKENS

USERS = {
    "anyone": None,
    "metrics": "metty",
    "viewer": "vera",
    "launcher": "lars",
    "operator": "olga",
    "admin": "ada",
}
"""Each may do all that those before it may."""
FAILS = "tasks: {a: {run: 'false', env: {OWN: hidden-value}}}"
GRAPH = Choices().for_fleet(
    Workflow.loads("defaults: {env: {ALL: hidden-value}}\n" + FAILS)._builder
)
RUN, NAME = {"run": "{run}"}, {"name": "none"}

# A row is the weakest role that may make a request about a run of its own, and any body.
ROUTES = {
    "GET /": ("anyone",),
    "GET /static": ("anyone",),
    "GET /healthz": ("anyone",),
    "GET /metrics": ("metrics",),
    "GET /openapi.json": ("viewer",),
    "GET /api/me": ("viewer",),
    "GET /api/fleet": ("viewer",),
    "GET /api/locks": ("viewer",),
    "GET /api/runs": ("viewer",),
    "GET /api/runs/{run}": ("viewer",),
    "GET /api/runs/{run}/summary": ("viewer",),
    "GET /api/runs/{run}/report": ("viewer",),
    "GET /api/runs/{run}/tasks": ("viewer",),
    "GET /api/runs/{run}/task": ("viewer",),
    "GET /api/runs/{run}/value": ("viewer",),
    "GET /api/runs/{run}/logs": ("viewer",),
    "GET /api/runs/{run}/logs/search": ("viewer",),
    "GET /api/runs/{run}/logs/download": ("viewer",),
    "GET /api/runs/{run}/preview": ("viewer",),
    "GET /api/runs/{run}/download": ("viewer",),
    "GET /api/doctor": ("viewer",),
    "GET /api/workflows/{name}/history": ("viewer",),
    "GET /api/runs/{run}/graph": ("viewer",),
    "GET /api/runs/{run}/timeline": ("viewer",),
    # Actions
    "POST /api/runs": ("operator", {"tasks": {}}),
    "POST /api/runs/{run}/cancel": ("launcher",),
    "POST /api/runs/{run}/approve": ("operator",),
    "POST /api/runs/{run}/reject": ("operator",),
    "POST /api/runs/{run}/retry": ("launcher",),
    "DELETE /api/runs/{run}": ("admin",),
    "POST /api/runs/cancel": ("launcher", {"select": NAME}),
    "POST /api/runs/retry": ("launcher", {"select": NAME}),
    "POST /api/runs/delete": ("admin", {"select": NAME}),
    "POST /api/queues/{queue}/pause": ("admin",),
    "POST /api/queues/{queue}/resume": ("admin",),
    "POST /api/workers/{worker}/drain": ("admin",),
    "GET /api/workflows": ("viewer",),
    "GET /api/workflows/{name}": ("viewer",),
    "GET /api/workflows/{name}/missed": ("viewer",),
    "POST /api/workflows": ("admin", {"name": "registered", "tasks": {}}),
    "POST /api/workflows/{name}/start": ("launcher",),
    "POST /api/workflows/{name}/pause": ("admin",),
    "POST /api/workflows/{name}/resume": ("admin",),
    "POST /api/workflows/{name}/backfill": ("admin", {"from": "2020-01-01", "to": "2020-01-02"}),
    "POST /api/workflows/{name}/backfill/cancel": ("admin",),
    "DELETE /api/workflows/{name}": ("admin",),
}
CALLS = {
    "is_fleet": ("viewer", {}),
    "has_service": ("viewer", {}),
    "info": ("viewer", RUN),
    "checkpoint": ("viewer", RUN),
    "chunks": ("viewer", RUN | {"first": 0, "last": 2**34}),
    "phases": ("viewer", RUN),
    "values": ("viewer", RUN | {"keys": []}),
    "object_part": ("viewer", RUN | {"key": "", "start": 0}),
    "code": ("viewer", RUN),
    "format_1": ("viewer", {"run": "none"}),
    "logs": ("viewer", RUN | {"task": None, "start": 0}),
    "durations": ("viewer", {"name": "workflow"}),
    "lock_changes": ("viewer", {"since": None}),
    "user": ("viewer", {}),
    "find": ("viewer", RUN),
    "summary": ("viewer", RUN),
    "select": ("viewer", {"selection": {}, "limit": 1, "after": None}),
    "size": ("viewer", {}),
    "conditions": ("viewer", RUN),
    "preview_retry": ("viewer", RUN | {"request": {}}),
    "workers": ("viewer", {}),
    "locks": ("viewer", {}),
    "doctor": ("viewer", {}),
    "create": ("operator", {"graph": encode_graph(GRAPH), "key": None}),
    "cancel": ("launcher", RUN | {"force": False}),
    "answer": ("operator", RUN | {"task": None, "approves": True, "note": None, "params": None}),
    "retry": ("launcher", RUN | {"request": {}, "code": None}),
    "supersede": ("launcher", RUN | {"only_own": False}),
    "delete": ("admin", RUN | {"force": False}),
    "act_on_each": ("launcher", {"verb": "cancel", "runs": [], "force": False}),
    "pause_queue": ("admin", {"queue": "none"}),
    "resume_queue": ("admin", {"queue": "none"}),
    "drain": ("admin", {"worker": "none"}),
    "workflows": ("viewer", {"after": "", "limit": 1}),
    "workflow": ("viewer", NAME),
    "missed": ("viewer", NAME | {"limit": 1}),
    "register": ("admin", {"graph": encode_graph(GRAPH)}),
    "unregister": ("admin", NAME),
    "start": (
        "launcher",
        NAME | {"params": {}, "key": None, "supersede": False, "only_own": True, "priority": None},
    ),
    "pause_workflow": ("admin", NAME),
    "resume_workflow": ("admin", NAME),
    "backfill": (
        "admin",
        NAME
        | {"first": "", "last": "", "concurrency": 1, "params": {}}
        | {"redo": False, "dry_run": True},
    ),
    "cancel_backfill": ("admin", NAME | {"backfill": None}),
}
TABLE = ROUTES | {f"POST /api/client/{name}": row for name, row in CALLS.items()}


@pytest.fixture(scope="module")
def callers(server):
    return {role: server.caller(TOKENS.get(user)) for role, user in USERS.items()}


@pytest.fixture(scope="module")
def new_run(shared_fleet):
    return lambda user: RunService(shared_fleet.store, user).submit(GRAPH, None).wait(60).id


@pytest.fixture(scope="module")
def anothers_run(new_run):
    return new_run("otto")


def send(caller, request, run):
    method, path = request.split()
    body = dict(*TABLE[request][1:])
    path = path.replace("/static", "/static/index.html")
    path = path.format(run=run, name="none", queue="none", worker="none")
    if path.startswith("/api/client/"):
        return caller.post(
            path,
            content=msgspec.msgpack.encode(
                body | {"run": run} if body.get("run") == "{run}" else body
            ),
        )
    query = {"task": "a", "text": "a"} if method == "GET" else None
    return caller.request(method, path, params=query, json=body or None)


def test_the_table_has_a_row_for_every_role_route_and_operation(shared_fleet):
    app = create_app(RunService(shared_fleet.store), Tokens({}), ["*"])
    routes = {
        f"{method} {route.path.replace(':path', '')}"
        for route in iter_route_contexts(app.routes)
        for method in (route.methods or {"GET"}) - {"HEAD"}
    }
    assert routes - {"POST /api/client/{operation}"} == set(ROUTES)
    assert set(OPERATIONS) == set(CALLS)
    assert ["anyone", *ROLES] == list(USERS)


@pytest.mark.parametrize("request_line", TABLE)
def test_a_request_is_for_its_weakest_role_and_those_above(
    callers, new_run, anothers_run, request_line
):
    weakest = TABLE[request_line][0]
    rank = list(USERS).index(weakest)
    allowed, is_action = list(USERS)[rank:], rank > list(USERS).index("viewer")
    for role, caller in callers.items():
        run = new_run(USERS[role]) if is_action and role in allowed else anothers_run
        reply = send(caller, request_line, run)
        assert b"hidden-value" not in reply.content
        if role in allowed:
            assert reply.status_code in (200, 201, 202, 204, 400, 404), (role, reply.text)
            assert reply.is_success or not any(it in reply.text for it in ("cannot take", "body."))
        else:
            assert reply.status_code == (401 if role == "anyone" else 403), (role, reply.text)
            assert role == "anyone" or "has the role" in reply.text


@pytest.mark.parametrize("action", ["cancel", "retry"])
@pytest.mark.parametrize("prefix", ["POST /api/runs/{run}/", "POST /api/client/"])
@pytest.mark.parametrize("role", ["launcher", "operator"])
def test_only_an_admin_acts_on_the_run_of_another(callers, anothers_run, role, prefix, action):
    reply = send(callers[role], prefix + action, anothers_run)
    assert (reply.status_code, "is otto's" in reply.text) == (403, True)


def test_the_caller_can_ask_what_it_may_do(server, callers):
    assert callers["viewer"].read("/api/me")["may"] == ["metrics", "read"]
    assert callers["admin"].read("/api/me")["workflows"] is None
    limited = server.caller(TOKENS["lena"]).read("/api/me")
    assert limited["may"] == ["metrics", "read", "start", "cancel", "retry"]
    assert limited["workflows"] == ["deploy", "backup"]


def test_acting_on_many_runs_checks_the_rights_to_each(operator, other_operator, admin):
    own, other = (it.finish(f"name: many\n{FAILS}") for it in (operator, other_operator))

    def act(caller, verb, **options):
        return caller.post(f"/api/runs/{verb}", json={"select": {"name": "many"}, **options}).json()

    assert act(operator, "retry", dry_run=True) == {"ok": True, "runs": [own, other], "errors": {}}
    errors = act(operator, "retry")["errors"]
    assert errors == {other: f"run {other} is otto's; only an admin may act on it"}
    operator.wait(own)
    assert [admin.task(it, "a")["attempts"] for it in (own, other)] == [2, 1]
    assert "say which runs" in admin.post("/api/runs/delete", json={"select": {}}).text
    assert act(admin, "delete")["runs"] == [own, other]
    assert admin.read("/api/runs", name="many")["runs"] == []


def test_a_client_acts_on_runs_a_page_at_a_time_with_the_rights_to_each(
    server, new_run, anothers_run, monkeypatch
):
    monkeypatch.setattr(wire, "RUNS_AT_ONCE", 2)
    user = USERS["operator"]
    runs, service = [new_run(user), "gone", anothers_run], RemoteService(server.url, TOKENS[user])
    errors = dict(service.act_on_each("cancel", runs, False))
    assert (list(errors), "is otto's" in errors[anothers_run]) == (runs[1:], True)
    refused = dict(service.act_on_each("delete", runs, False))
    assert ["has the role" in refused[it] for it in runs] == [True] * 3
