"""Faults that are found before any task runs."""

from datetime import date

import pytest

from dagexec import InvalidWorkflow
from tests.behaviour.stage import on
from tests.behaviour.tasks import echo, step


def count() -> int:
    return 1


def names() -> list[str]:
    return ["a"]


def needs_text(text: str):
    pass


def needs_numbers(numbers: list[int]):
    pass


def needs_a_number_item(item: int):
    pass


def needs_a_day(day: date):
    pass


def positional(only, /):
    pass


def lenient(wide: float, either: int | str, many: list[int | None], **others):
    return sorted(others)


def faults_of(stage, flow, **keys):
    with pytest.raises(InvalidWorkflow) as refusal:
        stage.run(flow, **keys)
    assert stage.trace.calls == []
    return {".".join(fault.path): fault.message for fault in refusal.value.faults}


def test_faults_of_shape_signature_and_type_are_reported_together(stage):
    flow = stage.flow({"day": "yesterday"}).then("runnable", step)
    flow.add("count", count)
    flow.add("names", names)
    flow.add("orphan", step, needs="cuont")
    flow.add("unset", needs_text)
    flow.add("typo", echo, args={"valeu": 1})
    flow.add("scalar", needs_text, inputs={"text": "count"})
    flow.add("elements", needs_numbers, inputs={"numbers": "names"})
    flow.add("combined", needs_numbers, inputs={"numbers": ["count", "names"]})
    flow.add("items", needs_a_number_item, for_each="names")
    flow.add("itemless", count, for_each=[1])
    flow.add("param", needs_a_day)
    flow.add("positional", positional)

    faults = faults_of(stage, flow, params={"dya": 1})

    expected = {
        "": "declares no param 'dya'",
        "tasks.orphan.needs": "'count'",
        "tasks.unset.call": "nothing sets parameter 'text'",
        "tasks.typo.args.valeu": "'value'",
        "tasks.scalar.inputs.text": "'count' gives int, which cannot be str",
        "tasks.elements.inputs.numbers": "list[str], which cannot be list[int]",
        "tasks.combined.inputs.numbers": "'names' gives",
        "tasks.items.for_each": "gives str, which cannot be int",
        "tasks.itemless.for_each": "no parameter 'item'",
        "tasks.param.call": "param 'day': 'yesterday' does not fit date",
        "tasks.positional.call": "cannot be passed by name",
    }
    assert faults.keys() == expected.keys()
    assert {place: faults[place] for place in faults if expected[place] not in faults[place]} == {}


def test_types_that_can_fit_are_not_refused(stage):
    flow = stage.flow(concurrency=1).then("count", count)
    inputs = {"wide": "count", "either": "count", "many": ["count"], "extra": "count"}
    flow.add("lenient", lenient, inputs=inputs)

    assert stage.run(flow)["lenient"].value == ["extra"]


def test_a_literal_of_a_file_that_cannot_fit_is_refused_with_its_line(stage):
    flow = stage.load(
        """
        tasks:
          sum:
            call: tests.behaviour.test_checks:needs_numbers
            args: {numbers: [1, two]}
        """
    )

    with pytest.raises(InvalidWorkflow, match=r"flow\.yaml:7: .*does not fit list\[int\]"):
        stage.run(flow)


@on("threads", "local")
def test_a_function_that_cannot_be_found_is_refused_where_it_would_run(stage):
    flow = stage.flow().then("runnable", step)
    flow.add("function", "tests.behaviour.tasks:stpe")
    flow.add("module", "no_such_module:step")

    faults = faults_of(stage, flow)

    assert "'step'" in faults["tasks.function.call"]
    assert "No module named 'no_such_module'" in faults["tasks.module.call"]
