"""Declared params: what may be written, and what may be given."""

import json
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from dagexec import InvalidWorkflow, Param, Workflow
from dagexec.records.codec import decode_settings, in_full, pack
from tests.graph.reading import fault_of, faults_of, graph_of


def declaring(declaration):
    return f"params:\n  p: {declaration}\ntasks:\n  a: {{run: 'true'}}"


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        ("text", 10, "10"),
        ("text", Path("a/b"), "a/b"),
        ("text", "", ""),
        ("int", "010", 10),
        ("int", 3.0, 3),
        ("float", "1e3", 1000.0),
        ("float", 2, 2.0),
        ("bool", "No", False),
        ("bool", True, True),
        ("date", "2025-01-31", "2025-01-31"),
        ("date", date(2025, 1, 31), "2025-01-31"),
        ("datetime", "2025-01-31 09:30Z", "2025-01-31T09:30:00+00:00"),
        ("datetime", datetime(2025, 1, 31, tzinfo=UTC), "2025-01-31T00:00:00+00:00"),
        ("datetime", date(2025, 1, 31), "2025-01-31T00:00:00"),
        ("json", '{"a": [1]}', {"a": [1]}),
        ("json", ("a", 1), ["a", 1]),
    ],
)
def test_a_value_is_converted_once_and_for_all(kind, given, value):
    settings = graph_of(declaring(f"{{type: {kind}}}"), params={"p": given}).settings
    assert settings.params == {"p": value}
    assert type(settings.params["p"]) is type(value)
    assert settings.with_params(settings.params) == settings
    assert decode_settings(pack(in_full(settings)), None) == settings


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("text", [["a"], "a\0b", b"a"]),
        ("int", ["1.5", 1.5, True, "", 2**63, 10**5000, float("inf"), [1]]),
        ("float", ["nan", "inf", True, "x", 10**400]),
        ("bool", ["maybe", 2, ""]),
        ("date", ["2025-02-30", "31/01/2025", datetime(2025, 1, 31, 9)]),
        ("datetime", ["noon", 1701011200, "17010112000"]),
        ("json", ["a,b", '"a"', "NaN", {1, 2}, "[" * 100_000]),
    ],
)
def test_a_wrong_value_is_refused_with_its_line(kind, values):
    for value in values:
        fault = fault_of(declaring(f"{{type: {kind}}}"), params={"p": value})
        assert fault.startswith("flow.yaml:2: params.p: must be ")


@pytest.mark.parametrize(
    ("written", "param"),
    [
        ("{default: 10}", Param("int", 10)),
        ("{default: false}", Param("bool", False)),
        ("{default: 3.10, choices: [3.9, 3.10]}", Param("text", "3.10", ["3.9", "3.10"])),
        ("{default: 010}", Param("text", "010")),
        ("{default: 10, type: text}", Param("text", "10")),
        ("{default: 0.5, type: float}", Param("float", 0.5)),
        ("{default: {type: a}}", Param("json", {"type": "a"})),
        ("{choices: [1, auto]}", Param("text", None, ["1", "auto"])),
        ("{description: 5}", Param("text", description="5")),
        ("{host: a}", Param(None, '{"host":"a"}')),
    ],
)
def test_a_declaration_without_a_type_takes_that_of_its_values(written, param):
    flow = Workflow.loads(declaring(written))
    assert flow._builder.faults == []
    assert flow._builder.settings.declared_params() == {"p": param}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("{type: string}", "write 'text'"),
        ("{type: postgres}", "write {default: {...}}"),
        ("{description: db, host: x}", "params.p.host: unknown key; if the whole mapping"),
        ("{type: text, enum: [a]}", "write 'choices'"),
        ("{type: text, required: true}", "required if it has no default"),
        ("{type: int, default: x}", "params.p.default: must be a whole number"),
        ("{choices: [a], default: b}", "params.p.default: must be one of a, not 'b'"),
        ("{choices: []}", "params.p.choices: must be a list"),
        ("{type: date}", "is required"),
    ],
)
def test_a_wrong_declaration_is_one_fault(written, message):
    assert message in fault_of(declaring(written))


def test_every_wrong_value_is_reported():
    text = "params: {env: {choices: [staging, prod]}, n: {type: int}}\ntasks: {}"
    assert faults_of(text, params={"env": "prd", "n": "x", "m": 1}) == [
        "the workflow declares no param 'm'",
        "flow.yaml:1: params.env: must be one of staging, prod, not 'prd'; did you mean 'prod'?",
        "flow.yaml:1: params.n: must be a whole number of at most 64 bits, not 'x'",
    ]


def test_python_and_json_declare_the_same():
    written = {"day": {"type": "date"}, "n": {"default": 1, "choices": [1, 2]}}
    flow = Workflow(params={"day": Param(date), "n": Param(default=1, choices=[1, 2])})
    loaded = Workflow.loads(json.dumps({"params": written, "tasks": {}}), "flow.json")
    settings = flow._builder.settings
    assert settings.param_specs == loaded._builder.settings.param_specs
    assert settings.with_params({"n": "2"}, required=False).params == {"day": None, "n": 2}
    with pytest.raises(InvalidWorkflow, match=r"params\.day: is required"):
        settings.with_params({})


def test_a_class_declares_a_required_param():
    flow = Workflow(params={"day": date, "hosts": list[str]})
    flow.add("a", lambda day, hosts: (day, hosts))
    assert flow.run({"day": "2025-01-31", "hosts": '["a"]'})["a"].value == (
        date(2025, 1, 31),
        ["a"],
    )
    with pytest.raises(InvalidWorkflow, match="day: is required"):
        flow.run({"hosts": []})
