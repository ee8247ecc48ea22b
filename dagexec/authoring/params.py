"""The `params` key: for each name a default, or a declaration."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, get_args, get_origin
from uuid import UUID

from msgspec.structs import asdict, replace

from dagexec.errors import Fault
from dagexec.model.names import param_variable
from dagexec.model.params import Param, ParamType
from dagexec.model.specs import Settings
from dagexec.model.suggest import did_you_mean, key_hint

_KEYS = Param.__struct_fields__
_TYPES = get_args(ParamType)
_CLASSES: dict[Any, ParamType] = {
    str: "text",
    bool: "bool",
    int: "int",
    float: "float",
    datetime: "datetime",
    date: "date",
    dict: "json",
    list: "json",
    tuple: "json",
}
_WRITTEN_AS_TEXT = (PurePath, Decimal, UUID)
_TYPES_OF_OTHER_TOOLS = {
    "text": "str string choice enum environment",
    "int": "integer",
    "float": "number double",
    "bool": "boolean",
    "datetime": "date-time timestamp",
    "json": "array dict list map object",
}
_AS_DEFAULT = "if the whole mapping is the param's value, write {default: {...}}"


def is_declaration(written: object) -> bool:
    """Return whether what is written for a param declares it, or is just its default."""
    return isinstance(written, Param) or (
        isinstance(written, Mapping) and any(key in written for key in _KEYS)
    )


def read_params(written: Mapping[str, Any], faults: list[Fault]) -> dict[str, Any]:
    """Return the fields of `Settings` that the `params` key sets."""
    written = {name: {"type": it} if _is_a_type(it) else it for name, it in written.items()}
    declared = {
        name: _declaration(it, ("params", name), faults)
        for name, it in written.items()
        if is_declaration(it)
    }
    faults += _shared_variables(written)
    defaults = {name: param.default for name, param in declared.items()}
    return {"params": {**written, **defaults}, "param_specs": declared}


def spelled_value_advice(settings: Settings, name: str) -> str | None:
    """Say what to do if a param has no type, and so is text that spells a list or a boolean."""
    text = settings.params.get(name)
    if name in settings.param_specs or type(text) is not str:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), bool | list | dict):
            kind = "bool" if isinstance(value, bool) else "json"
            return (
                f"params.{name} has no type, so it is the text {text!r:.60}; "
                f"declare it as {{type: {kind}, default: ...}}, or as text if that is meant"
            )
    return None


def _is_a_type(written: object) -> bool:
    """Return whether it is a class such as `date` or `list[str]`, which is no param's default."""
    return isinstance(get_origin(written) or written, type)


def _declaration(written: Any, path: tuple[str, ...], faults: list[Fault]) -> Param:
    """Check a declaration. After a fault, what is returned takes any value."""
    keys = asdict(written) if isinstance(written, Param) else dict(written)
    if unknown := [key for key in keys if key not in _KEYS]:
        faults += [
            Fault(f"unknown key{key_hint(str(key), _KEYS) or f'; {_AS_DEFAULT}'}", (*path, key))
            for key in unknown
        ]
        return Param(default="")
    kind, default, choices, description = map(keys.get, _KEYS)
    key = "description"
    try:
        if description is not None:
            description = Param("text").convert(description)
        key = "choices"
        if choices is not None:
            choices = _listed(choices)
        key = "type"
        param = Param(_type(kind, default, choices), description=description)
        key = "choices"
        param = replace(param, choices=choices and [param.convert(it) for it in choices])
        key = "default"
        return param if default is None else replace(param, default=param.convert(default))
    except ValueError as error:
        faults.append(Fault(str(error), (*path, key)))
        return Param(default="")


def _listed(choices: object) -> list[Any]:
    if isinstance(choices, Iterable) and not isinstance(choices, str | Mapping):
        return list(choices) or _listed(None)
    raise ValueError("must be a list of one or more values")


def _type(written: Any, default: Any, choices: list[Any] | None) -> ParamType:
    """Return the type that is named, or else the one that the default and the choices share."""
    if written is None:
        values = [it.value if isinstance(it, Enum) else it for it in [default, *(choices or ())]]
        kinds = {_CLASSES.get(type(it), "text") for it in values if it is not None}
        if kinds == {"int", "float"}:
            return "float"
        return kinds.pop() if len(kinds) == 1 else "text"
    for name in _TYPES:
        if written == name:
            return name  # type: ignore[no-any-return]
    if _is_a_type(written):
        cls = get_origin(written) or written
        if issubclass(cls, _WRITTEN_AS_TEXT) or cls in _CLASSES:
            return _CLASSES.get(cls, "text")
        raise ValueError(
            f"cannot be {cls.__name__}; declare it as text or json, and give the function's"
            " parameter that annotation"
        )
    ours = [it for it, theirs in _TYPES_OF_OTHER_TOOLS.items() if written in theirs.split()]
    hint = f"; write {ours[0]!r}" if ours else did_you_mean(written, _TYPES) or f"; {_AS_DEFAULT}"
    raise ValueError(f"must be one of {', '.join(_TYPES)}{hint}")


def _shared_variables(names: Iterable[str]) -> Iterator[Fault]:
    variables: dict[str, str] = {}
    for name in names:
        if (twin := variables.setdefault(param_variable(name), name)) != name:
            yield Fault(f"would share {param_variable(name)} with {twin!r}", ("params", name))
