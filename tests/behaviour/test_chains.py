"""Tasks in a row, which on a fleet a lane runs without waiting for the coordinator."""

from collections import Counter

import pytest

from tests.behaviour.stage import on, only_in, statuses, values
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


@only_in("eager")
@on("fleet")
def test_a_step_takes_a_value_of_any_size_in_any_way(stage):
    text = """
        defaults: {cache: true}
        tasks:
          a: {call: tests.behaviour.tasks.chained:grown, args: {by: 1}}
          never: {call: tests.behaviour.tasks.chained:grown, only_if: "false"}
    """.rstrip()
    last, sizes = "a", {"a": 1}
    for lap, by in enumerate([1, 300, 5000, 70_000]):
        call = "call: tests.behaviour.tasks.chained"
        text += f"""
          b{lap}: {{{call}:grown, inputs: {{text: never | {last}}}, args: {{by: {by}}}}}
          c{lap}: {{{call}:grown, args: {{text: "{{tasks.b{lap}.value}}"}}}}
          d{lap}: {{{call}:joined, inputs: {{texts: [b{lap}, c{lap}, a]}}}}
          e{lap}: {{{call}:variable, args: {{name: N}}, env: {{N: "{{tasks.d{lap}.value}}"}}}}
          f{lap}: {{{call}:grown, inputs: {{text: c{lap}}}, needs: e{lap}}}"""
        sizes[f"f{lap}"], last = sizes[last] + by, f"f{lap}"
    for is_cached in (False, True):
        result = stage.run(stage.load(text))
        found = values(result)
        assert {task: len(found[task]) for task in sizes} == sizes
        assert [found[f"e{it}"] for it in range(4)] == [
            str(2 * sizes[f"f{it}"] + 1) for it in range(4)
        ]
        assert result["d3"].cached == result[last].cached == is_cached
