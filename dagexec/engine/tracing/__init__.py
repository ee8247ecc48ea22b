"""OpenTelemetry: a trace for each run, made by whichever process coordinates it.

The modules of this package need the `otel` extra, and are imported only once it is turned on.
"""

import logging
import os
from functools import cache
from typing import TYPE_CHECKING

from dagexec.extras import install_command

if TYPE_CHECKING:
    from dagexec.engine.tracing.exporting import Spans

log = logging.getLogger("dagexec.tracing")

_SWITCHES = (
    "OTEL_TRACES_EXPORTER",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
)


def configured() -> "Spans | None":
    """Return where spans go, or None unless the standard variables ask for them."""
    switches = tuple(map(os.environ.get, _SWITCHES))
    if not any(switches) or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    return _start(os.getpid(), *switches)


@cache
def _start(pid: int, exporters: str | None, *endpoints: str | None) -> "Spans | None":
    names = [name.strip() for name in (exporters or "otlp").lower().split(",")]
    if "none" in names:
        return None
    try:
        from dagexec.engine.tracing.exporting import Spans

        return Spans(names)
    except ImportError:
        problem = f"that needs: {install_command('otel')}"
    except Exception as error:
        problem = f"OpenTelemetry cannot start: {error}"
    log.warning("OTEL_* variables ask for traces, but %s", problem)
    return None
