"""Annotations that name what is imported for type checkers alone."""

import json
import sys

import pytest

MODULE = """
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from datetime import date
    from decimal import Decimal
    from pandas import DataFrame
    from dagexec import Context

def first(ctx: Context, count: int, rows: DataFrame | None = None) -> list[Decimal]:
    return [ctx.task_id, count + 1]

def second(values: list[Decimal], ctx: Context | None = None) -> Decimal:
    return [*values, ctx.task_id]

@dataclass
class Row:
    count: int
    rows: DataFrame | None = None
    day: date | None = None

class Totals(TypedDict):
    count: int
    rows: DataFrame | None

def make() -> Row:
    import datetime
    return Row(1, day=datetime.date(2020, 1, 1))

def total(row: Row) -> Totals:
    return {"count": row.count + row.day.month, "rows": None}

def last(totals: Totals) -> int:
    return totals["count"]
"""
FLOW = """
params: {totals: {type: json, default: {count: 7}}}
tasks:
  first: {call: "typed:first", args: {count: "2"}}
  second: {call: "typed:second", inputs: {values: first}}
  make: {call: "typed:make"}
  total: {call: "typed:total", inputs: {row: make}}
  last: {call: "typed:last", inputs: {totals: total}}
  of-param: {call: "typed:last"}
"""
IS_LAZY = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")
HEADERS = ["from __future__ import annotations", pytest.param("", marks=IS_LAZY, id="lazy")]


@pytest.mark.parametrize("header", HEADERS)
def test_such_a_function_is_checked_and_run(header, dagexec, tmp_path):
    (tmp_path / "typed.py").write_text(header + MODULE)
    (tmp_path / "flow.yaml").write_text(FLOW)

    checked, ran = dagexec("check", "flow.yaml"), dagexec("run", "flow.yaml", "--json")

    assert (checked.returncode, ran.returncode) == (0, 0), checked.stderr + ran.stderr
    values = {name: it["value"] for name, it in json.loads(ran.stdout)["tasks"].items()}
    assert (values["second"], values["last"], values["of-param"]) == (["first", 3, "second"], 2, 7)


@pytest.mark.parametrize("header", HEADERS)
def test_such_a_function_or_class_can_be_cached(header, dagexec, tmp_path):
    (tmp_path / "typed.py").write_text(header + MODULE)
    (tmp_path / "flow.yaml").write_text(FLOW + "defaults: {cache: true}")

    _, again = (json.loads(dagexec("run", "flow.yaml", "--json").stdout)["tasks"] for _ in "12")

    assert {name: it["cached"] for name, it in again.items()} == dict.fromkeys(again, True)


@pytest.mark.parametrize("header", HEADERS)
def test_a_mapping_that_cannot_be_made_into_such_a_class_says_why(header, dagexec, tmp_path):
    (tmp_path / "typed.py").write_text(header + MODULE)
    (tmp_path / "flow.yaml").write_text(
        'tasks: {a: {call: "typed:total", args: {row: {count: 1}}}}'
    )

    ran = dagexec("run", "flow.yaml")

    assert "annotations of Row name a type that is not imported" in ran.stdout + ran.stderr
