"""Commands for registered workflows: `register`, `unregister`, `workflows`, `start`, `backfill`."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dagexec.cli import options, runs
from dagexec.cli.options import Broker, File, Json, Params, Ship
from dagexec.cli.output import print_json, say, show
from dagexec.errors import RequestRefused, StoreUnavailable, UsageError
from dagexec.model.wording import plural

if TYPE_CHECKING:
    from dagexec.model.schedules import Backfill
    from dagexec.service.protocol import Service


_HELP = "A registered workflow's name."
_WAIT_SECONDS = 0.25
_NEWS_SECONDS = 5.0
_MISSED_SHOWN = 10

Name = Annotated[str, Argument(metavar="NAME", callback=options.run_id, help=_HELP)]


def register(
    file: File,
    params: Annotated[
        list[str] | None,
        Option("-p", "--param", metavar="NAME=VALUE", help="Set a param's default."),
    ] = None,
    ship: Ship = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Keep a workflow on the fleet, to be started by name or by its schedule."""
    from dagexec.cli import schedules
    from dagexec.cli.loading import read_graph
    from dagexec.service.preparation import Choices

    service = options.service()
    registry = service.workflows
    graph, _ = read_graph(file, Choices.typed(params, None, ship=ship).for_registry)
    done = registry.register(graph)
    for warning in done.warnings:
        say(f"warning: {warning}")
    if done.workflow.schedule:
        service.warn_if_unattended()
    if as_json:
        print_json(done)
    else:
        show(schedules.describe_registered(done))


def unregister(name: Name, broker: Broker = None, as_json: Json = False) -> None:
    """Remove a registered workflow, with its schedule. Runs that are under way go on."""
    options.service().workflows.unregister(name)
    say(f"unregistered {name}")
    if as_json:
        print_json({"workflow": name, "unregistered": True})


def workflows(
    name: Annotated[
        str | None, Argument(metavar="NAME", callback=options.run_id, help="Only this, in full.")
    ] = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """List the registered workflows, each with its last and next run."""
    from msgspec.structs import asdict

    from dagexec.cli import schedules

    registry = options.service().workflows
    if name is None:
        found = registry.all()
        print_json({"workflows": found}) if as_json else schedules.print_workflows(found)
        return
    info = registry.get(name)
    missed = registry.missed(name, 1000 if as_json else _MISSED_SHOWN) if info.missed else []
    if as_json:
        print_json(asdict(info) | {"missed_times": missed})
    else:
        show(schedules.describe_workflow(info, missed))


def start(
    name: Name,
    params: Params = None,
    key: Annotated[
        str | None, Option(help="Starting with the same key again gives the same run.")
    ] = None,
    supersede: runs.Supersede = False,
    priority: options.Priority = None,
    wait: Annotated[bool, Option("--wait", help="Follow the run, as `dagexec wait` does.")] = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Start a registered workflow. Prints the run's id."""
    from dagexec.service.preparation import Choices

    service = options.service()
    run = service.start(
        name, Choices.typed(params, None).params, key, supersede=supersede, priority=priority
    )
    runs.tell_submitted(run, key)
    if wait:
        runs.wait(run.id, as_json=as_json)
    runs.print_id(run.id, as_json)


def backfill(
    name: Name,
    first: Annotated[
        str | None, Option("--from", metavar="DATE", help="A date or time in the schedule's zone.")
    ] = None,
    last: Annotated[
        str | None, Option("--to", metavar="DATE", help="The last, included; by default, now.")
    ] = None,
    jobs: Annotated[int, Option("-j", "--concurrency", metavar="N", help="Runs at once.")] = 1,
    params: Params = None,
    redo: Annotated[bool, Option("--redo", help="Also run the times that succeeded.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the runs.")] = False,
    wait: Annotated[
        bool, Option("--wait", help="Return when it has ended; exit 1 if any run failed.")
    ] = False,
    cancel: Annotated[
        str | None,
        Option("--cancel", metavar="ID", help="Cancel this backfill, or 'all', and its runs."),
    ] = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Run each scheduled time in a range that has not succeeded. With no range, list backfills."""
    from dagexec.cli.schedules import describe_backfill, describe_failed_runs
    from dagexec.service.preparation import Choices

    service = options.service()
    if first is None and last is None and not (params or redo or dry_run or wait):
        _list_or_cancel(service, name, cancel, as_json)
        return
    if first is None or cancel is not None:
        raise UsageError("give --from for a new backfill, or only --cancel to end one")
    given = Choices.typed(params, None).params
    made = service.workflows.backfill(
        name, first, last or "now", jobs, given, redo=redo, dry_run=dry_run
    )
    if not dry_run:
        say(describe_backfill(made))
        service.warn_if_unattended()
        made = _ended(service, made) if wait else made
    if as_json:
        print_json(made)
    elif dry_run:
        runs_needed, times = plural(made.total - made.skipped, "run"), plural(made.total, "time")
        show(f"would start {runs_needed}: of {times}, {made.skipped:,} succeeded already")
    else:
        show(describe_backfill(made) if wait else made.id)
    for line in describe_failed_runs(made):
        say(line)
    if wait and not dry_run and (made.status != "finished" or made.failed):
        raise Exit(1)


def _list_or_cancel(service: "Service", name: str, cancel: str | None, as_json: bool) -> None:
    from dagexec.cli.schedules import describe_backfill

    if cancel is None:
        found = list(service.workflows.get(name).backfills)
    else:
        found = service.workflows.cancel_backfill(name, None if cancel == "all" else cancel)
    if as_json:
        print_json({"backfills": found})
    elif found:
        show("\n".join(map(describe_backfill, found)))
    else:
        say(f"{name} has no backfills" if cancel is None else "no such backfill is under way")


def _ended(service: "Service", backfill: "Backfill") -> "Backfill":
    """Return a backfill once it and its runs have ended. Meanwhile, say how it stands."""
    from dagexec.cli.schedules import describe_backfill

    said, said_at = describe_backfill(backfill), time.monotonic()
    while backfill.is_under_way:
        time.sleep(_WAIT_SECONDS)
        try:
            backfill = _refreshed(service, backfill)
            news = describe_backfill(backfill)
        except RequestRefused:
            raise
        except StoreUnavailable as error:
            news = f"{error}; waiting for it"
        if backfill.is_under_way and news != said and time.monotonic() - said_at > _NEWS_SECONDS:
            say(news)
            said, said_at = news, time.monotonic()
    return backfill


def _refreshed(service: "Service", backfill: "Backfill") -> "Backfill":
    for each in service.workflows.get(backfill.workflow).backfills:
        if each.id == backfill.id:
            return each
    raise UsageError(f"backfill {backfill.id} is gone; was its workflow unregistered?")
