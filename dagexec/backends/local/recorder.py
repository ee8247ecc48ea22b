"""What a local run keeps: everything in SQLite, or for a run in process, next to nothing."""

import sys
import time
from functools import partial
from typing import TYPE_CHECKING

from dagexec import settings
from dagexec.engine.metrics import MetricsBuffer, durations_to_keep, tally_of_run
from dagexec.model.events import Event
from dagexec.records.codec import LogChunk
from dagexec.records.report import Report
from dagexec.scheduler.state import RunState
from dagexec.storage.config import temporary_storage
from dagexec.storage.objects import RunObjects, open_storage

if TYPE_CHECKING:
    from dagexec.backends.local.sqlite.store import SqliteStore
    from dagexec.records.writer import RunWriter

_UPDATE_SECONDS = 0.1


class Recorder:
    """Keeps only the large values of commands, whose output goes to this process's own."""

    def __init__(self) -> None:
        self.storage = temporary_storage()
        self._values: dict[str, bytes] = {}

    def add(self, report: Report) -> None:
        """Take a report's values, which the scheduler may need at once, and its logs."""
        self._values |= report.values
        for chunk in report.logs:
            print(chunk.data.decode(errors="replace"), end="", file=sys.stdout, flush=True)

    def save(self) -> None:
        """Store all that has been added, and all that has changed in the run."""

    def values(self, keys: list[str]) -> list[bytes]:
        return [self._values[key] for key in keys]

    def objects(self, run: str) -> RunObjects:
        """Return what reads the run's values, from here or from storage."""
        return RunObjects(self.values, run, partial(open_storage, self.storage))

    def check_in(self, state: RunState) -> list[Event]:
        """Show other processes how the run stands, and return their answers and stop requests."""
        return []


class SqliteRecorder(Recorder):
    """Commits the run to this machine's history."""

    def __init__(
        self,
        store: "SqliteStore",
        run: str,
        writer: "RunWriter",
        metrics: MetricsBuffer,
        durations: dict[str, float],
    ) -> None:
        self._store, self._run, self._writer = store, run, writer
        self.storage = store.storage_config
        self._metrics, self._durations = metrics, durations
        self._room = settings.run_bytes() - store.bytes_stored(run)
        self._logs: list[LogChunk] = []
        self._checked_in, self._last_answer = 0.0, 0
        self._shown: object = None

    def add(self, report: Report) -> None:
        size = report.bytes_besides_values() + sum(map(len, report.values.values()))
        if size > self._room:
            limit = f"{settings.run_bytes() / 2**20:,.0f} MiB, which DAGEXEC_RUN_BYTES sets"
            report.shrink(
                f"its value cannot be recorded: the run would store over its limit of {limit}"
            )
        else:
            self._room -= size
        self._writer.values.unsaved |= report.values
        self._logs += report.logs

    def save(self) -> None:
        if self._logs or self._writer.has_changes:
            logs, self._logs = self._logs, []
            self._store.commit(self._run, self._writer.changes(), logs)

    def values(self, keys: list[str]) -> list[bytes]:
        unsaved = self._writer.values.unsaved
        return [unsaved.get(key) or self._store.values(self._run, [key])[0] for key in keys]

    def check_in(self, state: RunState) -> list[Event]:
        now, store = time.monotonic(), self._store
        if state.ending is None and now - self._checked_in < _UPDATE_SECONDS:
            return []
        self._checked_in = now
        if state.ending is not None:
            store.signals.add(tally_of_run(state))
            if (durations := durations_to_keep(state, self._durations)) is not None:
                store.remember(state.settings.name, durations)
        summary = state.status, state.finished, *state.listed_counts
        if summary != self._shown:
            self._shown = summary
            self._metrics.flush(store)
            store.update(self._run, *summary)
        events: list[Event] = []
        for position, answer in store.answers(self._run, self._last_answer):
            self._last_answer = position
            events.append(answer)
        stop = store.take_stop_request(self._run)
        return [*events, stop] if stop else events
