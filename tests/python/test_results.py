"""`RunResult` and `TaskResult`."""

import json
from operator import delitem, setitem

import pytest

from dagexec import InvalidWorkflow, RunFailed, Workflow


@pytest.fixture
def result():
    flow = Workflow("sums", params={"n": 1}).then("good", lambda n: n).then("bad", lambda: 1 / 0)
    return flow.then("never", int).run()


def test_a_result_is_a_mapping_in_the_order_of_declaration(result):
    assert list(result) == ["good", "bad", "never"]
    assert list(result.items()) == [(task, result[task]) for task in result]
    assert result["bad"] in result.values()
    assert result["bad"] != result["good"]
    assert ("good" in result, "god" in result, result.get("god")) == (True, False, None)
    assert result.counts == {"succeeded": 1, "failed": 1, "skipped": 1, "cancelled": 0}
    assert result.failures == (result["bad"],)
    assert result.started <= result["good"].started <= result.finished
    with pytest.raises(KeyError, match="did you mean 'good'"):
        result["god"]


@pytest.mark.parametrize(
    "change",
    [
        lambda result: setitem(result, "bad", result["good"]),
        lambda result: delitem(result, "bad"),
        lambda result: setitem(result.params, "n", 2),
        lambda result: setitem(result.counts, "failed", 0),
        lambda result: setattr(result, "status", "succeeded"),
        lambda result: setattr(result, "extra", 1),
        lambda result: setattr(result["bad"], "status", "succeeded"),
        lambda result: setattr(result["good"], "value", 2),
        lambda result: setattr(result["bad"].error, "message", ""),
    ],
)
def test_a_result_cannot_be_changed(result, change):
    with pytest.raises((AttributeError, TypeError)):
        change(result)


def test_raise_for_status_says_what_failed_and_where(result):
    with pytest.raises(
        RunFailed, match=r"(?s)'sums': failed\nbad: ZeroDivisionError.*test_results"
    ):
        result.raise_for_status()


def test_a_result_describes_itself(result):
    assert repr(result).endswith("of 'sums': failed, 1 succeeded, 1 failed, 1 skipped>")
    assert repr(result["never"]) == "<TaskResult 'never': skipped, because of 'bad'>"
    report = json.loads(result.to_json())
    assert (report["status"], report["tasks"]["good"]["value"]) == ("failed", 1)


def test_a_report_shows_the_repr_of_what_json_cannot_hold():
    ring = []
    ring.append(ring)
    for value in ("caf\udce9", ring):
        result = Workflow(params={"given": value}).then("a", lambda given: given).run()
        report = json.loads(result.to_json())
        assert report["tasks"]["a"]["value"] == report["params"]["given"] == repr(value)


def test_an_invalid_workflow_is_a_value_error_that_check_raises_too():
    with pytest.raises(ValueError, match="concurrency") as refusal:
        Workflow(concurrency=0).check()

    assert isinstance(refusal.value, InvalidWorkflow)
