from itertools import pairwise

from dagexec import Workflow
from dagexec.server.timeline import Timeline
from tests.server.simulation import simulate


def rows_of(report):
    return [row for worker in report["workers"] for row in worker["rows"]]


def bars_of(report):
    return [bar for row in rows_of(report) for bar in row]


def fan_out(size):
    return Workflow().then("each", run="true", for_each=range(size), allow_failure=True)


def test_the_critical_path_goes_through_the_slowest_item_of_the_slowest_branch():
    flow = Workflow.loads("""
        mode: eager
        tasks:
          first: {run: x}
          quick: {run: x, needs: first}
          each: {run: x, needs: first, for_each: [1, 2, 3]}
          last: {run: x, needs: [quick, each]}
    """)
    seconds = {"quick": 3.0, "each[1]": 5.0}
    report = Timeline(simulate(flow, 4, lambda task: seconds.get(task, 1.0))).report(None, None)
    path = report["critical_path"]
    assert [it["task"] for it in path["tasks"]] == ["first", "each[1]", "last"]
    assert path["seconds"] == report["seconds"] == 7
    assert {it["task"] for it in bars_of(report) if it["critical"]} == {"first", "each[1]", "last"}


def test_a_worker_has_a_row_for_each_slot_and_no_bars_overlap():
    state = simulate(fan_out(60), 6, lambda task: 1.0 + len(task) % 3)
    report = Timeline(state).report(None, None)
    assert [(it["name"], len(it["rows"])) for it in report["workers"]] == [
        ("worker-0", 3),
        ("worker-1", 3),
    ]
    assert all(a["end"] <= b["start"] for row in rows_of(report) for a, b in pairwise(row))


def test_many_attempts_merge_without_hiding_a_failure_and_come_apart_when_zoomed():
    timeline = Timeline(simulate(fan_out(10_000), fails=["each[4321]"]))
    bars = bars_of(timeline.report(None, None))
    (failed,) = (bar for bar in bars if bar["status"] == "failed")
    assert len(bars) < 700
    assert sum(bar["attempts"] for bar in bars) == 10_000
    zoomed = bars_of(timeline.report(failed["start"], failed["end"]))
    assert [bar["task"] for bar in zoomed if bar["status"] == "failed"] == ["each[4321]"]


def test_every_attempt_of_a_task_has_a_bar(operator):
    run = operator.finish("""
        tasks: {flaky: {run: test $DAGEXEC_ATTEMPT = 2, retry: {attempts: 2, delay: 1ms}}}
    """)
    bars = bars_of(operator.read(f"/api/runs/{run}/timeline"))
    assert [bar["status"] for bar in bars] == ["failed", "succeeded"]


def test_a_running_attempt_reaches_the_present(viewer, blocked):
    report = viewer.read(f"/api/runs/{blocked}/timeline")
    (bar,) = bars_of(report)
    assert (bar["task"], bar["status"]) == ("holder", "running")
    assert abs(bar["end"] - report["seconds"]) < 0.001
