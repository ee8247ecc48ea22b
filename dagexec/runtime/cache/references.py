"""The names that a piece of code refers to, read from its bytecode or its module's source."""

import ast
import dis
import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple, TypeAlias

Dotted: TypeAlias = tuple[str, ...]
"""A global name, and the attributes that are taken from it in turn."""

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_IN_A_QUERY = re.compile(r"@([A-Za-z_][\w.]*)")
"""How pandas's `query` and `eval` name a variable of their caller."""
_SETS_UP = re.compile(r"seed|^set_?up|^set_|^configure|^init")
"""The names of functions that are called for their effect even if their value is kept."""


class Import(NamedTuple):
    """An `import` statement inside a function."""

    module: str
    level: int
    names: tuple[str, ...] | None


class References(NamedTuple):
    """What a function's body, with the functions and classes inside it, may look up."""

    globals: list[Dotted]
    imports: list[Import]
    names: set[str]
    """Every global, attribute and imported name."""


class Setup(NamedTuple):
    """A statement that is there for its effect."""

    target: Dotted
    """What it calls, or changes a part of."""
    text: str
    globals: list[Dotted]


class TopLevel(NamedTuple):
    """The top level of a module."""

    setup: list[Setup]
    imports: list[str]
    """Names that may be those of modules, relative ones with their dots."""


@lru_cache(maxsize=4096)
def references_of(code: CodeType) -> References:
    found = References([], [], set(code.co_names))
    steps = [it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG"]
    is_in_a_name = False
    for position, step in enumerate(steps):
        # Where branches meet, the attribute may be that of any of them.
        if is_in_a_name and step.opname in _ATTRIBUTES and not step.is_jump_target:
            found.globals[-1] += (step.argval,)
        elif is_in_a_name := step.opname in _LOADS:
            found.globals.append((step.argval,))
        elif step.opname == "IMPORT_NAME":
            level, names = (it.argval for it in steps[position - 2 : position])
            found.imports.append(Import(step.argval, level, names))
    for constant in code.co_consts:
        if isinstance(constant, str):
            found.globals.extend(tuple(it.split(".")) for it in _IN_A_QUERY.findall(constant))
        elif isinstance(constant, CodeType):
            inner = references_of(constant)
            found.globals.extend(inner.globals)
            found.imports.extend(inner.imports)
            found.names.update(inner.names)
    return found._replace(globals=list(dict.fromkeys(found.globals)))


def names_in(annotation: object) -> list[Dotted]:
    """Return the names in an annotation that is text, or has text inside it."""
    text = "" if isinstance(annotation, type) else str(annotation)
    quoted = [text] if isinstance(annotation, str) else re.findall(r"'([^']*)'", text)
    return [tuple(it.split(".")) for it in re.findall(r"[^\W\d][\w.]*", " ".join(quoted))]


@lru_cache(maxsize=256)
def top_level_of(source: str) -> TopLevel:
    """Return what a module does as it is imported, leaving out a main program."""
    body, imports = ast.parse(source).body, []
    for node in body:
        if isinstance(node, ast.Import):
            imports += [it.name for it in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            imports += [
                module,
                *(f"{module}{'.' * bool(node.module)}{it.name}" for it in node.names),
            ]
    return TopLevel(list(_setup([it for it in body if not _is_main_program(it)], [])), imports)


def setup_before(body: Sequence[ast.AST], line: int) -> list[Setup]:
    """Return the set-up that a module or a function may have done by the time it is at a line."""
    return list(_setup(body, [], line))


def _is_main_program(node: ast.AST) -> bool:
    if not isinstance(node, ast.If) or node.orelse:
        return False
    return ast.unparse(node.test) == "__name__ == '__main__'"


def _setup(
    block: Sequence[ast.AST], conditions: list[ast.AST], until: int | None = None
) -> Iterator[Setup]:
    for node in block:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        if until is not None and getattr(node, "lineno", 0) > until:
            return
        for statement, target in _targets(node):
            parts = [*conditions, statement]
            used = [name for part in parts for name in _globals_in(part)]
            yield Setup(_dotted(target), "\n".join(map(ast.unparse, parts)), used)
        children = list(ast.iter_child_nodes(node))
        inner = [it for it in children if isinstance(it, _BLOCKS)]
        is_loop = until is not None and isinstance(node, ast.For | ast.AsyncFor | ast.While)
        outer = conditions + [it for it in children if it not in inner]
        yield from _setup(inner, outer, sys.maxsize if is_loop else until)


def _targets(node: ast.AST) -> Iterator[tuple[ast.AST, ast.expr]]:
    """Yield the parts of a statement that are there for their effect, and what each acts on."""
    if isinstance(node, ast.Expr):
        call = node.value.value if isinstance(node.value, ast.Await) else node.value
        if isinstance(call, ast.Call):
            yield node, call.func
    elif isinstance(node, ast.With | ast.AsyncWith):
        yield from ((it.context_expr, it.context_expr) for it in node.items)
    changed = [node.target] if isinstance(node, ast.AugAssign) else getattr(node, "targets", [])
    yield from ((node, it.value) for it in changed if isinstance(it, ast.Attribute | ast.Subscript))
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
        called = node.value.func
        if _SETS_UP.search(_dotted(called)[-1]):
            yield node, called


def _dotted(node: ast.AST) -> Dotted:
    """Return the name that an expression starts with: `a.b` for `a.b(c).d`."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute | ast.Call | ast.Subscript):
        attributes = [node.attr, *attributes] if isinstance(node, ast.Attribute) else []
        node = node.func if isinstance(node, ast.Call) else node.value
    return (node.id if isinstance(node, ast.Name) else "", *attributes)


def _globals_in(tree: ast.AST) -> list[Dotted]:
    return [_dotted(it) for it in ast.walk(tree) if isinstance(it, ast.Name | ast.Attribute)]
