"""Commands to Redis, with as little in between as redis-py allows."""

import os
import re
import time
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import redis
from hiredis import pack_command
from redis import exceptions
from redis.connection import AbstractConnection

from dagexec.backends.fleet.redis.address import Address
from dagexec.backends.fleet.redis.keys import Keys
from dagexec.backends.fleet.redis.scripts import script
from dagexec.errors import DagexecError, RequestRefused, StoreFull, StoreUnavailable, UnreadableRun

Command: TypeAlias = Sequence[Any]

PERMANENT_ERRORS = (RequestRefused, UnreadableRun)
"""Those that concern one request, and that waiting would not cure."""

_FRESH_SECONDS = 0.005
"""A connection that has been idle for longer is checked before use. No Redis restarts faster."""
_HEARTBEAT_SECONDS = 2.0
_SEND_BYTES = 64 * 1024
"""Each such piece has the socket's whole timeout, so a slow link fails only if it stands still."""
_OUTAGES = ("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED")


class _Connection:
    def __init__(self, raw: AbstractConnection) -> None:
        self.raw: Any = raw
        self.scripts: set[str] = set()
        self.used = time.monotonic()


class Link:
    """Sends pipelines, from any thread. Nothing is sent again unless it certainly did not run.

    An outage raises `StoreUnavailable`. An error in a reply raises `StoreFull`, or one of
    `PERMANENT_ERRORS`.
    """

    def __init__(self, address: Address, namespace: str, patience: float | None = None) -> None:
        self.address = address
        self._patience = patience
        self.key = Keys(namespace)
        self._idle: deque[_Connection] = deque()
        self._pid = os.getpid()
        self._sources: dict[str, str] = {}

    @cached_property
    def impatient(self) -> "Link":
        """A shared link for heartbeats."""
        return self.for_heartbeats()

    def for_heartbeats(self) -> "Link":
        """Return a new link, which would rather try again than wait on a dead connection."""
        return Link(self.address, self.key.namespace, _HEARTBEAT_SECONDS)

    def script(self, name: str, *arguments: Any, needs_room: bool = False) -> Command:
        """Return the command that runs a script: even when Redis is full, unless it needs room."""
        source, sha = script(name, needs_room)
        self._sources[sha] = source
        return ("EVALSHA", sha, 1, self.key.prefix, *arguments)

    def replication(self) -> list[Command]:
        """Return what to send after a write that a failover should not undo."""
        return [("WAIT", 1, 250)] if self.address.has_sentinels else []

    def run(self, name: str, *arguments: Any, needs_room: bool = False) -> Any:
        """Run one script, and return its reply."""
        return self.send([self.script(name, *arguments, needs_room=needs_room)])[0]

    def call(self, *command: Any) -> Any:
        """Send one command, and return its reply."""
        return self.send([command])[0]

    def send(self, commands: list[Command]) -> list[Any]:
        """Send commands together, and return their replies. Raises the first error among them."""
        replies = self.send_each(commands)
        for reply in replies:
            if isinstance(reply, DagexecError):
                raise reply
        return replies

    def send_each(self, commands: list[Command]) -> list[Any]:
        """Send commands together. The error of one that Redis refuses stands for its reply."""
        if not commands:
            return []
        connection = None
        try:
            connection = self._take()
            replies = self._exchange(connection, commands)
        except BaseException as error:
            if connection is not None:
                connection.raw.disconnect()
                self.close()  # The idle ones are likely dead too. Not so if a new one was refused.
            if not isinstance(error, redis.RedisError | OSError):
                raise
            raise StoreUnavailable(self._describe(error)) from None
        connection.used = time.monotonic()
        self._idle.append(connection)
        return replies

    def close(self) -> None:
        """Drop idle connections. The link can still be used."""
        if "impatient" in vars(self):
            self.impatient.close()
        idle, self._idle = self._idle, deque()
        for connection in list(idle):
            connection.raw.disconnect()
        self.address.close()

    def _exchange(self, connection: _Connection, commands: list[Command]) -> list[Any]:
        new: set[str] = set()
        loads, packed = [], []
        for command in commands:
            if command[0] == "EVALSHA" and (sha := command[1]) not in connection.scripts:
                new.add(sha)
                connection.scripts.add(sha)  # If loading fails, the connection is dropped.
                load: tuple[Any, ...] = "SCRIPT", "LOAD", self._sources[sha]
                loads.append(pack_command(load))
            packed.append(pack_command(tuple(command)))
        pieces = [request := b"".join(loads + packed)]
        if len(request) > _SEND_BYTES:
            pieces = [request[at : at + _SEND_BYTES] for at in range(0, len(request), _SEND_BYTES)]
        connection.raw.send_packed_command(pieces, check_health=False)
        replies: list[Any] = []
        flushed = []
        for position in range(-len(loads), len(commands)):
            try:
                replies.append(connection.raw.read_response())
            except redis.ResponseError as error:
                if position < 0 or _is_outage(error):
                    raise
                if isinstance(error, exceptions.NoScriptError) and commands[position][1] not in new:
                    flushed.append(position)
                replies.append(self._refusal(error))
        del replies[: len(loads)]
        if flushed:
            connection.scripts.clear()
            again = self._exchange(connection, [commands[position] for position in flushed])
            for position, reply in zip(flushed, again, strict=True):
                replies[position] = reply
        return replies

    def _refusal(self, error: redis.ResponseError) -> DagexecError:
        if isinstance(error, exceptions.OutOfMemoryError):
            advice = "raise its maxmemory, or remove runs with: dagexec delete RUN"
            return StoreFull(
                f"Redis at {self.address} is out of memory ({_words(error)}); {advice}"
            )
        if str(error).startswith(("WRONGTYPE", "DAMAGED")):
            return UnreadableRun(f"the run is damaged: {_words(error).removeprefix('DAMAGED ')}")
        is_passing = isinstance(error, exceptions.NoScriptError)
        return (StoreUnavailable if is_passing else RequestRefused)(self._describe(error))

    def _describe(self, error: Exception) -> str:
        return f"cannot use Redis at {self.address}: {_words(error)}"

    def _take(self) -> _Connection:
        if self._pid != os.getpid():
            self._pid, self._idle = os.getpid(), deque()
        while self._idle:
            try:
                connection = self._idle.pop()
                if time.monotonic() - connection.used < _FRESH_SECONDS:
                    return connection
                if not connection.raw.can_read():  # Only its end makes an idle one readable.
                    return connection
            except (IndexError, redis.ConnectionError):
                continue
        return _Connection(self.address.connect(self._patience))


def _is_outage(error: redis.ResponseError) -> bool:
    is_not_primary = isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError)
    return is_not_primary or str(error).startswith(_OUTAGES)


def _words(error: Exception) -> str:
    if isinstance(error, redis.AuthenticationError):
        return "it refused the user name or password"
    return without_script(str(error)) or type(error).__name__


def without_script(message: str) -> str:
    """Return an error's message, less the script's digest and line that Redis appends."""
    return re.sub(r" script: [0-9a-f]{40}\b.*", "", message)
