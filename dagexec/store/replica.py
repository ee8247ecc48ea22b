"""A run's state, rebuilt from its stored journal and kept up with it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from dagexec.graph.graph import Graph, building
from dagexec.schedule.commands import Commands
from dagexec.schedule.scheduler import Scheduler
from dagexec.schedule.state import RunState
from dagexec.store.base import Store
from dagexec.store.records import RunInfo, check_format, decode_graph, decode_records


def scheduler_for(info: RunInfo, graph: Graph, *, on_fleet: bool) -> Scheduler:
    """A scheduler that decides as the run's first one did."""
    with building():
        return Scheduler(graph, info.id, chords=on_fleet, consults=info.consults)


def replay(scheduler: Scheduler, journal: list[bytes]) -> None:
    with building():
        for at, event in decode_records(journal):
            scheduler.handle(at, event)


class Replica:
    """Reads only what is new each time. Safe to share between threads."""

    def __init__(self, store: Store, run: str) -> None:
        info = store.info(run)
        check_format(info.format, f"run {run}")
        self._store = store
        self._lock = threading.RLock()
        self.run = run
        self.scheduler = scheduler_for(
            info, decode_graph(store.graph(run)), on_fleet=store.is_fleet
        )
        self.position = 0
        self.news = Commands()
        """What the run's coordinator decided from the records last applied."""

    def caught_up(self) -> Self:
        """Apply what has been journalled since the last call."""
        with self._lock:
            journal = self._store.journal(self.run, self.position)
            replay(self.scheduler, journal)
            self.position += len(journal)
            self.news = self.scheduler.take_commands()
        return self

    @contextmanager
    def held(self) -> Iterator[RunState]:
        """The state, which does not change until the block ends."""
        with self._lock:
            yield self.scheduler.state
