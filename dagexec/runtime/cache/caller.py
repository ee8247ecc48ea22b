"""How the program that started a run has set up libraries, for tasks that share its process."""

import ast
import inspect
import linecache
import sys
import threading
from collections.abc import Iterator
from functools import lru_cache
from textwrap import dedent
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from dagexec.runtime import origins
from dagexec.runtime.cache import reach
from dagexec.runtime.cache.errors import NotCacheable
from dagexec.runtime.cache.libraries import version_of
from dagexec.runtime.cache.reach import Namespace
from dagexec.runtime.cache.references import Setup, references_of, setup_before

_WITH_SETTINGS = frozenset(
    {"random", "decimal", "locale", "warnings", "csv", "calendar", "mimetypes", "codecs"}
)
"""The standard modules whose set-up can change a value."""
_LAUNCHER = "execnet.gateway_base"
"""It starts pytest-xdist's workers with `python -c`, in code that is not the user's."""


def setup_by_caller() -> list[Any]:
    """Return the statements that have set a library up so far, with the values that they used."""
    frames = _users_frames()
    running = {frame.f_code for frame in frames}
    found: list[Any] = []
    for frame in frames:
        namespace = frame.f_globals | frame.f_locals
        for setup in _run_so_far(frame, namespace):
            if _sets_up(reach.follow(setup.target, namespace), set(running)):
                found += reach.of_statement(setup, namespace)
        found += reach.setup_of_imports(frame.f_globals)
    return found


def _users_frames() -> list[FrameType]:
    """Return the user's frames that wait for a run; or if none does, those of the main thread."""
    stacks = {thread: _stack(frame) for thread, frame in sys._current_frames().items()}
    callers = [it for stack in stacks.values() for it in _outside_the_api(stack)]
    main = stacks.get(threading.main_thread().ident or 0, [])
    return _of_the_user(callers) or _of_the_user(main)


def _stack(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None and frame.f_globals.get("__name__") != _LAUNCHER:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _outside_the_api(stack: list[FrameType]) -> list[FrameType]:
    for depth, frame in enumerate(stack):
        if str(frame.f_globals.get("__name__")).startswith("dagexec.api."):
            return stack[:depth]
    return []


def _of_the_user(frames: list[FrameType]) -> list[FrameType]:
    return [frame for frame in frames if origins.origin_of(frame) == "user"]


def _run_so_far(frame: FrameType, namespace: Namespace) -> Iterator[Setup]:
    code = frame.f_code
    if code.co_name == "<module>":
        for cell in frame.f_globals.get("_ih", ())[:-1]:  # IPython's earlier cells.
            yield from _statements(cell, None, sys.maxsize)
    if source := "".join(linecache.getlines(code.co_filename, frame.f_globals)):
        start = None if code.co_name == "<module>" else code.co_firstlineno
        yield from _statements(source, start, frame.f_lineno)
    elif hasattr(sys, "ps1") or _names_a_library(code, namespace):
        raise NotCacheable("its caller has no source file, so its set-up of libraries is unknown")


@lru_cache(maxsize=256)
def _statements(source: str, start: int | None, line: int) -> list[Setup]:
    """Return the set-up before a line: of a module, or of the function that begins at `start`."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # A cell that never ran.
        return []
    if start is None:
        return setup_before(tree.body, line)
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if start == min([node.lineno, *(it.lineno for it in node.decorator_list)]):
            return setup_before(node.body, line)
    return []


def _sets_up(target: Any, seen: set[CodeType]) -> bool:
    """Whether calling or changing something may change what a library does."""
    function = inspect.unwrap(getattr(target, "__func__", target)) if callable(target) else None
    if not (isinstance(function, FunctionType) and reach.is_users(function.__globals__)):
        return _has_settings(target)
    if (code := function.__code__) in seen:
        return False
    seen.add(code)
    namespace = _with_imported_packages(code, function.__globals__)
    try:
        statements = _statements(dedent(inspect.getsource(code)), 1, sys.maxsize)
    except OSError:
        return _names_a_library(code, namespace)
    return any(_sets_up(reach.follow(it.target, namespace), seen) for it in statements)


def _with_imported_packages(code: CodeType, namespace: Namespace) -> Namespace:
    """Let a library that a function imports stand for each of its locals, which are gone."""
    imported = [sys.modules.get(it.module) for it in references_of(code).imports]
    library = next(filter(_has_settings, imported), None)
    return namespace | dict.fromkeys(code.co_varnames, library) if library else namespace


def _names_a_library(code: CodeType, namespace: Namespace) -> bool:
    return any(_has_settings(reach.follow(it, namespace)) for it in references_of(code).globals)


def _has_settings(target: Any) -> bool:
    """Whether something is of an installed package, or of a standard module that has settings."""
    owner = getattr(target, "__self__", None) if inspect.isroutine(target) else None
    target = target if owner is None else owner
    if isinstance(target, ModuleType):
        module = target.__name__
    else:
        is_named = inspect.isroutine(target) or isinstance(target, type)
        module = getattr(target if is_named else type(target), "__module__", None) or "builtins"
    package = module.partition(".")[0]
    return package.lstrip("_") in _WITH_SETTINGS or (
        package not in sys.stdlib_module_names and version_of(module) not in (None, "dagexec")
    )
