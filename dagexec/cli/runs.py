"""Commands that start and follow runs: `run`, `submit` and `wait`."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from dagexec.cli import options
from dagexec.cli.options import (
    Broker,
    File,
    Jobs,
    Json,
    ModeChoice,
    NoCache,
    OnFailure,
    Only,
    Params,
    RunId,
    Ship,
    Timeout,
)
from dagexec.cli.output import print_json, results, say, show, write
from dagexec.model.wording import plural, some

if TYPE_CHECKING:
    from dagexec.engine.controls import Controls
    from dagexec.engine.observer import Hooks
    from dagexec.service.protocol import Service
    from dagexec.service.results import RunResult
    from dagexec.service.run_handle import Run


_EXIT_STATUS = {"succeeded": 0, "cancelled": 130}

Supersede = Annotated[
    bool,
    Option("--supersede", help="Cancel its earlier runs that still wait for the same run locks."),
]


def run(
    file: File,
    mode: ModeChoice = None,
    jobs: Jobs = None,
    params: Params = None,
    on_failure: OnFailure = None,
    timeout: Timeout = None,
    priority: options.Priority = None,
    only: Only = None,
    ship: Ship = None,
    no_cache: NoCache = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Run a workflow, with this process as its coordinator. Ctrl-C cancels it."""
    from dagexec.cli.loading import read_graph
    from dagexec.service.preparation import Choices

    choices = Choices.typed(
        params,
        only,
        no_cache,
        ship,
        mode=mode,
        concurrency=jobs,
        on_failure=on_failure,
        priority=priority,
        timeout=timeout,
    )
    service = options.service()
    prepare = partial(service.prepare, choices=choices)
    graph, _ = read_graph(file, prepare, runs_here=not service.store.is_fleet)
    coordinate(service, partial(service.run_to_end, graph), as_json)


def submit(
    file: File,
    mode: ModeChoice = None,
    jobs: Jobs = None,
    params: Params = None,
    on_failure: OnFailure = None,
    timeout: Timeout = None,
    priority: options.Priority = None,
    only: Only = None,
    ship: Ship = None,
    no_cache: NoCache = False,
    key: Annotated[
        str | None, Option(help="Submitting the same key again gives the same run.")
    ] = None,
    supersede: Supersede = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Hand a workflow to the coordinator service. Prints the run's id."""
    from dagexec.cli.loading import read_graph
    from dagexec.service.preparation import Choices

    choices = Choices.typed(
        params,
        only,
        no_cache,
        ship,
        mode=mode,
        concurrency=jobs,
        on_failure=on_failure,
        priority=priority,
        timeout=timeout,
    )
    service = options.service()
    graph, _ = read_graph(file, choices.for_fleet)
    submitted = service.submit(graph, key, supersede=supersede)
    tell_submitted(submitted, key)
    if graph.settings.schedule:
        say("note: this is one run; its schedule starts others only after `dagexec register`")
    print_id(submitted.id, as_json)


def wait(run: RunId, broker: Broker = None, as_json: Json = False) -> None:
    """Follow a run to its end, and exit as `run` would. Stopping this cancels nothing."""
    from dagexec.records.codec import describe_expired
    from dagexec.service.report import listing_report
    from dagexec.service.waiting import wait_for

    service = options.service()
    info = service.get(run).info()
    if not info.is_expired:
        _follow(service, partial(wait_for, service, info.id, None), as_json, began=-inf)
    elif as_json:
        print_json(listing_report(info))
    else:
        show(describe_expired(info))
    raise Exit(_EXIT_STATUS.get(info.status, 1))


def coordinate(
    service: "Service", action: Callable[["Hooks", "Controls"], "RunResult"], as_json: bool
) -> None:
    """See a run to its end, show its progress and summary, and exit with its status."""
    with stoppable() as controls:
        _follow(service, lambda hooks: action(hooks, controls), as_json, time.monotonic())


@contextmanager
def stoppable() -> Iterator["Controls"]:
    """Turn the signals that end a command into a cancel of its run."""
    from dagexec.engine.controls import Controls

    controls = Controls()
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        stops.append(signal.SIGHUP)
    with controls.handling(*stops):
        yield controls


def _follow(
    service: "Service", action: Callable[["Hooks"], "RunResult"], as_json: bool, began: float
) -> None:
    from dagexec.cli.display import showing_progress
    from dagexec.cli.summary import print_summary

    stream = sys.stderr if as_json else results()
    with showing_progress(stream, service, is_own=began > -inf) as hooks:
        result = action(hooks)
    print_summary(result, stream, time.monotonic() - began, service.store)
    if as_json:
        with suppress(BrokenPipeError):
            write(f"{result.to_json()}\n".encode())
    raise Exit(_EXIT_STATUS.get(result.status, 1))


def tell_submitted(run: "Run", key: str | None) -> None:
    """Say if a key named a run already, and which runs were superseded."""
    if not run.is_new:
        say(f"the key {key!r} is known already; this is its run, which is {run.status()}")
    if run.superseded:
        say(f"superseded {plural(len(run.superseded), 'run')}: {some(run.superseded)}")


def print_id(run: str, as_json: bool) -> None:
    if as_json:
        print_json({"run": run})
    else:
        show(run)
