"""The stored values that a worker has fetched lately."""

import threading
from collections import OrderedDict
from collections.abc import Callable

_MOST_BYTES = 64 * 2**20
_ENTRY_BYTES = 300


class ValueCache:
    """Keeps the most recently used values, within a bound. Safe to share between threads."""

    def __init__(self, fetch: Callable[[str, list[str]], list[bytes]]) -> None:
        self._fetch = fetch
        self._values: OrderedDict[tuple[str, str], bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, run: str, keys: list[str]) -> list[bytes]:
        """Return a run's values, fetching those that are not kept."""
        with self._lock:
            found = {key: self._values[run, key] for key in keys if (run, key) in self._values}
        if missing := [key for key in dict.fromkeys(keys) if key not in found]:
            found |= zip(missing, self._fetch(run, missing), strict=True)
        self.keep(run, found)
        return [found[key] for key in keys]

    def keep(self, run: str, values: dict[str, bytes]) -> None:
        """Note values of a run, and drop those that have gone unused longest."""
        with self._lock:
            for key, value in values.items():
                if self._values.pop((run, key), None) is None:
                    self._size += len(value) + _ENTRY_BYTES
                self._values[run, key] = value
            while self._size > _MOST_BYTES:
                self._size -= len(self._values.popitem(last=False)[1]) + _ENTRY_BYTES
