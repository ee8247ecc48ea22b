"""One attempt, from its assignment to its outcome."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import filterfalse
from time import time
from typing import TypeAlias

import msgspec

from dagexec.model.events import Outcome
from dagexec.model.refs import Held, Ref
from dagexec.model.specs import Task
from dagexec.model.templates import is_implied
from dagexec.runtime import command_values, providers, trace_context, values
from dagexec.runtime.calling import call
from dagexec.runtime.endings import end_with
from dagexec.runtime.host import Host
from dagexec.runtime.masking import secret_in
from dagexec.runtime.problems import Exited, Problem, describe
from dagexec.runtime.signatures import Signature, signature_of
from dagexec.scheduler.assignments import Assignment
from dagexec.storage.objects import LARGE_BYTES

RunCommand: TypeAlias = Callable[[Assignment, Host], Ref]


def perform(assignment: Assignment, host: Host, run_command: RunCommand | None = None) -> Outcome:
    """Run an attempt. Whatever goes wrong is in the outcome; nothing is raised."""
    spec = assignment.spec
    outcome = Outcome(assignment.task, assignment.attempt, time(), 0.0)
    try:
        if spec.secrets:
            require_secrets(spec.secrets)
        if spec.cwd and not host.has_neighbours:
            if spec.run is None:
                host.function(spec.call)  # A module is imported in the usual folder.
            enter(spec.cwd)
        if run_command is not None and spec.run is not None:
            outcome.value = run_command(assignment, host)
        elif host.run_context.traceparent:
            outcome.value, outcome.spawned = _call_in_span(assignment, host)
        else:
            outcome.value, outcome.spawned = _call(assignment, host)
        record_value(assignment, host, outcome)
    except BaseException as error:  # `SystemExit` too fails only the task that raised it.
        end_with(error, outcome, spec)
        if spec.outputs and isinstance(error, Exited) and outcome.error:
            _keep_outputs(assignment, host, outcome)
    if host.objects.is_used:
        host.finish_with_objects()
    outcome.finished = time()
    return outcome


def record_value(assignment: Assignment, host: Host, outcome: Outcome) -> None:
    """Store what is large of an outcome's value. Raises `Problem` if it may not be kept."""
    if assignment.spec.secrets:
        _refuse_to_record(assignment.spec.secrets, outcome)
    value = outcome.value
    if host.objects.is_used or (type(value) is bytes and len(value) > LARGE_BYTES):
        try:
            host.objects.attach_to(outcome, feeds=assignment.feeds)
        except ValueError as error:
            raise Problem("value", f"its value cannot be recorded: {error}") from None


def _keep_outputs(assignment: Assignment, host: Host, outcome: Outcome) -> None:
    """Record what a failed command wrote, such as a test report. Its own error stands."""
    if host.is_told(assignment):
        return
    try:
        outcome.value = command_values.outputs(assignment, host, outcome.started, has_failed=True)
        record_value(assignment, host, outcome)
    except Exception as error:
        outcome.value = None
        reason = describe(error, assignment.spec.secrets).message
        os.write(2, f"dagexec: its outputs were not kept: {reason}\n".encode())


def _call_in_span(assignment: Assignment, host: Host) -> tuple[Ref, list[Task] | None]:
    host.function(assignment.spec.call)  # Its module may be the first to import OpenTelemetry.
    traceparent = host.traceparent(assignment) or ""
    owns_process = not (host.shares_process or host.has_neighbours)
    with trace_context.activated(traceparent, owns_process=owns_process):
        return _call(assignment, host)


def _call(assignment: Assignment, host: Host) -> tuple[Ref, list[Task] | None]:
    function = host.function(assignment.spec.call)
    signature = signature_of(function)
    try:
        is_shared = host.shares_process or host.has_neighbours
        if is_shared and signature.parameters and providers.any_registered():
            with host.lending_providers(assignment, function):
                return call(assignment, host, function, signature)
        return call(assignment, host, function, signature)
    except TypeError:
        refuse_if_mismatched(assignment, host, signature)
        raise


def refuse_if_mismatched(assignment: Assignment, host: Host, signature: Signature) -> None:
    """Raise `Problem` if a `TypeError` may mean that this worker has other code than the run."""
    if not host.shares_process and (mismatch := _mismatch(assignment, host, signature)):
        message = f"{assignment.spec.call} {mismatch} here; this may be another version of it"
        raise Problem("refused", message, "unable") from None


def _mismatch(assignment: Assignment, host: Host, signature: Signature) -> str | None:
    """Say how the arguments fail to fit the function, as when it has gained or lost a parameter."""
    inputs = filterfalse(is_implied, assignment.inputs or ())
    given, known = {*(assignment.args or ()), *inputs}, signature.parameters
    if assignment.is_item and assignment.spec.fills and assignment.spec.fills.item:
        given -= {assignment.spec.item_name} - known.keys()
    if not signature.takes_any_name and (unknown := given - known.keys()):
        return f"has no parameter {min(unknown)!r}"
    given |= {*signature.contexts, *host.run_context.settings.params, *(assignment.scope or ())}
    unset = [it for it in signature.required - given if not providers.is_provided(known.get(it))]
    return f"needs a value for {min(unset)!r}" if unset else None


def require_secrets(secrets: tuple[str, ...]) -> None:
    if missing := [name for name in secrets if not os.environ.get(name)]:
        message = f"the secret {', '.join(missing)} is not set in the worker's environment"
        raise Problem("refused", message, "unable")


def enter(folder: str) -> None:
    """Change this whole process's folder. Only a runner gets such a task, and it changes back."""
    try:
        os.chdir(os.path.expanduser(folder))
    except OSError as error:
        raise Problem("refused", f"cwd {folder!r}: {error.strerror}", "done") from None


def _refuse_to_record(secrets: tuple[str, ...], outcome: Outcome) -> None:
    """Raise `Problem` if the value, or a task that was spawned, holds one of the secrets."""
    for what, content in (("its value", outcome.value), ("a spawned task", outcome.spawned)):
        if name := secret_in(_as_bytes(content), secrets):
            raise Problem("value", f"{what} holds the secret {name}, and would be stored in clear")


def _as_bytes(content: object) -> bytes:
    with suppress(Exception):  # What cannot be encoded is never stored.
        if isinstance(content, Held):
            return values.encode(content.value) or b""
        return msgspec.msgpack.encode(content, enc_hook=repr)
    return b""
