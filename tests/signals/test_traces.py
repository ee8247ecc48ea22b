import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

from dagexec import Client, Workflow
from dagexec.testing.waiting import wait_until
from tests.cli.user import until
from tests.server.serving import CONFIGURED, TOKENS, serving
from tests.signals import jobs

TRACE, SPAN = "ab" * 16, "cd" * 8
CALLER = f"00-{TRACE}-{SPAN}-01"


@pytest.fixture(params=["threads", "executor", "local", "foreground", "submitted"])
def where(request):
    return request.param


@pytest.fixture
def run(where, request, receiver, environment):
    """Runs a workflow, with only the process that coordinates it set up for traces."""
    if where != "submitted":
        environment(receiver.collector())
    if where == "threads":
        yield Workflow.run
    elif where == "executor":
        with ThreadPoolExecutor(2) as executor:
            yield lambda flow: flow.run(executor=executor)
    elif where == "local":
        with Client() as client:
            yield client.run
    else:
        client = request.getfixturevalue("watched").client
        yield client.run if where == "foreground" else lambda flow: client.submit(flow).wait()


def simple():
    flow = Workflow("simple")
    flow.add("function", jobs.spans_seen)
    return flow


def test_each_attempt_has_a_span_and_runs_inside_it(run, where, receiver):
    flow = simple()
    flow.add("coroutine", jobs.spans_seen_by_a_coroutine)
    flow.add("command", run="echo $TRACEPARENT", value="stdout")
    flow.add("flaky", jobs.fail_once, for_each=[1], retry={"attempts": 2, "delay": 0})
    with TracerProvider().get_tracer("caller").start_as_current_span("request") as caller:
        result = run(flow).raise_for_status()
    [own], attempts = receiver.trace(result.id)

    ids = caller.get_span_context()
    assert (own.trace, own.parent) == (f"{ids.trace_id:032x}", f"{ids.span_id:016x}")
    assert (own.name, own.status, own.error) == ("simple", "succeeded", "")
    assert {key: (it.name, it.status, it.error) for key, it in attempts.items()} == {
        **{(it, 1): (it, "succeeded", "") for it in ("function", "coroutine", "command")},
        ("flaky[0]", 1): ("flaky[]", "failed", "ValueError: not yet"),
        ("flaky[0]", 2): ("flaky[]", "succeeded", ""),
    }
    assert {(it.trace, it.parent) for it in attempts.values()} == {(own.trace, own.id)}
    assert len({it.id for it in attempts.values()}) == 5
    assert result["command"].value == attempts["command", 1].traceparent
    for task in ("function", "coroutine"):
        span = attempts[task, 1]
        variable = None if where in ("threads", "executor") else span.traceparent
        assert result[task].value == [span.traceparent, span.id, variable]


def test_a_run_with_no_caller_has_a_trace_of_its_own(receiver, environment):
    environment(receiver.collector() | {"TRACEPARENT": "00-nonsense"})
    spans = [receiver.trace(simple().run().id)[0][0] for _ in range(2)]
    assert [it.parent for it in spans] == ["", ""]
    assert spans[0].trace != spans[1].trace


def test_an_awaited_run_is_a_child_of_the_active_span(receiver, environment):
    environment(receiver.collector())
    with TracerProvider().get_tracer("caller").start_as_current_span("request") as caller:
        [own], _ = receiver.trace(asyncio.run(simple().arun()).id)
    assert int(own.parent, 16) == caller.get_span_context().span_id


def test_the_callers_span_comes_through_a_server(watched, receiver, environment, tmp_path):
    with serving(tmp_path, watched.env | {"DAGEXEC_TOKENS": CONFIGURED}) as server:
        environment({"DAGEXEC_SERVER": server.url, "DAGEXEC_TOKEN": TOKENS["olga"]})
        with Client() as client:
            environment({"TRACEPARENT": CALLER})
            child = client.submit(simple())
            environment({"TRACEPARENT": ""})
            unrelated = client.submit(simple())
    assert [receiver.trace(it.id)[0][0].parent for it in (child, unrelated)] == [SPAN, ""]


def test_a_caller_that_is_not_sampled_gives_no_spans(receiver, environment):
    environment(receiver.collector() | {"TRACEPARENT": f"00-{TRACE}-{SPAN}-00"})
    unsampled = simple().run()
    environment({"TRACEPARENT": CALLER})
    receiver.trace(simple().run().id)
    assert receiver.spans(unsampled.id) == []
    assert unsampled["function"].value[0].endswith("-00")


def test_a_retry_of_a_run_is_another_span_of_its_trace(receiver, environment):
    environment(receiver.collector() | {"TRACEPARENT": CALLER})
    flow = Workflow("twice")
    flow.add("flaky", jobs.fail_once, args={"item": 0})
    with Client() as client:
        run = client.get(client.run(flow).id)
        environment({"TRACEPARENT": ""})
        finished = run.retry().info().finished
        assert run.retry().info().finished == finished, "there is nothing left to redo"
    (first, second), attempts = receiver.trace(run.id, endings=2)
    assert [(it.trace, it.parent, it.error) for it in (first, second)] == [
        (TRACE, SPAN, "failed"),
        (TRACE, SPAN, ""),
    ]
    assert first.end < second.start < second.end
    assert [attempts["flaky", it].parent for it in (1, 2)] == [first.id, second.id]


def test_a_trace_and_a_notice_outlive_a_worker_and_a_coordinator(fleet, receiver, tmp_path):
    fleet.env["DAGEXEC_LEASE"] = "2s"
    own = receiver.collector() | receiver.destinations("failover")
    receiver.hanging.add("failover")
    first = fleet.start("coordinator", env=own)
    worker = fleet.start_worker("--allow-shell", imports=["tests.signals.jobs"])
    flow = Workflow("long")
    flow.add("dies", jobs.die_once)
    command = f"touch {tmp_path}/$DAGEXEC_ATTEMPT; {until(tmp_path / '2')}; echo $TRACEPARENT"
    flow.add("waits", run=command, needs="dies", value="stdout")
    run = fleet.client.submit(flow)
    told = fleet.client.submit(Workflow("empty", notify={"to": "failover", "on": "succeeded"}))
    receiver.wait_for("failover", told.id)
    wait_until(lambda: (tmp_path / "1").exists() and len(receiver.spans(run.id)) == 2, "progress")

    first.kill()
    worker.kill()
    receiver.hanging.remove("failover")
    fleet.start("coordinator", env=own)
    fleet.start_worker("--allow-shell")
    result = run.wait().raise_for_status()
    [span], attempts = receiver.trace(run.id)
    assert {key: getattr(it, "error.type", None) for key, it in attempts.items()} == {
        ("dies", 1): "worker_lost",
        ("dies", 2): None,
        ("waits", 1): "worker_lost",
        ("waits", 2): None,
    }
    assert {(it.trace, it.parent) for it in attempts.values()} == {(span.trace, span.id)}
    assert result["waits"].value == attempts["waits", 2].traceparent
    receiver.wait_for("failover", told.id, 2)
    wait_until(lambda: not fleet.store.signals.outboxes()["failover"].notices, "an empty outbox")


def python(code):
    prelude = "import sys, dagexec; flow = dagexec.Workflow(); flow.add('a', lambda: 1)\n"
    done = subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_collector_that_never_answers_stops_neither_runs_nor_the_exit(receiver, environment):
    environment(receiver.collector("hung") | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    assert python("print(all(flow.run().ok for _ in range(300)))").stdout == "True\n"


def test_a_program_exports_its_spans_before_it_exits(receiver, environment):
    environment(receiver.collector() | {"OTEL_BSP_SCHEDULE_DELAY": "600000"})
    assert len(receiver.spans(python("print(flow.run().id)").stdout.strip())) == 2


def test_a_header_that_cannot_be_read_is_not_quoted(receiver, environment):
    environment(receiver.collector() | {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization: hunter2"})
    said = python("flow.run()").stderr
    assert "Header format invalid" in said
    assert "hunter2" not in said


def test_nothing_is_imported_while_it_is_off_and_a_missing_extra_only_warns(receiver):
    done = python(f"""
import os
flow.run()
for disabled, exporter in (("true", "otlp"), ("", "none")):
    os.environ.update({receiver.collector()})
    os.environ.update(OTEL_SDK_DISABLED=disabled, OTEL_TRACES_EXPORTER=exporter)
    flow.run()
print([it for it in sys.modules if it.startswith(("opentelemetry", "apprise"))])
os.environ["OTEL_TRACES_EXPORTER"], sys.modules["opentelemetry"] = "otlp", None
print(flow.run().ok, flow.run().ok)
""")
    assert done.stdout == "[]\nTrue True\n"
    assert done.stderr.count("pip install 'opentelemetry") == 1
