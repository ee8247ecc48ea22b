"""An expression that the CEL library has parsed, and can evaluate."""

import operator
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any
from zoneinfo import available_timezones

from cel_expr_python import cel
from cel_expr_python.ext import ext_strings
from google.protobuf.message import DecodeError

from dagexec.model import limits
from dagexec.model.cel import cost, syntax
from dagexec.model.cel.analysis import COMPARISONS, Analysis, dashed_name, is_null
from dagexec.model.cel.cost import Size
from dagexec.model.cel.syntax import Expr

_ARITHMETIC = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
}
_SYNTAX_HINTS = {
    r"\{\{": "write the expression itself, with no {{ }} around it",
    r"\{(params\.|item)": "write params.NAME or item, with no braces",
    r"\$\w|\$\{": "a condition sees no variables; write params.NAME, item or tasks.ID.value",
    r"\b(and|or|not)\b": "write &&, || and ! for 'and', 'or' and 'not'",
    r"\bis\b": "write == or !=, as in x != null",
    r"[^=!<>]=[^=]": "compare with ==",
}
_zones = cache(available_timezones)
_TOO_DEEP = "is nested too deeply, or chains too many operations"


class Program:
    """A checked expression, in which each path that it reads has become a variable."""

    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        self._tree = _parsed(text)
        try:
            analysis = Analysis(self._tree)
        except ValueError as error:
            raise ValueError(dashed_name(text) or str(error)) from None
        self.variables, self.literals = analysis.variables, analysis.literals
        self.compared = {
            it: others for it, others in analysis.compared.items() if it in self.variables
        }
        self.compiled = lru_cache(16)(self._compiled)
        self.steps = lru_cache(256)(self._steps)

    def _compiled(self, dates: frozenset[str]) -> cel.Expression:
        """Return the library's program, given which variables hold dates."""
        tree = syntax.decode(syntax.encode(self._tree))
        _with_timestamps(tree, dates)
        return _environment(len(self.variables)).deserialize(syntax.encode(tree))

    def _steps(self, sizes: tuple[Size, ...]) -> int:
        """Return the most steps that an evaluation can take, given each variable's size."""
        named = dict(zip(self.variables.values(), sizes, strict=True))
        return cost.estimate(self._tree, named)[0] + sum(size[0][0] for size in sizes)


def run(compiled: cel.Expression, data: Mapping[str, Any], unreadable: Mapping[str, str]) -> bool:
    """Evaluate, or raise ValueError. A variable that is `unreadable` is an error only if needed."""
    try:
        result = compiled.eval(data=data)
        kind = result.type()
        if kind == cel.Type.BOOL:
            return bool(result.value())
        problem = str(result.value()) if kind == cel.Type.ERROR else None
    except Exception as error:
        problem = str(error)
    if problem is None:
        name = kind.name().lower().partition("<")[0]
        raise ValueError(
            f"it must be true or false, and is of type {name}; compare it with something"
        )
    if (variable := re.search(r"@\d+", problem)) and variable[0] in unreadable:
        raise ValueError(unreadable[variable[0]])
    if "Iteration budget" in problem:
        raise ValueError(
            f"it is too costly: it loops over {limits.CONDITION_TURNS:,} elements or more"
        )
    problem = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", problem)
    problem = re.sub(r"No matching overloads found( : )?", "the types do not fit: ", problem)
    raise ValueError(f"{problem.replace('@rfc3339', 'timestamp').rstrip(': '):.300}")


def _parsed(text: str) -> Expr:
    try:
        # The library's own type check would refuse `size(x) > 0.5`.
        return syntax.decode(_environment(0).compile(text, disable_check=True).serialize())
    except DecodeError:
        raise ValueError(_TOO_DEEP) from None
    except (RuntimeError, TypeError) as error:
        if "recursion" in str(error):
            raise ValueError(_TOO_DEEP) from None
        found = re.search(
            r"<input>:\d+:(\d+): (?:Syntax error: )?(.*?)(?: \[[A-Z_]+\])?(?:\n|$)", str(error)
        )
        what = f"{found[2]:.200} at column {found[1]}" if found else "it cannot be read"
        hints = [hint for habit, hint in _SYNTAX_HINTS.items() if re.search(habit, text)]
        raise ValueError(f"is not a CEL expression: {hints[0] if hints else what}") from None


def _with_timestamps(node: Expr, dates: Collection[str]) -> bool:
    """Turn dates into timestamps where they are compared or reckoned with. Return if this is one.

    Elsewhere they stay text, as they are for commands.
    """
    if node.HasField("loop"):
        operands = [node.loop.range, node.loop.step]
    else:
        operands = list(syntax.operands(node))
    function, is_time = node.call.function, [_with_timestamps(it, dates) for it in operands]
    is_date = [it.ident.name in dates for it in operands]
    if function == "timestamp" and len(operands) == 1:
        if not is_time[0]:
            syntax.wrap(operands[0], "@rfc3339")
        return True
    if function.startswith("get") and len(operands) == 2:
        syntax.wrap(operands[1], "@zone")
    if function in COMPARISONS and any(is_time + is_date):
        has_null = any(map(is_null, operands))
        is_date = [not (it or has_null) for it in is_time]
    elif function not in ("_+_", "_-_") and not function.startswith("get"):
        return False
    for operand, is_text in zip(operands, is_date, strict=True):
        if is_text:
            syntax.wrap(operand, "@rfc3339")
            syntax.wrap(operand, "timestamp")
    return function in ("_+_", "_-_") and sum(is_time + is_date) == 1


def _rfc3339(value: str | int | datetime) -> str:
    """Spell out a date, or a time with no zone, as UTC."""
    if isinstance(value, int):
        value = datetime.fromtimestamp(value, UTC)
    elif isinstance(value, str):
        try:
            value = datetime.fromisoformat(value[:100])
        except ValueError:
            raise ValueError(f"{value!r:.80} is not a date such as 2025-01-31") from None
    return value.replace(tzinfo=value.tzinfo or UTC).isoformat()


def _zone(name: str) -> str:
    """Check a time zone's name. The library would open any other text as a path."""
    if not re.fullmatch(r"[+-]?\d\d:\d\d", name) and name not in _zones():
        raise ValueError(f"there is no time zone {name!r:.80}")
    return name


@cache
def _environment(variables: int) -> cel.Env:
    """Return standard CEL, in which whole numbers and decimals also mix in arithmetic."""
    kinds = cel.Type

    def function(name: str, body: Any, gives: cel.Type, *takes: list[cel.Type]) -> cel.FunctionDecl:
        overloads = [cel.Overload(f"{name}{n}", gives, it, impl=body) for n, it in enumerate(takes)]
        return cel.FunctionDecl(name, overloads)

    mixed = [kinds.INT, kinds.DOUBLE], [kinds.DOUBLE, kinds.INT]
    times = [kinds.STRING], [kinds.INT], [kinds.TIMESTAMP]
    functions = [function(name, body, kinds.DOUBLE, *mixed) for name, body in _ARITHMETIC.items()]
    functions.append(function("@rfc3339", _rfc3339, kinds.STRING, *times))
    functions.append(function("@zone", _zone, kinds.STRING, [kinds.STRING]))
    return cel.NewEnv(
        variables={f"@{number}": kinds.DYN for number in range(variables)},
        extensions=[ext_strings.ExtStrings(), cel.CelExtension("dagexec", functions)],
    )
