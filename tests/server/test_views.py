"""Stored runs that are too large for one request, of which each may read only two pages here."""

import asyncio

import httpx
import pytest

from dagexec import Workflow
from dagexec.backends.local.sqlite.store import SqliteStore
from dagexec.model.specs import Task, TaskSpec
from dagexec.records.pages import PAGE, page_of
from dagexec.server import read_budget, views
from dagexec.server.app import create_app
from dagexec.server.rights import User
from dagexec.server.tokens import Tokens
from dagexec.server.views import Views
from dagexec.service import listing
from dagexec.service.runs import RunService
from tests.server.serving import TOKENS
from tests.store.simulation import FAILURE, Simulation
from tests.store.writers import SqliteWriter

SIZE = 12 * PAGE


class CountingStore(SqliteStore):
    def __init__(self, home):
        super().__init__(home)
        self.read = set()
        """The pages of tasks that have been asked for."""

    def chunks(self, run, first, last):
        chunks = super().chunks(run, first, last)
        self.read.update(map(page_of, chunks))
        return chunks


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(read_budget, "LEAST_TASKS", 2 * PAGE)
    monkeypatch.setattr(read_budget, "SECONDS", 0.0)
    monkeypatch.setattr(views, "_SMALL_RUN", PAGE)
    store = CountingStore(tmp_path)
    yield store
    store.close()


@pytest.fixture
def create(store):
    writer = SqliteWriter(store)

    def create(flow, run="a"):
        made = Simulation(writer, flow, run)
        store.update(run, "running", None, made.state.total, 0)
        return made

    create.writer = writer
    yield create
    writer.die()


@pytest.fixture
def get(store):
    tokens = Tokens.only(TOKENS["vera"], User("vera", "viewer"))
    app = create_app(RunService(store), tokens, ["*"])
    headers = {"Authorization": f"Bearer {TOKENS['vera']}"}
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=headers)

    def get(part, *, whole=False, **params):
        for _ in range(100):
            reply = asyncio.run(client.get(f"http://localhost/api/runs/a/{part}", params=params))
            answer = reply.raise_for_status().json()
            if not whole or answer["complete"]:
                return answer
        raise AssertionError("it was never complete")

    return get


def fan_out(size):
    return Workflow(mode="eager").then("each", run="true", for_each=[f"h{n}" for n in range(size)])


def two_steps(size):
    flow = Workflow(mode="eager")
    for n in range(size // 2):
        flow.add(f"get{n}", run="true")
        flow.add(f"put{n}", run="true", needs=f"get{n}")
    return flow


def ids(page):
    return [it["task"] for it in page["tasks"]]


def attempts(timeline):
    return sum(bar["attempts"] for it in timeline["workers"] for row in it["rows"] for bar in row)


def test_a_large_graph_is_drawn_without_loading_a_task(store, create, get):
    run = create(two_steps(SIZE))
    run.attempt("get2000", error=FAILURE)
    graph = get("graph")
    assert (store.read, graph["complete"], graph["edges"]) == (set(), True, [[0, 1]])
    assert [(it["label"], it["status"], it["counts"]) for it in graph["groups"]] == [
        ("get*", "failed", {"failed": 1, "pending": SIZE // 2 - 1}),
        ("put*", "pending", {"skipped": 1, "pending": SIZE // 2 - 1}),
    ]
    assert ids(get("tasks", group=1, status="skipped")) == ["put2000"]


def test_the_first_timeline_has_the_failure_and_later_ones_every_attempt_once(store, create, get):
    run = create(fan_out(SIZE))
    run.attempt("each[5000]", error=FAILURE)
    run.attempt(*run.offered()[:3000])
    first = get("timeline")
    assert (first["complete"], ids({"tasks": first["failures"]})) == (False, ["each[5000]"])
    assert len(store.read) <= 3
    assert attempts(get("timeline", whole=True)) == 3001
    store.read.clear()
    run.attempt("each[3001]")
    assert (attempts(get("timeline")), store.read) == (3002, {0, 5})
    run.attempt(*run.offered())
    last = get("timeline", whole=True)
    assert (attempts(last), last["critical_path"]["length"]) == (SIZE, 1)


def test_a_search_goes_on_with_each_request_and_finds_a_whole_id_at_once(create, get):
    create(fan_out(SIZE))
    assert ids(get("tasks", search="each[6000]")) == ["each[6000]"]
    assert get("tasks", search="H555")["total"] < 11
    found = get("tasks", search=" H555 ", whole=True)
    assert [it["item_text"] for it in found["tasks"]] == ["h555", *(f"h555{n}" for n in range(10))]


def test_a_hung_task_is_the_slowest_from_the_first_request_on(create, get):
    run = create(two_steps(SIZE))
    run.start("get7")
    run.attempt(*run.offered()[:-1])
    run.end("get7")
    run.start("get3071")
    assert ids(get("tasks", order="slowest", limit=1)) == ["get3071"]
    page = get("tasks", order="slowest", offset=1, limit=3, whole=True)
    assert (ids(page), page["total"]) == (["get0", "get1", "get2"], SIZE)


def test_rows_that_lie_on_many_pages_come_a_few_with_each_request(create, get):
    run, failed = create(fan_out(SIZE)), [f"each[{n}]" for n in range(0, SIZE, 1000)]
    run.attempt(*failed, error=FAILURE)
    first = get("tasks", status="failed")
    assert (first["total"], ids(first), first["complete"]) == (7, failed[:2], False)
    assert ids(get("tasks", status="failed", whole=True)) == failed


def test_members_of_many_owners_are_put_in_their_boxes_in_turn(create, get, monkeypatch):
    monkeypatch.setattr(listing, "_MOST_PAGES_OF_OWNERS", 2)
    flow = fan_out(4 * PAGE)
    flow.add("other", run="true", for_each=[1])
    run = create(flow)
    for task in run.offered()[::100]:
        run.attempt(task, spawned=[Task("inner", TaskSpec(run="true"))])
    run.attempt("each[2000]/inner", error=FAILURE)
    assert get("graph")["complete"] is False
    box = get("graph", whole=True)["groups"][0]
    assert box["counts"] == box["members"] == {"failed": 1, "running": 20, "pending": 4 * PAGE - 21}
    assert get("tasks", group=0, status="pending")["total"] == 4 * PAGE - 1
    assert ids(get("tasks", status="failed")) == ["each[2000]/inner"]
    assert ids(get("tasks", status="failed", owner="each")) == ["each[2000]"]
    assert [it["label"] for it in get("graph", owner="each[2000]")["groups"]] == ["inner"]


def view_of(cache, store, run):
    with cache.open(store.info(run)) as view:
        return view


def test_the_run_used_longest_ago_makes_room(store, create, monkeypatch):
    monkeypatch.setattr(views, "_KEPT_TASKS", 25 * views._LOADED_COST)
    monkeypatch.setattr(views, "_IN_USE_SECONDS", 0.0)
    cache = Views(store)
    for run in "abc":
        create(fan_out(10), run)
    a, b, _, _ = (view_of(cache, store, run) for run in "abac")
    assert view_of(cache, store, "a") is a
    assert view_of(cache, store, "b") is not b


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_view_is_rebuilt_if_the_store_lost_commits_that_it_had_read(store, create, get, size):
    def shown():
        (box,) = get("graph")["groups"]
        return box["counts"], [it["status"] for it in get("tasks", search="each")["tasks"]]

    run = create(fan_out(2))
    run.attempt(*run.offered(), error=FAILURE)
    assert shown() == ({"failed": 2}, ["failed"] * 3)
    create.writer.die()
    store.delete("a", force=True)
    run = create(fan_out(size))
    run.attempt(*run.offered())
    assert shown() == ({"succeeded": size}, ["succeeded"] * (size + 1))
