"""The params and the item that an attempt sees. In a sub-workflow, its own hide the run's."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from dagexec.model.fields import select
from dagexec.model.params import Param
from dagexec.model.refs import Fetch, Held, Ref
from dagexec.model.specs import Settings
from dagexec.model.templates import as_json
from dagexec.runtime import values
from dagexec.runtime.signatures import Signature
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.scopes import Binding, Scope

ITEM = "item"


class Params(Mapping[str, Any]):
    """A sub-workflow's params over those of its run. Each is read when it is first asked for."""

    def __init__(
        self,
        of_run: Mapping[str, Any],
        scope: Scope,
        read: Callable[[Binding], Any],
        read_of_run: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        own = {name: binding for name, binding in scope.items() if name != ITEM}
        self._all, self._read, self._read_of_run = {**of_run, **own}, read, read_of_run
        self._found: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._found:
            value = self._all[name]
            self._found[name] = (self._read if type(value) is Binding else self._read_of_run)(value)
        return self._found[name]

    def __contains__(self, name: object) -> bool:
        return name in self._all

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        return repr(dict(self))


def params_to_fill(assignment: Assignment, settings: Settings, fetch: Fetch) -> Mapping[str, Any]:
    """Return an attempt's params for a `Filler`."""
    if not assignment.scope:
        return settings.params

    def read(binding: Binding) -> Any:
        loaded = values.load(ref_of(binding, fetch), fetch)
        return loaded.value if isinstance(loaded, Held) else msgspec.Raw(as_json(loaded))

    return Params(settings.params, assignment.scope, read)


def declaration_of(name: str, assignment: Assignment, settings: Settings) -> Param | None:
    """Return what gives a param its type."""
    binding = assignment.scope.get(name) if assignment.scope else None
    return Param(binding.type) if binding else settings.param_specs.get(name)


def item_of(assignment: Assignment, fetch: Fetch) -> Ref:
    """Return an attempt's own item, or else that of its sub-workflow, loaded."""
    if assignment.is_item:
        given = (assignment.args or {}) | (assignment.inputs or {})
        return values.load(given[assignment.spec.item_name], fetch)
    binding = (assignment.scope or {}).get(ITEM)
    return values.load(binding and ref_of(binding, fetch), fetch)


def ref_of(binding: Binding, fetch: Fetch) -> Ref:
    """Return a binding's value, which for `task.field` is that field alone."""
    return select(binding.ref, binding.fields, fetch) if binding.fields else binding.ref


def fields_to_select(assignment: Assignment, name: str) -> list[str | None] | None:
    """Return what is yet to be taken from an input. An item's field was taken before the split."""
    is_the_item = assignment.is_item and name == assignment.spec.item_name
    return None if is_the_item else assignment.spec.fields.get(name)


def visible_part(assignment: Assignment, signature: Signature | None) -> Scope:
    """Return what an attempt can read of its scope. A command has no signature."""
    scope, spec = assignment.scope or {}, assignment.spec
    if signature is None or signature.contexts or spec.fills or (spec.cache and spec.cache.files):
        return scope
    given = {*(assignment.args or ()), *(assignment.inputs or ())}
    return {it: scope[it] for it in scope if it in signature.parameters and it not in given}
