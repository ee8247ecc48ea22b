"""The kinds of value that may be mappings, such as `retry`, `poll`, `cache` and pools."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from msgspec.structs import asdict
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema

from dagexec.authoring.kinds import (
    Accepts,
    Count,
    Lasting,
    Limit,
    Model,
    Name,
    Names,
    Params,
    Seconds,
    as_switch,
)
from dagexec.authoring.params import is_declaration, read_params
from dagexec.errors import Fault
from dagexec.model import limits
from dagexec.model.durations import parse_duration
from dagexec.model.policies import Backoff, Cache, Poll, RatedPool, Retry
from dagexec.model.resources import read_amounts
from dagexec.model.retry_on import read_causes

_RATE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?/ ?([0-9.]*) ?([a-z].*)")
_LONG_UNITS = re.compile(r"(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay)s?")


def _retry(value: object) -> object:
    if isinstance(value, Retry):
        return asdict(value) | {"on": value.on or None}
    return value if isinstance(value, Mapping) else {"attempts": value}


def _causes(value: object) -> tuple[int | str, ...]:
    if not (causes := read_causes(value)):
        raise ValueError("is empty; leave it out to retry every failure")
    return causes


_CAUSE = {"type": ["integer", "string"], "minimum": 1, "maximum": 255}
Causes = Annotated[
    Any,
    PlainValidator(_causes),
    WithJsonSchema({"anyOf": [_CAUSE, {"type": "array", "items": _CAUSE, "minItems": 1}]}),
]


class RetryModel(Model):
    attempts: Count = Field(description="Calls in all, the first included.")
    delay: Seconds = 1.0
    backoff: Backoff = "exponential"
    max_delay: Seconds | None = None
    on: Causes | None = Field(None, description="Exit statuses, exceptions or timeout to retry.")


RetryPolicy = Annotated[
    RetryModel,
    BeforeValidator(_retry, json_schema_input_type=Count | RetryModel),
    AfterValidator(lambda model: Retry.checked(**vars(model) | {"on": model.on or ()})),
    Accepts("int | Retry | Mapping[str, Any]"),
]


def _poll(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    if (is_on := as_switch(value)) is not None:
        return {} if is_on else None
    with suppress(ValueError):
        return {"every": parse_duration(value)}
    raise ValueError("must be true, a duration such as 30s, or {every: 30s, timeout: 1h}")


class PollModel(Model):
    every: Lasting = Field(Poll().every, description="From the end of one try to the next.")
    timeout: Limit | None = Field(Poll().timeout, description="For all its tries together.")


PollPolicy = Annotated[
    PollModel | None,
    BeforeValidator(_poll, json_schema_input_type=bool | Lasting | PollModel),
    AfterValidator(lambda model: model and Poll(**vars(model))),
    Accepts("bool | Duration | Mapping[str, Any]"),
]


def _cache(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    if (is_on := as_switch(value)) is not None:
        return {} if is_on else None
    raise ValueError("must be true, false, or a mapping such as {files: [data/*.csv], ttl: 7d}")


class CacheModel(Model):
    files: Names | None = Field(None, description="Globs of the files that it reads.")
    ttl: Lasting = Cache().ttl
    params: Names | None = Field(None, description="The only params that a command is given.")


CachePolicy = Annotated[
    CacheModel | None,
    BeforeValidator(_cache, json_schema_input_type=bool | CacheModel),
    AfterValidator(lambda model: model and Cache(**vars(model))),
    Accepts("bool | Mapping[str, Any]"),
]


def read_rate(written: object) -> tuple[int, float]:
    """Return a rate as whole starts and their seconds: `0.5/s` is 1 in 2. Raises ValueError."""
    found = _RATE.fullmatch(written.strip()[:100]) if isinstance(written, str) else None
    count = period = 0.0
    if found:
        unit = found[3][0] if _LONG_UNITS.fullmatch(found[3]) else found[3]
        with suppress(ValueError):
            count, period = float(found[1]), parse_duration(f"{found[2] or 1}{unit}")
    if not (count and period):
        raise ValueError(f"{written!r:.60} is not a rate; write 200/s, 10/m, 1000/h or 5/10s")
    if found and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", found[1]):
        raise ValueError(
            f"{found[1]} may mean {found[1].replace('.', '')}; write that, or fewer decimals"
        )
    starts = max(1, int(count))
    seconds = period * starts / count
    if seconds > limits.DURATION:
        raise ValueError("must allow a start at least every 10 years")
    return starts, seconds


class PoolModel(Model):
    rate: Annotated[Any, PlainValidator(read_rate), WithJsonSchema({"type": "string"})] | None = (
        Field(None, description="Starts in a period, as 200/s.")
    )
    capacity: Count | None = Field(None, description="How much may be in use at once.")


def _pool(value: object) -> object:
    if isinstance(value, str) and "/" in value:
        raise ValueError(f"for a rate, write {{rate: {value:.60}}}")
    return value if isinstance(value, Mapping) else {"capacity": value}


def _as_pool(model: PoolModel) -> int | RatedPool:
    if model.rate:
        return RatedPool(model.rate[0], model.rate[1], model.capacity)
    if model.capacity is None:
        raise ValueError("needs a capacity, a rate or both, as in {rate: 200/s, capacity: 50}")
    return model.capacity


Pool = Annotated[
    PoolModel,
    BeforeValidator(_pool, json_schema_input_type=Count | PoolModel),
    AfterValidator(_as_pool),
]
Capacities = Annotated[dict[Name, Pool], Accepts("Mapping[str, int | Mapping[str, Any]]")]


def _resources(value: object) -> dict[str, int]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a mapping, such as {slots: 4, memory: 16G, gpu: 1}")
    return {name: it for name, it in read_amounts(value).items() if (name, it) != ("slots", 1)}


Resources = Annotated[
    Any,
    PlainValidator(_resources),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["integer", "string"]}}),
    Accepts("Mapping[str, int | str]"),
]


def _choices(written: dict[str, Any]) -> object:
    """Read an approval's params. Each has a default, so that a plain yes is always an answer."""
    faults: list[Fault] = []
    declarations = {
        name: it if is_declaration(it) else {"default": it} for name, it in written.items()
    }
    declared = read_params(declarations, faults)["param_specs"]
    if faults:
        raise ValueError(f"{'.'.join(map(str, faults[0].path[1:]))}: {faults[0].message}")
    for name, param in declared.items():
        if name in ("by", "at", "note"):
            raise ValueError(f"an approval's value has {name!r} already; rename the param")
        if param.required:
            raise ValueError(f"{name!r} needs a default, for an approver who only says yes")
    return declared


Choices = Annotated[Params, AfterValidator(_choices), Accepts("Mapping[str, Any]")]
