"""Showing a run as it goes: plain lines, and on a terminal a live panel below them."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from dagexec.cli.output import plural, reader_may_be_gone, tame
from dagexec.coordinator.observer import Event, Hooks
from dagexec.graph.durations import format_duration
from dagexec.schedule.state import RunState
from dagexec.store.base import Store

_EVERY_TASK_UP_TO = 200
"""In a larger run only setbacks get a line, and only so many of those."""
_TOTALS_SECONDS = 5.0


class Lines:
    """Progress for a pipe or a log file."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._state: RunState | None = None
        self._began = self._totals_at = time.monotonic()
        self._early: list[Event] = []
        self._lines = self._done = 0
        self._is_stopping = False

    def on_event(self, event: Event) -> None:
        state = self._state
        if state is None:
            self._early.append(event)
        elif event.message:
            self.write(f"warning: {event.message}", "warning")
        elif state.total <= _EVERY_TASK_UP_TO or (event.error and self._lines < _EVERY_TASK_UP_TO):
            self._lines += 1
            self._write_task(state, event)

    def on_state(self, run: str, state: RunState) -> None:
        is_first, self._state = self._state is None, state
        if is_first:
            self.write(f"run {run}: {state.settings.name}, {plural(state.total, 'task')}", "")
            for event in self._early:
                self.on_event(event)
        if state.halt == "cancelled" and not (self._is_stopping or state.ending):
            self._is_stopping = True
            self.write("cancelling; cleanups still run, unless you press Ctrl-C again", "warning")
        self._refresh(state)

    def write(self, line: str, kind: str) -> None:
        with reader_may_be_gone(self._stream):
            print(tame(line), file=self._stream, flush=True)

    def close(self) -> None:
        for event in self._early if self._state is None else ():
            self.write(f"warning: {event.message}", "warning")

    def _write_task(self, state: RunState, event: Event) -> None:
        outcome = state.node(event.task).outcome if event.task in state.index else None
        notes = [f"attempt {event.attempt}"] if event.attempt > 1 else []
        if outcome and event.kind in ("succeeded", "failed"):
            notes.append(format_duration(outcome.finished - outcome.started))
        detail = f" ({', '.join(notes)})" if notes else ""
        error = f": {str(event.error).splitlines()[0][:200]}" if str(event.error or "") else ""
        self.write(f"{event.kind:<9}  {event.task}{detail}{error}", event.kind)

    def _refresh(self, state: RunState) -> None:
        now, done = time.monotonic(), state.total - state.unsettled
        is_due = now - self._totals_at > _TOTALS_SECONDS and done != self._done
        if state.total > _EVERY_TASK_UP_TO and is_due:
            self._totals_at, self._done = now, done
            elapsed = format_duration(now - self._began)
            self.write(f"{done:,} of {state.total:,} done after {elapsed}: {totals(state)}", "")


def totals(state: RunState) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in state.counts.items() if count)


@contextmanager
def showing_progress(stream: TextIO, store: Store) -> Iterator[Hooks]:
    """The hooks that show a run on a stream."""
    if stream.isatty():
        from dagexec.cli.panel import Panel

        display: Lines = Panel(stream, store)
    else:
        display = Lines(stream)
    # Warnings arrive as events too, and are shown in their place among the rest.
    log, once = logging.getLogger("dagexec"), lambda record: record.levelno != logging.WARNING
    log.addFilter(once)
    try:
        yield Hooks(on_event=display.on_event, on_state=display.on_state)
    finally:
        log.removeFilter(once)
        display.close()
