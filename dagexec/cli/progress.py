"""Showing a run as it goes: plain lines, and on a terminal a live panel below them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import TextIO

from dagexec.cli.estimate import Estimate
from dagexec.cli.output import reader_may_be_gone, tame
from dagexec.engine.observer import Event
from dagexec.errors import DagexecError
from dagexec.model.durations import format_duration
from dagexec.model.events import Progress
from dagexec.model.wording import plural
from dagexec.records.store import ReadableStore
from dagexec.runtime import progress
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState
from dagexec.service.items import item_label
from dagexec.service.why import command_to_approve, lock_wait

EVERY_TASK_UP_TO = 200
"""In a larger run only setbacks get a line, and only the first few of those."""
IDLE_SECONDS = 2.0
_SETBACKS_SHOWN = 10
_ITEM_LENGTH = 40
_TOTALS_SECONDS = 5.0


class Lines:
    """Progress for a pipe or a log file."""

    def __init__(self, stream: TextIO, store: ReadableStore) -> None:
        self._stream = stream
        self._estimate = Estimate(store)
        self._state: RunState | None = None
        self._began = self._totals_at = time.monotonic()
        self._progress_at = -inf
        self._early: list[Event] = []
        self._setbacks = self._done = self._questions = 0
        self._is_stopping = False
        self._store = store
        self._busy_at, self._has_explained = self._began, False
        self.has_ctrl_c = True
        """Whether Ctrl-C acts on the run, rather than only on this display."""

    def on_event(self, event: Event) -> None:
        state = self._state
        if state is None:
            self._early.append(event)
        elif event.kind == "approval":
            self._write_question(state, event)
        elif event.message:
            self.write(f"warning: {event.message}", "warning")
        elif event.progress:
            self._write_progress(event.task or "", event.progress)
        elif state.declared <= EVERY_TASK_UP_TO or event.error:
            # By the time a follower hears of it, a retry of its sub-workflow may have dropped it.
            node = state.lookup(event.task or "")
            if node is not None:
                self._on_task(state, node, event)

    def on_state(self, run: str, state: RunState) -> None:
        is_first, self._state = self._state is None, state
        if is_first:
            self.write(f"run {run}: {state.settings.name}, {plural(state.total, 'task')}", "")
            for event in self._early:
                self.on_event(event)
        if state.halt == "cancelled" and not (self._is_stopping or state.ending):
            self._is_stopping = True
            has_cleanups = any(node.cleanup and not node.settled for node in state.in_order())
            note = "; cleanups still run" if has_cleanups else ""
            how = "a second Ctrl-C" if self.has_ctrl_c else f"dagexec cancel {run} --force"
            self.write(f"cancelling{note} ({how} stops everything now)", "cancelling")
        self._mention_locks(run, state)
        self._refresh(state)

    def write(self, line: str, kind: str) -> None:
        with reader_may_be_gone(self._stream):
            print(tame(line), file=self._stream, flush=True)

    def close(self) -> None:
        for event in self._early if self._state is None else ():
            if event.message and event.kind != "approval":
                self.write(f"warning: {event.message}", "warning")

    def _mention_locks(self, run: str, state: RunState) -> None:
        """Say once in each lull what it waits for, if that is a lock. Silence looks like a hang."""
        now = time.monotonic()
        if state.claims:
            self._busy_at, self._has_explained = now, False
        elif now - self._busy_at > IDLE_SECONDS and not (self._has_explained or state.ending):
            self._has_explained = True
            with suppress(DagexecError):
                if wait := lock_wait(self._store, run, state):
                    self.write(f"waiting    {wait}", "waiting")

    def _on_task(self, state: RunState, node: Node, event: Event) -> None:
        """Write a task's line, unless it is one of many and has not failed."""
        if (state.declared if node.member_of is None else state.total) <= EVERY_TASK_UP_TO:
            self._write_task(node, event)
        elif event.error:
            self._setbacks += 1
            if self._setbacks <= _SETBACKS_SHOWN:
                self._write_task(node, event)
            elif self._setbacks == _SETBACKS_SHOWN + 1:
                self.write("further failures and retries are only counted", "")

    def _write_question(self, state: RunState, event: Event) -> None:
        self._questions += 1
        if self._questions <= EVERY_TASK_UP_TO:
            how = command_to_approve(event.run, state.node(event.task or ""))
            self.write(f"approval   {event.task}: {event.message} (answer with: {how})", "approval")

    @contextmanager
    def stepping_aside(self) -> Iterator[None]:
        """Leave the last line of the terminal to a prompt."""
        yield

    def _write_progress(self, task: str, amounts: Progress) -> None:
        """However many tasks report it, a log gets a line only now and then."""
        if (now := time.monotonic()) - self._progress_at > _TOTALS_SECONDS:
            self._progress_at = now
            self.write(f"progress   {task} {progress.describe(amounts)}", "progress")

    def _write_task(self, node: Node, event: Event) -> None:
        if event.kind == "started" and node.history and node.history.waits:
            return  # A poll would write a line for each try.
        notes = [f"attempt {event.attempt}"] if event.attempt > 1 else []
        if self._state and not (node.is_item and node.sub_workflow is None):
            notes[:0] = filter(None, [item_label(self._state, node, _ITEM_LENGTH)])
        if node.is_cached and event.kind == "succeeded":
            notes.append("cached")
        elif node.outcome and event.kind in ("succeeded", "failed"):
            notes.append(format_duration(node.outcome.finished - node.outcome.started))
        detail = f" ({', '.join(notes)})" if notes else ""
        error = tame(str(event.error or node.skip_reason or "")).partition("\n")[0][:200]
        self.write(f"{event.kind:<9}  {event.task}{detail}{error and ': '}{error}", event.kind)

    def _refresh(self, state: RunState) -> None:
        now, done = time.monotonic(), state.total - state.unsettled
        is_due = now - self._totals_at > _TOTALS_SECONDS and done != self._done
        if state.total > EVERY_TASK_UP_TO and is_due and not state.ending:
            self._totals_at, self._done = now, done
            self.write(self._standing(state, now), "")

    def _standing(self, state: RunState, now: float) -> str:
        """Say how many tasks have run, the time spent and left, the wave, and the setbacks."""
        parts = [f"{have_run(state):,}/{state.total:,}", format_duration(round(now - self._began))]
        left = self._estimate.seconds_left(state, now)
        if left is not None and left >= 1:
            parts[-1] += f", about {format_duration(_roughly(left))} left"
        if state.settings.mode == "waves" and state.wave and state.wave_count > 1:
            parts.append(f"wave {min(state.wave, state.wave_count)}/{state.wave_count}")
        return "  ".join(filter(None, [*parts, totals(state, but="succeeded")]))


def have_run(state: RunState) -> int:
    """Count the tasks that have run to their end. Skipped and cancelled ones have not."""
    return state.counts["succeeded"] + state.counts["failed"]


def totals(state: RunState, but: str = "") -> str:
    """Say how many tasks have ended in each way."""
    notes = {"succeeded": f" ({state.cached:,} cached)"} if state.cached else {}
    ended = dict(state.counts)
    if ended["failed"]:
        ended["failed"] = state.count_failures()
    counts = [(status, count) for status, count in ended.items() if count and status != but]
    return ", ".join(f"{count:,} {status}{notes.get(status, '')}" for status, count in counts)


def _roughly(seconds: float) -> int:
    step = 1 if seconds < 60 else 10 if seconds < 600 else 60
    return round(seconds / step) * step
