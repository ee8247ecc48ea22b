"""`Client`: the recorded runs of a fleet, or of this machine."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Self, Unpack

from dagexec.api.registry import RegistryClient
from dagexec.api.workflow import Workflow
from dagexec.authoring.keywords import TaskKeys
from dagexec.engine.controls import Controls
from dagexec.engine.observer import Hooks
from dagexec.errors import UsageError
from dagexec.model.durations import patience
from dagexec.model.policies import Duration
from dagexec.model.specs import Function
from dagexec.records.codec import RunInfo
from dagexec.service import execution
from dagexec.service.connection import connect
from dagexec.service.incidents import wait_until_gone
from dagexec.service.preparation import Choices
from dagexec.service.prompts import asker
from dagexec.service.results import RunResult
from dagexec.service.run_handle import Run
from dagexec.service.selecting import BulkResult, Selectors, Verb, act_on, runs_to, selection_of


class Client(RegistryClient):
    """Connects to the fleet at `broker`, or at `DAGEXEC_BROKER`; with neither, to local history.

    With `server` and `token`, or `DAGEXEC_SERVER` and `DAGEXEC_TOKEN`, it works through the HTTP
    API instead, unless a `broker` is given. Then the other arguments cannot be given.

    `user` is the name that its runs are recorded under, by default this process's account.
    `storage` is where large values are kept, by default `DAGEXEC_STORAGE`.
    """

    def __init__(
        self,
        broker: str | None = None,
        *,
        namespace: str | None = None,
        user: str | None = None,
        storage: str | None = None,
        server: str | None = None,
        token: str | None = None,
    ) -> None:
        self._service = connect(broker, namespace, user, storage, server, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close its connections. Submitted runs go on."""
        self._service.store.close()

    def run(
        self,
        flow: Workflow,
        params: Mapping[str, Any] | None = None,
        *,
        only: Collection[str] | None = None,
        no_cache: bool = False,
        ship: bool | None = None,
        priority: int | None = None,
        **hooks: Any,
    ) -> RunResult:
        """See a recorded run to its end, as `dagexec run` does.

        Takes `cancel`, `on_progress`, `on_event`, `on_error` and `on_approval` as `Workflow.run`
        does.
        """
        controls = Controls(hooks.pop("cancel", None))
        graph = self._service.prepare(
            flow._builder,
            Choices(params, only, no_cache=no_cache, ship=ship).with_priority(priority),
        )
        ask = asker(hooks.pop("on_approval", None), graph, is_recorded=True)
        with execution.interruptible(controls), self._service.asking(Hooks(**hooks), ask) as own:
            return self._service.run_to_end(graph, own, controls)

    def submit(
        self,
        flow: Workflow,
        params: Mapping[str, Any] | None = None,
        key: str | None = None,
        *,
        only: Collection[str] | None = None,
        no_cache: bool = False,
        ship: bool | None = None,
        priority: int | None = None,
        supersede: bool = False,
        **hooks: object,
    ) -> Run:
        """Hand a run to the coordinator service. It goes on when this process has exited.

        A `key` that is known gives the run that it named, with `is_new` false. `supersede`
        cancels this workflow's earlier runs that still wait for the same run locks. `priority`
        replaces the workflow's own.
        """
        if hooks:
            raise UsageError(f"{min(hooks)} cannot be sent with a submitted run; use run() for it")
        return self._service.submit(
            Choices(params, only, no_cache=no_cache, ship=ship)
            .with_priority(priority)
            .for_fleet(flow._builder),
            key,
            supersede=supersede,
        )

    def enqueue(
        self,
        call: Function | str | None = None,
        *,
        key: str | None = None,
        pools: Mapping[str, int | Mapping[str, Any]] | None = None,
        **keys: Unpack[TaskKeys],
    ) -> Run:
        """Submit a run of one task. Both are named after the function, and have its `priority`."""
        name = (
            call.rpartition(":")[2] if isinstance(call, str) else getattr(call, "__name__", "task")
        )
        flow = Workflow(name, mode="eager", pools=pools or {})
        flow._builder.add(name, {"call": call, **keys})
        return self.submit(flow, key=key, priority=keys.get("priority"))

    def size(self) -> int:
        """How many tasks are pending or running, over all runs."""
        return self._service.size()

    def get(self, run: str) -> Run:
        """The run with an id, a unique prefix of one, or a key; `last` is this user's newest."""
        return self._service.get(run)

    def runs(self, *, limit: int | None = None, **selectors: Unpack[Selectors]) -> list[RunInfo]:
        """The summaries of the runs that match, newest first, expired ones included.

        Select by `name`, `status`, `user`, `params`, `since` and `until`.
        """
        return self._service.select_all(selection_of(**selectors), limit)

    def cancel(
        self, *, force: bool = False, dry_run: bool = False, **selectors: Unpack[Selectors]
    ) -> BulkResult:
        """Cancel every selected run that has not ended. At least one selector is needed."""
        act = partial(self._service.act_on_each, "cancel", force=force)
        return self._act("cancel", selectors, act, dry_run)

    def retry(
        self,
        start_from: str | Collection[str] = (),
        *,
        keep: bool = False,
        no_cache: bool = False,
        dry_run: bool = False,
        **selectors: Unpack[Selectors],
    ) -> BulkResult:
        """`Run.retry` each selected run; with no `status`, those that failed or timed out."""
        retry = partial(Run.retry, start_from=start_from, keep=keep, no_cache=no_cache)
        act = partial(act_on, act=lambda run: retry(Run(self._service, run)))
        return self._act("retry", selectors, act, dry_run)

    def delete(
        self, *, force: bool = False, dry_run: bool = False, **selectors: Unpack[Selectors]
    ) -> BulkResult:
        """Delete every selected run that has ended; with `force`, the others too."""
        act = partial(self._service.act_on_each, "delete", force=force)
        return self._act("delete", selectors, act, dry_run, force)

    def _act(
        self,
        verb: Verb,
        selectors: Selectors,
        act: Callable[[list[str]], Iterable[tuple[str, str]]],
        dry_run: bool,
        force: bool = False,
    ) -> BulkResult:
        runs = runs_to(verb, self._service, selection_of(**selectors), force=force)
        return BulkResult(runs, dict(act([] if dry_run else [it.id for it in runs])))

    def pause(self, *, queue: str | None = None, workflow: str | None = None) -> None:
        """Start no more tasks of a queue, or runs of a registered workflow, until `resume`."""
        if workflow is not None and queue is None:
            self._service.workflows.pause(workflow)
        else:
            self._service.pause_queue(_only_queue(queue, workflow))

    def resume(self, *, queue: str | None = None, workflow: str | None = None) -> None:
        """Undo `pause`."""
        if workflow is not None and queue is None:
            self._service.workflows.resume(workflow)
        else:
            self._service.resume_queue(_only_queue(queue, workflow))

    def workers(self) -> list[dict[str, Any]]:
        """The fleet's workers, as `dagexec workers --json` lists them."""
        return list(self._service.workers()["workers"])

    def drain(
        self, worker: str, *, wait: bool = False, timeout: "Duration | None" = None
    ) -> list[str]:
        """Have a worker, or all those of a host, finish their tasks and exit. Returns their names.

        With `wait`, it returns when they have. A `TimeoutError` leaves them draining.
        """
        workers = self._service.drain(worker)
        if wait:
            wait_until_gone(self._service, workers, patience(timeout))
        return [it.name for it in workers]


def _only_queue(queue: str | None, workflow: str | None) -> str:
    if queue is None or workflow is not None:
        raise UsageError("give either queue= or workflow=")
    return queue
