"""Objects that are built once in each process and handed to the tasks that ask for their type."""

import atexit
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from msgspec import Struct, field

F = TypeVar("F", bound=Callable[..., Any])

_makers: dict[Any, Callable[..., Any]] = {}
_lock = threading.RLock()
_around_making: Callable[[], AbstractContextManager[None]] = nullcontext


class _Provided(Struct, eq=False):
    """One object, and what is needed to replace it."""

    maker: Callable[..., Any]
    value: Any = None
    closing: ExitStack = field(default_factory=ExitStack)
    made_from: list["_Provided"] = []
    users: int = 0
    failed_in: str | None = None
    """The run of the last attempt that raised while it had this."""


class ProvidedObjects:
    """The objects of one process, or of one event loop."""

    def __init__(self) -> None:
        self.current: dict[Any, _Provided] = {}
        self.replaced: list[_Provided] = []
        """Those to close when no attempt has them any more."""

    def values(self) -> list[Any]:
        """The objects that need a `close` of their own, since no generator made them."""
        every = [*self.replaced, *self.current.values()]
        return [it.value for it in every if not inspect.isgeneratorfunction(it.maker)]

    def close(self) -> None:
        """Close them all, latest first."""
        with ExitStack() as closing:
            for each in [*self.replaced, *self.current.values()]:
                closing.push(each.closing)
            self.current, self.replaced = {}, []


class _Loan(Struct):
    """What one attempt on a thread has been given."""

    objects: ProvidedObjects
    run: str
    is_retry: bool
    taken: list[_Provided] = []

    def distrusts(self, provided: _Provided) -> bool:
        """Whether an object, or one that it was made from, may have broken an earlier attempt."""
        if provided in self.taken:
            return False
        has_failed = provided.failed_in and (self.is_retry or provided.failed_in != self.run)
        return bool(has_failed) or any(map(self.distrusts, provided.made_from))


_of_process = ProvidedObjects()
_loan: ContextVar[_Loan | None] = ContextVar("loan", default=None)
atexit.register(_of_process.close)


def provider(function: F) -> F:
    """Register a function that makes the `T` it is annotated to return.

    Any task parameter annotated `T` receives that one object, as does a parameter of another
    provider. When the process exits, the object's `close()` or `aclose()` is called; or write the
    function as a generator, annotated `Iterator[T]`, and clean up after its `yield`.
    """
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"provider {function.__name__} must not be async")
    provided = get_type_hints(function, include_extras=True).get("return")
    if inspect.isgeneratorfunction(function):
        provided = next(iter(get_args(provided)), None)
    if provided in (None, type(None), Any):
        raise TypeError(f"provider {function.__name__} must be annotated with what it provides")
    with _lock:
        _makers[provided] = function
        if forgotten := _of_process.current.pop(provided, None):
            _of_process.replaced.append(forgotten)
    return function


def any_registered() -> bool:
    """Whether there is any provider."""
    return bool(_makers)


def any_made() -> bool:
    """Whether this process has any provided object."""
    return bool(_of_process.current)


def of_process() -> ProvidedObjects:
    """The objects that this process's tasks share."""
    return _of_process


def is_provided(annotation: Any) -> bool:
    """Whether a parameter with this annotation gets a provided object."""
    return bool(_makers) and _provided_type(annotation) is not None


def provide(annotation: Any) -> Any:
    """Return the object of a provided type, making it on first use."""
    with _lock:
        return _get(_provided_type(annotation), _loan.get()).value


def makers_for(annotations: dict[str, Any]) -> list[Callable[..., Any]]:
    """Return the providers that serve some parameters, and those that serve theirs."""
    found: list[Callable[..., Any]] = []
    wanted = list(annotations.values())
    for annotation in wanted:  # It grows.
        if is_provided(annotation) and (maker := _makers[_provided_type(annotation)]) not in found:
            found.append(maker)
            wanted += get_type_hints(maker, include_extras=True).values()
    return found


def around_making(context: Callable[[], AbstractContextManager[None]]) -> None:
    """Have every provider of this process run inside a context."""
    global _around_making
    _around_making = context


@contextmanager
def lending(
    objects: ProvidedObjects,
    run: str,
    *,
    is_retry: bool,
    discard: Callable[[Any], None] | None = None,
) -> Iterator[None]:
    """Provide from `objects` to one attempt, among others on threads of this process.

    What it had when it raised may be broken, so a retry or a later run gets a new one. The old
    one is closed when no attempt has it, and then passed to `discard`.
    """
    loan = _Loan(objects, run, is_retry)
    token = _loan.set(loan)
    try:
        yield
    except BaseException:
        for each in loan.taken:
            each.failed_in = run
        raise
    finally:
        _loan.reset(token)
        with _lock:
            for each in loan.taken:
                each.users -= 1
            for each in [it for it in objects.replaced if it.failed_in and not it.users]:
                objects.replaced.remove(each)
                with suppress(Exception):
                    each.closing.close()
                if discard and not inspect.isgeneratorfunction(each.maker):
                    discard(each.value)


def _provided_type(annotation: Any) -> Any:
    """Return the type whose provider serves an annotation, if any.

    A parameter of `T | None` gets a `T` too, unless its very type is provided.
    """
    wanted = [annotation]
    if get_origin(annotation) in (Union, UnionType) and len(get_args(annotation)) == 2:
        wanted += get_args(annotation) if NoneType in get_args(annotation) else ()
    return next((each for kind in wanted for each in _makers if kind == each), None)


def _get(kind: Any, loan: _Loan | None) -> _Provided:
    objects = loan.objects if loan else _of_process
    if loan and kind in objects.current and loan.distrusts(objects.current[kind]):
        objects.replaced.append(objects.current.pop(kind))
    if kind not in objects.current:
        objects.current[kind] = _make(_makers[kind], loan)
    found = objects.current[kind]
    if loan:
        _lend(found, loan)
    return found


def _lend(provided: _Provided, loan: _Loan) -> None:
    provided.users += 1
    loan.taken.append(provided)
    for each in provided.made_from:
        _lend(each, loan)


def _make(function: Callable[..., Any], loan: _Loan | None) -> _Provided:
    hints = get_type_hints(function, include_extras=True)
    hints.pop("return")
    needed = {name: _get(_provided_type(it), loan) for name, it in hints.items() if is_provided(it)}
    arguments = {name: each.value for name, each in needed.items()}
    made = _Provided(function, made_from=list(needed.values()))
    with _around_making():
        if inspect.isgeneratorfunction(function):
            made.value = made.closing.enter_context(contextmanager(function)(**arguments))
            return made
        made.value = function(**arguments)
    close = getattr(made.value, "close", None)
    if callable(close) and not inspect.iscoroutinefunction(close):
        made.closing.callback(close)
    return made
