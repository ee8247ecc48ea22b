"""Requests to one server: bounded in time, repeated safely, and never redirected."""

import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar, overload
from urllib.parse import unquote, urlsplit

import msgspec
import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from dagexec.errors import DagexecError, Fault, NotAllowed, StoreUnavailable, UsageError
from dagexec.model.names import plain_text
from dagexec.runtime import trace_context
from dagexec.service.remote import wire

log = logging.getLogger("dagexec")

T = TypeVar("T")

CONNECT_SECONDS = 10.0
READ_SECONDS = 20.0
"""The longest silence. An action that takes longer is asked about again, with the same key."""
PATIENCE_SECONDS = 2.0
"""For how long a request is repeated, if that is only for convenience."""
ACTION_PATIENCE_SECONDS = 30.0
"""The same for an action that may have arrived, whose outcome the user needs to know."""
UNDER_WAY_SECONDS = 180.0
"""The same while the server says that the action is under way."""

_GATEWAY_STATUSES = (429, 502, 503, 504)
_UPLOAD_BYTES = 2**16
_KEPT_CONNECTIONS = 32
_ADVICE = {
    400: "if it is a dagexec server, start it with --allow-host and this name",
    413: f"the request is too large: a server takes {wire.OPERATION_BYTES >> 20} MiB, and a"
    " proxy may take less",
}


class _Fault(msgspec.Struct):
    message: str
    path: tuple[str | int, ...] = ()
    file: str | None = None
    line: int | None = None


class _Refusal(msgspec.Struct):
    error: str
    faults: list[_Fault] = []


class Connection:
    """Any thread may use it, even after `close` or a fork."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = _checked(url)
        if not token:
            raise UsageError(f"set DAGEXEC_TOKEN to a token that the server at {self.url} knows")
        if not wire.is_token(token):
            raise UsageError("DAGEXEC_TOKEN must hold the token alone, without its user and role")
        self._token = token
        self._pools, self._pid = _pools_for(self.url), os.getpid()

    def close(self) -> None:
        self._pools.clear()

    @overload
    def read(self, operation: str, result: type[T], /, **arguments: object) -> T: ...
    @overload
    def read(self, operation: str, result: Any, /, **arguments: object) -> Any: ...
    def read(self, operation: str, result: Any, /, **arguments: object) -> Any:
        """Return the result of an operation that changes nothing."""
        return self._call(operation, result, arguments, key=None)

    @overload
    def act(self, operation: str, result: type[T], /, **arguments: object) -> T: ...
    @overload
    def act(self, operation: str, result: None, /, **arguments: object) -> None: ...
    def act(self, operation: str, result: Any, /, **arguments: object) -> Any:
        """Have the server carry out an operation once, however often it must be asked."""
        return self._call(operation, result, arguments, key=os.urandom(16).hex())

    def _call(self, operation: str, result: Any, arguments: object, key: str | None) -> Any:
        try:
            body = msgspec.msgpack.encode(arguments, enc_hook=_plain)
        except (TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"the request cannot be sent: {error}") from None
        reply = self._answer(operation, body, key)
        if reply.status != 200 or reply.headers.get("Content-Type") != wire.MEDIA_TYPE:
            raise self._error(reply)
        try:
            return msgspec.msgpack.decode(reply.data, type=result)
        except msgspec.DecodeError as error:
            raise DagexecError(
                f"cannot read the answer of {self.url}: {error}; use its version of dagexec"
            ) from None

    def _answer(self, operation: str, body: bytes, key: str | None) -> BaseHTTPResponse:
        """Send a request until there is an answer that asking again would not change."""
        began, pause, is_in_doubt, has_warned = time.monotonic(), 0.05, False, False
        while True:
            is_under_way = False
            try:
                reply = self._send(operation, body, key)
                is_own = wire.ERROR_HEADER in reply.headers
                is_under_way = is_own and reply.status == 409
                if not is_under_way and (is_own or reply.status not in _GATEWAY_STATUSES):
                    return reply
                cause = (
                    "it has not finished" if is_own else f"it answers with status {reply.status}"
                )
                is_in_doubt = bool(key)
            except exceptions.HTTPError as error:
                cause = _in_words(error).replace(self._token, "***")
                is_in_doubt |= bool(key) and _may_have_arrived(error)
            waited = time.monotonic() - began + pause
            patience = ACTION_PATIENCE_SECONDS if is_in_doubt else PATIENCE_SECONDS
            if waited > (UNDER_WAY_SECONDS if is_under_way else patience):
                doubt = f"; whether it carried out '{operation}' is unknown" * is_in_doubt
                raise StoreUnavailable(f"cannot use the server at {self.url}: {cause}{doubt}")
            if waited > PATIENCE_SECONDS and not has_warned:
                log.warning("asking the server at %s again: %s", self.url, cause)
                has_warned = True
            time.sleep(pause)
            pause = min(2 * pause, 2.0)

    def _send(self, operation: str, body: bytes, key: str | None) -> BaseHTTPResponse:
        if self._pid != os.getpid():
            self._pools, self._pid = _pools_for(self.url), os.getpid()
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": wire.MEDIA_TYPE,
            "Content-Length": str(len(body)),
        }
        if traceparent := trace_context.current():
            headers["traceparent"] = traceparent
        if key:
            headers["Idempotency-Key"] = key
        # In pieces, so that the timeout is for making no progress, and not for the whole upload.
        starts = range(0, len(body), _UPLOAD_BYTES)
        return self._pools.request(
            "POST",
            f"{self.url}{wire.OPERATIONS}{operation}",
            body=(body[start : start + _UPLOAD_BYTES] for start in starts),
            headers=headers,
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS),
            retries=False,
            redirect=False,
        )

    def _error(self, reply: BaseHTTPResponse) -> DagexecError:
        """Return what a reply stands for. Another's page is never shown: it may quote the token."""
        kind = reply.headers.get(wire.ERROR_HEADER)
        if kind and (reply.status, kind) != (404, "UsageError"):  # That is for a wrong path.
            if reply.status == 401:
                return NotAllowed(f"the server at {self.url} does not know the token")
            with suppress(msgspec.DecodeError):
                refusal = msgspec.json.decode(reply.data, type=_Refusal)
                faults = [Fault(*msgspec.structs.astuple(it)) for it in refusal.faults]
                return wire.error_from(kind, refusal.error, faults)
        if location := reply.get_redirect_location():
            place = location.partition("?")[0].partition(wire.OPERATIONS)[0]
            return UsageError(
                f"{self.url} redirects to {place.replace(self._token, '***')[:200]}, where the"
                " token was not sent; if that is the server, name it in DAGEXEC_SERVER"
            )
        if reply.status == 500:
            return DagexecError(f"the server at {self.url} failed; its log says why")
        advice = _ADVICE.get(reply.status, "check the address, with any path, in DAGEXEC_SERVER")
        return UsageError(f"{self.url} answers with status {reply.status}; {advice}")


def _checked(url: str) -> str:
    """Return a server's address. A wrong one is not quoted, since it may hold a token."""
    if not set("@?#").isdisjoint(url):
        raise UsageError("DAGEXEC_SERVER must have no @, ? or #; the token goes in DAGEXEC_TOKEN")
    with suppress(ValueError):
        parts = urllib3.util.parse_url(url.strip())
        if parts.scheme in ("http", "https") and parts.host:
            return parts.url.rstrip("/")
    raise UsageError("DAGEXEC_SERVER must be a URL, such as https://example.com/dagexec")


def _pools_for(url: str) -> urllib3.PoolManager:
    """Use `HTTPS_PROXY`, which only tunnels. A proxy for plain HTTP would be shown the token."""
    if url.startswith("https:"):
        from urllib.request import getproxies, proxy_bypass

        if (proxy := getproxies().get("https")) and not proxy_bypass(urlsplit(url).netloc):
            try:
                parts = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
                login = urllib3.make_headers(proxy_basic_auth=parts.auth and unquote(parts.auth))
                return urllib3.ProxyManager(
                    parts._replace(auth=None).url, proxy_headers=login, maxsize=_KEPT_CONNECTIONS
                )
            except ValueError:
                raise UsageError("HTTPS_PROXY must be an http:// or https:// URL") from None
    return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS)


def _may_have_arrived(error: exceptions.HTTPError) -> bool:
    if isinstance(error, exceptions.ConnectTimeoutError | exceptions.ProxyError):
        return False
    return not any(it in str(error) for it in ("CERTIFICATE_VERIFY", "WRONG_VERSION_NUMBER"))


def _in_words(error: exceptions.HTTPError) -> str:
    if isinstance(error, exceptions.NewConnectionError):
        return getattr(error.__cause__, "strerror", None) or "it cannot be reached"
    if isinstance(error, exceptions.TimeoutError):
        return "it did not answer in time"
    if isinstance(error, exceptions.ProtocolError):
        return "the connection was lost"
    advice = "; to trust a private authority, set SSL_CERT_FILE"
    return f"{error}{advice * ('CERTIFICATE_VERIFY_FAILED' in str(error))}"


def _plain(value: object) -> object:
    """Return a handle as text, and any collection as a list."""
    if isinstance(value, str):
        return plain_text(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")
