"""Running a prepared graph in the foreground: on threads, or on a backend that records it."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from dagexec import settings
from dagexec.backends.local.local_run import LocalRun, SlotOptions
from dagexec.backends.local.ownership import RunOwnership
from dagexec.backends.local.recorder import Recorder
from dagexec.backends.machine import usable_cores
from dagexec.engine.backend import Backend
from dagexec.engine.controls import Controls
from dagexec.engine.driver import RunDriver
from dagexec.engine.observer import Event, Hooks, Observer
from dagexec.model.events import Begun
from dagexec.model.graph import Graph
from dagexec.records.codec import RunInfo, new_run_id
from dagexec.records.store import Store
from dagexec.scheduler.state import initial_state
from dagexec.service.prompts import Ask, Reply, asking
from dagexec.service.results import RunResult

if TYPE_CHECKING:
    from dagexec.backends.fleet.redis.store import RedisStore
    from dagexec.backends.local.sqlite.store import SqliteStore


def new_info(graph: Graph, *, user: str | None = None, has_error_handler: bool = False) -> RunInfo:
    """Return the summary of a new run of a graph."""
    own, run, user = graph.settings, new_run_id(), user or settings.user()
    size = len(graph.tasks)
    return RunInfo(
        run, own.name, user, own.mode, time.time(), total=size, has_error_handler=has_error_handler
    )


def run_on_threads(
    graph: Graph,
    executor: Executor | None,
    hooks: Hooks,
    controls: Controls,
    ask: Ask | None = None,
) -> RunResult:
    """Run a graph in this process, and record nothing."""
    info, recorder = new_info(graph, has_error_handler=hooks.on_error is not None), Recorder()
    usual = getattr(executor, "_max_workers", None) or min(32, usable_cores() + 4)
    slots = SlotOptions(graph.settings.concurrency or usual, on_threads=True, executor=executor)
    state = initial_state(graph, recorder.objects(info.id))

    def send(event: Event, reply: Reply) -> None:
        run.answer(event.task or "", event.attempt, *reply)

    with asking(hooks, ask, send) if ask else nullcontext(hooks) as hooks:
        driver = RunDriver(info, state, Observer(info.id, hooks))
        run = LocalRun(driver, slots, recorder, RunOwnership(info.id), controls)
        run.run(Begun())
    return RunResult(info, driver.state, tuple(run.threads.abandoned))


def run_recorded(
    backend: Backend, graph: Graph, hooks: Hooks, controls: Controls, user: str | None = None
) -> RunResult:
    """Record a new run, and see it to its end from this process."""
    info = new_info(graph, user=user, has_error_handler=hooks.on_error is not None)
    return RunResult(info, backend.run(info, graph, Observer(info.id, hooks), controls))


def open_store(
    broker: str | None, namespace: str | None, storage: str | None = None
) -> "RedisStore | SqliteStore":
    """Open a fleet's store, or this machine's. A run on one machine imports no Redis client."""
    if broker is None:
        from dagexec.backends.local.sqlite.store import SqliteStore

        return SqliteStore(settings.home(), storage)
    from dagexec.backends.fleet.redis.store import RedisStore

    return RedisStore(broker, namespace, storage)


def backend_of(store: Store) -> Backend:
    """Return the backend that runs a store's runs."""
    if store.is_fleet:
        from dagexec.backends.fleet.backend import FleetBackend

        return FleetBackend(cast("RedisStore", store))
    from dagexec.backends.local.backend import LocalBackend

    return LocalBackend(cast("SqliteStore", store))


def shared_store(broker: str) -> "RedisStore | SqliteStore":
    """Return one store for each broker, so that a program's many small runs share connections."""
    return _open_shared(broker, settings.namespace(), os.environ.get("DAGEXEC_STORAGE"))


@contextmanager
def interruptible(controls: Controls) -> Iterator[None]:
    """Have Ctrl-C cancel the run first, and raise `KeyboardInterrupt` once it has ended."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    with controls.handling(signal.SIGINT):
        yield
    if controls.interrupts:
        raise KeyboardInterrupt


_open_shared = lru_cache(maxsize=8)(open_store)
