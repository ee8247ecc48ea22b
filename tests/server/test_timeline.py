from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagexec import Workflow
from dagexec.model import events
from dagexec.records.pages import PAGE
from dagexec.server import timeline as timelines
from dagexec.server.critical_path import CriticalPath
from dagexec.server.timeline import Timeline
from tests.scheduler.driver import Driver, task
from tests.server.simulation import simulate


def drawn(state, since=None, until=None):
    timeline, path = Timeline(state), CriticalPath(state, state.finished)
    for start in range(0, state.size, PAGE):
        timeline.take(start // PAGE, state.nodes[start : start + PAGE])
    path.advance(None)
    steps = path.report(timeline.id_of)
    return timeline.report(since, until, state.finished, path.seconds) | {"critical_path": steps}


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
    report = drawn(simulate(flow, 4, lambda task: seconds.get(task, 1.0)))
    path = report["critical_path"]
    assert [it["task"] for it in path["tasks"]] == ["first", "each[1]", "last"]
    assert path["seconds"] == report["seconds"] == 7
    assert {it["task"] for it in bars_of(report) if it["critical"]} == {"first", "each[1]", "last"}


PIPELINE = """
    mode: eager
    tasks:
      fetch: {run: x, for_each: [a, b, c]}
      parse: {run: x, for_each: fetch}
      load: {run: x, for_each: parse}
      tell: {run: x, needs: load}
"""


def test_the_critical_path_keeps_to_one_item_of_paired_fan_outs():
    seconds = {"fetch[0]": 5.0, "parse[1]": 6.0}
    report = drawn(simulate(Workflow.loads(PIPELINE), 9, lambda task: seconds.get(task, 1.0)))
    path = report["critical_path"]
    assert [it["task"] for it in path["tasks"]] == ["fetch[1]", "parse[1]", "load[1]", "tell"]
    assert path["seconds"] == report["seconds"] == 9


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_with_slots_to_spare_the_critical_path_is_as_long_as_the_run(random):
    flow, fan_outs = Workflow(mode="eager"), []
    for n in range(10):
        items = random.choice([None, [1, 2, 3], *fan_outs])
        needs = random.sample([f"t{it}" for it in range(n)], min(n, random.randrange(3)))
        flow.add(f"t{n}", run="x", needs=[it for it in needs if it != items], for_each=items)
        fan_outs += [f"t{n}"] * (items is not None)
    report = drawn(simulate(flow, 40, lambda task: random.randint(1, 9)))
    assert report["critical_path"]["seconds"] == report["seconds"]


def test_a_worker_has_a_row_for_each_slot_and_no_bars_overlap():
    state = simulate(fan_out(60), 6, lambda task: 1.0 + len(task) % 3)
    report = drawn(state)
    assert [(it["name"], len(it["rows"])) for it in report["workers"]] == [
        ("worker-0", 3),
        ("worker-1", 3),
    ]
    assert all(a["end"] <= b["start"] for row in rows_of(report) for a, b in pairwise(row))


@pytest.mark.parametrize("is_merged", [False, True])
def test_many_attempts_share_bars_that_count_failures_and_come_apart_when_zoomed(
    is_merged, monkeypatch
):
    monkeypatch.setattr(timelines, "_MOST_BY_SLOT", 1000 if is_merged else 10_000)
    state = simulate(fan_out(5000), 4, fails=["each[4321]"])
    report = drawn(state)
    bars = bars_of(report)
    (failed,) = (bar for bar in bars if bar["status"] == "failed")
    assert (report["merged"], len(rows_of(report))) == (is_merged, 2 if is_merged else 4)
    assert (len(bars) < 1300, sum(bar["attempts"] for bar in bars)) == (True, 5000)
    assert failed["attempts"] > failed["failed"] == 1
    assert [it["task"] for it in report["failures"]] == ["each[4321]"]
    assert all(a["end"] <= b["start"] for row in rows_of(report) for a, b in pairwise(row))
    zoomed = bars_of(drawn(state, failed["start"], failed["end"]))
    assert [bar["task"] for bar in zoomed if bar["status"] == "failed"] == ["each[4321]"]


def test_a_merged_row_shows_a_worker_busy_for_as_long_as_its_longest_attempt(monkeypatch):
    monkeypatch.setattr(timelines, "_MOST_BY_SLOT", 0)
    state = simulate(fan_out(40), 4, lambda task: 500.0 if task == "each[39]" else 1.0)
    assert sorted(row[-1]["end"] for row in rows_of(drawn(state))) == [13, 500]
    assert max(it["end"] for it in bars_of(drawn(state, 5, 200))) == 200


def test_a_task_that_failed_before_any_worker_had_it_is_listed_as_a_failure():
    flow = Workflow.loads("tasks: {list: {run: x}, each: {run: x, for_each: list}}")
    assert [(it["task"], it["worker"]) for it in drawn(simulate(flow))["failures"]] == [
        ("each", None)
    ]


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


@pytest.mark.parametrize(
    ("per_slot", "size", "rows", "attempts"), [(None, 5, 1, 1), (5, 5, 5, 5), (500, 500, 1, 500)]
)
def test_all_that_share_a_slot_are_running_but_only_the_first_of_a_batch(
    per_slot, size, rows, attempts
):
    run = Driver(*(task(f"t{it}", per_slot=per_slot) for it in range(size)))
    run.scheduler.handle(run.state.begun, events.Claimed("lane", "worker", list(range(size))))
    timeline = Timeline(run.state)
    timeline.take(0, run.state.nodes)
    report = timeline.report(None, None, run.state.begun + 1)
    assert len(rows_of(report)) == rows
    assert sum(it["counts"]["running"] for it in bars_of(report)) == attempts
