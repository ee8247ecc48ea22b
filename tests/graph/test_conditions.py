"""The expressions of `only_if`: what they mean, what is refused, and what they may cost."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from dagexec.model import limits
from dagexec.model.conditions import parse

PARAMS = {
    "env": "prod",
    "day": date(2025, 1, 31),
    "at": datetime.fromisoformat("2025-01-31T10:30+02:00"),
    "pattern": r"^\pL{900}",
}
TASKS = {"sign-off": {"status": "skipped", "value": None}, "big": {"value": [0] * 200_000}}


@dataclass
class Host:
    name: Path
    ports: tuple[int, ...]


def holds(text, item=None):
    return parse(text).bind(PARAMS, TASKS)(item)


def test_it_says_what_it_reads():
    condition = parse('params.a && tasks["x-y"].status == "failed" && has(tasks.b.value.c)')
    assert (condition.params, condition.uses_item) == ({"a"}, False)
    assert condition.tasks == {"x-y": {"status"}, "b": {"value"}}
    assert not parse("[1].all(item, item > 0) && 'item' != 'tasks.a.value'").uses_item
    assert parse("item.all(item, item > 0)").uses_item


@pytest.mark.parametrize(
    ("text", "item"),
    [
        ("item == 1.0 && item > 0.5 && item in [1.0] && item * 0.5 == 0.5", 1),
        ("item == 0 && item < 0.5 && item in [0, 1] && 0 == item", " 0"),
        ("item.flag == false && item.price > 1", {"flag": "False", "price": Decimal("1.5")}),
        ("item.printed == item.count", {"printed": "12", "count": 12}),
        ("item.printed != item.text && item.text == '012'", {"printed": "12", "text": "012"}),
        ("item in ['1', 2] && item != 3", "1"),
        ("item != '' && item == 0 && item < 1", "0"),
        ("item != 'none'", 1),
        ("item != null && tasks.big.value != null && null == tasks['sign-off'].value", object()),
        ("item == 3 && item / 2 == 1.5", 3.0),
        ("size(item) > 0.5 && item[0] > 1e20", [10**30]),
        ("params.day == '2025-01-31' && params.day < item", "2025-02-01"),
        ("params.day < item && item == '2025-02-01'", date(2025, 2, 1)),
        ("params.at < '2025-01-31T09:00:00Z' && params.at > params.day", None),
        ("params.day.getDayOfWeek() == 5 && params.at.getHours('Europe/Berlin') == 9", None),
        ("params.day + duration('24h') == timestamp(item)", "2025-02-01"),
        ("params.day in ['2025-01-31'] && params.day.startsWith('2025')", None),
        ("item.name.endsWith('.db') && 80 in item.ports", Host(Path("a.db"), (80,))),
        ("item['1'] == 'a'", {1: "a"}),
        ("!has(item.a) || item.a > 1", {}),
        ("item.lowerAscii().matches(r'^\\d{4}-[a-z]{2}$')", "2025-AB"),
        ("item.exists(it, it.bad) && item[0][params.env] == 1", [{"bad": True, "prod": 1}]),
        ("tasks['sign-off'].status == 'skipped' && tasks['sign-off'].value == null", None),
        ("size(tasks.big.value) == 200000 && tasks.big.value[7] == 0", None),
    ],
)
def test_it_means_what_it_says(text, item):
    assert holds(text, item) is True
    assert holds(f"!({text})", item) is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item >", "at column 7"),
        ("params.a and params.b", "write &&"),
        ("params.a = 1", "compare with =="),
        ("${{ params.a }}", "with no {{ }}"),
        ("{params.a} == 1", "with no braces"),
        ("params.env == prod", "put text in quotes"),
        ("params.a == True", "write true"),
        ("len(item) > 0", "write size"),
        ("split() == []", "needs something to work on"),
        ("always()", "when: always"),
        ("tasks.sign-off.value", 'write tasks["sign-off"]'),
        ("tasks[item].value", "a fixed name"),
        ("size(tasks) > 0", "a fixed name"),
        ("tasks.a.result", "write tasks.a.value or tasks.a.status"),
        ("tasks.a.status == 'success'", "a status is one of succeeded"),
        ("item.matches(item + 'a')", "takes a literal"),
        ("google.protobuf.Int64Value{value: 1} == 1", "there is no type"),
        ("(" * 500 + "true" + ")" * 500, "nested too deeply"),
        ("true" + " " * limits.CONDITION_LENGTH, "longer than"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_refused_with_advice(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse(text)


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("text", "item", "message"),
    [
        ("item", 1, "must be true or false, and is of type int"),
        ("item.a.b > 1", {"a": None}, "item.a is null, so it has no 'b'"),
        ("item == '3.10'", 3.1, "item is the number 3.1, but is compared with the text '3.10'"),
        ("item != 'true'", True, "item is the boolean true, but"),
        ("item > 1", "a", "the types do not fit"),
        ("1 / item > 1", 0, "divide by zero"),
        ("item > params.day", "soon", "'soon' is not a date"),
        ("item == 'a'", "a\0b", "NUL"),
        ("item == 'a'", "\ud800", "surrogate"),
        ("item == 1", object(), "holds a object"),
        ("item == []", nested(100), "nested more than"),
        ("params.at.getHours(item) > 1", "../Europe/Berlin", "there is no time zone"),
        ("1 in tasks.big.value", None, "holds over 100,000 values"),
        ("item.all(a, a == 0)", [0] * limits.CONDITION_TURNS, "too costly"),
        ("item.all(a, item.all(b, a == b))", [0] * 2000, "too costly"),
        ("item.all(a, a in item)", [0] * 5000, "too costly"),
        ("size(item.map(a, a)) > 0", [0] * 3000, "too costly"),
        ("[item]" + ".map(a, a + a)" * 10 + " == []", "a" * 20_000, "too costly"),
        ("[item]" + ".map(a, [a, a, a, a])" * 10 + " == []", 1, "too costly"),
        ("item.matches(params.pattern)", "a", "too costly"),
        ("item.matches('(a|b)*a.{900}c')", "ab" * 20_000, "too costly"),
    ],
    ids=lambda it: it[:30] if isinstance(it, str) and it.isprintable() else "",
)
def test_an_evaluation_fails_with_the_reason(text, item, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        holds(text, item)


def test_the_items_of_a_fan_out_share_a_budget_that_cheap_ones_do_not_use(monkeypatch):
    monkeypatch.setattr(limits, "FAN_OUT_CONDITION_STEPS", 10_000)
    cheap, costly = (
        parse("item in tasks.a.value").bind({}, {"a": {"value": list(range(size))}})
        for size in (10, 2000)
    )
    assert sum(map(cheap, range(2000))) == 10
    assert costly(1)
    with pytest.raises(ValueError, match="the items together"):
        list(map(costly, range(10)))


def test_threads_share_a_condition():
    text = "item + 0.5 > 100 && params.day > '2025-01-01'"
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda item: holds(text, item), range(1000))) == 900
