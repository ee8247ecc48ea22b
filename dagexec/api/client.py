"""`Client`: the recorded runs of a fleet, or of this machine."""

import logging
from collections.abc import Collection, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, Unpack

from dagexec import settings
from dagexec.api import execution
from dagexec.api.preparation import Choices
from dagexec.api.results import RunResult
from dagexec.api.run import Run
from dagexec.api.workflow import Workflow
from dagexec.coordinator.controls import Controls
from dagexec.coordinator.observer import Hooks
from dagexec.errors import UnknownRun, UsageError
from dagexec.graph.graph import Graph
from dagexec.graph.keywords import TaskKeys
from dagexec.graph.names import name_fault
from dagexec.graph.tasks import Function, takes_locks
from dagexec.schedule.events import Begun
from dagexec.schedule.locks import Ticket
from dagexec.schedule.scheduler import Scheduler
from dagexec.store.records import RunInfo

if TYPE_CHECKING:
    from dagexec.store.redis.store import RedisStore
    from dagexec.store.sqlite.store import SqliteStore

log = logging.getLogger("dagexec")


class Client:
    """Connects to the fleet at `broker`, or at `DAGEXEC_BROKER`; with neither, to local history.

    `user` is the name that its runs are recorded under, by default this process's account.
    """

    def __init__(
        self, broker: str | None = None, *, namespace: str | None = None, user: str | None = None
    ) -> None:
        self._user = user or settings.user()
        self._store = _open(settings.broker() if broker is None else broker, namespace)
        self._has_warned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close its connections. Submitted runs go on."""
        self._store.close()

    def run(
        self,
        flow: Workflow,
        params: Mapping[str, Any] | None = None,
        *,
        only: Collection[str] | None = None,
        **hooks: Any,
    ) -> RunResult:
        """Coordinate a recorded run from this process, as `dagexec run` does.

        Takes `cancel`, `on_progress`, `on_event` and `on_error` as `Workflow.run` does.
        """
        controls = Controls(hooks.pop("cancel", None))
        graph = self._prepare(flow, Choices(params, only))
        with execution.interruptible(controls):
            return self._coordinate(graph, Hooks(**hooks), controls)

    def submit(
        self,
        flow: Workflow,
        params: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        only: Collection[str] | None = None,
        **hooks: object,
    ) -> Run:
        """Hand a run to the coordinator service. It goes on when this process has exited.

        A `key` that is known gives the run that it named, with `is_new` false.
        """
        if hooks:
            raise UsageError(f"{min(hooks)} cannot be sent with a submitted run; use run() for it")
        return self._submit(Choices(params, only).for_fleet(flow._draft), key)

    def enqueue(
        self,
        call: Function | str | None = None,
        *,
        key: str | None = None,
        pools: Mapping[str, int] | None = None,
        **keys: Unpack[TaskKeys],
    ) -> Run:
        """Submit a run of one task. Both are named after the function."""
        name = (
            call.rpartition(":")[2] if isinstance(call, str) else getattr(call, "__name__", "task")
        )
        flow = Workflow(name, mode="eager", pools=pools or {})
        flow._draft.add(name, {"call": call, **keys})
        return self.submit(flow, key=key)

    def size(self) -> int:
        """How many tasks are pending or running, over all runs."""
        return sum(info.total - info.done for info in self._store.unfinished())

    def get(self, run: str) -> Run:
        """The run with an id or a unique prefix of one; `last` is this user's newest."""
        if run == "last":
            found = [info.id for info in self.runs(user=self._user, limit=1)]
            if not found:
                raise UnknownRun(f"{self._user} has no runs yet")
        else:
            found = self._store.find(run) if run else []
        if len(found) > 1:
            raise UsageError(
                f"{run!r} starts {len(found)} run ids, such as {found[0]} and {found[1]}"
            )
        return Run(self._store, found[0] if found else self._store.info(run).id)

    def runs(
        self,
        *,
        name: str | None = None,
        status: str | None = None,
        user: str | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """Recorded runs, newest first."""
        matching = (
            info
            for info in self._store.runs()
            if name in (None, info.name)
            and status in (None, info.status)
            and user in (None, info.user)
        )
        return list(islice(matching, limit))

    def _fleet(self, purpose: str) -> "RedisStore":
        if self._store.is_fleet is False:
            raise UsageError(f"{purpose} needs a fleet; give --broker URL or set DAGEXEC_BROKER")
        return self._store

    def _prepare(self, flow: Workflow, choices: Choices) -> Graph:
        prepare = choices.for_fleet if self._store.is_fleet else choices.for_this_machine
        return prepare(flow._draft)

    def _coordinate(self, graph: Graph, hooks: Hooks, controls: Controls) -> RunResult:
        store = self._store
        if store.is_fleet is True:
            return execution.run_on_fleet(store, graph, hooks, controls, self._user)
        return execution.run_on_this_machine(store, graph, hooks, controls, self._user)

    def _submit(self, graph: Graph, key: str | None, user: str | None = None) -> Run:
        store = self._fleet("submitting")
        if key is not None and (fault := name_fault(key)):
            raise UsageError(f"a key {fault}")
        info = execution.new_info(graph, user=user or self._user)
        run, first_record = store.create(info, graph, key=key, tickets=_first_tickets(graph))
        if first_record and not self._has_warned:
            self._warn_if_unattended()
        return Run(store, run, is_new=first_record is not None)

    def _warn_if_unattended(self) -> None:
        if not self._store.has_service():
            self._has_warned = True
            log.warning("no coordinator is alive; runs wait until `dagexec coordinator` starts")


def _open(broker: str | None, namespace: str | None) -> "RedisStore | SqliteStore":
    """Each is imported only when chosen: a run on one machine needs no Redis client."""
    if broker is None:
        from dagexec.store.sqlite.store import SqliteStore

        return SqliteStore(settings.home())
    from dagexec.store.redis.store import RedisStore

    return RedisStore(broker, namespace)


def _first_tickets(graph: Graph) -> list[Ticket]:
    """Those that the run asks for at once. Taking them now keeps submissions in their order."""
    if not takes_locks(graph.settings) and not any(takes_locks(it.recipe) for it in graph.tasks):
        return []
    scheduler = Scheduler(graph)
    scheduler.handle(1.0, Begun())
    commands = scheduler.take_commands()
    return [] if commands.settled else commands.tickets
