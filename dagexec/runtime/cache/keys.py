"""The key of an attempt: a digest of all that its value may depend on."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec.structs import asdict

from dagexec.model.fields import select
from dagexec.model.names import fill
from dagexec.model.params import as_object
from dagexec.model.refs import with_lists
from dagexec.model.specs import Function, TaskSpec
from dagexec.model.templates import keys_in, param_of
from dagexec.records.cache import LookUp
from dagexec.records.codec import pack
from dagexec.runtime import providers
from dagexec.runtime.arguments import is_open, return_type
from dagexec.runtime.cache import variables
from dagexec.runtime.cache.caller import setup_by_caller
from dagexec.runtime.cache.errors import NotCacheable
from dagexec.runtime.cache.files import Listed
from dagexec.runtime.cache.fingerprint import fingerprint
from dagexec.runtime.cache.inputs import InputDigests
from dagexec.runtime.data.fields import is_sub_workflow
from dagexec.runtime.filling import filled_args
from dagexec.runtime.host import Host
from dagexec.runtime.scope import (
    ITEM,
    fields_to_select,
    item_of,
    params_to_fill,
    ref_of,
    visible_part,
)
from dagexec.runtime.signatures import signature_of
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.inputs import InputSource

_VERSION = 1
"""Raise it when a key or an entry comes to mean something else."""
_NO_BEARING = (
    *("call", "priority", "retry", "timeout", "grace", "warn_after", "locks", "shared_locks"),
    *("uses", "concurrency", "allow_failure", "on_worker_lost", "when", "undoes", "named_needs"),
    *("resources", "only_if", "serial"),
)
"""The options that cannot change a value. Any other is part of the key."""
_VARIABLE = re.compile(r"\$\{?(\w+)")
_POSITION = re.compile(r"\[[0-9]+\]/")


class _Shared(NamedTuple):
    """What is the same for the attempts of one spec."""

    digest: bytes
    sees_its_id: bool
    spec: TaskSpec
    """Kept so that no other spec gets its `id`."""


class CodeDigests:
    """The fingerprints of a process's functions, whose code never changes.

    Each is taken once, before the function has run and filled any global of its own.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known: dict[str, bytes | str] = {}

    def of(self, name: str, code: object) -> bytes:
        if name not in self._known:
            try:
                self._known[name] = fingerprint(code, self._folder)
            except NotCacheable as doubt:
                self._known[name] = str(doubt)
        if isinstance(known := self._known[name], str):
            raise NotCacheable(known)
        return known


class KeyMaker:
    """Makes the keys of one run's attempts, but for the contents of their listed files."""

    def __init__(self, host: Host, look_up: LookUp, folder: str, code: CodeDigests) -> None:
        self.run_context = host.run_context
        self.inputs = InputDigests(host, look_up, folder)
        self._host, self._folder, self._code = host, folder, code
        self._shared: dict[object, _Shared] = {}
        self._params: dict[str, bytes] = {}

    def key(self, assignment: Assignment) -> bytes:
        """Raises `NotCacheable`, or whatever keeps it from reading the function or an input."""
        spec = assignment.spec
        is_function, args, inputs = spec.run is None, assignment.args, assignment.inputs
        if assignment.cleanup:
            raise NotCacheable("a cleanup always runs")
        if assignment.may_see_failures and not is_function:
            raise NotCacheable("a command always runs after a failure")
        name = assignment.id.rpartition("[")[0] if assignment.is_item else assignment.id
        if ITEM in (scope := assignment.scope or {}):  # Its item is in the key, wherever that is.
            name = _POSITION.sub("/", name)
        whose = (name, id(spec)) if self._host.shares_process else pack(spec)
        known_as = whose, *(args or ()), *(inputs or ()), *scope
        if (shared := self._shared.get(known_as)) is None:
            shared = self._shared[known_as] = self._share(assignment)
        sources, fetch = assignment.sources or {}, self._host.objects
        args = filled_args(assignment, self.run_context.settings, fetch)
        if inputs and spec.fields:
            chosen = {it: fields for it in inputs if (fields := fields_to_select(assignment, it))}
            inputs = inputs | {it: select(inputs[it], chosen[it], fetch) for it in chosen}
        given: list[object] = [
            {it: self.inputs.of(refs[it], sources.get(it), for_function=is_function) for it in refs}
            for refs in (args or {}, inputs or {})
        ]
        types = list(self._types_of_inputs(spec, sources)) if sources else []
        if scope:
            given.append(self._of_scope(assignment))
        name = assignment.id if shared.sees_its_id else name
        return sha256(pack((shared.digest, name, assignment.feeds, given, types))).digest()

    def listed(self, assignment: Assignment) -> Listed | None:
        """Return the files that a task lists, if any."""
        spec = assignment.spec
        if not (spec.cache and spec.cache.files):
            return None
        item = None
        if any("{item" in pattern for pattern in spec.cache.files):
            item = item_of(assignment, self._host.objects)
        params = params_to_fill(assignment, self.run_context.settings, self._host.objects)
        patterns = tuple(fill(pattern, params, item) for pattern in spec.cache.files)
        return Listed(os.path.join(self._folder, os.path.expanduser(spec.cwd or "")), patterns)

    def _share(self, assignment: Assignment) -> _Shared:
        spec, settings = assignment.spec, self.run_context.settings
        params, sees_all = settings.params.keys() - (assignment.scope or {}).keys(), True
        if spec.run is None:
            function = self._host.function(spec.call)
            code, signature = self._of_function(spec, function), signature_of(function)
            if not (sees_all := bool(signature.contexts)):
                given = {*(assignment.args or ()), *(assignment.inputs or ())}
                params &= signature.parameters.keys() - given
        else:
            code = self._of_commands_variables(spec)
            paths = " ".join(spec.outputs.values())  # A file's name is part of the value.
            in_outputs = {param_of(key, settings.params) for key in keys_in(paths)}
            params -= spec.cache.withheld(params) - in_outputs if spec.cache else set()
        parts = [
            (_VERSION, sys.platform, os.uname().machine, settings.name, code),
            {name: it for name, it in asdict(spec).items() if name not in _NO_BEARING},
            [(name, self._of_param(name)) for name in sorted(params)],
            [os.getenvb(name.encode()) for name in spec.secrets],
        ]
        if spec.run is not None and settings.scheduled_for:  # Any command can read it.
            parts.append(settings.scheduled_for)
        if spec.run is None and self.run_context.is_on_threads:  # Its value is written otherwise.
            parts.append("threads")
        return _Shared(sha256(pack(parts)).digest(), sees_all, spec)

    def _of_param(self, name: str) -> bytes:
        if name not in self._params:
            settings = self.run_context.settings
            value = as_object(settings.params[name], settings.param_specs.get(name))
            self._params[name] = fingerprint(value, self._folder)
        return self._params[name]

    def _of_function(self, spec: TaskSpec, function: Function) -> bytes:
        code = [
            sys.version_info[:],
            os.environ,  # Any library may read any variable, as boto3 reads `AWS_REGION`.
            function,
            providers.makers_for(signature_of(function).parameters),
        ]
        if self._host.shares_process:  # Here its caller, or an earlier task, may change anything.
            return fingerprint(code, self._folder) + self._of_caller
        return self._code.of(spec.call, code)

    @cached_property
    def _of_caller(self) -> bytes:
        return fingerprint(setup_by_caller(), self._folder)

    def _of_commands_variables(self, spec: TaskSpec) -> bytes:
        """Return the digest of a command's environment.

        Any program that a command starts may read any variable, as `make` reads `CFLAGS`.
        """
        named = set(_VARIABLE.findall(str(spec.run))) - {"PWD", "OLDPWD"}
        environment = self._host.command_environment() | spec.env
        found = variables.chosen(environment, named, takes_all=True)
        return fingerprint([f"{name}={value}" for name, value in found], self._folder)

    def _of_scope(self, assignment: Assignment) -> list[object]:
        """Cover what a task can read of its sub-workflow, and the item even if it cannot."""
        spec, scope, host = assignment.spec, assignment.scope or {}, self._host
        signature = signature_of(host.function(spec.call)) if spec.run is None else None
        parts: list[object] = []
        for name in sorted(scope.keys() & {ITEM, *visible_part(assignment, signature)}):
            binding = scope[name]
            ref, source = ref_of(binding, host.objects), binding.source
            digest = self.inputs.of(ref, source, for_function=signature is not None)
            types = list(self._types_of(source)) if source and signature else []
            parts.append((name, binding.given_as, binding.type, binding.fields, digest, types))
        return parts

    def _types_of_inputs(self, spec: TaskSpec, sources: dict[str, InputSource]) -> Iterator[bytes]:
        """Yield the digests of the classes that a function's inputs arrive as.

        A parameter whose annotation leaves it open gets its input as the class that was returned.
        """
        if spec.run is None:
            annotations = signature_of(self._host.function(spec.call)).parameters
            for name, source in sources.items():
                yield from self._types_of(source, is_named=not is_open(annotations.get(name, Any)))

    def _types_of(self, source: InputSource, *, is_named: bool = False) -> Iterator[bytes]:
        host = self._host
        for call in dict.fromkeys(with_lists(source.calls, host.objects)):
            if not is_named or is_sub_workflow(call):
                returns = self._code.of(f"{call} returns", return_type(call, host.function))
                yield returns + (source.field or "").encode()
