"""Declared params, and the conversion of what is given for them.

A run keeps its params as JSON data, so a date is ISO text until a function is given it.
"""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime
from enum import Enum
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from dagexec.errors import Fault
from dagexec.model import limits
from dagexec.model.refs import Held, as_text
from dagexec.model.suggest import did_you_mean
from dagexec.model.wording import some

ParamType: TypeAlias = Literal["text", "int", "float", "bool", "date", "datetime", "json"]

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_CHOICES_SHOWN = 20


class Param(Struct, frozen=True):
    """What a param takes. With no `default` it is required."""

    type: Any = None
    """A `ParamType`. An author may also give a class, such as `int`, or leave it to `default`."""
    default: Any = None
    choices: list[Any] | None = None
    description: str | None = None

    @property
    def required(self) -> bool:
        return self.default is None

    def convert(self, value: Any) -> Any:
        """Return text, JSON data or an object as a value of this param, or raise ValueError."""
        if self.type is None:
            return value
        reader, expected = _READERS[self.type]
        try:
            converted = reader(value.value if isinstance(value, Enum) else value)
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise ValueError(f"must be {expected}, not {_shown(value)}") from None
        if self.choices is not None and converted not in self.choices:
            texts = [as_text(Held(choice)) for choice in self.choices]
            listed = some(texts, _CHOICES_SHOWN)
            hint = did_you_mean(converted, texts) if self.type == "text" else ""
            raise ValueError(f"must be one of {listed:.1000}, not {_shown(value)}{hint}")
        return converted


def resolve(
    declared: Mapping[str, Param],
    given: Mapping[str, Any],
    faults: list[Fault],
    *,
    required: bool = True,
) -> dict[str, Any]:
    """Return the value of every param, and add a fault for each that is wrong or unknown.

    One that has no value is a fault only if `required`. Converting a value again changes nothing.
    """
    faults += [
        Fault(f"the workflow declares no param {name!r:.300}{did_you_mean(name, declared)}")
        for name in [name for name in given if name not in declared][: limits.FAULTS]
    ]
    values: dict[str, Any] = dict.fromkeys(declared)
    for name, param in declared.items():
        try:
            if (value := given.get(name, param.default)) is not None:
                values[name] = param.convert(value)
            elif required:
                raise ValueError(f"is required; give it with -p {name}=VALUE or params=")
        except ValueError as error:
            faults.append(Fault(str(error), ("params", name)))
    return values


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Return params as `-p` takes them."""
    return {name: as_text(Held(value)) for name, value in values.items()}


def as_objects(values: Mapping[str, Any], declared: Mapping[str, Param]) -> dict[str, Any]:
    """Return params as functions see them, with real dates and times."""
    return {name: as_object(value, declared.get(name)) for name, value in values.items()}


def as_object(value: Any, param: Param | None) -> Any:
    """Return one param as functions see it."""
    if param is None or value is None or param.type not in ("date", "datetime"):
        return value
    return (date if param.type == "date" else datetime).fromisoformat(value)


def _shown(value: Any) -> str:
    return f"{value!r:.80}" if isinstance(value, str | float | date) else _described(value)


def _described(value: Any) -> str:
    if isinstance(value, int):
        return as_text(Held(value)) if abs(value) < 10**80 else "a number of that size"
    return f"this {type(value).__name__}"


def _text(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return as_text(Held(value))
    if type(value).__name__ in ("Decimal", "UUID"):  # Importing them would slow every command.
        return str(value)
    text = value.isoformat() if isinstance(value, date) else os.fspath(value)
    if "\0" in text:
        raise ValueError
    return str.__str__(text)


def _int(value: Any) -> int:
    if isinstance(value, bool) or (not isinstance(value, str) and int(value) != value):
        raise ValueError
    if not -(2**63) <= (number := int(value)) < 2**63:
        raise ValueError
    return number


def _float(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _bool(value: Any) -> bool:
    if (text := str(value).strip().lower()) not in _TRUE + _FALSE:
        raise ValueError
    return text in _TRUE


def _date(value: Any) -> str:
    return date.fromisoformat(_text(value).strip()).isoformat()


def _datetime(value: Any) -> str:
    text = _text(value).strip()
    if not re.match(r"\d{4}-|\d{8}(T|$)", text):  # Python would read a Unix time as a date.
        raise ValueError
    return datetime.fromisoformat(text).isoformat()


def _json(value: Any) -> Any:
    given = json.loads(value) if isinstance(value, str) else value
    data = json.loads(json.dumps(given, allow_nan=False, default=_as_data))
    if data is None or isinstance(data, str):  # Text could not be told from JSON that is unread.
        raise ValueError
    return data


def _as_data(value: Any) -> Any:
    """Return NumPy's numbers as Python's, and a date or a path as text."""
    if isinstance(value, Enum):
        return value.value
    return value.tolist() if hasattr(value, "tolist") else _text(value)


_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "text": (_text, "text"),
    "int": (_int, "a whole number of at most 64 bits"),
    "float": (_float, "a number"),
    "bool": (_bool, "true or false"),
    "date": (_date, "a date such as 2025-01-31"),
    "datetime": (_datetime, "a date and time such as 2025-01-31T09:30:00Z"),
    "json": (_json, 'a list, mapping, number or boolean in JSON, such as ["a", "b"]'),
}
