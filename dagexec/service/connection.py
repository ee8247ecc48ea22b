"""Choosing the `Service` that the command line and `Client` work through."""

import logging
import os

from dagexec.errors import UsageError
from dagexec.service.protocol import Service
from dagexec.service.runs import RunService

log = logging.getLogger("dagexec")


def connect(
    broker: str | None = None,
    namespace: str | None = None,
    user: str | None = None,
    storage: str | None = None,
    server: str | None = None,
    token: str | None = None,
) -> Service:
    """Open what is given; or else `DAGEXEC_SERVER`, `DAGEXEC_BROKER` or this machine's history."""
    if broker is None and server is None and (server := configured_server()):
        for variable in {"DAGEXEC_BROKER", "DAGEXEC_BROKER_FILE"} & os.environ.keys():
            log.warning("%s is not used, since DAGEXEC_SERVER is set", variable)
    if server is None:
        if token is not None:
            raise UsageError("a token is for a server; give server= or set DAGEXEC_SERVER")
        if broker and broker.startswith(("http://", "https://")):
            raise UsageError("an HTTP address is no broker; give server= or set DAGEXEC_SERVER")
        return RunService.open(broker, namespace, user, storage)
    given = {"broker": broker, "namespace": namespace, "user": user, "storage": storage}
    for name in (name for name, value in given.items() if value is not None):
        raise UsageError(f"{name} cannot be chosen when working through a server")
    from dagexec.service.remote.service import RemoteService

    token = os.environ.get("DAGEXEC_TOKEN", "") if token is None else token
    return RemoteService(server, token.strip())


def configured_server() -> str | None:
    """Return the URL in `DAGEXEC_SERVER`, if that is set."""
    url = os.environ.get("DAGEXEC_SERVER")
    if url is not None and not url.strip():
        raise UsageError("DAGEXEC_SERVER is set but empty; unset it to work without a server")
    return url
