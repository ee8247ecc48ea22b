"""Following a run that another process coordinates."""

import time
from itertools import islice
from typing import TYPE_CHECKING

from dagexec.engine.backend import Conditions
from dagexec.engine.controls import Controls
from dagexec.engine.observer import Hooks, Observer, WarningKind, describe_unserved
from dagexec.errors import RunFailed, RunVanished, StoreUnavailable, UnknownRun
from dagexec.model.resources import plain_queue
from dagexec.records.reader import RunReader
from dagexec.scheduler.commands import Commands, sub_queue_of
from dagexec.scheduler.state import RunState
from dagexec.service.results import RunResult

if TYPE_CHECKING:
    from dagexec.service.protocol import Service

_LOOK_SECONDS = 0.5
_CONCERN_SECONDS = {"unattended": 1.0, "unserved": 8.0, "outage": 0.0}
_SAMPLED_TASKS = 2000


def wait_for(
    service: "Service",
    run: str,
    timeout: float | None,
    hooks: Hooks,
    controls: Controls | None = None,
    start: RunState | None = None,
) -> RunResult:
    """Return a run's result once it has ended, having warned of whatever keeps it from ending.

    With `controls`, the caller may cancel it. `start` is how the caller began or reopened it.
    """
    controls, is_cancelled = controls or Controls(), False
    began = looked = time.monotonic()
    store, observer = service.store, Observer(run, hooks)
    reader, concerns = RunReader(store, run), _Concerns(observer)
    if start is not None:
        observer.begin_at(start)
    retries = start.retries if start else 0
    while True:
        now = time.monotonic()
        try:
            if request := controls.pending():
                service.cancel(run, force=request.force)
                controls.passed_on(request)
                is_cancelled = True
            is_looking = now - looked > _LOOK_SECONDS
            if observer.has_hooks or is_looking or store.info(run).finished is not None:
                state = reader.refresh()
                if state.retries >= retries:  # Or no coordinator has begun the retry yet.
                    observer.catch_up(state)
                    observer.tell(state, Commands())
            if (info := reader.info).finished is not None and reader.state.ending is not None:
                return RunResult(info, reader.snapshot())
            if info.needs_retry:
                raise RunFailed(f"run {run} was interrupted; resume it with: dagexec retry {run}")
            if is_looking:
                looked = now
                conditions = service.conditions(info)
                observer.watch(reader.state, conditions.now)
                concerns.note(obstacles := _obstacles(conditions, reader.state), now)
                if is_cancelled and "unattended" in obstacles.values():
                    raise RunFailed(f"run {run} will be cancelled once a coordinator is alive")
        except UnknownRun:
            raise RunVanished(run) from None
        except StoreUnavailable as error:
            if controls.is_forced:
                raise
            concerns.note({f"{error}; waiting for it": "outage"}, now)
        if timeout is not None and now - began >= timeout:
            raise TimeoutError(f"run {run} has not ended after {timeout:g} s")
        time.sleep(min(service.poll_seconds, 0.001 + (now - began) / 20))


class _Concerns:
    """Warns once of each thing that has lasted."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._since: dict[str, float] = {}

    def note(self, current: dict[str, WarningKind], now: float) -> None:
        self._since = {message: self._since.get(message, now) for message in current}
        for message, kind in current.items():
            if now - self._since[message] >= _CONCERN_SECONDS[kind]:
                self._since[message] = float("inf")
                self._observer.warn(kind, message)


def _obstacles(conditions: Conditions, state: RunState) -> dict[str, WarningKind]:
    served = conditions.queues
    if served is None or "unattended" in conditions.obstacles.values() or state.claims:
        return conditions.obstacles
    ready = islice(state.having("offered", "locking"), _SAMPLED_TASKS)
    queues, pauses = {sub_queue_of(state, node) for node in ready}, conditions.pauses
    held_up = sorted(
        it for it in queues if plain_queue(it) in pauses or conditions.is_unserved(it)
    )[:10]
    reasons = [pauses.get(plain_queue(queue)) or describe_unserved(queue) for queue in held_up]
    return conditions.obstacles | dict.fromkeys(reasons, "unserved")
