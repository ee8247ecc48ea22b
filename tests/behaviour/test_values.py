"""How values get from task to task, and what happens to those that cannot."""

from datetime import date

import pytest

from dagexec import InvalidWorkflow
from tests.behaviour.stage import in_one_mode, in_processes, on, values
from tests.behaviour.tasks import echo, step, typed
from tests.behaviour.tasks.plain import (
    ask,
    describe_context,
    has_imported,
    kind_of_result,
    size_of,
    text_of,
    total,
    twice,
    unsendable,
)

TYPED = "tests.behaviour.tasks.typed:"
PLAIN = [0, False, "", [], {}, -(10**40), 0.1, 1e300, 1.0, "é🙂\0", {"a": [None, {"b": 2**64}]}]


def test_plain_values_arrive_as_they_were_returned(stage):
    flow = stage.flow({"n": 2**63}, concurrency=2)
    flow.add("plain", echo, args={"value": PLAIN})
    number = flow.add("number", twice, args={"value": 21})
    flow.add("none", echo)
    flow.add("one", echo, inputs={"value": "plain"})
    flow.add("several", echo, inputs={"value": ["number", "none", "number"]})
    flow.add("ordered only", echo, needs="plain")
    flow.add("grandchild", ask, needs="several", args={"task": number})
    flow.add("context", describe_context)

    result = stage.run(flow)

    assert repr(values(result)) == repr(
        {
            "plain": PLAIN,
            "number": 42,
            "none": None,
            "one": PLAIN,
            "several": [42, None, 42],
            "ordered only": None,
            "grandchild": 42,
            "context": [result.id, "context", 1, result.user, 2**63, False],
        }
    )


def test_annotations_carry_what_json_lacks(stage):
    flow = stage.flow(concurrency=1)
    bundle = flow.add("bundle", typed.make_bundle)
    flow.add("as input", typed.is_the_bundle, inputs={"bundle": bundle})
    flow.add("as argument", typed.is_the_bundle, args={"bundle": typed.BUNDLE})
    flow.add("by name", TYPED + "is_the_bundle", args={"bundle": typed.BUNDLE})
    flow.add("from context", typed.looks_back, needs=bundle)
    flow.add("own process", typed.looks_back, needs=bundle, env={"ANY": "1"})
    points = flow.add("shifted", typed.shifted, for_each=flow.add("points", typed.make_points))
    flow.add("sum", typed.sum_of_x, inputs={"points": points})

    found = values(stage.run(flow))

    assert found[bundle] == typed.BUNDLE
    ways = ["as input", "as argument", "by name", "from context", "own process"]
    assert [way for way in ways if found[way] is not True] == []
    assert found[points] == [typed.Point(2, b"\xff\0"), typed.Point(3, b"")]
    assert found["sum"] == 5


@in_one_mode
def test_no_annotation_that_admits_a_value_changes_it(stage):
    takers = {
        typed.patches: [],
        typed.make_points: [typed.of_a_list, typed.of_a_generic],
        typed.tallies: [],
        typed.loose_mapping: [typed.of_a_mapping],
        typed.fitted: [typed.of_a_base],
        typed.Ridge.fit: [typed.of_a_base],
        typed.ridge: [typed.of_a_base, typed.of_a_protocol],
        typed.ridge_as_its_base: [typed.of_a_base],
        typed.ridge_as_a_protocol: [typed.of_a_protocol],
    }
    flow, expected = stage.flow(), {}
    for make, own in takers.items():
        made = flow.add(make.__name__, make)
        for take in [typed.state_of, *own]:
            for key, value in (("inputs", made), ("args", make())):
                task = flow.add(f"{take.__name__} {made} {key}", take, **{key: {"value": value}})
                expected[task] = typed.state_of(make())

    found = values(stage.run(flow))

    assert {task: found[task] for task in expected} == expected


@in_processes
@in_one_mode
def test_a_record_is_read_as_a_mapping_where_one_is_asked_for(stage):
    flow = stage.flow()
    flow.add("take", typed.of_a_mapping, inputs={"value": flow.add("ridge", typed.ridge)})
    flow.add("rows", typed.of_mappings, inputs={"value": flow.add("a", typed.annotated_patches)})

    found = values(stage.run(flow))

    assert found["take"] == typed.state_of({"rate": 0.2, "alpha": 1})
    assert found["rows"] == typed.state_of([{"name": None, "age": 3}])


@on("local")
@in_one_mode
def test_an_ancestors_value_has_its_type_in_a_process_that_never_ran_the_ancestor(stage):
    flow = stage.flow(concurrency=1)
    flow.add("points", TYPED + "make_points")
    flow.add("ends the process", run="sleep 60", timeout=0.05, allow_failure=True, needs="points")
    flow.add("kind", kind_of_result, args={"task": "points"}, needs="ends the process")

    assert stage.run(flow)["kind"].value == "Point"


def test_params_and_literals_of_a_file_are_converted_by_annotations(stage):
    flow = stage.load(
        f"""
        concurrency: 1
        tasks:
          params: {{call: {TYPED}show_params}}
          overridden: {{call: {TYPED}show_params, args: {{count: 1, ratio: 0.5}}}}
          literals:
            call: {TYPED}show_literals
            args:
              text: 1.10
              flag: true
              number: 7
              words: [no, 010, 1e3]
              day: 2024-02-29
              anything: [1.10, true, no, 010, null, "7"]
          texts: {{call: {TYPED}as_text, for_each: [1.10, off, false]}}
        """,
        count=None,
        day="2024-01-02",
        dry="no",
        tags=["a"],
        version="1.10",
    )

    found = values(stage.run(flow, params={"count": "12"}))

    assert found["params"] == repr((12, date(2024, 1, 2), False, ["a"], "1.10", 0))
    assert found["overridden"] == repr((1, date(2024, 1, 2), False, ["a"], "1.10", 0.5))
    anything = [1.1, True, "no", "010", None, "7"]
    literals = ("1.10", "true", 7, ["no", "010", "1e3"], date(2024, 2, 29), anything)
    assert found["literals"] == repr(literals)
    assert found["texts"] == ["1.10", "off", "false"]


def test_large_values_reach_functions_commands_and_the_caller(stage):
    flow = stage.flow(concurrency=2)
    flow.add("large", text_of, args={"size": 3_000_000})
    flow.add("pieces", echo, for_each=flow.add("list", echo, args={"value": ["y" * 999] * 3}))
    flow.add("as input", size_of, inputs={"value": "large"})
    flow.add("in a list", echo, inputs={"value": ["as input", "pieces"]})
    flow.add("from context", ask, needs="large", args={"task": "large"})
    flow.add("command", run='wc -c <"$DAGEXEC_INPUTS" >"$DAGEXEC_OUTPUT"', inputs={"v": "large"})

    found = values(stage.run(flow))

    assert found["large"] == found["from context"] == "x" * 3_000_000
    assert found["in a list"] == [3_000_000, ["y" * 999] * 3]
    assert found["command"] == 3_000_000 + len('{"v":""}')


@in_processes
@in_one_mode
def test_a_value_that_cannot_make_the_trip_fails_its_task_and_says_why(stage):
    causes = ["object", "contains itself", "surrogate"]
    annotated = {"wrong_type": "Point", "login": "would come back changed"}
    flow = stage.flow(concurrency=1, defaults={"retry": 3})
    flow.add("bad", unsendable, for_each=causes)
    for name in annotated:
        flow.add(name, TYPED + name)
    flow.add("after", step, needs="bad")

    result = stage.run(flow)

    expected = {f"bad[{number}]": cause for number, cause in enumerate(causes)} | annotated
    for task, cause in expected.items():
        assert (result[task].status, result[task].attempts) == ("failed", 1), cause
        assert result[task].error.kind == "value"
        assert cause in result[task].error.message
    assert stage.trace.calls == []


@in_processes
@in_one_mode
def test_a_value_with_no_annotation_arrives_as_it_was_returned(stage):
    flow = stage.flow()
    made = flow.add("made", unsendable, for_each=["tuple", "set", "int", "Level"])
    flow.add("passed", echo, for_each=made, item_as="value")
    flow.add(
        "split",
        echo,
        for_each=flow.add("pairs", unsendable, args={"item": "tuple"}),
        item_as="value",
    )
    flow.add("given", echo, args={"value": (date(2030, 1, 2), {1})})
    found = values(stage.run(flow))
    assert found["given"] == (date(2030, 1, 2), {1})
    assert repr(found["passed"]) == "[[(1, 2)], {1}, {1: 'a'}, <Level.HIGH: 3>]"
    assert found["split"] == [(1, 2)]


@in_processes
def test_what_cannot_be_sent_is_refused_before_anything_runs(stage):
    flow = stage.flow({"handle": object(), "huge": 2**64}).then("first", step)
    flow.add("anonymous", lambda: 1)
    flow.add("argument", echo, args={"value": object()})

    with pytest.raises(InvalidWorkflow) as refusal:
        stage.run(flow)

    assert {fault.path for fault in refusal.value.faults} == {
        ("tasks", "anonymous", "call"),
        ("tasks", "argument", "args", "value"),
        ("params", "handle"),
        ("params", "huge"),
    }
    assert stage.trace.calls == []


def test_an_input_that_turns_out_not_to_fit_fails_its_task_and_skips_the_rest(stage):
    flow = stage.flow(concurrency=1)
    flow.add("source", run="""echo '[1, "two"]' >"$DAGEXEC_OUTPUT" """)
    given = {"weights": {}, "scale": 1, "note": None}
    flow.add("sum", total, inputs={"numbers": "source"}, args=given, retry=3)
    flow.add("after", step, needs="sum")

    result = stage.run(flow)

    assert (result["sum"].error.kind, result["sum"].attempts) == ("value", 1)
    assert "parameter 'numbers': it does not fit list[int]" in result["sum"].error.message
    assert "[1]" in result["sum"].error.message
    assert result["after"].skipped_because == "sum"


def test_only_an_ancestor_can_be_asked_for_even_if_another_task_has_long_ended(stage):
    flow = stage.flow(concurrency=1).then("stranger", echo, priority=1)
    flow.add("parent", echo)
    flow.add("asks", ask, needs="parent", args={"task": "stranger"})
    flow.add("mistypes", ask, needs="parent", args={"task": "parnet"})

    result = stage.run(flow)

    assert "'stranger' is not an ancestor of 'asks'" in result["asks"].error.message
    assert "'parent'" in result["mistypes"].error.message


def test_changing_the_callers_objects_after_the_start_changes_nothing(stage):
    nested, items, needs, params = {"list": [1]}, [[1], [2]], ["first"], {"value": [1]}

    def tamper(_):
        for each in nested["list"], items, items[0], needs, params["value"]:
            each.append("late")

    flow = stage.flow({"value": None}, concurrency=1).then("first", step)
    flow.add("argument", echo, args={"value": nested}, needs=needs)
    flow.add("items", echo, for_each=items, needs=needs)
    flow.add("param", echo, needs=needs)

    found = values(stage.run(flow, params=params, on_event=tamper))

    assert "late" in needs
    assert (found["argument"], found["items"], found["param"]) == ({"list": [1]}, [[1], [2]], [1])


@on("local")
@in_one_mode
def test_a_process_with_only_plain_values_does_not_pay_for_importing_pydantic(stage):
    flow = stage.flow({"scale": "2"}, concurrency=1)
    numbers = flow.add("numbers", echo, args={"value": [1, 2]})
    flow.add("sum", total, inputs={"numbers": numbers}, args={"weights": {"a": 1}, "note": None})
    flow.add("imported", has_imported, args={"module": "pydantic"}, needs="sum")

    found = values(stage.run(flow))

    assert (found["sum"], found["imported"]) == (8.0, False)


def test_a_parameter_with_no_annotation_gets_the_type_that_was_returned(stage):
    flow = stage.flow()
    points = flow.add("points", typed.make_points)
    moved = flow.add("moved", typed.shifted, for_each=points)
    flow.add("value", typed.spelled, inputs={"item": points})
    flow.add("values", typed.spelled, inputs={"item": [points, moved]})
    flow.add("element", typed.spelled, for_each=points)
    flow.add("paired", typed.spelled, for_each=moved)
    got = values(stage.run(flow))
    before, after = typed.make_points(), got["moved"]
    assert got["value"] == repr(before)
    assert got["values"] == repr([before, after])
    assert got["element"] == list(map(repr, before))
    assert got["paired"] == list(map(repr, after))
    assert "Point(x=2, raw=b'\\xff\\x00')" in got["paired"]
