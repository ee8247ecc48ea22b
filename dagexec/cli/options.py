"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from dagexec.errors import UsageError

if TYPE_CHECKING:
    from dagexec.service.protocol import Service
    from dagexec.service.runs import RunService

MOST = 1_000_000
"""The highest count that an option takes."""


def _choose_broker(url: str | None) -> None:
    """Set the variable, so that `--broker` means the same before and after the command."""
    if url is not None:
        if not url.strip():
            raise UsageError("--broker is empty; leave it out to run on this machine")
        os.environ["DAGEXEC_BROKER"] = url
        os.environ.pop("DAGEXEC_SERVER", None)


def run_id(text: str | None) -> str | None:
    """Escape bytes that are not UTF-8, which no store could be asked for."""
    return text and text.encode(errors="backslashreplace").decode()


Broker = Annotated[
    str | None,
    Option(
        "--broker",
        metavar="URL",
        callback=_choose_broker,
        help="The fleet's Redis. Default: DAGEXEC_SERVER, DAGEXEC_BROKER, or else this machine.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
File = Annotated[
    str, Argument(metavar="FILE", help="A YAML or JSON file, path.py:name or package.module:name.")
]
RunId = Annotated[
    str, Argument(metavar="RUN", callback=run_id, help="An id or its start, a key, or 'last'.")
]
TaskId = Annotated[str | None, Argument(metavar="TASK", help="Only this task and its members.")]
Params = Annotated[
    list[str] | None, Option("-p", "--param", metavar="NAME=VALUE", help="Set a param.")
]
Only = Annotated[
    list[str] | None,
    Option("--only", metavar="TASK", help="Only this task, with its ancestors and cleanups."),
]
Jobs = Annotated[
    int | None, Option("-j", "--concurrency", metavar="N", min=1, max=MOST, help="Tasks at once.")
]
ModeChoice = Annotated[Literal["waves", "eager"] | None, Option("--mode", help="When tasks start.")]
OnFailure = Annotated[
    Literal["continue", "fail_fast"] | None, Option("--on-failure", help="What a failure stops.")
]
Timeout = Annotated[
    str | None, Option("--timeout", metavar="DURATION", help="A limit for the whole run.")
]
Priority = Annotated[
    int | None, Option("--priority", metavar="N", help="A free slot goes to the highest run.")
]
NoCache = Annotated[bool, Option("--no-cache", help="Run cached tasks anyway.")]
Ship = Annotated[
    bool | None, Option("--ship/--no-ship", help="Send the workflow's folder to the workers.")
]
Folder = Annotated[
    Path | None,
    Option(
        "--folder",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="Where the workflow's code is. Default: where the run was started from.",
    ),
]
LogFormat = Annotated[
    Literal["text", "json"] | None,
    Option("--log-format", help="Default: text on a terminal, otherwise JSON."),
]


def service() -> "Service":
    """Open the runs of the chosen server or fleet, or of this machine."""
    from dagexec.service.connection import connect

    return connect()


def run_service() -> "RunService":
    """Open the store itself, for a command that cannot work through a server."""
    from dagexec import settings
    from dagexec.service.runs import RunService

    if "DAGEXEC_SERVER" in os.environ and settings.broker() is None:
        raise UsageError(
            "this command cannot work through DAGEXEC_SERVER; give --broker URL, or unset that"
        )
    return RunService.open()
