"""Commands that are a fleet, or list one: `worker`, `coordinator`, `workers` and `locks`."""

import logging
import sys
from collections import Counter
from typing import Annotated, Any, Literal

from typer import Option

from dagexec import settings
from dagexec.cli import options
from dagexec.cli.options import Broker, Json, LogFormat
from dagexec.cli.output import log_as_a_service, print_json, print_table, say, show
from dagexec.errors import UsageError
from dagexec.model.resources import SLOTS, format_amount, parse_amounts
from dagexec.model.sizes import parse_size


def worker(
    slots: Annotated[
        int | None,
        Option("-c", "--concurrency", metavar="N", min=1, help="Slots. Default: one per CPU."),
    ] = None,
    queues: Annotated[
        list[str] | None,
        Option("-Q", "--queues", metavar="A,B", help="Queues to serve. Default: default."),
    ] = None,
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="PACKAGE", help="Run the functions defined in this."),
    ] = None,
    allow_shell: Annotated[bool, Option("--allow-shell", help="Run commands.")] = False,
    label: Annotated[str, Option(help="Shown on each attempt; a version, say.")] = "",
    run_as_submitter: Annotated[
        bool, Option("--run-as-submitter", help="Run tasks under their submitters' accounts.")
    ] = False,
    allow_root: Annotated[
        bool, Option("--allow-root", help="With that, accept root and `run_as: admin` too.")
    ] = False,
    allow_env: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Without --allow-shell, tasks may set only these; globs work."),
    ] = None,
    secrets: Annotated[
        list[str] | None,
        Option("--secret", metavar="NAME", help="Give this variable only to tasks that name it."),
    ] = None,
    max_tasks_per_slot: Annotated[
        int | None, Option(metavar="N", min=1, help="Replace a process after so many tasks.")
    ] = None,
    max_memory_per_slot: Annotated[
        str | None,
        Option(metavar="SIZE", help="Replace a process that a task leaves larger; 500M, say."),
    ] = None,
    resources: Annotated[
        list[str] | None,
        Option(metavar="NAME=N,...", help="What it has for tasks; memory=64G,gpu=2, say."),
    ] = None,
    reload: Annotated[bool, Option("--reload", help="Take up edited code between runs.")] = False,
    task_logs: Annotated[
        bool, Option("--task-logs", help="Copy the tasks' output to the worker's log.")
    ] = False,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error", "critical"],
        Option(case_sensitive=False, help="For the worker's log, and for the tasks' `logging`."),
    ] = "info",
    log_format: LogFormat = None,
    broker: Broker = None,
) -> None:
    """Run tasks for a fleet. SIGTERM lets the running ones finish first."""
    store = options.run_service().fleet("a worker")
    from dagexec.backends.fleet.worker.options import WorkerOptions
    from dagexec.backends.fleet.worker.worker import Worker
    from dagexec.backends.machine import usable_cores

    level = logging.getLevelNamesMapping()[log_level.upper()]
    log_as_a_service(log_format, level)
    declared = _resources(resources)
    chosen = WorkerOptions(
        slots=slots or declared.get(SLOTS) or usable_cores(),
        resources=declared,
        queues=_split(queues or ["default"]),
        imports=_split(imports),
        allow_shell=allow_shell,
        label=label,
        run_as_submitter=run_as_submitter,
        allow_root=allow_root,
        allow_env=_split(allow_env),
        secrets=_split(secrets),
        max_tasks_per_slot=max_tasks_per_slot,
        max_memory_per_slot=_bytes("--max-memory-per-slot", max_memory_per_slot),
        reload=reload,
        task_logs=task_logs,
        log_level=level,
    )
    Worker(store, chosen).serve()


def coordinator(log_format: LogFormat = None, broker: Broker = None) -> None:
    """Drive submitted runs, and adopt orphaned ones. Run several for failover."""
    store = options.run_service().fleet("a coordinator")
    from dagexec.backends.fleet.backend import FleetBackend

    log_as_a_service(log_format)
    sys.setswitchinterval(0.001)  # So that a large run's step, on its thread, delays others little.
    FleetBackend(store).serve()


def workers(broker: Broker = None, as_json: Json = False) -> None:
    """List a fleet's workers and coordinators."""
    report = options.service().workers()
    if as_json:
        print_json({part: report[part] for part in ("workers", "coordinators", "queues")})
        return
    rows = [
        (
            it["name"],
            _state_of(it),
            f"{it['busy']}/{it['slots']}",
            ",".join(it["queues"]),
            it["label"] or None,
            _free_resources(it),
            ",".join([*it["imports"], *["(shell)"] * it["allow_shell"]]),
        )
        for it in report["workers"]
    ]
    print_table(("WORKER", "STATE", "BUSY", "QUEUES", "LABEL", "FREE", "RUNS"), rows)
    kinds = Counter(it["service"] for it in report["coordinators"])
    say(f"coordinators: {kinds[True]} as a service, {kinds[False]} in the foreground")
    for note in report["notes"]:
        say(note)


def locks(broker: Broker = None, as_json: Json = False) -> None:
    """List who holds locks and pools, and who waits for them."""
    requests = options.service().locks()
    if as_json:
        print_json({"tickets": requests})
    elif not requests:
        show("no locks are held or waited for")
    else:
        rows = [
            (
                it["run"],
                it["task"] or "(whole run)",
                ", ".join(
                    [
                        *it["locks"],
                        *(f"{name} (shared)" for name in it["shared_locks"]),
                        *(f"{weight} of pool {name}" for name, weight in it["uses"].items()),
                    ]
                ),
                it["why"] or "holds",
            )
            for it in requests
        ]
        print_table(("RUN", "TASK", "ASKS FOR", "STATE"), rows)


def _state_of(worker: dict[str, Any]) -> str:
    if worker["drained_by"]:
        return f"draining (by {worker['drained_by']})"
    return "draining" if worker["draining"] else "up"


def _free_resources(worker: dict[str, Any]) -> str:
    return ",".join(
        f"{name}={format_amount(name, it['free'])}/{format_amount(name, it['total'])}"
        for name, it in worker["resources"].items()
    )


def _resources(lists: list[str] | None) -> dict[str, int]:
    try:
        return parse_amounts(",".join(lists)) if lists else settings.resources()
    except ValueError as error:
        raise UsageError(f"--resources: {error}") from None


def _split(lists: list[str] | None) -> tuple[str, ...]:
    """Return the distinct names in an option that is repeated, or lists them with commas."""
    return tuple(dict.fromkeys(name.strip() for names in lists or () for name in names.split(",")))


def _bytes(option: str, size: str | None) -> int | None:
    try:
        return None if size is None else parse_size(size)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None
