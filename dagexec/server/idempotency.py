"""Answering a repeated request with its first reply, so that nothing is done twice.

A client marks a request with an `Idempotency-Key` header. Replies are kept in the fleet's Redis,
so the repeat may reach another server.
"""

import asyncio
import time
from contextlib import suppress
from hashlib import sha256

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dagexec.backends.fleet.redis.replies import PENDING, KeptReplies
from dagexec.errors import StoreUnavailable
from dagexec.server.replies import from_error, refusal

_WAIT_SECONDS = 10
_POLL_SECONDS = 0.05


class _Reply(msgspec.Struct, array_like=True):
    status: int = 500
    headers: list[tuple[bytes, bytes]] = []
    body: bytes = b""

    async def collect(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, self.headers = message["status"], list(message["headers"])
        self.body += message.get("body", b"")

    def response(self) -> Response:
        response = Response(self.body, self.status)
        response.raw_headers = self.headers
        return response


class Repeats:
    """Carries out a marked request once for each user, address and key."""

    def __init__(self, app: ASGIApp, kept: KeptReplies) -> None:
        self._app, self._kept = app, kept

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_action = "user" in scope and scope["method"] not in ("GET", "HEAD")
        if not is_action or not (key := Headers(scope=scope).get("idempotency-key")):
            await self._app(scope, receive, send)
            return
        parts = scope["user"], scope["method"], scope["path"], scope["query_string"], key
        request = sha256(ascii(parts).encode()).hexdigest()[:32]
        try:
            response = await self._earlier(request) or await self._first(request, scope, receive)
        except StoreUnavailable as error:
            response = from_error(error)
        await response(scope, receive, send)

    async def _earlier(self, request: str) -> Response | None:
        """Return the first reply, once there is one; or None if this is the first request."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while (kept := await run_in_threadpool(self._kept.reserve, request)) == PENDING:
            if time.monotonic() > deadline:
                message = "the first request with this Idempotency-Key has not been answered yet"
                return refusal(409, message, headers={"Retry-After": "1"})
            await asyncio.sleep(_POLL_SECONDS)
        return None if kept is None else msgspec.msgpack.decode(kept, type=_Reply).response()

    async def _first(self, request: str, scope: Scope, receive: Receive) -> Response:
        reply = _Reply()
        try:
            await self._app(scope, receive, reply.collect)
        except ClientDisconnect:  # Its body never arrived.
            reply.status = 400
        with suppress(StoreUnavailable):  # The reply matters more. A repeat will get 409.
            if 400 <= reply.status < 500:  # Nothing was done, so it may be put right and resent.
                await run_in_threadpool(self._kept.forget, request)
            else:
                await run_in_threadpool(self._kept.keep, request, msgspec.msgpack.encode(reply))
        return reply.response()
