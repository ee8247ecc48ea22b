"""The options that select runs, the list that shows them, and acting on all of them."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from dagexec.cli import options
from dagexec.cli.output import local_time, print_json, print_table, say
from dagexec.errors import UsageError
from dagexec.model.durations import format_duration
from dagexec.model.wording import plural, truncated
from dagexec.records.selection import SelectedStatus

if TYPE_CHECKING:
    from dagexec.records.codec import RunInfo
    from dagexec.records.selection import Selection
    from dagexec.service.protocol import Service
    from dagexec.service.selecting import Verb

OptionalRun = Annotated[
    str | None,
    Argument(metavar="RUN", callback=options.run_id, help="An id or its start, a key, or 'last'."),
]
Name = Annotated[str | None, Option("--name", help="Select this workflow's runs.")]
Status = Annotated[
    SelectedStatus | None,
    Option("--status", metavar="STATUS", help="Select by status, such as failed or unfinished."),
]
User = Annotated[str | None, Option("--user", help="Select the runs that this user started.")]
Params = Annotated[
    list[str] | None, Option("-p", "--param", metavar="NAME=VALUE", help="Select by a param.")
]
Since = Annotated[
    str | None,
    Option("--since", metavar="TIME", help="Select runs started since, say, 2h or 2025-01-31."),
]
Until = Annotated[
    str | None, Option("--until", metavar="TIME", help="Select runs started before then.")
]
DryRun = Annotated[bool, Option("--dry-run", help="List the runs, and change nothing.")]
Yes = Annotated[bool, Option("-y", "--yes", help="On a terminal, do not ask first.")]

_PARAMS_WIDTH = 80
_VALUE_WIDTH = 40
_LISTED_BEFORE_ACTING = 50
_DONE = {"cancel": "cancelling", "retry": "began a retry of", "delete": "deleted"}


def selection(run: str | None, params: list[str] | None, **given: Any) -> "Selection":
    """Return what the options select. They cannot be combined with a single run."""
    from dagexec.service.selecting import selection_of

    values: dict[str, str] = {}
    for pair in params or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"-p takes NAME=VALUE, not {pair!r:.80}")
        if values.setdefault(name, value) != value:
            raise UsageError(f"-p {name} is given twice, and no run has both values")
    if run is not None and (values or any(it is not None for it in given.values())):
        raise UsageError("give either RUN or options that select runs, not both")
    return selection_of(params=values, **given)


def runs_to(
    verb: "Verb", service: "Service", run: str | None, chosen: "Selection", *, force: bool = False
) -> list["RunInfo"]:
    """Return the run that is named, or else those of a selection that an action is for."""
    from dagexec.service import selecting

    if run is None:
        return selecting.runs_to(verb, service, chosen, force=force)
    info = service.get(run).info()
    return [info] if selecting.applies(verb, info, force=force) else []


def print_runs(runs: list["RunInfo"]) -> None:
    """Print a line for each run. The params that tell them apart come first."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        for name, text in run.params.items():
            values[run.name, name].add(text)

    def row(run: "RunInfo") -> dict[str, object]:
        params = sorted(run.params.items(), key=lambda it: -len(values[run.name, it[0]]))
        took = run.seconds(time.time())
        return {
            "RUN": run.id,
            "NAME": run.name,
            "STATUS": run.status + " (expired)" * run.is_expired,
            "ENDED": f"{run.done}/{run.total}",
            "USER": run.user,
            "STARTED": local_time(run.created),
            "TIME": None if run.needs_retry else format_duration(took),
            "KEY": run.key,
            "PARAMS": truncated(params_text(dict(params), _VALUE_WIDTH), _PARAMS_WIDTH) or None,
        }

    rows = list(map(row, runs))
    header = [column for column in rows[0] if any(it[column] is not None for it in rows)]
    print_table(header, [[it[column] for column in header] for it in rows])


def params_text(params: Mapping[str, str], width: int = sys.maxsize) -> str:
    """Write params on one line, as `-p` takes them."""
    texts = {name: it if it.isprintable() else repr(it)[1:-1] for name, it in params.items()}
    return " ".join(f"{name}={quote(truncated(text, width))}" for name, text in texts.items())


def describe_run(info: "RunInfo") -> list[str]:
    """Return lines with a run's key and params, and who did what to it."""
    lines = [f"key: {info.key}"] if info.key else []
    if info.params:
        lines.append(f"params: {params_text(info.params)}")
    if info.version is not None:
        by = f", in backfill {info.backfill}" if info.backfill else ""
        lines.append(f"registered version {info.version}{by}")
    if info.scheduled_for is not None:
        when = datetime.fromtimestamp(info.scheduled_for).astimezone()
        lines.append(f"scheduled for {when.isoformat(' ', 'seconds')}")
    for it in info.actions:
        what = f"{it.task} {it.action}" if it.task else it.action
        note = f": {' '.join(it.note.split())}" if it.note else ""
        lines.append(f"{what} by {it.user} at {local_time(it.time)}{note}")
    return lines


def act_on_all(
    verb: "Verb",
    runs: list["RunInfo"],
    act: Callable[[list[str]], Iterable[tuple[str, str]]],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> dict[str, str]:
    """Show some runs, ask if there is anybody to ask, and act on each. Returns the errors."""
    count = plural(len(runs), "run")
    if runs and not as_json:
        print_runs(runs if dry_run else runs[:_LISTED_BEFORE_ACTING])
        if not dry_run and len(runs) > _LISTED_BEFORE_ACTING:
            say(f"and {len(runs) - _LISTED_BEFORE_ACTING:,} more, which --dry-run lists")
    if not runs or dry_run:
        say(f"would {verb} {count}" if runs else f"there is no such run to {verb}")
        return {}
    if not yes and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        print(f"{verb} {count}? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UsageError("nothing was changed")
    errors = tell_errors(act([it.id for it in runs]))
    say(f"{_DONE[verb]} {f'{len(runs) - len(errors):,} of ' if errors else ''}{count}")
    return errors


def tell_errors(failures: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Print each run's error as it comes, and return them all."""
    errors = {}
    for run, error in failures:
        errors[run] = error
        say(f"error: {run}: {error}")
    return errors


def finish(runs: list["RunInfo"], errors: dict[str, str], dry_run: bool, as_json: bool) -> None:
    """End a command that acted on several runs, with status 1 if it failed for any."""
    from dagexec.service.report import listing_report

    if as_json:
        print_json({"runs": list(map(listing_report, runs)), "errors": errors, "dry_run": dry_run})
    if errors:
        raise Exit(1)
