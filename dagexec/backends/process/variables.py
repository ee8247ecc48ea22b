"""Watching the environment variables that a runner's imports and tasks set."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from dagexec.backends.process import wire


def report_variables(
    inherited: dict[bytes, bytes], tell: Callable[[wire.Variable], object]
) -> None:
    """Tell the supervisor of each variable that is set here, as from a `.env` file."""
    known, putenv, pid = dict(inherited), os.putenv, os.getpid()

    def report(name: bytes, value: bytes) -> None:
        if known.get(name) != value and os.getpid() == pid:
            known[name] = value
            with suppress(ConnectionError):
                tell(wire.Variable(name, value))

    @wraps(putenv)
    def put_and_report(name: Any, value: Any, /) -> None:
        putenv(name, value)
        report(os.fsencode(name), os.fsencode(value))

    os.putenv = put_and_report
    for name, value in os.environb.items() - inherited.items():
        report(name, value)
