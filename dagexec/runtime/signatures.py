"""What a task function takes and returns."""

import inspect
from contextlib import suppress
from types import GenericAlias, SimpleNamespace
from typing import Any, get_args, get_type_hints
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from dagexec.model.annotations import inspect_signature
from dagexec.model.specs import Function
from dagexec.runtime.functions import body_of


class ContextBase:
    """The base of `Context`, by which its parameters are found without importing it."""


class Signature(Struct, frozen=True):
    """A function's parameters. An annotation that is missing or cannot be resolved is `Any`."""

    parameters: dict[str, Any] = {}
    """The annotation of each that can be passed by name."""
    required: frozenset[str] = frozenset()
    contexts: tuple[str, ...] = ()
    """Those annotated `Context`."""
    takes_any_name: bool = False
    returns: Any = Any
    yields: bool = False
    is_celery_task: bool = False


_BARE = Signature()
_known: WeakKeyDictionary[Function, Signature] = WeakKeyDictionary()


def signature_of(function: Function) -> Signature:
    try:
        return _known[function]
    except (KeyError, TypeError):
        body = body_of(function)
    signature = _inspect(body)
    if body is not function:
        signature = replace(signature, is_celery_task=True)
    with suppress(TypeError):  # Not every callable can be a weak key.
        _known[function] = signature
    return signature


def _is_hashable(annotation: Any) -> bool:
    """Whether it can key a cache. `Annotated` may carry a dict or a list."""
    try:
        hash(annotation)
    except TypeError:
        return False
    return True


def _is_context(annotation: Any) -> bool:
    return ContextBase in getattr(annotation, "__mro__", ())


def _inspect(function: Function) -> Signature:
    from dagexec.runtime.values import alternatives

    try:
        found = inspect_signature(function)
    except ValueError:  # Some built-ins have none.
        return Signature(takes_any_name=True)
    inner = inspect.unwrap(getattr(function, "func", function))
    body = inner if inspect.isroutine(inner) else type(inner).__call__
    yields = inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)
    if not (found.parameters or yields) and found.return_annotation is found.empty:
        return _BARE
    namespace = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or inspect)

    def resolved(annotation: Any) -> Any:
        if annotation is found.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            # `Context` is often imported for type checkers only.
            names = {"Context": ContextBase, **namespace}
            hint = get_type_hints(holder, names, include_extras=True)["it"]
            return hint if _is_hashable(hint) else get_type_hints(holder, names)["it"]
        except Exception:
            return Any

    every = found.parameters.values()
    named = [each for each in every if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    returns = function if isinstance(function, type) else resolved(found.return_annotation)
    if yields:  # A generator's value is the list of what it yields.
        returns = GenericAlias(list, get_args(returns)[:1]) if get_args(returns) else Any
    parameters = {each.name: resolved(each.annotation) for each in named}
    return Signature(
        parameters,
        frozenset(
            each.name
            for each in every
            if each.default is each.empty
            and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ),
        tuple(
            name for name, each in parameters.items() if any(map(_is_context, alternatives(each)))
        ),
        any(each.kind is each.VAR_KEYWORD for each in every),
        returns,
        yields,
    )
