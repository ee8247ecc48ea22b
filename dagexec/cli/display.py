"""Choosing how a run's progress is shown."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from dagexec.cli.progress import Lines
from dagexec.engine.observer import Event, Hooks
from dagexec.service.prompts import Reply, ask_on_terminal, has_terminal
from dagexec.service.protocol import Service


@contextmanager
def showing_progress(stream: TextIO, service: Service, *, is_own: bool = True) -> Iterator[Hooks]:
    """Yield the hooks that show a run on a stream.

    If it `is_own`, Ctrl-C acts on it, and on a terminal its approvals are asked for there.
    """
    store = service.store
    if stream.isatty() and os.environ.get("TERM") != "dumb":
        from dagexec.cli.panel import Panel

        display: Lines = Panel(stream, store)
    else:
        display = Lines(stream, store)
    display.has_ctrl_c = is_own
    # Warnings arrive as events too, and are shown in their place among the rest.
    log, once = logging.getLogger("dagexec"), lambda record: record.levelno != logging.WARNING
    log.addFilter(once)

    def ask(event: Event, is_open: Callable[[], bool]) -> Reply | None:
        with display.stepping_aside():
            return ask_on_terminal(event, is_open)

    hooks = Hooks(on_event=display.on_event, on_state=display.on_state)
    try:
        with service.asking(hooks, ask if is_own and has_terminal() else None) as hooks:
            yield hooks
    finally:
        log.removeFilter(once)
        display.close()
