"""How an attempt that gave no value ends: skipped, not ready yet, or failed, perhaps for good."""

import builtins
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from dagexec.errors import Fail, MissingObject, RetryAfter, Skip, StorageUnavailable
from dagexec.model import limits
from dagexec.model.durations import format_duration, parse_duration
from dagexec.model.events import Ending, Outcome
from dagexec.model.specs import TaskSpec
from dagexec.runtime.masking import Masker
from dagexec.runtime.problems import Exited, Problem, RetryRequested, describe, message_of

_CANNOT_START = (126, 127)
"""What a shell exits with if a program may not be run, or is not found."""
_JUST_PAST_SECONDS = 60
"""A time that a service named may have passed by now, or its clock may be behind."""


class _NotReady(Exception):
    """A function that polls returned something false."""


def require_ready(value: Any) -> None:
    """End a try of a function that polls, unless its value is true, a table or an array."""
    with suppress(TypeError, ValueError):  # A lazy table refuses to say.
        if not getattr(value, "shape", None) and not value:
            raise _NotReady(repr(value))


def end_with(error: BaseException, outcome: Outcome, spec: TaskSpec) -> None:
    """Give an outcome the ending that an exception stands for."""
    outcome.value = outcome.spawned = outcome.error = outcome.note = outcome.delay = None
    try:
        if waived := _without_failure(error, spec):
            outcome.ending, note, outcome.delay = waived
            outcome.note = Masker(os.environ, spec.secrets).mask_text(note)[: limits.NOTE_LENGTH]
            return
    except ValueError as wrong:
        error = Problem("value", f"RetryAfter: {wrong}")
    if isinstance(error, RetryRequested):
        outcome.ending, outcome.delay, error = "done", error.delay, error.error
    elif isinstance(error, StorageUnavailable | MissingObject):
        # Trying again may find the storage back, but will not bring an object back.
        outcome.ending = "final" if isinstance(error, MissingObject) else "done"
        error = Problem("value", str(error))
    elif isinstance(error, Problem) and error.ending != "done":
        outcome.ending = error.ending
    else:
        outcome.ending = "done" if _may_be_retried(error, spec) else "final"
    outcome.error = describe(error, spec.secrets)


def _without_failure(
    error: BaseException, spec: TaskSpec
) -> tuple[Ending, str, float | None] | None:
    """Return the ending, note and delay of an exception that is no failure."""
    if isinstance(error, _NotReady):
        return "later", str(error), None
    if isinstance(error, Exited):
        has_started = not (isinstance(spec.run, str) and error.status in _CANNOT_START)
        return ("later", error.message, None) if spec.poll and has_started else None
    causes = list(_members(error))
    if all(isinstance(each, Skip) for each in causes):
        return "skipped", message_of(causes[0]), None
    if all(isinstance(each, RetryAfter) for each in causes):
        delay = max(_seconds(getattr(each, "delay", None)) for each in causes)
        return "later", f"RetryAfter({format_duration(delay)})", delay
    return None


def _members(error: BaseException) -> Iterator[BaseException]:
    """Yield an exception, or those that it holds if it is a group."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _members(each)
    else:
        yield error


def _seconds(delay: object) -> float:
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
    if isinstance(seconds, int | float) and seconds < 0:
        if seconds < -_JUST_PAST_SECONDS:
            raise ValueError(f"{seconds!r} seconds is in the past")
        return 0.0
    return parse_duration(seconds)


def _may_be_retried(error: BaseException, spec: TaskSpec) -> bool:
    if isinstance(error, Fail):
        return False
    return not (spec.retry and spec.retry.on) or _is_listed(error, spec.retry.on)


def _is_listed(error: BaseException, listed: tuple[int | str, ...]) -> bool:
    """Return whether `retry.on` names a failure, or everything in a group."""
    if isinstance(error, Problem):
        return isinstance(error, Exited) and error.status in listed
    if isinstance(error, SystemExit) and type(error.code) is int and error.code in listed:
        return True
    if any(_is_named(type(error), it) for it in listed if isinstance(it, str) and it != "timeout"):
        return True
    return isinstance(error, BaseExceptionGroup) and all(
        not isinstance(each, Fail) and _is_listed(each, listed) for each in error.exceptions
    )


def _is_named(kind: type, name: str) -> bool:
    """Return whether a bare or dotted name is that of a class or of one of its bases."""
    *path, last = name.replace(":", ".").split(".")
    found = _loaded([*path, last]) if path else getattr(builtins, last, None)
    if found in kind.__mro__:  # It may be an alias, as `IOError` is.
        return True
    if path and found is not None:
        return False
    # A package may export a class lazily, or make it as it runs.
    return any(
        base.__name__ == last
        and (
            not path or path[0] in (base.__module__.split(".")[0], base.__qualname__.split(".")[0])
        )
        for base in kind.__mro__
    )


def _loaded(path: list[str]) -> object:
    """Follow a dotted name among what is imported already. `getattr` could import more."""
    found: object = None
    for length, part in enumerate(path, 1):
        inside = getattr(found, "__dict__", {})
        found = sys.modules.get(".".join(path[:length]), inside.get(part))
    return found
