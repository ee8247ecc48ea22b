"""Commands that set a fleet up, or check one: `dev` and `doctor`."""

import os
import shlex
from typing import Annotated

from typer import Exit, Option

from dagexec.cli import options
from dagexec.cli.options import Broker, Json
from dagexec.cli.output import print_json, say, tame


def dev(
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="PACKAGE", help="Run the functions defined in this."),
    ] = None,
    slots: Annotated[
        int | None,
        Option("-c", "--concurrency", metavar="N", min=1, help="Slots. Default: one per CPU."),
    ] = None,
    allow_shell: Annotated[bool, Option("--allow-shell/--no-shell", help="Run commands.")] = True,
    allow_env: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="With --no-shell, tasks may set only these; globs work."),
    ] = None,
    reload: Annotated[bool, Option(help="Take up edited code between runs.")] = True,
    port: Annotated[
        int, Option(metavar="P", min=0, max=65535, help="The dashboard's port; 0 for any free one.")
    ] = 8765,
    dashboard: Annotated[bool, Option(help="Serve the dashboard.")] = True,
) -> None:
    """Run a private Redis, a coordinator, a worker and the dashboard, until Ctrl-C."""
    from dagexec.backends.machine import usable_cores
    from dagexec.testing.dev import DevFleet
    from dagexec.testing.workers import WorkerOptions

    arguments = [*["--reload"] * reload, *(f"--allow-env={name}" for name in allow_env or ())]
    workers = WorkerOptions(
        imports or (), slots or usable_cores(), allow_shell, arguments=arguments
    )
    with DevFleet() as fleet:
        fleet.start(workers, port if dashboard else None)
        say("The fleet is up, until Ctrl-C. To use it from another terminal:")
        if "DAGEXEC_SERVER" in os.environ:
            print("unset DAGEXEC_SERVER")
        print(f"export DAGEXEC_BROKER={shlex.quote(fleet.broker)}")
        print(f"export DAGEXEC_STORAGE={shlex.quote(str(fleet.storage))}", flush=True)
        if fleet.dashboard:
            say(f"Dashboard: {fleet.dashboard}")
        say(f"Logs: {fleet.logs}")
        fleet.wait()


def doctor(broker: Broker = None, as_json: Json = False) -> None:
    """Check Redis and the fleet, and say how to fix what is wrong."""
    findings = options.service().doctor()
    is_well = all(it.status != "problem" for it in findings)
    if as_json:
        print_json({"ok": is_well, "checks": [it._asdict() for it in findings]})
    else:
        for it in findings:
            print(tame(f"{it.status:8} {it.check:13} {it.detail}"))
            if it.fix:
                print(tame(f"{'':22} fix: {it.fix}"))
    raise Exit(0 if is_well else 3 if findings[0].status == "problem" else 1)
