"""Task functions and their names: `package.module:function`."""

import inspect
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache, partial, reduce
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

from dagexec.errors import UsageError
from dagexec.model.specs import Function
from dagexec.model.suggest import did_you_mean
from dagexec.runtime.django_support import set_up_django
from dagexec.runtime.origins import note_task_module

_importing: ContextVar[str | None] = ContextVar("importing", default=None)


class NoSuchFunction(ImportError):
    """The module was imported, but has no such function."""


def import_task_module(name: str) -> ModuleType:
    """Import a module, with Django set up first if its package or the environment configures it."""
    _refuse_endless_runs(name)
    note_task_module(name)
    token = _importing.set(name)
    try:
        for each in [name] if name in sys.modules else accumulate(name.split("."), "{}.{}".format):
            set_up_django()
            module = import_module(each)
        set_up_django()
    finally:
        _importing.reset(token)
    return module


def find_function(name: str) -> Function:
    """Import the function with the given name."""
    module_name, _, path = name.partition(":")
    module = import_task_module(module_name)
    try:
        found: Any = reduce(getattr, path.split("."), module)
    except AttributeError:
        hint = did_you_mean(path, dir(module))
        raise NoSuchFunction(f"module {module_name!r} has no function {path!r}{hint}") from None
    if not callable(found):
        raise NoSuchFunction(f"{name} is a {type(found).__name__}, not a function")
    return found  # type: ignore[no-any-return]


def loaded_function(name: str) -> Function | None:
    """The function with the given name, if its module has been imported already."""
    module_name, _, path = name.partition(":")
    main = sys.modules["__main__"]
    module = main if module_name == _importable_name(main) else sys.modules.get(module_name)
    found = _attribute(module, path)
    return found if module and callable(found) else None


def name_of(function: Function) -> str:
    """The name by which another process finds a function. Raises ValueError if it has none."""
    body = body_of(function)
    module_name, path = getattr(body, "__module__", None), getattr(body, "__qualname__", "<")
    if inspect.ismethod(body) and isinstance(owner := body.__self__, type):  # It may be inherited.
        module_name, path = owner.__module__, f"{owner.__qualname__}.{body.__name__}"
    module = sys.modules.get(module_name or "")
    found: Any = _attribute(module, path)
    if module is None or found is None or body_of(found) != body:
        what = "a lambda" if path.endswith("<lambda>") else f"{function!r:.80}"
        raise ValueError(
            f"{what} cannot be sent to another process; use a function at the top of a module"
        )
    if module_name == "__main__":
        module_name = _importable_name(module)
    if module_name is None:
        raise ValueError(f"{path} is not in a .py file; define it in a module")
    _refuse_endless_runs(module_name)
    return f"{module_name}:{path}"


def body_of(function: Any) -> Any:
    """What was written under the decorator of a Celery task; any other function as it is."""
    if inspect.isfunction(function) or not hasattr(function, "apply_async"):
        return function
    return function.run


def home_module(function: Function) -> str:
    """The module in which a function was defined, wherever it has been imported since."""
    if isinstance(function, partial):
        return home_module(function.func)
    if hasattr(function, "make_context") and hasattr(function, "callback"):  # A click command.
        return home_module(function.callback)
    return str(getattr(inspect.unwrap(body_of(function)), "__module__", None))


def is_within(module: str, packages: Sequence[str]) -> bool:
    """Whether a module is one of some packages, or inside one."""
    return any(module == package or module.startswith(package + ".") for package in packages)


def _attribute(module: ModuleType | None, path: str) -> Any:
    found: Any = module
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


@cache
def _importable_name(main: ModuleType) -> str | None:
    """What another process must import to get the program that this one runs."""
    if main.__spec__:
        return main.__spec__.name
    file = getattr(main, "__file__", "")
    return Path(file).stem if file.endswith(".py") else None


def _refuse_endless_runs(module: str) -> None:
    """Raise `UsageError` if a module starts a run as it is imported.

    Each task's process would import the module, and so start the run once more.
    """
    if module == _importing.get():
        raise UsageError(
            f"importing {module} starts a run of its own functions; "
            'put that under: if __name__ == "__main__":'
        )
