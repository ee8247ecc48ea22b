"""The `server` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dagexec.cli.options import Broker, LogFormat
from dagexec.cli.output import log_as_a_service
from dagexec.errors import UsageError
from dagexec.extras import install_command

_EXTRA = ("fastapi", "prometheus_client", "starlette", "uvicorn")


def server(
    port: Annotated[
        int, Option(metavar="P", min=0, max=65535, help="The port; 0 takes a free one.")
    ] = 8765,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A host name that requests may be sent to."),
    ] = None,
    tokens_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="A token:user:role on each line. Default: DAGEXEC_TOKENS."),
    ] = None,
    log_format: LogFormat = None,
    broker: Broker = None,
) -> None:
    """Serve the dashboard, the HTTP API, /metrics and /healthz."""
    try:
        from dagexec.server.serving import serve
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        advice = install_command("server")
        raise UsageError(f"the server needs {error.name}; run: {advice}") from None
    from dagexec.service.runs import RunService

    log_as_a_service(log_format)
    serve(RunService.open(), host, port, allowed_hosts or [], tokens_file)
