"""Lock requests in Redis. Commits make them, and lanes and revocations end them."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from dagexec.backends.fleet.redis.link import Command, Link
from dagexec.model.events import Deadlocked, StopRequested
from dagexec.records.codec import pack
from dagexec.records.store import LockChanges
from dagexec.scheduler.locks import LockRequest, RequestState

_requests = msgspec.msgpack.Decoder(LockRequest)
_statuses = msgspec.msgpack.Decoder(tuple[int, int, RequestState, int])
# Going on after another holder would interleave the two, and a rollback could undo its work.
_HALT = pack(
    StopRequested("timed_out", True, "it had no coordinator, and another run took its locks")
)


class RedisLocks:
    """The lock requests as one coordinator sees them, or with no coordinator, as a reader does.

    An error in one run's keys is left for that run's owner to find, and stops no other request.
    """

    def __init__(self, link: Link, coordinator: str = "") -> None:
        self._link = link
        self._me = coordinator

    def ask_for_changes(self, since: int | None, cursor: str = "") -> Command:
        """Return the command whose reply `changes` can be given."""
        return self._link.script("lock_changes", -1 if since is None else since, self._me, cursor)

    def changes(self, since: int | None, reply: Any = None) -> LockChanges:
        if not isinstance(reply, list):
            reply = self._link.call(*self.ask_for_changes(since))
        version, is_everything, cursor, flat = reply
        while cursor:  # What changes meanwhile comes after `version`, and so is read next time.
            _, _, cursor, more = self._link.call(*self.ask_for_changes(since, cursor))
            flat += more
        requests = {
            key.decode(): _request(key, request, status) if request else None
            for key, request, status in zip(flat[::3], flat[1::3], flat[2::3], strict=True)
        }
        return LockChanges(version, bool(is_everything), requests)

    def grant(self, requests: list[LockRequest], seen: int) -> list[int | None]:
        """Grant requests, and journal each grant in its run."""
        return fences_in(self._link.send_each(self.grants(requests, seen)), requests)

    def grants(self, requests: list[LockRequest], seen: int) -> list[Command]:
        """Return the commands of `grant`."""
        script = partial(self._link.script, "lock_grant")
        grants = [script(it.run, it.task, it.number, self._me, seen) for it in requests]
        return grants + self._link.replication()

    def refuse(self, deadlocked: list[tuple[LockRequest, str]]) -> None:
        """Drop requests, each given with the cycle that it is in."""
        script = partial(self._link.script, "lock_refuse")
        self._link.send_each(
            [
                script(it.run, it.task, self._me, pack(Deadlocked(it.task, cycle)))
                for it, cycle in deadlocked
            ]
        )

    def set_state(
        self, requests: Iterable[LockRequest], state: RequestState, *, orphaned: bool
    ) -> None:
        """Put requests to sleep or wake them: the caller's own, or those of runs with no owner."""
        script, owner = partial(self._link.script, "lock_sleep"), "" if orphaned else self._me
        self._link.send_each([script(it.run, it.task, state, owner, _HALT) for it in requests])


def fences_in(replies: list[Any], requests: list[LockRequest]) -> list[int | None]:
    """Return what `grant` does, given the replies to `grants`."""
    return [fence if isinstance(fence, int) else None for fence in replies[: len(requests)]]


def _request(key: bytes, data: bytes, status: bytes) -> LockRequest:
    request = _requests.decode(data)
    request.run = key.decode().partition(":")[0]
    request.number, request.place, request.state, _ = _statuses.decode(status)
    return request
