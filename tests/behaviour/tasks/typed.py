"""Task functions whose values need their annotations."""

import enum
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Protocol, Self, TypeVar

from pydantic import BaseModel, Field

from dagexec import Context


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Point:
    x: int
    raw: bytes


class Assignment(BaseModel):
    number: int = Field(alias="orderNumber")
    placed: datetime
    total: Decimal
    points: list[Point]


Bundle = tuple[
    Assignment, Point, datetime, bytes, set[int], dict[int, str], Colour, timedelta, Path
]

POINT = Point(1, b"\xff\0")
MOMENT = datetime(2024, 2, 29, 1, 2, 3, 456789, UTC)
ORDER = Assignment(orderNumber=10**30, placed=MOMENT, total=Decimal("1.10"), points=[])
BUNDLE = (ORDER, POINT, MOMENT, b"\x80", {1, 2}, {1: "a"}, Colour.RED, timedelta(1), Path("a/b"))


def make_bundle() -> Bundle:
    return BUNDLE


def is_the_bundle(bundle: Bundle) -> bool:
    return bundle == BUNDLE


def make_points() -> list[Point]:
    return [POINT, Point(2, b"")]


async def shifted(item: Point) -> Point:
    return Point(item.x + 1, item.raw)


def sum_of_x(points: list[Point]) -> int:
    return sum(point.x for point in points)


def looks_back(ctx: Context) -> bool:
    return ctx.result("bundle") == BUNDLE


def show_params(count: int, day: date, dry: bool, tags: list[str], version: str, ratio: float = 0):
    return repr((count, day, dry, tags, version, ratio))


def show_literals(text: str, flag: str, number: int, words: list[str], day: date, anything):
    return repr((text, flag, number, words, day, anything))


def as_text(item: str) -> str:
    return item


def wrong_type() -> Point:
    return MOMENT


def spelled(item):
    return repr(item)


class Patch(BaseModel):
    name: str | None = None
    age: int | None = None


@dataclass
class Estimator:
    rate: float

    def __post_init__(self):
        self.weights = []

    @classmethod
    def fit(cls) -> Self:
        made = cls(0.1)
        made.weights.append(1.0)
        return made


@dataclass
class Ridge(Estimator):
    alpha: int = 1


class HasRate(Protocol):
    rate: float


T = TypeVar("T")


def patches():
    return [Patch(age=3)]


def annotated_patches() -> list[Patch]:
    return patches()


class Login(BaseModel):
    password: str = Field("", exclude=True)


def login() -> Login:
    return Login(password="hunter2")


def fitted() -> Estimator:
    return Estimator.fit()


def ridge() -> Ridge:
    return Ridge(0.2)


def ridge_as_its_base() -> Estimator:
    return Ridge(0.2)


def ridge_as_a_protocol() -> HasRate:
    return Ridge(0.2)


def loose_mapping() -> dict:
    return {"day": date(2024, 1, 1), ("a", 1): Colour.RED}


def tallies():
    return [Counter("aab"), defaultdict(list, a=[1]), OrderedDict(a=1)]


def state_of(value):
    """Describe a value with what `==` and `repr` leave out."""
    if isinstance(value, list):
        return list(map(state_of, value))
    return repr((value, getattr(value, "weights", None), getattr(value, "model_fields_set", None)))


def of_a_list(value: list):
    return state_of(value)


def of_a_generic(value: Sequence[T]):
    return state_of(value)


def of_a_base(value: Estimator):
    return state_of(value)


def of_a_protocol(value: HasRate):
    return state_of(value)


def of_a_mapping(value: dict):
    return state_of(value)


def of_mappings(value: list[dict]):
    return state_of(value)
