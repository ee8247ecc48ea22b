"""The kinds of value that keys take, as pydantic types that check and convert what users write."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
)

from dagexec.authoring.products import read_lists
from dagexec.model import conditions, limits
from dagexec.model.durations import PATTERN, parse_duration
from dagexec.model.names import name_fault, plain_text
from dagexec.model.params import ParamType
from dagexec.model.refs import Held, as_text

SUFFIXES = (".yaml", ".yml", ".json")

_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")


class Accepts(NamedTuple):
    """The static type of a kind as a Python keyword. Of several, the last counts."""

    source: str


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


def _text(value: object) -> object:
    if isinstance(value, str):
        return value
    if isinstance(value, bool | int | float):
        return as_text(Held(value))
    return value.__fspath__() if hasattr(value, "__fspath__") else value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _name(name: str) -> str:
    if fault := name_fault(name):
        raise ValueError(fault)
    return name


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("is not the name of an environment variable")
    return name


def _output_path(path: str) -> str:
    if not path or path.startswith(("/", "~")) or ".." in path.split("/"):
        raise ValueError("must be a path inside the task's folder; to start elsewhere, set cwd")
    return path


def as_list(value: object) -> object:
    """Take one name for a list of it."""
    return (value,) if isinstance(value, str) else value


def _task_ids(value: object) -> object:
    listed = value if isinstance(value, list | tuple) else [value]
    if any(callable(each) or hasattr(each, "then") for each in listed):
        raise ValueError("takes the ids of tasks, or the handles that add() returns")
    return as_list(value)


def _weighted(value: object) -> object:
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        return value
    return {plain_text(name): 1 for name in ([value] if isinstance(value, str) else value)}


def _not_a_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number")
    return value


def _positive(seconds: float) -> float:
    if not seconds:
        raise ValueError("must be more than 0; null switches it off")
    return seconds


def as_switch(value: object) -> bool | None:
    """Return a value that says yes or no as a bool, and any other as None."""
    text = plain_text(value).strip().lower() if isinstance(value, bool | str) else ""
    return text in _YES if text in _YES + _NO else None


def _lasting(seconds: float) -> float:
    if not seconds:
        raise ValueError("must be more than 0")
    return seconds


def _tolerance(value: object) -> bool | int | float:
    if (is_on := as_switch(value)) is not None:
        return is_on
    text = plain_text(value).strip()
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,9})? ?%", text) and float(text[:-1]) <= 100:
        return float(text[:-1]) / 100
    raise ValueError("must be true or false, or on a fan-out a count (3) or a share (1%) of items")


def _command(value: object) -> str | tuple[str, ...]:
    if isinstance(value, str) and value.strip():
        return _without_nul(plain_text(value))
    parts = [_text(part) for part in (value if isinstance(value, list | tuple) else [value])]
    words = tuple(_without_nul(plain_text(part)) for part in parts if isinstance(part, str))
    if len(words) < len(parts):
        raise ValueError("must be a command or a list of its words; quote one that contains ': '")
    if not words or not words[0].strip():
        raise ValueError("must not be blank")
    if isinstance(value, list | tuple) and re.match(r"[^/\s]+ ", words[0]):
        raise ValueError(
            f"{words[0]!r:.80} is not a program: a list is the words of one command. For several "
            "commands, write 'run: |' and one on each line"
        )
    return words if isinstance(value, list | tuple) else words[0]


def is_function(value: object) -> bool:
    """Return whether a task can call this. A Celery signature, a callable dict, is no function."""
    return callable(value) and not isinstance(value, dict)


def _function(value: object) -> object:
    if is_function(value):
        return value
    if callable(value):
        raise ValueError("is a Celery signature; give the task itself, and its arguments as args")
    if isinstance(value, str) and re.fullmatch(r"[\w.-]+:[\w.]+", value):
        return plain_text(value)
    raise ValueError(f"{value!r:.80} is not a function; write it as package.module:function")


def _sources(value: object) -> str | list[str]:
    if isinstance(value, str):
        return plain_text(value)
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return [plain_text(name) for name in value]
    raise ValueError("must name a task, or be a list of tasks")


def _items(value: object) -> str | list[Any] | dict[str, list[Any]]:
    if isinstance(value, str):
        return plain_text(value)
    if isinstance(value, Mapping):
        return read_lists(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise ValueError("must name a task, or be a list of items or a mapping of lists")


def _condition(text: str) -> str:
    conditions.parse(text)
    return text


def _parameter(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("must be the name of one of the function's parameters")
    return name


def _question(text: str) -> str:
    if not text.strip() or as_switch(text) is not None:
        raise ValueError("must be the question to ask, such as 'Deploy to {params.env}?'")
    if len(text) > limits.NOTE_LENGTH:
        raise ValueError(f"is longer than {limits.NOTE_LENGTH:,} characters")
    return text


def _nested(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    if isinstance(path := _text(value), str) and path.lower().endswith(SUFFIXES):
        return _without_nul(plain_text(path))
    if (builder := getattr(value, "_builder", None)) is not None:
        return builder
    raise ValueError(
        "must be a mapping with 'tasks', the path of a .yaml, .yml or .json file, or in Python "
        "a Workflow"
    )


def _shipment(value: object) -> bool | tuple[str, ...]:
    if (is_on := as_switch(value)) is not None:
        return is_on
    given = list(map(_text, value if isinstance(value, list | tuple) else [value]))
    paths = tuple(
        _without_nul(plain_text(it)) for it in given if isinstance(it, str) and it.strip()
    )
    if not paths or len(paths) < len(given):
        raise ValueError("must be true or false, or a list of paths")
    if outside := [path for path in paths if path.startswith(("/", "~"))]:
        raise ValueError(f"{outside[0]!r:.80} must be relative to the workflow's folder")
    return paths


def _schema(*types: str, **keywords: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types), **keywords})


_NOT_A_BOOL = BeforeValidator(_not_a_bool)
_SCALARS = ("string", "number", "boolean")
_ONE_OR_MORE = _schema(*_SCALARS, "array", items={"type": list(_SCALARS)})
_TEXTS = Accepts("str | Sequence[str]")

Text = Annotated[
    str, BeforeValidator(_text), AfterValidator(_without_nul), _schema(*_SCALARS), Accepts("str")
]
Folder = Annotated[Text, Accepts("str | PathLike[str]")]
Name = Annotated[Text, AfterValidator(_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list), _ONE_OR_MORE, _TEXTS]
Variable = Annotated[Text, AfterValidator(_variable)]
Variables = Annotated[tuple[Variable, ...], BeforeValidator(as_list), _ONE_OR_MORE, _TEXTS]
Environment = Annotated[
    dict[Variable, Annotated[Text, _schema(*_SCALARS, "null")]],
    Accepts("Mapping[str, str | int | float | PathLike[str]]"),
]
Outputs = Annotated[
    dict[Name, Annotated[Text, AfterValidator(_output_path)]],
    Accepts("Mapping[str, str | PathLike[str]]"),
]

Count = Annotated[int, Field(ge=1, lt=2**31), _NOT_A_BOOL, Accepts("int")]
TaskCount = Annotated[int, Field(ge=1, le=limits.TASKS), _NOT_A_BOOL, Accepts("int")]
Priority = Annotated[int, Field(ge=-limits.PRIORITY, le=limits.PRIORITY), Accepts("int")]
Weights = Annotated[
    dict[Name, Count],
    BeforeValidator(_weighted),
    _schema("string", "array", "object"),
    Accepts("str | Sequence[str] | Mapping[str, int]"),
]
Tolerance = Annotated[
    Any,
    PlainValidator(_tolerance),
    _schema("boolean", "integer", "string"),
    Accepts("bool | int | str"),
]
Shipment = Annotated[
    Any,
    PlainValidator(_shipment),
    _schema("boolean", "string", "array", items={"type": "string"}),
    Accepts("bool | str | Sequence[str | PathLike[str]]"),
]
Seconds = Annotated[
    float,
    PlainValidator(parse_duration),
    _schema("string", "number", pattern=PATTERN, minimum=0),
    Accepts("Duration"),
]
Limit = Annotated[Seconds, AfterValidator(_positive)]
Lasting = Annotated[Seconds, AfterValidator(_lasting)]

Command = Annotated[Any, PlainValidator(_command), _ONE_OR_MORE, _TEXTS]
Function = Annotated[Any, PlainValidator(_function), _schema("string", pattern="^[^: ]+:[^: ]+$")]
TaskIds = Annotated[
    tuple[str, ...], BeforeValidator(_task_ids), _ONE_OR_MORE, Accepts("str | Iterable[str]")
]
Arguments = Annotated[dict[str, Any], Accepts("Mapping[str, Any]")]
Inputs = Annotated[
    dict[str, Annotated[Any, PlainValidator(_sources), _ONE_OR_MORE]],
    Accepts("Mapping[str, str | Sequence[str]]"),
]
Items = Annotated[
    Any,
    PlainValidator(_items),
    _schema(*_SCALARS, "array", "object", additionalProperties={"type": "array"}),
    Accepts("str | Iterable[Any]"),
]
Condition = Annotated[Text, AfterValidator(_condition), Accepts("str | bool")]
Question = Annotated[Text, AfterValidator(_question), _schema("string")]
Nested = Annotated[
    Any,
    PlainValidator(_nested),
    _schema("string"),
    Accepts("str | PathLike[str] | Mapping[str, Any] | AnyWorkflow"),
]
Parameter = Annotated[Text, AfterValidator(_parameter)]
_DECLARATION: dict[str, Any] = {
    "type": "object",
    "properties": {
        "type": {"enum": list(get_args(ParamType))},
        "default": {"description": "Without one, the param is required."},
        "choices": {"type": "array", "minItems": 1},
        "description": {"type": list(_SCALARS)},
    },
    "additionalProperties": False,
}
_HAS_DECLARING_KEY = {"anyOf": [{"required": [key]} for key in _DECLARATION["properties"]]}
Param = Annotated[
    Any,
    AfterValidator(lambda it: _without_nul(it) if isinstance(it, str) else it),
    WithJsonSchema({"anyOf": [_DECLARATION, {"not": {"type": "object", **_HAS_DECLARING_KEY}}]}),
]
Params = Annotated[dict[Name, Param], Accepts("Mapping[str, Any]")]
