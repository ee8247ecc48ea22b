"""Settings of the interpreter and its standard library that a task could leave to the next.

Scripts assign to these directly, so there is no call to watch. They are read after every task
instead, and each must therefore be very quick to read.
"""

import contextvars
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter, call
from typing import Any, NamedTuple


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]

    def snapshot(self) -> Any:
        """Return its value, which if it is a list must be copied to be kept."""
        return list(value) if isinstance(value := self.read(), list) else value


class InterpreterState:
    """The settings as they are between tasks, with what imports and providers have done to them."""

    def __init__(self) -> None:
        self._modules = dict(_SETTINGS)
        """Those not imported yet."""
        self._settings: list[_Setting] = []
        self._readers: list[Callable[[], Any]] = []
        self._expected: list[Any] = []
        self._add_imported()
        self._variables = contextvars.copy_context()
        self.context = self._variables.copy()
        """Where to run tasks. It is replaced only if need be, since providers may hold tokens."""

    @contextmanager
    def keeping_changes(self) -> Iterator[None]:
        """Make what is changed inside this a part of the state that is restored."""
        before, variables = [it.snapshot() for it in self._settings], contextvars.copy_context()
        try:
            yield
        finally:
            for position, was in enumerate(before):
                if (now := self._settings[position].snapshot()) != was:
                    self._expected[position] = _changed(self._expected[position], was, now)
            self._add_imported()
            for variable, value in contextvars.copy_context().items():
                if variable not in variables or variables[variable] is not value:
                    self._variables.run(variable.set, value)

    def restore(self) -> None:
        """Undo what a task changed."""
        try:
            is_intact = self.context == self._variables
        except Exception:  # A value, such as an array, may refuse to be compared.
            is_intact = False
        if not is_intact:
            self.context = self._variables.copy()
        if self.context.run(list, map(call, self._readers)) != self._expected:
            for (read, write), expected in zip(self._settings, self._expected, strict=True):
                if self.context.run(read) != expected:
                    self.context.run(write, expected)

    def _add_imported(self) -> None:
        for name in [name for name in self._modules if name in sys.modules]:
            with suppress(AttributeError):  # Another thread may be importing it.
                settings = self._modules[name](sys.modules[name])
                self._expected += [setting.snapshot() for setting in settings]
                self._settings += settings
                self._readers += [setting.read for setting in settings]
                del self._modules[name]


def _changed(expected: Any, was: Any, now: Any) -> Any:
    """Apply an import's change. Of a list, what the task had added before it is left out."""
    if isinstance(now, list) and was != expected:
        added = [it for it in now if it not in was]
        return added + [it for it in expected if it in now or it not in was]
    return now


def _attribute(owner: object, name: str) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name))


def _of_sys(_: object) -> list[_Setting]:
    return [
        _Setting(partial(getattr, sys, "argv"), lambda argv: setattr(sys, "argv", list(argv))),
        _attribute(sys, "excepthook"),
    ]


def _of_warnings(warnings: Any) -> list[_Setting]:
    def write(filters: list[Any]) -> None:
        warnings.resetwarnings()  # It also forgets which warnings were shown.
        warnings.filters[:] = filters

    return [_Setting(partial(getattr, warnings, "filters"), write)]


def _of_gc(gc: Any) -> list[_Setting]:
    return [_Setting(gc.isenabled, lambda is_enabled: gc.enable() if is_enabled else gc.disable())]


def _of_locale(locale: Any) -> list[_Setting]:
    query_or_set = partial(locale.setlocale, locale.LC_ALL)
    return [_Setting(query_or_set, query_or_set)]


def _of_decimal(decimal: Any) -> list[_Setting]:
    def write(values: tuple[int, str]) -> None:
        context = decimal.getcontext()
        context.prec, context.rounding = values

    read = attrgetter("prec", "rounding")
    return [_Setting(lambda: read(decimal.getcontext()), write)]


def _of_multiprocessing(multiprocessing: Any) -> list[_Setting]:
    """Return the settings of `multiprocessing` to restore.

    Its start method can be set only once, and making a pool sets it.
    """
    read = partial(multiprocessing.get_start_method, True)
    return [_Setting(read, partial(multiprocessing.set_start_method, force=True))]


def _of_asyncio(asyncio: Any) -> list[_Setting]:
    """Return the settings of `asyncio` to restore.

    After `asyncio.run` or `loop.close`, `get_event_loop` is of no use for good. An open loop is
    left, since a module's client may be bound to it. No public call reads the current loop without
    making one.
    """
    events = asyncio.events

    def current() -> dict[str, Any]:
        return getattr(getattr(events._event_loop_policy, "_local", None), "__dict__", {})

    def is_spoilt() -> bool:
        if events._event_loop_policy is None or "_loop" not in (found := current()):
            return False
        return found["_loop"] is None or bool(found["_loop"].is_closed())

    def write(was_spoilt: bool) -> None:
        if not was_spoilt:
            current().clear()

    return [_Setting(is_spoilt, write)]


_SETTINGS: dict[str, Callable[[Any], list[_Setting]]] = {
    "sys": _of_sys,
    "warnings": _of_warnings,
    "gc": _of_gc,
    "_locale": _of_locale,
    "decimal": _of_decimal,
    "tempfile": lambda tempfile: [_attribute(tempfile, "tempdir")],
    "multiprocessing": _of_multiprocessing,
    "asyncio": _of_asyncio,
}
"""By the module that has them, which is never imported for this."""
