"""`Client` through a server, beside one that reaches Redis itself."""

import threading
from datetime import date
from unittest.mock import Mock

import numpy as np
import pytest
from msgspec.structs import replace

from dagexec import Client, NotAllowed, Param, StoreUnavailable, UsageError, Workflow
from dagexec.engine.controls import Controls
from dagexec.engine.observer import Hooks
from dagexec.model import trees
from dagexec.model.code import RunCode
from dagexec.model.specs import Settings, SubWorkflow, Task, TaskSpec
from dagexec.records.graphs import encode_graph
from dagexec.records.reader import RunReader
from dagexec.server.uploads import received_graph
from dagexec.service.preparation import Choices
from dagexec.service.retries import RetryRequest
from dagexec.service.runs import RunService
from dagexec.service.waiting import wait_for
from dagexec.testing.waiting import wait_until
from tests.behaviour.tasks.plain import Word
from tests.conftest import ROOT
from tests.docs.checks import is_workflow
from tests.docs.pages import PAGES, blocks_in
from tests.server import jobs
from tests.server.serving import CONFIGURED, TOKENS, serving
from tests.store.samples import dumps

FAILS = "tasks: {a: {run: 'echo one'}, b: {run: 'echo two; false', needs: a}}"


@pytest.fixture(scope="module")
def remote(server):
    with Client(server=server.url, token=TOKENS["olga"]) as client:
        yield client


@pytest.fixture(scope="module")
def failed(remote):
    return remote.run(Workflow.loads(FAILS)).id


def prepared(text):
    return Choices().for_fleet(Workflow.loads(text)._builder)


def test_a_servers_address_given_as_a_broker_is_told_where_it_belongs(server):
    with pytest.raises(UsageError, match="give server="):
        Client(server.url)


@pytest.fixture(params=["broker", "server"])
def either(request, server, shared_fleet):
    with Client(server=server.url, token=TOKENS["ada"]) as client:
        yield client if request.param == "server" else shared_fleet.client


def test_a_handle_stands_for_its_task(either):
    flow = Workflow(mode="eager")
    sign = flow.add("sign", approval="Go?")
    last = flow.add("last", jobs.take, needs=[sign])
    run = either.submit(flow)
    wait_until(lambda: "Go?" in run.why(sign)[sign])

    run.approve(sign)

    assert run.wait(30).ok
    for attempts, tasks in enumerate([last, [last], {last: 1}.keys()], 2):
        assert run.retry(tasks).wait(30)[last].attempts == attempts


def test_a_member_of_an_enum_of_strings_may_name_a_workflow_or_a_key(either):
    either.register(Workflow(Word.ECHO, params={Word.HOSTS: "a"}).then("a", run="true"))

    run = either.start(Word.ECHO, key=Word.PROD).wait(30).id

    assert either.get(Word.PROD).id == run
    assert either.delete(name=Word.ECHO, params={Word.HOSTS: "a"}).runs[0].id == run
    either.unregister(Word.ECHO)


def test_params_and_timeouts_take_the_same_values_either_way(either):
    params = {"days": list, "size": int}
    either.register(Workflow("days", params=params).then("a", run="true"))

    run = either.start("days", {"days": [date(2024, 1, 1)], "size": np.int64(2)})

    assert run.wait("30s").params == {"days": ["2024-01-01"], "size": 2}
    either.unregister("days")


def test_a_slow_task_is_warned_of(remote):
    cancel, warnings = threading.Event(), []

    def note(event):
        if event.kind == "slow":
            warnings.append(event.message)
            cancel.set()

    flow = Workflow.loads("timeout: 30s\ntasks: {a: {run: sleep 600, warn_after: 10ms}}")
    remote.run(flow, on_event=note, cancel=cancel)
    assert warnings == ["task a has been running for over 10ms"]


def test_a_fan_outs_end_is_told_after_those_of_its_items(remote):
    events = []
    flow = Workflow.loads("tasks: {a: {run: 'true', for_each: [1, 2]}, b: {run: 'true', needs: a}}")
    remote.run(flow, on_event=events.append)
    assert [it.task for it in events if it.kind == "succeeded"][2:] == ["a", "b"]


def test_an_approver_chooses_values_that_are_checked(remote):
    flow = Workflow()
    params = {
        "percent": 10,
        "day": date(2030, 1, 1),
        "zone": Param(choices=["a", "b"], default="a"),
    }
    flow.add("ask", approval="Go on?", params=params)
    flow.add("use", jobs.double, inputs={"item": "ask.percent"})
    run = remote.submit(flow)
    wait_until(lambda: "-p percent=10 -p day=2030-01-01" in run.why()["ask"], "the question")
    for wrong, complaint in [({"zone": "c"}, "one of a, b"), ({"size": 1}, "no param 'size'")]:
        with pytest.raises(UsageError, match=complaint):
            run.approve(params=wrong)
    run.approve(params={"percent": 25, "day": date(2030, 1, 2)})
    result = run.wait(60)
    assert result["use"].value == 50
    assert (result["ask"].value["day"], result["ask"].value["zone"]) == ("2030-01-02", "a")


def test_a_python_function_is_enqueued_as_the_tokens_user(remote):
    run = remote.enqueue(jobs.who)
    assert (run.wait(60)["who"].value, run.info().user) == ("olga", "olga")
    assert remote.get("last").id == run.id


@pytest.mark.parametrize(
    "ask",
    [
        lambda client, run: client.get(run[:9]).info(),
        lambda client, run: client.get(run).result().to_json(),
        lambda client, run: list(client.get(run).output(follow=True)),
        lambda client, run: client.get(run).logs("b"),
        lambda client, run: client.get(run).why(),
        lambda client, run: client.runs(status="failed", limit=3),
    ],
)
def test_answers_are_the_same_either_way(remote, shared_fleet, failed, ask):
    assert ask(remote, failed) == ask(shared_fleet.client, failed)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda client, run: client.get("../runs?x"),
        lambda client, run: client.get(""),
        lambda client, run: client.get(run).why("aa"),
        lambda client, run: client.get(run).logs("aa"),
        lambda client, run: client.get(run).retry("aa"),
        lambda client, run: client.get(run).retry(concurrency=0),
        lambda client, run: client.runs(status="lost"),
        lambda client, run: client.enqueue(run="true", key=" "),
        lambda client, run: client.enqueue(run="true", needs="other"),
    ],
)
def test_errors_are_the_same_either_way(remote, shared_fleet, failed, mistake):
    def error_from(client):
        with pytest.raises(UsageError) as raised:
            mistake(client, failed)
        return type(raised.value), str(raised.value)

    assert error_from(remote) == error_from(shared_fleet.client)


def test_run_reports_events_and_can_be_cancelled(remote):
    cancel, kinds = threading.Event(), []

    def on_event(event):
        kinds.append(event.kind)
        cancel.set()

    flow = Workflow.loads("tasks: {a: {run: sleep 600}}")
    result = remote.run(flow, cancel=cancel, on_event=on_event)
    assert (result.status, kinds) == ("cancelled", ["started", "cancelled"])
    actions = remote.get(result.id).info().actions
    assert [(it.action, it.user) for it in actions] == [("started", "olga"), ("cancelled", "olga")]
    with pytest.raises(UsageError, match="on_error cannot be used through a server"):
        remote.run(flow, on_error=print)


def test_what_happened_before_the_first_look_is_told_too(remote, shared_fleet, monkeypatch):
    def late(service, run, *arguments):
        shared_fleet.client.get(run).wait(60)
        return wait_for(service, run, *arguments)

    monkeypatch.setattr("dagexec.service.remote.service.wait_for", late)
    events = []
    run = remote.run(Workflow.loads(FAILS), on_event=events.append).id
    hooks = Hooks(on_event=events.append)
    remote._service.retry_to_end(run, RetryRequest(), None, hooks, Controls())
    assert sorted((it.task, it.attempt, it.kind) for it in events) == [
        ("a", 1, "started"),
        ("a", 1, "succeeded"),
        ("b", 1, "failed"),
        ("b", 1, "started"),
        ("b", 2, "failed"),
        ("b", 2, "started"),
    ]


def test_an_outage_halfway_through_a_refresh_leaves_nothing_stale(remote, monkeypatch):
    run = remote.submit(Workflow.loads(FAILS))
    run.wait(60)
    reader = RunReader(remote._service.store, run.id)
    assert (reader.state.node("b").attempts, len(reader.state.phases)) == (1, 2)
    run.retry().wait(60)
    with monkeypatch.context() as patch:
        patch.setattr(remote._service.store, "phases", Mock(side_effect=StoreUnavailable))
        with pytest.raises(StoreUnavailable):
            reader.refresh()
    assert reader.refresh().node("b").attempts == 2


def test_the_server_takes_each_workflow_of_the_reference():
    pages = [page for page in PAGES if page.parent.name == "reference"]
    examples = [it for page in pages for it in blocks_in(page.read_text()) if is_workflow(it)]
    assert examples
    for example in examples:
        graph = Choices(ship=False).for_registry(Workflow.loads(example.text)._builder)
        assert received_graph(encode_graph(graph)).tasks == graph.tasks


def test_no_value_of_env_reaches_a_reader_however_it_is_stored(remote, shared_fleet):
    """Large settings, specs and pages are each stored apart, by key."""
    large = "".join(map(str, range(20_000)))
    flow = Workflow(defaults={"env": {"ALL": large}}, params={"env": {"env": {"A": "data"}}})
    flow.add("first", run="false", env={"OWN": "x"})
    flow.add(
        "items", run="true", needs="first", for_each=[f"{n}{large[n:][:90]}" for n in range(3000)]
    )
    run = remote.submit(flow).wait(60).id

    state = RunReader(remote._service.store, run).state
    assert state.settings.defaults.env == {"ALL": "***"}
    assert state.node("first").task.spec.env == {"ALL": "***", "OWN": "***"}
    assert state.settings.params == {"env": {"env": {"A": "data"}}}
    assert remote.get(run).result().to_json() == shared_fleet.client.get(run).result().to_json()


def test_the_client_reads_a_sub_workflows_file_and_the_server_does_not(remote, admin, tmp_path):
    (tmp_path / "inner.yaml").write_text("tasks: {b: {run: 'true', env: {OWN: x}}}")
    (tmp_path / "outer.yaml").write_text(f"tasks: {{a: {{workflow: '{tmp_path}/inner.yaml'}}}}")
    for path in ("/api/runs", "/api/workflows"):
        assert admin.post(path, content=(tmp_path / "outer.yaml").read_text()).status_code == 422
    result = remote.run(Workflow.load(tmp_path / "outer.yaml"))
    assert result["a/b"].status == "succeeded"
    state = RunReader(remote._service.store, result.id).state
    for task in (state.node("a/b").task, *state.node("a").task.spec.workflow.tasks):
        assert task.spec.env == {"OWN": "***"}


def test_runs_of_format_1_read_the_same_through_a_server(tmp_path):
    sample = ROOT / "tests/store/samples/format-1-rich/sqlite.sql"
    dumps.load_sqlite(sample.read_text(), tmp_path / "home")
    with serving(tmp_path, {"DAGEXEC_TOKENS": CONFIGURED}) as server, Client() as direct:
        remote = Client(server=server.url, token=TOKENS["vera"])
        runs = [info.id for info in direct.runs()]
        assert len(runs) > 10
        for run in runs:
            assert remote.get(run).result().to_json() == direct.get(run).result().to_json()


def test_a_retry_can_be_previewed_and_one_with_nothing_to_redo_changes_nothing(operator, failed):
    def retry(run, **body):
        reply = operator.post(f"/api/runs/{run}/retry", json=body)
        return reply.status_code, reply.json()

    assert retry(failed, dry_run=True) == (200, {"tasks": 1, "first": ["b"]})
    assert retry(failed, dry_run=True, start_from=["a", "b"])[1]["first"] == ["a", "b"]
    assert operator.task(failed, "b")["status"] == "failed"
    run = operator.finish("tasks: {a: {run: 'true'}}")
    before = operator.read(f"/api/runs/{run}")
    assert retry(run) == (200, {"tasks": 0, "first": []})
    assert operator.read(f"/api/runs/{run}") == before


def test_a_launcher_retries_a_run_only_as_it_is(server, shared_fleet, tmp_path):
    run = RunService(shared_fleet.store, "lars").submit(prepared(FAILS), None).wait(60).id
    (tmp_path / "code.py").touch()
    with Client(server=server.url, token=TOKENS["lars"]) as client:
        for change in ({"concurrency": 9}, {"ship": tmp_path}):
            with pytest.raises(NotAllowed, match="not change its code or its cap"):
                client.get(run).retry(**change)
        assert client.get(run).retry("a").wait(60)["a"].attempts == 2


CODEC = trees.dump(trees.Leaf("codec", b"null", "model:Model", extra=b"1"))


def inner(task):
    return {"run": None, "workflow": SubWorkflow(Settings(), [task])}


@pytest.mark.parametrize(
    ("field", "value", "complaint"),
    [
        ("id", "a\nb", "control characters"),
        ("needs", ("a",), "cycle"),
        ("args", {"x": CODEC}, "not a plain value"),
        ("args", {"x": b"{"}, "not a plain value"),
        ("for_each", [CODEC], "not a plain value"),
        ("for_each", ["@v-00:1"], "not a plain value"),
        ("spec", {"priority": 10**9}, "priority"),
        ("spec", {"uses": {"pool": -1}}, "uses"),
        ("spec", {"env": {"A=": "1"}}, "env"),
        ("spec", {"call": ["x"]}, "not a function"),
        ("spec", {"run_as": "root"}, "cannot be read"),
        ("spec", {"run_as": "admin"}, "only an admin"),
        (
            "spec",
            inner(Task("b", TaskSpec(run="x", run_as="admin"))),
            "tasks.a.workflow.tasks.b: only an",
        ),
        ("spec", inner(Task("b", TaskSpec(run="x"), args={"x": CODEC})), "not a plain value"),
        ("spec", inner(Task("b", TaskSpec(run="x"), ("b",))), "cycle"),
        ("settings", {"folder": "/"}, "not prepared for a fleet"),
        ("settings", {"concurrency": 0}, "concurrency"),
        ("code", RunCode(snapshot="0" * 32), "digest"),
        ("code", RunCode(snapshot="0" * 32, size=1, archive=b"x"), "digest"),
        ("code", RunCode(packages=("/etc",)), "top-level"),
    ],
)
def test_the_server_checks_what_a_client_has_prepared(remote, field, value, complaint):
    graph = prepared("tasks: {a: {run: 'true'}}")
    holder = graph if field in ("settings", "code") else graph.tasks[0]
    is_options = field in ("settings", "spec")
    setattr(holder, field, replace(getattr(holder, field), **value) if is_options else value)
    with pytest.raises(UsageError, match=complaint):
        remote._service.create(graph, None)


def test_a_retry_cannot_borrow_the_name_of_another_snapshot(remote, failed):
    with pytest.raises(UsageError, match="digest"):
        remote._service.retry(failed, RetryRequest(), RunCode(snapshot="0" * 32))


@pytest.mark.parametrize(
    "key", ["@../../identity:16", "@v-/../x:1", "@code-00:1", "@archive-00:1", "/etc/passwd"]
)
def test_only_a_tasks_objects_can_be_fetched(remote, failed, key):
    with pytest.raises(UsageError, match="not a part of a task's value"):
        remote._service._server.read("object_part", bytes, run=failed, key=key, start=0)
