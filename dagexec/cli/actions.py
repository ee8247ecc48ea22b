"""Commands that act on one run, or on all that are selected: `retry`, `cancel` and `delete`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from dagexec.cli import options, selecting
from dagexec.cli.options import Broker, Folder, Jobs, Json, NoCache
from dagexec.cli.output import print_json, reserve_stdout, say, write
from dagexec.cli.runs import coordinate, print_id, stoppable
from dagexec.cli.selecting import DryRun, Name, OptionalRun, Params, Since, Status, Until, User, Yes
from dagexec.errors import RunFailed, UsageError

if TYPE_CHECKING:
    from dagexec.engine.controls import Controls
    from dagexec.engine.observer import Hooks
    from dagexec.model.code import RunCode
    from dagexec.records.codec import RunInfo
    from dagexec.service.protocol import Service


def retry(
    run: OptionalRun = None,
    start_from: Annotated[
        list[str] | None,
        Option("--from", metavar="TASK", help="Redo this task too, and all after it."),
    ] = None,
    keep: Annotated[
        bool,
        Option("--keep", help="Trust earlier successes although a cleanup with no `undoes` ran."),
    ] = False,
    detach: Annotated[
        bool, Option("--detach", help="Leave it to the coordinator service.")
    ] = False,
    ship: Annotated[
        bool, Option("--ship", help="Send the workers a new snapshot of the folder.")
    ] = False,
    folder: Folder = None,
    jobs: Jobs = None,
    no_cache: NoCache = False,
    name: Name = None,
    status: Status = None,
    user: User = None,
    params: Params = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Run again what did not succeed or was undone. Also resumes a run whose coordinator died.

    A selection with no --status takes the runs that failed or timed out.
    """
    from dagexec.service.code import for_retry
    from dagexec.service.retries import RetryRequest
    from dagexec.service.selecting import act_on

    reserve_stdout()
    chosen = selecting.selection(
        run, params, name=name, status=status, user=user, since=since, until=until
    )
    service, request = options.service(), RetryRequest(start_from or (), keep, jobs, no_cache)

    def new_code(run: str) -> "RunCode | None":
        code = for_retry(service, run, ship, folder)
        if code and code.snapshot:
            say(f"shipping {code.folder}")
        return code

    def has_nothing_to_redo(info: "RunInfo") -> bool:
        return info.status == "succeeded" and not service.preview_retry(info.id, request).tasks

    if run is None or dry_run:
        runs = selecting.runs_to("retry", service, run, chosen)
        is_handed_over = detach or not service.can_coordinate or service.store.has_service()

        def retry_one(run_id: str) -> None:
            info = by_id[run_id]
            if has_nothing_to_redo(info):
                raise UsageError("it has succeeded already; to redo a task, give --from TASK")
            if is_handed_over:
                service.retry(info.id, request, new_code(info.id))
            else:
                _see_through(
                    service, partial(service.retry_to_end, info.id, request, new_code(info.id))
                )

        by_id = {it.id: it for it in runs}
        errors = selecting.act_on_all(
            "retry", runs, partial(act_on, act=retry_one), dry_run, yes, as_json
        )
        if dry_run:
            errors = selecting.tell_errors(
                act_on([*by_id], partial(service.preview_retry, request=request))
            )
        elif runs:
            if is_handed_over:
                service.warn_if_unattended()
            if is_handed_over and not detach:
                say("waiting for them to end; stopping this cancels nothing")
            if not detach:
                begun = [it for it in by_id if it not in errors]
                errors |= selecting.tell_errors(act_on(begun, partial(_wait_for_success, service)))
        selecting.finish(runs, errors, dry_run, as_json)
        return
    handle = service.get(run)
    run = handle.id
    if has_nothing_to_redo(handle.info()):
        say(f"run {run} has succeeded already, so nothing ran")
        say(f"redo a task and all after it with: dagexec retry {run} --from TASK")
        if detach:
            print_id(run, as_json)
        elif as_json:
            write(f"{handle.result().to_json()}\n".encode())
    elif detach:
        service.retry(run, request, new_code(run))
        service.warn_if_unattended()
        print_id(run, as_json)
    else:
        coordinate(service, partial(service.retry_to_end, run, request, new_code(run)), as_json)


def cancel(
    run: OptionalRun = None,
    force: Annotated[bool, Option("--force", help="Stop its cleanups too.")] = False,
    name: Name = None,
    status: Status = None,
    user: User = None,
    params: Params = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Ask a run to stop, or every selected run that has not ended. Cleanups still run."""
    from dagexec.service.selecting import act_on

    chosen = selecting.selection(
        run, params, name=name, status=status, user=user, since=since, until=until
    )
    service = options.service()
    if run is None or dry_run:
        runs = selecting.runs_to("cancel", service, run, chosen)
        # All are asked before any is seen to its end, so that the others start nothing meanwhile.
        act = partial(service.act_on_each, "cancel", force=force)
        errors = selecting.act_on_all("cancel", runs, act, dry_run, yes, as_json)
        if not dry_run and not service.store.has_service():
            unowned = [it.id for it in runs if not it.is_live and it.id not in errors]
            errors |= selecting.tell_errors(
                act_on(unowned, lambda it: _finish_cancelling(service, it, force))
            )
        selecting.finish(runs, errors, dry_run, as_json)
        return
    handle = service.get(run)
    before = handle.info()
    handle.cancel(force=force)
    if before.finished is not None:
        say(f"run {handle.id} had ended already: {before.status}")
    elif before.is_live or service.store.has_service():
        say(f"cancelling run {handle.id}")
    else:
        _finish_cancelling(service, handle.id, force)
    if as_json:
        print_json({"run": handle.id, "status": handle.status()})


def delete(
    run: OptionalRun = None,
    force: Annotated[
        bool, Option("--force", help="If it has not ended, kill its tasks. No cleanup runs.")
    ] = False,
    name: Name = None,
    status: Status = None,
    user: User = None,
    params: Params = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Remove a run, with its values, logs and summary. It works when Redis is full.

    Without --force, a selection takes only the runs that have ended.
    """
    chosen = selecting.selection(
        run, params, name=name, status=status, user=user, since=since, until=until
    )
    service = options.service()
    if run is None or dry_run:
        runs = selecting.runs_to("delete", service, run, chosen, force=force)
        act = partial(service.act_on_each, "delete", force=force)
        errors = selecting.act_on_all("delete", runs, act, dry_run, yes, as_json)
        selecting.finish(runs, errors, dry_run, as_json)
        return
    handle = service.get(run)
    handle.delete(force=force)
    say(f"deleted run {handle.id}")
    if as_json:
        print_json({"run": handle.id, "deleted": True})


def _finish_cancelling(service: "Service", run: str, force: bool) -> None:
    if service.can_coordinate:
        say(f"run {run} has no coordinator, so this command sees it to its end")
        _see_through(service, partial(service.finish_cancelling, run, force))
    else:
        say(f"run {run} will be cancelled when `dagexec coordinator` starts; none is alive")


def _see_through(service: "Service", action: Callable[["Hooks", "Controls"], object]) -> None:
    """Coordinate one run. A signal cancels it, and then ends the command."""
    from dagexec.cli.display import showing_progress

    with stoppable() as controls, showing_progress(sys.stderr, service) as hooks:
        action(hooks, controls)
    if controls.is_cancelled:
        raise Exit(130)


def _wait_for_success(service: "Service", run: str) -> None:
    from dagexec.service.run_handle import Run

    if (status := Run(service, run).wait().status) != "succeeded":
        raise RunFailed(f"its retry ended as {status}; see why with: dagexec status {run}")
    say(f"run {run} succeeded")
