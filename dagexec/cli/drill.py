"""`dagexec drill`: rehearsing faults on a scratch fleet."""

import signal
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from dagexec.cli import options
from dagexec.cli.options import Broker, Json
from dagexec.cli.output import print_json, say
from dagexec.errors import UsageError
from dagexec.model.wording import plural


def drill(
    only: Annotated[
        list[str] | None,
        Option("--only", metavar="FAULT", help="Only this fault, such as worker or coordinator."),
    ] = None,
    at_once: Annotated[
        int, Option("-j", "--concurrency", metavar="N", min=1, help="Faults at once.")
    ] = 3,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Rehearse faults, and time the recovery. Exits with 1 if a guarantee broke.

    It starts its own workers and coordinators in scratch namespaces, and harms only those.
    """
    from tempfile import TemporaryDirectory

    from dagexec import settings
    from dagexec.backends.fleet.redis.requirements import check_server
    from dagexec.testing.drill.report import as_document, describe
    from dagexec.testing.drill.scenarios import SCENARIOS, run_scenarios

    link = options.run_service().fleet("a drill").link
    names = list(dict.fromkeys(only or SCENARIOS))
    if unknown := [name for name in names if name not in SCENARIOS]:
        raise UsageError(f"there is no fault {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    lease, findings = settings.lease(), []
    check_server(link)
    say(f"rehearsing {plural(len(names), 'fault')} on {link.address}, with a {lease:g} s lease")
    for number in (signal.SIGTERM, signal.SIGHUP):  # So that these clear up as Ctrl-C does.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with TemporaryDirectory(prefix="dagexec-drill-") as folder:
        found = run_scenarios(names, Path(folder), lease, at_once=at_once, broker=link.address.url)
        with closing(found):
            for finding in found:
                findings.append(finding)
                (say if as_json else print)(describe(finding))
    broken = sum(bool(finding.broken) for finding in findings)
    if as_json:
        faults = dict(zip(names, map(as_document, findings), strict=True))
        print_json({"ok": not broken, "lease": lease, "faults": faults})
    else:
        print(f"{plural(broken, 'fault')} broke a guarantee" if broken else "every guarantee held")
    raise Exit(int(broken > 0))
