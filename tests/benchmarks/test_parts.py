import json

import pytest

from benchmarks import shapes, wfformat
from benchmarks.audit import violations
from benchmarks.figures import Figure
from benchmarks.job import Job
from benchmarks.scale import growth


@pytest.mark.parametrize(
    ("shape", "widths", "edges"),
    [
        (shapes.wide(5), [5], 0),
        (shapes.chain(3), [1, 1, 1], 2),
        (shapes.layered(250), [100, 100, 50], 450),
        (shapes.tree(7), [4, 2, 1], 6),
        (shapes.diamond(4), [1, 2, 1], 4),
    ],
)
def test_shapes_are_what_they_are_called(shape, widths, edges):
    assert [len(wave) for wave in shapes.waves(shape)] == widths
    assert sum(len(set(parents)) for parents in shape) == edges


@pytest.mark.parametrize(
    ("record", "mode", "cap", "expected"),
    [
        ("0 0 1\n1 0 2\n2 2 3", "waves", 2, []),
        ("0 0 1\n1 0 2\n2 1 3", "eager", 2, []),
        ("0 0 1\n1 0 2\n2 1 3", "waves", 2, ["wave 2 started before the one before had ended"]),
        ("0 0 1\n1 0 2\n2 0.5 3", "eager", 3, ["task 2 started before a parent had ended"]),
        ("0 0 1\n1 0 2\n2 2 3", "eager", 1, ["2 tasks ran at once, and the cap is 1"]),
        ("0 0 1\n0 1 2\n2 2 3", "eager", 2, ["task 0 ran 2 times", "task 1 ran 0 times"]),
    ],
)
def test_the_audit_names_each_broken_promise(record, mode, cap, expected):
    assert list(violations(Job("three", [(), (), (0,)], mode), record, cap)) == expected


def write_wfformat(file):
    """A child is listed before its parent, and one task took no time."""
    tasks = {"join": (["a", "b"], 1), "a": ([], 2), "b": ([], 3), "c": ([], 0), "d": ([], 4)}
    specification = [{"id": task, "parents": parents} for task, (parents, _) in tasks.items()]
    execution = [{"id": task, "runtimeInSeconds": time} for task, (_, time) in tasks.items()]
    workflow = {"specification": {"tasks": specification}, "execution": {"tasks": execution}}
    file.write_text(json.dumps({"workflow": workflow}))
    return file


def test_the_lower_bound_is_the_longer_of_the_critical_path_and_the_spread_work(tmp_path):
    job = wfformat.read(write_wfformat(tmp_path / "five.json"))
    assert [wfformat.lower_bound(job, slots) for slots in (1, 2, 16)] == [10, 5, 4]


def test_a_figure_says_whether_it_met_its_target():
    assert str(Figure("rate", 19.9, "x", at_least=20)).endswith("MISSED")
    assert str(Figure("wait", 5, "ms", at_most=5)).endswith("met")
    assert Figure("time", 1, "s").is_met is None


def test_quadratic_growth_misses_and_linear_growth_does_not():
    assert [*growth("linear", {10: 1, 100: 10})][-1].is_met
    assert not [*growth("quadratic", {10: 1, 100: 100})][-1].is_met


def test_wrong_values_stop_a_measurement():
    with pytest.raises(RuntimeError, match="wrong values"):
        Job("two", shapes.wide(2)).check([1, None])
