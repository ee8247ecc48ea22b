import json
import re
import shutil
import socket
from contextlib import suppress
from datetime import datetime

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dagexec.testing.reaper import start_child
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT
from tests.server.serving import CONFIGURED, TOKENS, serving

RULES = ROOT / "deploy/alerts.yml"


def scrape(caller):
    """Each sample, by its name and its labels' values."""
    families = text_string_to_metric_families(caller.get("/metrics").raise_for_status().text)
    return {(it.name, *it.labels.values()): it.value for each in families for it in each.samples}


def test_outcomes_times_and_losses_are_counted(fleet, tmp_path):
    fleet.start_coordinator()
    fleet.start_worker("--allow-shell", slots=1, imports=["tests.server.jobs"])
    with serving(tmp_path, fleet.env | {"DAGEXEC_TOKENS": CONFIGURED}) as server:
        operator = server.caller(TOKENS["olga"])
        operator.finish("""
            tasks:
              dies: {call: "tests.server.jobs:die_once"}
              fails: {run: "false", locks: [db]}
              skipped: {run: "true", needs: fails}
        """)
        wait_until(lambda: scrape(operator)["dagexec_tasks_total", "skipped"], "the totals")
        found = scrape(operator)
    expected = {
        ("dagexec_runs_total", "succeeded"): 0,
        ("dagexec_tasks_total", "succeeded"): 1,
        ("dagexec_tasks_total", "failed"): 1,
        ("dagexec_tasks_total", "skipped"): 1,
        ("dagexec_lost_attempts_total",): 1,
        ("dagexec_retries_total",): 1,
        ("dagexec_run_duration_seconds_count",): 1,
        ("dagexec_task_duration_seconds_bucket", "300.0"): 2,
        ("dagexec_task_wait_seconds_count",): 2,
        ("dagexec_lock_wait_seconds_count",): 1,
    }
    assert {key: found[key] for key in expected} == expected


def test_gauges_show_what_waits_and_who_is_alive(viewer, blocked):
    found = scrape(viewer)
    expected = {
        ("dagexec_store_up",): 1,
        ("dagexec_unfinished_tasks",): 4,
        ("dagexec_queue_depth", "gpu"): 1,
        ("dagexec_queue_slots", "gpu"): 0,
        ("dagexec_queue_slots", "default"): 3,
        ("dagexec_slots",): 3,
        ("dagexec_workers", "up"): 1,
        ("dagexec_coordinators", "service"): 1,
        ("dagexec_lock_requests", "held"): 1,
        ("dagexec_lock_requests", "waiting"): 1,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["dagexec_busy_slots",] >= 1


def test_a_queues_depth_is_what_its_runs_would_let_start(operator, admin):
    def figures(name):
        found = scrape(operator)
        names = "depth", "ready", "busy_slots", "paused"
        return [found.get((f"dagexec_queue_{it}", name)) for it in names]

    def hundred(queue, cap, more=""):
        tasks = f"{{t: {{run: sleep 600, queue: {queue}, for_each: {list(range(100))}{more}}}}}"
        return operator.submit(f"concurrency: {cap}\ntasks: {tasks}")

    runs = [hundred("default", 1), hundred("idle", 3), hundred("idle", 4)]
    runs.append(hundred("locked", 50, ", locks: [one-at-a-time]"))
    try:
        wait_until(lambda: figures("default") == [0, 99, 1, 0], "a run at its cap")
        wait_until(lambda: figures("idle") == [7, 200, 0, 0], "two runs with no worker")
        wait_until(lambda: figures("locked")[0] == 1, "tasks that need a worker and a lock")
        admin.post("/api/queues/idle/pause").raise_for_status()
        assert figures("idle") == [0, 200, 0, 1]
    finally:
        admin.post("/api/queues/idle/resume")
        for run in runs:
            operator.post(f"/api/runs/{run}/cancel", json={"force": True})
            operator.wait(run)


def figures_of(caller, workflow):
    found = scrape(caller).items()
    return {
        " ".join([name.removeprefix("dagexec_workflow_"), *labels[:-1]]): value
        for (name, *labels), value in found
        if labels[-1:] == [workflow] and value
    }


def test_a_workflow_has_its_own_figures_which_a_needless_retry_leaves(operator, tmp_path):
    name, fixed = 'we"ird\\ {name}', tmp_path / "fixed"
    flow = f"name: {json.dumps(name)}\ntasks: {{a: {{run: test -e {fixed}}}}}"
    failed = operator.finish(flow)
    fixed.touch()
    succeeded = operator.finish(flow)
    found, summary = figures_of(operator, name), operator.read(f"/api/runs/{succeeded}")
    assert (found["runs_total failed"], found["runs_total succeeded"]) == (1, 1)
    assert found["run_duration_seconds_count"] == 2
    assert 0 < found["last_success_duration_seconds"] < found["run_duration_seconds_sum"]
    assert found["last_failure_timestamp_seconds"] < found["last_success_timestamp_seconds"]

    operator.post(f"/api/runs/{succeeded}/retry", json={}).raise_for_status()
    assert operator.read(f"/api/runs/{succeeded}")["finished"] == summary["finished"]
    assert figures_of(operator, name) == found

    operator.post(f"/api/runs/{failed}/retry", json={}).raise_for_status()
    assert operator.wait(failed) == "succeeded"
    later = figures_of(operator, name)
    assert {it for it in later if later[it] != found[it]} == {
        "runs_total succeeded",
        "last_success_timestamp_seconds",
    }


def test_the_servers_log_names_the_run_and_its_workflow(server, operator):
    run = operator.finish("name: logged\ntasks: {a: {run: 'true'}}")
    [line] = [json.loads(it) for it in server.log.read_text().splitlines() if run in it]
    assert (line["run"], line["workflow"], line["user"]) == (run, "logged", "olga")


@pytest.fixture(scope="module")
def troubled(admin, operator):
    """Workflows that have succeeded, failed and missed a time, and a notice that nobody sends."""
    operator.finish("name: fine\ntasks: {a: {run: 'true'}}")
    operator.finish("name: broken\nnotify: nobody\ntasks: {a: {run: 'false'}}")
    for name, every in (("daily", "1d"), ("paused", "1s")):
        schedule = f"{{every: {every}, overlap: skip}}"
        flow = f"name: {name}\nschedule: {schedule}\ntasks: {{a: {{approval: Go?}}}}"
        admin.post("/api/workflows", content=flow).raise_for_status()
    wait_until(lambda: figures_of(admin, "paused").get("missed_total"), "a missed time")
    admin.post("/api/workflows/paused/pause").raise_for_status()
    admin.post("/api/runs/cancel", json={"select": {"name": "paused"}}).raise_for_status()
    yield
    for name in ("daily", "paused"):
        admin.delete(f"/api/workflows/{name}").raise_for_status()


def test_a_scheduled_workflow_is_due_at_its_next_time_unless_it_is_paused(viewer, troubled):
    due = figures_of(viewer, "daily")["due_timestamp_seconds"]
    assert (
        due == datetime.fromisoformat(viewer.read("/api/workflows/daily")["next_due"]).timestamp()
    )
    assert "due_timestamp_seconds" not in figures_of(viewer, "paused")


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_prometheus_finds_every_series_that_a_rule_names_and_alerts(server, troubled, tmp_path):
    job = {
        "job_name": "dagexec",
        "authorization": {"credentials": TOKENS["vera"]},
        "static_configs": [{"targets": [server.url.removeprefix("http://")]}],
        "scrape_interval": "2s",
    }
    config = {"global": {"evaluation_interval": "1s"}, "rule_files": [str(RULES)]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config | {"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def query(expression):
        with suppress(httpx.TransportError):
            reply = web.get("/api/v1/query", params={"query": expression})
            return reply.is_success and [it["metric"] for it in reply.json()["data"]["result"]]

    def firing():
        return {(it["alertname"], it.get("workflow")) for it in query("ALERTS") or ()}

    files = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    process = start_child(["prometheus", *files, f"--web.listen-address={address}"], cwd=tmp_path)
    with process, httpx.Client(base_url=f"http://{address}", trust_env=False) as web:
        try:
            wanted = {("DagexecWorkflowFailed", "broken"), ("DagexecWorkflowMissed", "paused")}
            wait_until(lambda: firing() >= wanted, "the alerts")
            assert not firing() & {("DagexecWorkflowFailed", "fine"), ("DagexecStoreDown", None)}
            selectors = set(re.findall(r"dagexec_\w+(?:\{.*?\})?", RULES.read_text()))
            assert [it for it in selectors if not query(it)] == []
        finally:
            process.kill()


def test_the_manual_lists_every_metric(viewer):
    exposed = set(re.findall(r"^# TYPE (\w+)", viewer.get("/metrics").text, re.MULTILINE))
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    assert set(re.findall(r"`(dagexec_\w+)", manual)) == exposed
