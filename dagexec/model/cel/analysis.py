"""What an expression reads, and the mistakes that show before it is evaluated."""

import re
from typing import Any

from dagexec.model.cel import syntax
from dagexec.model.cel.syntax import Expr
from dagexec.model.cel.values import Reference
from dagexec.model.suggest import did_you_mean

COMPARISONS = frozenset({"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_"})

_ROOTS = ("params", "item", "tasks")
_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint")
_STATUSES = ("succeeded", "failed", "skipped", "cancelled")
_FUNCTIONS = frozenset(
    {
        *("size", "contains", "startsWith", "endsWith", "matches", "lowerAscii", "upperAscii"),
        *("trim", "split", "substring", "bool", "bytes", "double", "int", "string", "uint"),
        *("dyn", "type", "timestamp", "duration", "getFullYear", "getMonth", "getDate"),
        *("getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getHours", "getMinutes", "getSeconds"),
        "getMilliseconds",
    }
)
_FROM_OTHER_TOOLS = {
    "true": "True",
    "false": "False",
    "null": "None nil",
    "size(...)": "len length",
    "lowerAscii()": "lower toLowerCase",
    "upperAscii()": "upper toUpperCase",
    "string(...)": "str",
    "double(...)": "float",
    "timestamp(...)": "date datetime",
    "params": "inputs vars env workflow",
    "tasks": "needs steps jobs",
    "item": "matrix",
    "'when: always' in its place": "always",
    "'when: failure' in its place": "failure",
    "nothing, since a task runs only after success anyway": "success",
}


class Analysis:
    """Checks a tree, and replaces each path that it reads by a variable."""

    def __init__(self, tree: Expr) -> None:
        self.variables: dict[Reference, str] = {}
        self.literals: list[tuple[Reference, Any]] = []
        """Each path that is compared with a literal, and that literal."""
        self.compared: dict[Reference, list[Any]] = {}
        """For each path that is compared, the literals and the other paths that it is with."""
        self._visit(tree, frozenset())
        for reference, literal in self.literals:
            if reference.path[::2] == ("tasks", "status") and literal not in _STATUSES:
                raise ValueError(f"a status is one of {', '.join(_STATUSES)}, not {literal!r:.80}")

    def _visit(self, node: Expr, bound: frozenset[str], use: Any = "value") -> None:
        kind, function = syntax.kind(node), node.call.function
        operands = list(syntax.operands(node))
        if node.select.test_only and (path := _path(operands[0], bound)):
            self._replace(node, Reference((*path, node.select.field), "has"))
        elif function == "size" and len(operands) == 1 and (path := _path(operands[0], bound)):
            self._replace(node, Reference(path, "size"))
        elif path := _path(node, bound):
            self._replace(node, Reference(path, use))
        elif use == "pattern":
            if type(pattern := syntax.constant(node)) is not str:
                raise ValueError("matches() takes a literal, or a param or value as it is")
            self._replace(node, Reference((pattern,), "literal"))
        elif kind == "loop":
            self._visit(node.loop.range, bound)
            self._visit(node.loop.step, bound | {node.loop.variable, node.loop.accumulator})
        elif kind == "ident" and node.ident.name not in (*bound, *_TYPES):
            name = node.ident.name
            hint = _hint(name, _ROOTS) or "; put text in quotes, and write a param as params.NAME"
            raise ValueError(f"{name!r:.80} is not params, item or tasks{hint}")
        elif node.map.message_name:
            raise ValueError(f"there is no type {node.map.message_name!r:.80}")
        elif function[:1].isalpha() and function not in _FUNCTIONS:
            raise ValueError(f"there is no function {function!r:.80}{_hint(function, _FUNCTIONS)}")
        elif function and not operands:
            raise ValueError(f"{function}() needs something to work on")
        else:
            self._note_literals(function, operands, bound)
            use = "null" if function in COMPARISONS and any(map(is_null, operands)) else "value"
            for position, operand in enumerate(operands):
                self._visit(
                    operand, bound, "pattern" if function == "matches" and position else use
                )

    def _note_literals(self, function: str, operands: list[Expr], bound: frozenset[str]) -> None:
        pairs = [operands, operands[::-1]] if function in COMPARISONS else []
        if function == "@in":
            pairs = [[operands[0], each] for each in operands[1].list.elements]
        for one, other in pairs:
            if not (path := _path(one, bound)):
                continue
            if (literal := syntax.constant(other)) is not None:
                self.literals.append((Reference(path), literal))
                self.compared.setdefault(Reference(path), []).append(literal)
            elif second := _path(other, bound):
                self.compared.setdefault(Reference(path), []).append(Reference(second))

    def _replace(self, node: Expr, reference: Reference) -> None:
        root, *keys = reference.path
        if reference.use != "literal":
            _check_path(str(root), keys)
        syntax.make_variable(node, self.variables.setdefault(reference, f"@{len(self.variables)}"))


def is_null(node: Expr) -> bool:
    return bool(node.HasField("constant")) and syntax.constant(node) is None


def _path(node: Expr, bound: frozenset[str]) -> tuple[str | int, ...] | None:
    """Return the root and the keys of a node such as `tasks["a"].value[0]`."""
    if node.ident.name in _ROOTS and node.ident.name not in bound:
        return (node.ident.name,)
    if node.HasField("select") and not node.select.test_only:
        operand, key = node.select.operand, node.select.field
    elif node.call.function == "_[_]":
        operand, key = node.call.args[0], syntax.constant(node.call.args[1])
    else:
        return None
    start = _path(operand, bound) if type(key) in (str, int) else None
    return start and (*start, key)


def _check_path(root: str, keys: list[str | int]) -> None:
    if root != "item" and (not keys or type(keys[0]) is not str):
        example = "params.NAME" if root == "params" else 'tasks.ID.value or tasks["ID"].status'
        raise ValueError(f"{root!r} must be followed by a fixed name, as in {example}")
    if root == "tasks" and keys[1:2] not in (["value"], ["status"]):
        task = Reference((root, keys[0]))
        raise ValueError(f"a task has a value and a status; write {task}.value or {task}.status")


def dashed_name(text: str) -> str | None:
    """Say how to write a name with a dash, which CEL reads as a subtraction."""
    unquoted = re.sub(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", "", text)
    found = re.search(r"\b(tasks|params|item)\.(\w+(?:-\w+)+)", unquoted)
    return found and f'write {found[1]}["{found[2]}"], since a dash subtracts'


def _hint(name: str, known: Any) -> str:
    ours = [it for it, theirs in _FROM_OTHER_TOOLS.items() if name in theirs.split()]
    return f"; write {ours[0]}" if ours else did_you_mean(name, known)
