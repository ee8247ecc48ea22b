"""Calling the body of a user's own Celery task, and what of Celery has no effect on it."""

import inspect
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any

from dagexec.errors import Fail, RetryAfter, Skip
from dagexec.model import limits
from dagexec.model.specs import TaskSpec
from dagexec.runtime.problems import RetryRequested

_NO_REPLACE = "self.replace() does not work in a workflow; use ctx.spawn, or add the tasks to it"
_NO_NEW_ARGUMENTS = "self.retry() cannot change a task's arguments in a workflow; use ctx.spawn"
_KEYS_FOR_OPTIONS = {
    "time_limit": "timeout",
    "soft_time_limit": "timeout",
    "rate_limit": "uses",
    "queue": "queue",
    "priority": "priority",
}
_is_attempt: ContextVar[bool] = ContextVar("is_attempt", default=False)


def call_in_request(
    task: Any, request_id: str, retries: int, has_own_retries: bool, /, **arguments: Any
) -> Any:
    """Call a Celery task with a `self.request` that says which attempt this is.

    With `has_own_retries`, Celery's rules say whether it is tried again, and when.
    """
    from celery.exceptions import Ignore, Retry

    if not isinstance(task.replace, partial):
        task.replace = partial(_replace_unless_attempt, task.replace)
    token = _is_attempt.set(True)
    # In an eager request, `self.retry()` counts and raises as on a worker, but sends nothing.
    eager = {"called_directly": False, "is_eager": True} if has_own_retries else {}
    task.push_request(id=request_id, retries=retries, args=(), kwargs=arguments, **eager)
    try:
        value = task(**arguments)
        if isinstance(value, Retry):  # As `self.retry(throw=False)` returns it.
            raise value
        return value
    except Ignore:
        raise Skip("it raised Ignore") from None
    except Retry as retry:
        if not has_own_retries:
            raise
        if isinstance(retry.exc, Skip | Fail | RetryAfter):  # `autoretry_for` may catch these too.
            raise retry.exc from None
        if retry.sig is not None and (retry.sig.args or retry.sig.kwargs != arguments):
            raise Fail(_NO_NEW_ARGUMENTS) from retry
        error = retry.exc if isinstance(retry.exc, BaseException) else retry
        raise RetryRequested(error, _seconds_until(retry.when)) from None
    finally:
        task.pop_request()
        _is_attempt.reset(token)


def share_current_app() -> None:
    """Let tasks on other threads see this thread's Celery app, unless a default has been set."""
    state = sys.modules.get("celery._state")
    if state and (state.default_app is None or state.default_app.main == "default"):
        state.get_current_app().set_default()


def ignored_features(task: Any, spec: TaskSpec) -> Iterator[str]:
    """Say what a Celery task relies on that has no effect, and that the workflow does not set."""
    options, usual = vars(task.__class__), TaskSpec()
    ignored: dict[str, list[str]] = {}
    for option, key in _KEYS_FOR_OPTIONS.items():
        if options.get(option) and getattr(spec, key) == getattr(usual, key):
            ignored.setdefault(key, []).append(option)
    for key, names in ignored.items():
        yield f"the Celery task's {' and '.join(names)} will be ignored; set {key!r} here instead"
    with suppress(OSError, TypeError):
        if re.search(r"\bself\.replace\(", inspect.getsource(task.run)):
            yield _NO_REPLACE


def _replace_unless_attempt(replace: Any, *args: Any, **keywords: Any) -> Any:
    """Refuse before anything is sent. The same task may also be serving a real Celery worker."""
    if _is_attempt.get():
        raise Fail(_NO_REPLACE)
    return replace(*args, **keywords)


def _seconds_until(when: float | datetime | None) -> float:
    seconds = when.timestamp() - time.time() if isinstance(when, datetime) else when
    return min(max(0.0, float(seconds or 0)), limits.DURATION)
