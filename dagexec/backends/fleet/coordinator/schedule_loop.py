"""A coordinator service's thread for schedules and backfills.

Redis keeps when each workflow is next due, so an idle pass is one small request, however many are
registered. Any number of coordinators may do this at once, since each takes a workflow first.
"""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext
from functools import partial

from dagexec import settings
from dagexec.backends.fleet.coordinator.schedule_step import ScheduleStep
from dagexec.backends.fleet.redis.registry import Registry
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.engine.threads import in_background, start_thread
from dagexec.errors import StoreFull, StoreUnavailable
from dagexec.model.refs import size_of
from dagexec.records.workflows import Registration

log = logging.getLogger("dagexec.coordinator")

_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.005, 0.2
"""Pauses grow after a step, since the end of a backfill's short run soon calls for the next."""
_TAKEN_AT_ONCE = 16
"""Each gets a thread, so that they wait for Redis, and for the GIL, at the same time."""
_PATIENCE_SECONDS = 0.1
"""How long the loop waits for their steps before it takes more."""
_LARGE_BYTES = 256 * 1024
_LARGE_AT_ONCE = 2
_GIVE_WAY_SECONDS = 1.0


class ScheduleLoop:
    """Runs until it is closed."""

    def __init__(self, store: RedisStore) -> None:
        self._store, self._registry, self._lease = store, Registry(store), settings.lease()
        self._steps: dict[Future[None], Registration] = {}
        self._large = threading.Semaphore(_LARGE_AT_ONCE)
        self._has_caught_up = threading.Event()
        self._warned: set[str] = set()
        self._closed = threading.Event()
        start_thread(self._serve)

    def close(self) -> None:
        """Take no more. A step that is cut short has stored nothing, and is taken again."""
        self._closed.set()

    def _serve(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                pause = min(_POLL_SECONDS, self._start_steps(), _FIRST_POLL_SECONDS + pause * 1.5)
            except Exception as error:
                pause = _POLL_SECONDS
                self._report("schedules cannot be read", error)

    def _start_steps(self) -> float:
        """Start a step for some of the workflows that are due. Returns how long to wait."""
        self._steps = {step: it for step, it in self._steps.items() if not step.done()}
        in_progress = {it.name: it.revision for it in self._steps.values()}
        taken = self._registry.take_due(self._lease, _TAKEN_AT_ONCE, in_progress)
        if taken.workflows:
            self._has_caught_up.clear()
        else:
            self._has_caught_up.set()
        for error in taken.unreadable:
            self._report("a schedule is left as it is", error)
        steps = {
            in_background(partial(self._step, workflow, takes, taken.now)): workflow
            for workflow, takes in taken.workflows
        }
        self._steps |= steps
        wait([step for step, it in steps.items() if not _is_large(it)], _PATIENCE_SECONDS)
        return 0.0 if taken.workflows else max(0.0, taken.next_due - taken.now)

    def _step(self, workflow: Registration, takes: int, now: float) -> None:
        room = self._room_for_large() if _is_large(workflow) else nullcontext()
        try:
            ScheduleStep(self._store, workflow, takes, now, room).run()
        except Exception as error:  # It is due again when its lease has ended.
            self._report(f"the schedule of {workflow.name!r} is held up", error)

    @contextmanager
    def _room_for_large(self) -> Iterator[None]:
        """Let the others that are due go first, and keep few large graphs in memory at once."""
        self._has_caught_up.wait(_GIVE_WAY_SECONDS)
        with self._large:
            yield

    def _report(self, what: str, error: Exception) -> None:
        """Log an error once. The main loop logs outages."""
        subject = what if isinstance(error, StoreFull) else f"{what}: {error}"
        if type(error) is not StoreUnavailable and subject not in self._warned:
            self._warned.add(subject)
            log.error("%s: %s", what, error)


def _is_large(workflow: Registration) -> bool:
    return size_of(workflow.definition.graph) > _LARGE_BYTES
