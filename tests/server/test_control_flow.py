"""Conditions, approvals, polls, rates and sub-workflows, as the API shows them."""

import pytest

from dagexec.testing.waiting import wait_until

WORKFLOW = """
    mode: eager
    pools: {api: {rate: 1/h}}
    tasks:
      migrate: {run: "true", only_if: "1 > 2"}
      count: {call: "tests.server.jobs:double", args: {item: 4}}
      sign-off: {approval: "Deploy {item}?", for_each: [eu], timeout: 1h}
      healthy: {run: "false", poll: {every: 1h}}
      calls: {run: "true", for_each: [1, 2], uses: api}
      roll:
        for_each: [web-1, web-2, web-3]
        serial: 1
        workflow:
          tasks:
            drain: {call: "tests.server.jobs:double", args: {item: 1}}
            upgrade: {call: "tests.server.jobs:take", inputs: {drained: drain}}
            check: {approval: Fine?, needs: upgrade, only_if: 'item == "web-2"'}
            done:
              {call: "tests.server.jobs:double", args: {item: 3}, needs: check, when: no_failure}
"""


@pytest.fixture(scope="module")
def get(operator, viewer):
    run = operator.submit(WORKFLOW)

    def get(route, **params):
        return viewer.read(f"/api/runs/{run}/{route}", **params)

    def has_come_to_rest():
        summary = get("summary")
        return (
            len(summary["approvals"]) == 2 and len(summary["waits"]) == 3 and not summary["running"]
        )

    wait_until(lambda: has_come_to_rest() and get("task", task="healthy")["attempts"], "its waits")
    yield get
    operator.post(f"/api/runs/{run}/cancel", json={"force": True})
    operator.wait(run)


def test_a_summary_lists_approvals_with_their_items_and_other_waits(get):
    summary = get("summary")
    first, second = summary["approvals"]
    assert (first["task"], first["prompt"]) == ("sign-off[0]", "Deploy eu?")
    assert 0 < first["seconds_left"] <= 3600
    assert second == {
        "task": "roll[1]/check",
        "item_text": "web-2",
        "prompt": "Fine?",
        "seconds_left": None,
        "params": {},
    }
    waits = {it["tasks"][0].partition("[")[0]: it["why"] for it in summary["waits"]}
    assert waits["roll"] == "waits for the items before it, which go 1 at a time"
    assert ["web-3"] in [it["items_text"] for it in summary["waits"]]
    assert waits["calls"] == "waits for the rate of pool api"
    assert "more to try again; not ready after 1 try" in waits["healthy"]


def test_a_task_says_what_it_asks_and_why_it_was_skipped(get):
    asking, skipped = get("task", task="roll[1]/check"), get("task", task="migrate")
    assert (asking["kind"], asking["approval"]["prompt"]) == ("approval", "Fine?")
    assert asking["seconds"] > 0
    assert asking["why"].endswith("'roll[1]/check')")
    assert (skipped["approval"], "1 > 2" in skipped["skip_reason"]) == (None, True)


def test_a_sub_workflow_opens_as_a_list_and_as_a_graph(get):
    items = get("tasks", owner="roll")["tasks"]
    assert [(it["kind"], it["item_text"], it["status"]) for it in items] == [
        ("workflow", "web-1", "succeeded"),
        ("workflow", "web-2", "running"),
        ("workflow", "web-3", "pending"),
    ]
    graph = get("graph", owner="roll[1]")
    assert [it["label"] for it in graph["groups"]] == ["drain", "upgrade", "check", "done"]
    assert (graph["groups"][0]["task"], len(graph["edges"])) == ("roll[1]/drain", 3)
    assert [it["task"] for it in get("tasks", owner="roll[1]", group=2)["tasks"]] == [
        "roll[1]/check"
    ]


def test_a_sub_workflows_tasks_show_their_own_inputs_and_it_its_value(get):
    inputs = get("task", task="roll[0]/upgrade")["inputs"]
    assert [(it["name"], it["sources"], it["text"]) for it in inputs] == [
        ("item", [], "web-1"),
        ("drained", ["roll[0]/drain"], "2"),
    ]
    assert get("task", task="roll[0]")["value"] == get("download", task="roll[0]") == {"done": 6}


def test_a_poll_that_is_not_ready_is_no_failure_in_the_timeline(get):
    timeline = get("timeline")
    bars = [bar for it in timeline["workers"] for row in it["rows"] for bar in row]
    assert (sum(it["counts"].get("pending", 0) for it in bars), timeline["failures"]) == (1, [])
