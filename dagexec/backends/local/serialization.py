"""Serializing the live objects of `flow.run()`, for a task that needs a process of its own."""

from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from dagexec.model.fields import select
from dagexec.model.policies import Pools
from dagexec.model.refs import NESTED, Held, Ref, map_parts
from dagexec.model.specs import TaskSpec
from dagexec.runtime.data import writing
from dagexec.runtime.data.writing import pack_argument
from dagexec.runtime.functions import name_of
from dagexec.runtime.queries import RunQueries
from dagexec.runtime.scope import fields_to_select, visible_part
from dagexec.runtime.serialization import Pack, pack_plainly
from dagexec.runtime.signatures import signature_of
from dagexec.runtime.task_view import TaskView
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.scopes import Binding
from dagexec.storage.objects import RunObjects


def serialize_assignment(assignment: Assignment, objects: RunObjects) -> Assignment:
    """Return an assignment of a run in process in a form that can be sent, or raise ValueError."""
    call = assignment.spec.call
    signature = signature_of(call) if callable(call) else None
    annotations = signature.parameters if signature else {}
    store = partial(writing.pack, objects=objects)

    def serialized(name: str, ref: Ref, pack: Pack, fields: list[str | None] | None = None) -> Ref:
        try:
            if fields:  # The rest of its source's value need not be able to travel.
                ref = select(ref, fields, objects)
            return _serialized_ref(ref, annotations.get(name, Any), pack)
        except ValueError as error:
            raise ValueError(f"{name!r} cannot be sent to its process: {error}") from None

    def sent(name: str, binding: Binding) -> Binding:
        pack = store if binding.given_as == "input" else pack_argument
        ref = serialized(name, binding.ref, pack, binding.fields)
        return replace(binding, ref=ref, fields=None)

    return replace(
        assignment,
        spec=replace(assignment.spec, call=name_of(call) if callable(call) else call, fields={}),
        args=assignment.args
        and {name: serialized(name, ref, pack_argument) for name, ref in assignment.args.items()},
        inputs=assignment.inputs
        and {
            name: serialized(name, ref, store, fields_to_select(assignment, name))
            for name, ref in assignment.inputs.items()
        },
        scope=assignment.scope
        and {name: sent(name, it) for name, it in visible_part(assignment, signature).items()},
    )


class SerializingQueries:
    """Answers about a run in process, for a task of it that has a process of its own."""

    def __init__(self, queries: RunQueries, objects: RunObjects) -> None:
        self._queries, self._pack = queries, partial(writing.pack, objects=objects)

    def values(self, keys: list[str]) -> list[bytes]:
        return self._queries.values(keys)

    def ancestor(self, task: int, name: str) -> TaskView:
        view = self._queries.ancestor(task, name)
        try:
            return _serialized_view(view, self._pack)
        except ValueError as error:
            raise LookupError(f"the value of {name!r} cannot be sent here: {error}") from None

    def failures(self, task: int) -> list[TaskView]:
        return [_serialized_view(view, self._pack) for view in self._queries.failures(task)]

    def defaults(self, task: int) -> tuple[TaskSpec, Pools]:
        return self._queries.defaults(task)


def _serialized_ref(ref: Ref, annotation: Any, pack: Pack) -> Ref:
    if type(ref) in NESTED:
        return map_parts(lambda each: _serialized_ref(each, Any, pack), ref)
    if not isinstance(ref, Held):
        return ref
    packed = pack_plainly(ref.value, annotation, pack)
    return writing.with_classes(ref.value, packed) if annotation is Any else packed


def _serialized_view(view: TaskView, pack: Pack) -> TaskView:
    """Return a task's view in a form that can be sent.

    An item or a function that cannot be sent is left out; only the value must be there.
    """
    call, item = view.call, None
    returns = signature_of(call).returns if callable(call) else Any
    with suppress(ValueError):
        item = _serialized_ref(view.item, Any, pack)
    try:
        call = name_of(call) if callable(call) else call
    except ValueError:
        call = None
    return replace(view, value=_serialized_ref(view.value, returns, pack), item=item, call=call)
