"""One attempt of a `call` task: bind the arguments, call, and pack the value."""

import re
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from itertools import islice, takewhile
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from msgspec.structs import replace

from dagexec.errors import Fail
from dagexec.model.params import Param
from dagexec.model.refs import Ref
from dagexec.model.specs import Function, Task
from dagexec.model.templates import is_implied
from dagexec.runtime import providers, values
from dagexec.runtime.arguments import read_argument, read_binding, read_input, read_param
from dagexec.runtime.celery_tasks import call_in_request
from dagexec.runtime.context import Context
from dagexec.runtime.django_support import with_fresh_connections
from dagexec.runtime.endings import require_ready
from dagexec.runtime.filling import filled_args
from dagexec.runtime.host import Host
from dagexec.runtime.problems import Problem, blaming
from dagexec.runtime.scope import declaration_of, fields_to_select
from dagexec.runtime.signatures import Signature
from dagexec.runtime.watched_context import WatchedContext
from dagexec.scheduler.assignments import Assignment

_PARAM = re.compile(rb'"\{params\.([^{}]+)\}"')


def call(
    assignment: Assignment, host: Host, function: Function, signature: Signature
) -> tuple[Ref, list[Task] | None]:
    """Return the function's value, and the tasks that it spawned."""
    function, arguments, context = prepare(assignment, host, function, signature)
    value = host.invoke(function, arguments, context is not None)
    if type(value) is CoroutineType:
        value = host.wait_for(value, context is not None)
    return conclude(assignment, host, signature, context, value)


def prepare(
    assignment: Assignment, host: Host, function: Function, signature: Signature
) -> tuple[Function, dict[str, Any], Context | None]:
    """Return what to call, its arguments, and the `Context` if that is among them."""
    context = None
    if signature.contexts:
        context = (WatchedContext if assignment.spec.cache else Context)(assignment, host)
    has_arguments = signature.parameters or assignment.args or assignment.inputs
    arguments = _bind(assignment, host, signature, context) if has_arguments else {}
    if signature.is_celery_task:
        function = partial(
            call_in_request,
            function,
            f"{host.run_context.run}/{assignment.id}",
            assignment.failures,
            assignment.spec.retry is None,
        )
    if "django.db" in sys.modules and not iscoroutinefunction(function):
        function = partial(with_fresh_connections, function)
    if signature.yields or assignment.feeds or assignment.spec.poll:
        most = host.run_context.settings.max_tasks if assignment.feeds else sys.maxsize
        function = partial(_listing, function, _Told(host, assignment), most)
    return function, arguments, context


def conclude(
    assignment: Assignment, host: Host, signature: Signature, context: Context | None, value: Any
) -> tuple[Ref, list[Task] | None]:
    """Return a function's value as it travels, and the tasks that it spawned."""
    if assignment.spec.poll:
        require_ready(value)
    try:
        packed = None if value is None else host.pack(value, signature.returns)
    except ValueError as error:
        raise Problem("value", f"its value cannot be recorded: {error}") from None
    return packed, context._spawned() if context else None


class _Told:
    """Whether an attempt was told to stop. Sent to an executor's process, it never is."""

    def __init__(self, host: Host, assignment: Assignment) -> None:
        self._host, self._assignment = host, assignment

    def __bool__(self) -> bool:
        return self._host.is_told(self._assignment)

    def __reduce__(self) -> tuple[type[bool], tuple[()]]:
        return bool, ()


def _listing(function: Function, is_told: _Told, most: int, /, **arguments: Any) -> Any:
    """Call a function, and read any iterator that it gives: that is work, and can be done once."""
    value = function(**arguments)
    if type(value) is AsyncGeneratorType:
        return _listed(value, most)
    if not isinstance(value, Iterator):
        return value
    return _fewer_than(most, list(islice(takewhile(lambda _: not is_told, value), most)))


async def _listed(source: AsyncIterator[Any], most: int) -> list[Any]:
    items = []
    async for item in source:
        items.append(item)
        _fewer_than(most, items)
    return items


def _fewer_than(most: int, items: list[Any]) -> list[Any]:
    if len(items) >= most:
        raise Fail(f"it yields more items than fit in max_tasks, {most:,}")
    return items


def _bind(
    assignment: Assignment, host: Host, signature: Signature, context: Context | None
) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    spec, settings, annotations = assignment.spec, host.run_context.settings, signature.parameters
    name = ""
    try:
        if spec.fills is not None:
            arguments = _filled(assignment, host, signature)
            unwanted = assignment.is_item and spec.fills.item and not signature.takes_any_name
            if unwanted and spec.item_name not in annotations:
                assignment = _without(assignment, spec.item_name)
        for name, ref in assignment.args.items() if assignment.args else ():
            if name not in arguments:
                annotation = annotations.get(name, Any)
                arguments[name] = read_argument(ref, annotation, host, as_typed=spec.as_typed)
        for name, ref in assignment.inputs.items() if assignment.inputs else ():
            if is_implied(name):
                continue
            source = assignment.sources.get(name) if assignment.sources else None
            selected = fields_to_select(assignment, name) if spec.fields else None
            arguments[name] = read_input(ref, annotations.get(name, Any), host, source, selected)
        for name, binding in assignment.scope.items() if assignment.scope else ():
            if name in annotations and name not in arguments and name not in signature.contexts:
                arguments[name] = read_binding(binding, annotations[name], host)
        params = settings.params
        for name in params.keys() & annotations.keys() - arguments.keys() if params else ():
            if name not in signature.contexts:
                declared = settings.param_specs.get(name)
                arguments[name] = read_param(params[name], annotations[name], declared)
    except ValueError as error:
        raise Problem("value", f"parameter {name!r}: {error}") from None
    if len(arguments) < len(annotations) or signature.contexts or signature.takes_any_name:
        for name, annotation in annotations.items():
            if name in signature.contexts:
                arguments[name] = context
            elif name not in arguments and providers.is_provided(annotation):
                arguments[name] = providers.provide(annotation)
    return arguments


def _filled(assignment: Assignment, host: Host, signature: Signature) -> dict[str, Any]:
    """Return the arguments that have placeholders, each as its parameter's type."""
    settings, fills, arguments = host.run_context.settings, assignment.spec.fills, {}
    args = filled_args(assignment, settings, host.queries.values)
    for name in fills.args if fills else ():
        annotation = signature.parameters.get(name, Any)
        template = (assignment.args or {})[name]
        with blaming(f"parameter {name!r}"):
            if type(template) is bytes and (alone := _PARAM.fullmatch(template)):
                declared = declaration_of(alone[1].decode(), assignment, settings)
                arguments[name] = _as_param(args[name], annotation, declared)
            else:
                arguments[name] = values.decode_as_typed(args[name], annotation)
    return arguments


def _as_param(data: bytes, annotation: Any, declared: Param | None) -> Any:
    """Return an argument that is one param alone, whose text may spell a list or a number."""
    if annotation is not Any:
        with suppress(ValueError):
            return values.decode_as_typed(data, annotation)
    return read_param(values.decode(data), annotation, declared)


def _without(assignment: Assignment, name: str) -> Assignment:
    args, inputs = dict(assignment.args or {}), dict(assignment.inputs or {})
    args.pop(name, None)
    inputs.pop(name, None)
    return replace(assignment, args=args, inputs=inputs)
