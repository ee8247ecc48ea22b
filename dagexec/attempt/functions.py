"""Task functions and their names: `package.module:function`."""

import inspect
import sys
from collections.abc import Sequence
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from dagexec.graph.suggest import did_you_mean
from dagexec.graph.tasks import Function


class NoSuchFunction(ImportError):
    """The module was imported, but has no such function."""


def find_function(name: str) -> Function:
    """Import the function with the given name."""
    module_name, _, path = name.partition(":")
    module = import_module(module_name)
    try:
        found: Any = reduce(getattr, path.split("."), module)
    except AttributeError:
        hint = did_you_mean(path, dir(module))
        raise NoSuchFunction(f"module {module_name!r} has no function {path!r}{hint}") from None
    if not callable(found):
        raise NoSuchFunction(f"{name} is a {type(found).__name__}, not a function")
    return found  # type: ignore[no-any-return]


def name_of(function: Function) -> str:
    """The name by which another process finds a function. Raises ValueError if it has none."""
    body = body_of(function)
    module_name, path = getattr(body, "__module__", None), getattr(body, "__qualname__", "<")
    module = sys.modules.get(module_name or "")
    found: Any = reduce(lambda owner, name: getattr(owner, name, None), path.split("."), module)
    if module is None or found is None or body_of(found) != body:
        what = "a lambda" if path.endswith("<lambda>") else f"{function!r:.80}"
        raise ValueError(
            f"{what} cannot be sent to another process; use a function at the top of a module"
        )
    if module_name == "__main__":
        if not getattr(module, "__file__", None):
            raise ValueError(f"{path} was typed interactively; define it in a module")
        module_name = module.__spec__.name if module.__spec__ else Path(module.__file__ or "").stem
    return f"{module_name}:{path}"


def body_of(function: Any) -> Any:
    """What was written under the decorator of a Celery task; any other function as it is."""
    if inspect.isfunction(function) or not hasattr(function, "apply_async"):
        return function
    return function.run


def home_module(function: Function) -> str:
    """The module in which a function was defined, wherever it has been imported since."""
    return str(getattr(inspect.unwrap(body_of(function)), "__module__", None))


def is_within(module: str, packages: Sequence[str]) -> bool:
    return any(module == package or module.startswith(package + ".") for package in packages)
