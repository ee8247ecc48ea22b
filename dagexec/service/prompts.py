"""Putting a foreground run's approvals to whoever started it, one at a time."""

import logging
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from dagexec.engine.observer import Event, Hooks
from dagexec.engine.threads import start_thread
from dagexec.errors import DagexecError, UsageError
from dagexec.model import limits
from dagexec.model.graph import Graph
from dagexec.model.specs import all_specs
from dagexec.scheduler.phases import FINAL

log = logging.getLogger("dagexec")

_PAUSE_SECONDS = 0.05
_REPLIES = {"y": True, "yes": True, "n": False, "no": False}


class Reply(NamedTuple):
    approves: bool
    note: str | None = None


OnApproval: TypeAlias = Callable[[str, str], bool | None]
Ask: TypeAlias = Callable[[Event, Callable[[], bool]], Reply | None]
"""Gets the reply to an `approval` event, and may give up once the callable returns False."""
Send: TypeAlias = Callable[[Event, Reply], object]


def asker(on_approval: OnApproval | None, graph: Graph, *, is_recorded: bool) -> Ask | None:
    """Return who is to be asked: the caller's function, or else the terminal if there is one."""
    if on_approval is None:
        if all(spec.approval is None for spec in all_specs(graph.tasks)):
            return None
        if not (is_recorded or has_terminal()):
            raise UsageError(
                "nobody could answer this workflow's approval: a run on threads is not recorded, "
                "and there is no terminal; give on_approval=, or use Client().run()"
            )
        return ask_on_terminal if has_terminal() else None

    def ask(event: Event, _: object) -> Reply | None:
        approves = on_approval(event.task or "", event.message)
        if approves is not None and type(approves) is not bool:  # "no" would be true.
            raise TypeError(f"it must return True, False or None, not {approves!r:.80}")
        return None if approves is None else Reply(approves)

    return ask


def has_terminal() -> bool:
    """Whether this process is in the foreground of a terminal that it reads and writes."""
    with suppress(OSError, ValueError, AttributeError):
        return sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def ask_on_terminal(event: Event, is_open: Callable[[], bool]) -> Reply | None:
    """Read `y` or `n`, and perhaps a note. At the end of input the task is left waiting."""
    import termios

    question = "".join(it if it.isprintable() else " " for it in f"{event.task}: {event.message}")
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no reply.
    while True:
        print(f"{question} [y/n, and a note if you like] ", end="", file=sys.stderr, flush=True)
        while is_open() and not select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:
            pass
        if not (is_open() and (line := os.read(sys.stdin.fileno(), 4096))):
            print(file=sys.stderr)
            return None
        word, _, note = line.decode(errors="replace").strip().partition(" ")
        if (approves := _REPLIES.get(word.lower().rstrip(",:"))) is not None:
            return Reply(approves, note.strip()[: limits.NOTE_LENGTH] or None)


@contextmanager
def asking(hooks: Hooks, ask: Ask | None, send: Send) -> Iterator[Hooks]:
    """Yield hooks that also have approvals answered, on a thread, so that the run goes on."""
    if ask is None:
        yield hooks
        return
    questions = _Questions(ask, send)

    def on_event(event: Event) -> None:
        try:
            if hooks.on_event:
                hooks.on_event(event)
        finally:
            questions.note(event)

    try:
        yield replace(hooks, on_event=on_event)
    finally:
        questions.close()


class _Questions:
    def __init__(self, ask: Ask, send: Send) -> None:
        self._ask, self._send = ask, send
        self._open: dict[str | None, Event] = {}
        self._line: SimpleQueue[Event | None] | None = None
        self._sending = threading.Lock()

    def note(self, event: Event) -> None:
        if event.kind in FINAL:
            self._open.pop(event.task, None)
        elif event.kind == "approval":
            self._open[event.task] = event
            if self._line is None:
                self._line = SimpleQueue()
                start_thread(partial(self._answer_each, self._line))
            self._line.put(event)

    def close(self) -> None:
        """Ask no more, and wait until a reply that is on its way has been recorded."""
        self._open.clear()
        with self._sending:
            if self._line is not None:
                self._line.put(None)

    def _answer_each(self, line: "SimpleQueue[Event | None]") -> None:
        for event in iter(line.get, None):
            self._answer(event)

    def _answer(self, event: Event) -> None:
        def is_open() -> bool:
            return self._open.get(event.task) is event

        try:
            reply = self._ask(event, is_open) if is_open() else None
        except (Exception, SystemExit) as error:  # Or the run would wait for nobody.
            log.exception("on_approval raised, so %s is rejected", event.task)
            reply = Reply(False, f"on_approval raised {type(error).__name__}")
        while reply and is_open():
            # The store may be away, or not show yet that the task waits.
            with self._sending, suppress(DagexecError):
                self._send(event, reply)
                return
            time.sleep(_PAUSE_SECONDS)
