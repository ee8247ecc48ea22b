"""Checks on `only_if` that need the rest of the workflow."""

from collections.abc import Iterator
from contextlib import suppress

from dagexec.authoring.params import spelled_value_advice
from dagexec.model.conditions import parse
from dagexec.model.params import Param
from dagexec.model.specs import Settings
from dagexec.model.suggest import did_you_mean

_TYPES = {str: "text", bool: "bool", int: "int", float: "float"}
_NUMBERS = {"int", "float"}


def named_tasks(written: object) -> tuple[str, ...]:
    """Return the tasks that a condition names. A fault in it is reported with the other options."""
    with suppress(ValueError):
        return tuple(parse(str(written)).tasks) if isinstance(written, str) else ()
    return ()


def condition_faults(text: str, settings: Settings, has_item: bool) -> Iterator[str]:
    """Yield what keeps a condition from ever working."""
    condition = parse(text)
    if condition.uses_item and not has_item:
        yield "'item' needs 'for_each'"
    for name in sorted(condition.params - settings.params.keys()):
        yield f"there is no param {name!r:.80}{did_you_mean(name, settings.params)}"
    for name in sorted(condition.uncompared_params):
        if advice := spelled_value_advice(settings, name):
            yield advice
    for name, literal in condition.compared_params:
        own = settings.param_specs.get(name, Param()).type or _TYPES.get(
            type(settings.params.get(name))
        )
        own, other = "text" if own in ("date", "datetime") else own, _TYPES.get(type(literal))
        if own in _TYPES.values() and other and own != other and {own, other} != _NUMBERS:
            yield (
                f"compares params.{name}, which is {own}, with {other}; "
                f"declare it as {{type: {other}, default: ...}}, or compare it with {own}"
            )
