"""What every request passes before anything reads its body.

A token travels only in the `Authorization` header. Browsers never add that by themselves, as they
would a cookie, so no other page can borrow a user's rights.
"""

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dagexec.errors import NotAllowed
from dagexec.runtime import trace_context
from dagexec.server import rights
from dagexec.server.replies import Json, from_error, refusal
from dagexec.server.tokens import Tokens
from dagexec.service.remote import wire

BODY_BYTES = 16 * 2**20

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class HostCheck(TrustedHostMiddleware):
    """Refuses other servers' names, except for `/healthz`, which probes ask for by address."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handle = self.app if scope.get("path") == "/healthz" else super().__call__
        await handle(scope, receive, send)


class Authentication:
    """Admits a request only with a token that may read it. The page and `/healthz` need none."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        is_public = scope["path"] in ("/", "/healthz") or scope["path"].startswith("/static/")
        caching = {"Cache-Control": "no-cache" if is_public else "no-store"}

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | caching)
            await send(message)

        trace_context.requested.set(Headers(scope=scope).get("traceparent", ""))
        refused = None if is_public else self._admit(scope)
        await (refused or self._app)(scope, receive, send_guarded)

    def _admit(self, scope: Scope) -> Json | None:
        headers = Headers(scope=scope)
        if _is_from_another_site(headers):
            return refusal(403, "requests from other web pages are refused")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        scope["user"] = self._tokens.user(token.strip()) if scheme.lower() == "bearer" else None
        if scope["user"] is None:
            message = "send a token that this server knows, as 'Authorization: Bearer TOKEN'"
            return refusal(401, message, headers={"WWW-Authenticate": "Bearer"})
        try:
            rights.require(scope["user"], "metrics" if scope["path"] == "/metrics" else "read")
        except NotAllowed as error:
            return from_error(error)
        return None


class EncodedRuns:
    """Routes a run's path while it is still encoded, since a key may hold slashes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("raw_path", b"").startswith(b"/api/runs/"):
            scope["path"] = scope["raw_path"].decode("latin-1")
        await self._app(scope, receive, send)


class BodyLimit:
    """Bounds a body. Only a user who may submit can send a workflow with its shipped code."""

    def __init__(self, app: ASGIApp) -> None:
        self._usual = RequestBodyLimitMiddleware(app, BODY_BYTES)
        self._large = RequestBodyLimitMiddleware(app, wire.OPERATION_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        may_submit = "user" in scope and "submit" in scope["user"].rights
        is_large = may_submit and scope["path"].startswith(wire.OPERATIONS)
        await (self._large if is_large else self._usual)(scope, receive, send)


def _is_from_another_site(headers: Headers) -> bool:
    """Judge by the browser's own verdict if it gives one, since a proxy may rewrite `Host`."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
