"""Commands that start and steer runs: `run`, `submit`, `wait`, `retry` and `cancel`."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from dagexec.cli import options
from dagexec.cli.options import (
    Broker,
    File,
    Jobs,
    Json,
    ModeChoice,
    OnFailure,
    Only,
    Params,
    RunId,
    Timeout,
)
from dagexec.cli.output import print_json, reserve_stdout, results, say, show, write

if TYPE_CHECKING:
    from dagexec.api.client import Client
    from dagexec.api.results import RunResult
    from dagexec.api.run import Run
    from dagexec.coordinator.controls import Controls
    from dagexec.coordinator.observer import Hooks

app = Typer()

_EXIT_STATUS = {"succeeded": 0, "cancelled": 130}


@app.command()
def run(
    file: File,
    mode: ModeChoice = None,
    jobs: Jobs = None,
    params: Params = None,
    on_failure: OnFailure = None,
    timeout: Timeout = None,
    only: Only = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Run a workflow, with this process as its coordinator. Ctrl-C cancels it."""
    from dagexec.api.workflow import Workflow

    choices = options.choices(
        params, only, mode=mode, concurrency=jobs, on_failure=on_failure, timeout=timeout
    )
    reserve_stdout()
    client = options.client()
    graph = client._prepare(Workflow.load(file), choices)
    _coordinate(client, lambda hooks, stop: client._coordinate(graph, hooks, stop), as_json)


@app.command()
def submit(
    file: File,
    mode: ModeChoice = None,
    jobs: Jobs = None,
    params: Params = None,
    on_failure: OnFailure = None,
    timeout: Timeout = None,
    only: Only = None,
    key: Annotated[
        str | None, Option(help="Submitting the same key again gives the same run.")
    ] = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Hand a workflow to the coordinator service. Prints the run's id."""
    from dagexec.api.workflow import Workflow

    choices = options.choices(
        params, only, mode=mode, concurrency=jobs, on_failure=on_failure, timeout=timeout
    )
    reserve_stdout()
    client = options.client()
    submitted = client._submit(choices.for_fleet(Workflow.load(file)._draft), key)
    if not submitted.is_new:
        say(f"the key {key!r} is known already; this is its run, which is {submitted.status()}")
    _print_id(submitted.id, as_json)


@app.command()
def wait(run: RunId, broker: Broker = None, as_json: Json = False) -> None:
    """Follow a run to its end, and exit as `run` would. Stopping this cancels nothing."""
    client = options.client()
    handle = client.get(run)
    _follow(client, lambda hooks: handle._wait(None, hooks), as_json, began=-inf)


@app.command()
def retry(
    run: RunId,
    start_from: Annotated[
        list[str] | None,
        Option("--from", metavar="TASK", help="Redo this task too, and all after it."),
    ] = None,
    keep: Annotated[
        bool, Option("--keep", help="Trust earlier successes although a cleanup has run.")
    ] = False,
    detach: Annotated[
        bool, Option("--detach", help="Leave it to the coordinator service.")
    ] = False,
    jobs: Jobs = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Run again what did not succeed. Also resumes a run whose coordinator died."""
    from dagexec.api import retrying

    reserve_stdout()
    client = options.client()
    handle, request = client.get(run), retrying.Request(start_from or (), keep, jobs)
    run = handle.id
    if not start_from and (result := _flawless_result(handle)) is not None:
        say(f"run {run} has succeeded already, so nothing ran")
        say(f"redo a task and all after it with: dagexec retry {run} --from TASK")
        if detach:
            _print_id(run, as_json)
        elif as_json:
            write(f"{result.to_json()}\n".encode())
    elif detach:
        retrying.hand_over(client._fleet("--detach"), run, request)
        client._warn_if_unattended()
        _print_id(run, as_json)
    else:
        store = client._store
        _coordinate(client, lambda *told: retrying.carry_out(store, run, request, *told), as_json)


@app.command()
def cancel(
    run: RunId,
    force: Annotated[bool, Option("--force", help="Stop its cleanups too.")] = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Ask a run to stop. Its cleanups still run."""
    from dagexec.api.retrying import finish_cancelling
    from dagexec.cli.progress import showing_progress

    client = options.client()
    handle = client.get(run)
    before = handle.info()
    handle.cancel(force=force)
    if before.finished is not None:
        say(f"run {handle.id} had ended already: {before.status}")
    elif before.is_live or client._store.has_service():
        say(f"cancelling run {handle.id}")
    else:
        say(f"run {handle.id} has no coordinator, so this command sees it to its end")
        with _stoppable() as controls, showing_progress(sys.stderr, client._store) as hooks:
            finish_cancelling(client._store, handle.id, force, hooks, controls)
    if as_json:
        print_json({"run": handle.id, "status": handle.status()})


def _flawless_result(run: "Run") -> "RunResult | None":
    """A run can succeed with failures that were allowed, and a retry runs those again."""
    if run.status() != "succeeded":
        return None
    result = run.result()
    return result if result.ok and not result.counts["failed"] else None


def _coordinate(
    client: "Client", action: Callable[["Hooks", "Controls"], "RunResult"], as_json: bool
) -> None:
    with _stoppable() as controls:
        _follow(client, lambda hooks: action(hooks, controls), as_json, time.monotonic())


@contextmanager
def _stoppable() -> Iterator["Controls"]:
    from dagexec.coordinator.controls import Controls

    controls = Controls()
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        stops.append(signal.SIGHUP)
    with controls.handling(*stops):
        yield controls


def _follow(
    client: "Client", action: Callable[["Hooks"], "RunResult"], as_json: bool, began: float
) -> None:
    from dagexec.cli.progress import showing_progress
    from dagexec.cli.summary import print_summary

    stream = sys.stderr if as_json else results()
    with showing_progress(stream, client._store) as hooks:
        result = action(hooks)
    print_summary(result, stream, at_most=time.monotonic() - began)
    if as_json:
        with suppress(BrokenPipeError):
            write(f"{result.to_json()}\n".encode())
    raise Exit(_EXIT_STATUS.get(result.status, 1))


def _print_id(run: str, as_json: bool) -> None:
    if as_json:
        print_json({"run": run})
    else:
        show(run)
