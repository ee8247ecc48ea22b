"""Values to JSON and back: whatever is accepted comes back the same."""

import sys
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from dagexec import InvalidWorkflow, Workflow, provider
from dagexec.runtime import values
from dagexec.runtime.data import travel
from dagexec.runtime.signatures import signature_of


class Tree(TypedDict):
    name: str
    children: NotRequired[list["Tree"]]


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(anything, st.booleans())
def test_a_value_is_either_refused_or_comes_back_the_same(value, is_annotated):
    annotation = values.type_of(value) if is_annotated else Any
    try:
        data = values.encode(value, annotation)
    except ValueError:
        return

    returned = values.decode(data or b"null", annotation)

    assert (returned, type(returned)) == (value, type(value))


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ([Path("a"), Path("b")], None),
        ({"days": (date(2024, 1, 1), b"\xff")}, None),
        ({1: {Decimal("1.10")}}, None),
        (Counter("aab"), dict[str, int]),
        ([10**40], list[int]),
        (["a"], list[int] | list[str]),
        ([1], Iterable[int]),
        ([{"name": "a", "children": [{"name": "b"}], "undeclared": 1}], Sequence[Tree]),
    ],
)
def test_these_make_the_trip(value, annotation):
    annotation = annotation or values.type_of(value)

    assert values.decode(values.encode(value, annotation), annotation) == value


@pytest.mark.parametrize(
    ("data", "annotation"),
    [(b"true", int), (b"1", bool), (b"1.5", int), (b'"1"', int), (b"1", str), (b"[1]", list[str])],
)
def test_an_input_is_never_coerced_to_another_kind(data, annotation):
    with pytest.raises(ValueError, match="does not fit"):
        values.decode(data, annotation)


@pytest.mark.parametrize(
    ("param", "annotation", "converted"),
    [
        ("010", int, 10),
        ("3", float, 3.0),
        ("off", bool, False),
        (3, str, "3"),
        ("3", int | None, 3),
        ("null", str | None, "null"),
        ("[1, 2]", tuple[int, int], (1, 2)),
        ('{"a": [1]}', dict[str, list[int]], {"a": [1]}),
        ("a", Literal["a", "b"], "a"),
    ],
)
def test_a_param_is_converted_from_what_a_user_would_type(param, annotation, converted):
    assert repr(values.convert_param(param, annotation)) == repr(converted)


def test_an_alias_of_an_optional_type_admits_none():
    assert values.admits_none(TypeAliasType("Count", int | None))
    assert not values.admits_none(TypeAliasType("Count", int))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the type statement is new in 3.12")
def test_an_alias_may_contain_itself():
    names = {"Lock": type(threading.Lock())}
    exec("type Json = list[Json] | int\ntype Locks = list[Locks] | Lock", names)
    json = names["Json"]

    def make() -> json:
        return [[1]]

    def take(value: json):
        return value

    flow = Workflow().then("a", make).then("b", take, inputs={"value": "a"})
    assert flow.run()["b"].value == [[1]]
    assert travel.obstacle(names["Locks"]) is names["Lock"]


@pytest.mark.parametrize(
    ("declared", "given", "kept"),
    [
        (Path, Path("a"), "a"),
        (Decimal, Decimal("1.10"), "1.10"),
        (list[date], [date(2024, 1, 1)], ["2024-01-01"]),
        (dict, {"paths": (Path("a"),)}, {"paths": ["a"]}),
    ],
)
def test_a_class_declares_a_param_that_takes_its_values(declared, given, kept):
    flow = Workflow(params={"it": declared}).then("a", lambda: 1)
    assert flow.run({"it": given}).params["it"] == kept


def test_a_class_that_no_param_can_have_is_refused():
    with pytest.raises(InvalidWorkflow, match="cannot be Counter; declare it as text or json"):
        Workflow(params={"it": Counter}).then("a", lambda: 1).check()


def test_an_annotation_may_carry_notes_for_other_tools():
    def double(number: Annotated[int, {"unit": "m"}]): ...

    assert values.decode(b"2", signature_of(double).parameters["number"]) == 2


def test_a_typed_dict_is_checked():
    with pytest.raises(ValueError, match="name"):
        values.decode(b'{"name": 1}', Tree)


def test_an_optional_parameter_gets_what_is_provided():
    class Pool: ...

    @provider
    def pool() -> Pool:
        return Pool()

    def use(plain: Pool, optional: Pool | None = None, other: int | None = None):
        return optional is plain, other

    assert Workflow().then("a", use).run()["a"].value == (True, None)


def test_a_provider_must_say_what_it_provides_and_not_be_async():
    async def connect() -> int: ...

    with pytest.raises(TypeError, match="must be annotated"):
        provider(lambda: 1)
    with pytest.raises(TypeError, match="must not be async"):
        provider(connect)
