"""The web application, put together."""

import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from dagexec.backends.fleet.redis.replies import KeptReplies
from dagexec.errors import DagexecError
from dagexec.server.doctor import Checkup
from dagexec.server.history import History
from dagexec.server.idempotency import Repeats
from dagexec.server.middleware import Authentication, BodyLimit, EncodedRuns, HostCheck
from dagexec.server.replies import Json, explain
from dagexec.server.routes import (
    actions,
    bulk,
    client,
    incidents,
    output,
    overview,
    runs,
    shapes,
    workflows,
)
from dagexec.server.tokens import Tokens
from dagexec.server.views import Views
from dagexec.service.runs import RunService

_STATIC = Path(__file__).with_name("static")


def create_app(service: RunService, tokens: Tokens, hosts: Sequence[str]) -> FastAPI:
    """Build the application, which answers only requests that are sent to the named hosts."""
    views = Views(service.store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=tokens.watch, args=[stop], daemon=True).start()
        yield
        stop.set()

    middleware = [
        Middleware(HostCheck, allowed_hosts=hosts, www_redirect=False),
        Middleware(Authentication, tokens=tokens),
        Middleware(BodyLimit),
        Middleware(EncodedRuns),
    ]
    if service.store.is_fleet is True:  # Elsewhere it can only cancel and delete.
        middleware.append(Middleware(Repeats, kept=KeptReplies(service.store.link)))
    app = FastAPI(
        title="dagexec",
        version=version("dagexec"),
        docs_url=None,  # Both pages load their scripts from the internet.
        redoc_url=None,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        middleware=middleware,
    )
    app.state.service, app.state.views = service, views
    app.state.history, app.state.checkup = History(views), Checkup(service.doctor)
    for kind in (DagexecError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, explain)
    for routes in (runs, output, actions, bulk, overview, incidents, workflows, client):
        app.include_router(
            routes.router,
            dependencies=[Depends(HTTPBearer())],  # Only for the OpenAPI document.
            responses={"4XX": {"model": shapes.Error}, "5XX": {"model": shapes.Error}},
        )
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/healthz", tags=["fleet"])
    async def health() -> Json:
        """Say that the server answers. It needs no token, and does not ask the store."""
        return Json({"ok": True})

    @app.get("/", include_in_schema=False)
    async def dashboard() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    return app
