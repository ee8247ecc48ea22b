"""How much a run may store, and whether Redis has room for it."""

import re
import time
from math import inf

from dagexec import settings
from dagexec.backends.fleet.redis.link import Link
from dagexec.errors import RequestRefused, StoreFull

_FRESH_SECONDS = 1.0
_FILLED_BY_VALUES = 0.9
"""The share of Redis's memory past which large values wait, which leaves room for other runs."""


class MemoryLimits:
    """Reads Redis's memory use, where its ACL allows that. Safe to share between threads."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._maxmemory, self._read_at = 0, -inf

    def run_bytes(self, *, is_fresh: bool = False) -> int:
        """Return the most that one run may store."""
        if is_fresh:
            self._read()
        return self._at_most(settings.run_bytes(), share=0.5)

    def cache_bytes(self) -> int:
        """Return the most that the cache may hold."""
        return self._at_most(settings.cache_bytes(), share=0.1)

    def describe(self) -> str:
        """Say what the limit of a run is, and how to get a higher one."""
        return (
            f"the run would store over its limit of {self.run_bytes() / 2**20:,.0f} MiB, which is"
            " DAGEXEC_RUN_BYTES or half of Redis's maxmemory, whichever is less"
        )

    def would_pass(self, run: str, size: int) -> bool:
        """Return whether so many more bytes would take a run past its limit.

        Such a run must not wait for room, since its own bytes may be what is in the way.
        """
        (reply,) = self._link.send_each([("HGET", self._link.key("run", run), "bytes")])
        stored = int(reply) if isinstance(reply, bytes) else 0  # The run may be damaged.
        return stored + size > self.run_bytes(is_fresh=True)

    def require_room(self, size: int) -> None:
        """Raise `StoreFull` if so many more bytes would leave Redis too little for other runs."""
        used = self._read()
        if self._maxmemory and used + size > self._maxmemory * _FILLED_BY_VALUES:
            raise StoreFull(
                f"Redis at {self._link.address} is out of memory: {used / 2**20:,.0f} of"
                f" {self._maxmemory / 2**20:,.0f} MiB are used, and {size / 2**20:,.1f} MiB wait to"
                " be stored; raise its maxmemory, or remove runs with: dagexec delete RUN"
            )

    def _at_most(self, most: int, share: float) -> int:
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            self._read()
        return min(most, int(self._maxmemory * share)) if self._maxmemory else most

    def _read(self) -> int:
        try:
            text = self._link.call("INFO", "memory")
        except RequestRefused:
            text = b""
        facts = dict(re.findall(rb"(\w+):(\d+)\r", text))
        self._maxmemory, self._read_at = int(facts.get(b"maxmemory", 0)), time.monotonic()
        return int(facts.get(b"used_memory", 0)) - int(facts.get(b"mem_not_counted_for_evict", 0))
