"""Tasks in a row, which on a fleet a lane runs without waiting for the coordinator."""

from collections import Counter

import pytest

from tests.behaviour.stage import only_in, statuses
from tests.behaviour.tasks.chained import add_up, append, first, padded


def chain(stage, length, endings):
    flow = stage.flow()
    last = flow.add("t0", first)
    for step in range(1, length):
        args = {"before": f"t{step - 1}", "ending": endings.get(step, "")}
        last = flow.add(f"t{step}", append, args=args, inputs={"numbers": last})
    return flow


@only_in("eager")
def test_each_step_has_the_value_and_the_results_of_those_before_it(stage):
    result = stage.run(chain(stage, 40, {})).raise_for_status()

    assert result["t39"].value == list(range(10**15, 10**15 + 39))
    assert {task.attempts for task in result.values()} == {1}


@only_in("eager")
@pytest.mark.parametrize("ending", ["fail", "skip"])
def test_no_step_starts_after_one_that_did_not_succeed(stage, ending):
    result = stage.run(chain(stage, 12, {8: ending}))

    failed = int(ending == "fail")
    assert Counter(statuses(result).values()) == Counter(
        succeeded=8, failed=failed, skipped=4 - failed
    )
    assert [task.attempts for task in result.values()] == [1] * 9 + [0] * 3


@only_in("eager")
def test_layers_of_quick_tasks_have_the_values_of_those_before_them(stage):
    flow, width, expected = stage.flow(), 12, {}
    layer = [flow.add(f"0-{it}", padded, args={"number": it}) for it in range(width)]
    expected |= {task: padded(it) for it, task in enumerate(layer)}
    for depth in range(1, 30):
        before, layer = layer, []
        for it in range(width):
            parts, one = [before[it], before[it - 1]], before[it - 5]
            args = {"above": one} if (depth, it) == (25, 0) else {}
            inputs = {"parts": parts, "one": one}
            layer.append(task := flow.add(f"{depth}-{it}", add_up, inputs=inputs, args=args))
            expected[task] = add_up(None, [expected[each] for each in parts], expected[one])

    result = stage.run(flow).raise_for_status()

    assert {task: result[task].value for task in expected} == expected
    assert {task.attempts for task in result.values()} == {1}
