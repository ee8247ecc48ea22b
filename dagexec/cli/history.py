"""Commands that read runs: `status`, `logs`, `get` and `why`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from dagexec.cli import options, selecting
from dagexec.cli.approvals import waiting_lines
from dagexec.cli.options import Broker, Json, RunId, TaskId
from dagexec.cli.output import print_json, say, show, tame, write
from dagexec.errors import UsageError
from dagexec.records.selection import SelectedStatus

if TYPE_CHECKING:
    from dagexec.service.protocol import Service
    from dagexec.service.run_handle import Run


Status = Literal[SelectedStatus, "skipped"]
_RUNS_SHOWN = 50
All = Annotated[bool, Option("--all", help="List every task of the run, and fold none.")]


def status(
    run: Annotated[
        str | None,
        Argument(metavar="RUN", callback=options.run_id, help="Show this run's tasks."),
    ] = None,
    name: selecting.Name = None,
    wanted: Annotated[
        Status | None,
        Option("--status", metavar="STATUS", help="Only such runs or tasks: failed, say."),
    ] = None,
    user: selecting.User = None,
    params: selecting.Params = None,
    since: selecting.Since = None,
    until: selecting.Until = None,
    limit: Annotated[
        int | None,
        Option(
            min=1, max=options.MOST, help=f"Runs or tasks to list. Default: {_RUNS_SHOWN} runs."
        ),
    ] = None,
    show_all: All = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """List runs, or one run's tasks."""
    from dagexec.service.report import listing_report

    of_runs = wanted if run is None else None
    chosen = selecting.selection(
        run, params, name=name, status=of_runs, user=user, since=since, until=until
    )
    if show_all and run is None:
        raise UsageError("--all lists a run's tasks, so name a run; for more runs, give --limit")
    service = options.service()
    if run is not None:
        _show_run(service, service.get(run), wanted, limit, show_all, as_json)
    elif as_json:
        print_json({"runs": list(map(listing_report, service.select_all(chosen, limit)))})
    elif runs := service.select_all(chosen, (most := limit or _RUNS_SHOWN) + 1):
        selecting.print_runs(runs[:most])
        for line in waiting_lines(service, runs[:most]):
            say(line)
        if runs[most:] and not limit:
            say(f"these are the newest {most}; see more with --limit")
    else:
        say("no runs")


def logs(
    run: RunId,
    task: TaskId = None,
    follow: Annotated[bool, Option("-f", "--follow", help="Go on until it has ended.")] = False,
    timestamps: Annotated[
        bool, Option("-t", "--timestamps", help="Start each line with its time and stream.")
    ] = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Print what tasks have printed."""
    from dagexec.service.output import whole_characters, with_leads

    handle = options.service().get(run)
    output = handle.output(task, follow=follow)
    if as_json:
        pieces = [piece.report() for piece in whole_characters(output)]
        print_json({"run": handle.id, "logs": pieces})
    else:
        if sys.stdout.isatty():
            texts = (
                (it, tame(it.data.decode(errors="replace"))) for it in whole_characters(output)
            )
            output = (piece._replace(data=text.encode()) for piece, text in texts)
        for data in with_leads(output, task, timestamps):
            write(data)


def get(
    run: RunId,
    task: Annotated[str, Argument(metavar="TASK", help="A task, or task.field.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="PATH", help="Save it, files included.")
    ] = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Print a task's value, or save it."""
    from dagexec.service.results import state_of
    from dagexec.service.saving import TaskValue

    value = TaskValue(state_of(options.service().get(run).result()), task)
    if output is not None:
        path = value.save(output)
        if as_json:
            print_json({"path": str(path)})
        else:
            say(f"saved {path}")
    elif as_json:
        write(value.json() + b"\n")
    else:
        write(f"{tame(value.text()) if sys.stdout.isatty() else value.text()}\n".encode())
        if value.has_files():
            say("to fetch the data, add -o PATH")


def why(
    run: RunId,
    task: TaskId = None,
    show_all: All = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Say what each unfinished task is waiting for."""
    from dagexec.cli.task_tables import print_reasons
    from dagexec.records.reader import RunReader

    service = options.service()
    handle = service.get(run)
    reasons = handle.why(task)
    if as_json:
        print_json({"run": handle.id, "tasks": reasons})
    elif reasons:
        print_reasons(RunReader(service.store, handle.id), reasons, show_all)
    else:
        show(f"nothing is waiting: {task or 'the run'} has ended")


def _show_run(
    service: "Service",
    run: "Run",
    wanted: str | None,
    limit: int | None,
    show_all: bool,
    as_json: bool,
) -> None:
    import msgspec

    from dagexec.cli.task_tables import print_run
    from dagexec.records.codec import describe_expired
    from dagexec.records.reader import RunReader
    from dagexec.service.report import listing_report

    if wanted == "unfinished":
        raise UsageError("--status unfinished selects runs; for tasks, give pending or running")
    info = run.info()
    summary = listing_report(info)
    if as_json and info.is_expired:
        print_json(summary)
    elif as_json:
        report = msgspec.json.decode(run.result().to_json(), type=dict[str, msgspec.Raw])
        print_json(report | {name: summary[name] for name in ("key", "expired", "actions")})
    elif info.is_expired:
        show("\n".join([describe_expired(info), *selecting.describe_run(info)]))
    else:
        reader = RunReader(service.store, run.id)
        print_run(reader, service.store.code(run.id), wanted, limit, show_all)
