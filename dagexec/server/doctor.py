"""What `dagexec doctor` finds, in a bounded time however Redis or storage behave."""

import logging
import threading
import time
from collections.abc import Callable
from math import inf
from typing import Any

from dagexec.errors import DagexecError
from dagexec.service.doctor import Finding

log = logging.getLogger("dagexec")

_FRESH_SECONDS = 10.0
_WAIT_SECONDS = 2.0
_UNANSWERED = Finding(
    "checks", "unknown", "Redis or storage is slow to answer", "run `dagexec doctor` to see which"
)


class Checkup:
    """Runs one examination at a time, on a thread, and shares its findings for a few seconds."""

    def __init__(self, examine: Callable[[], list[Finding]]) -> None:
        self._examine, self._lock = examine, threading.Lock()
        self._thread: threading.Thread | None = None
        self._findings: list[Finding] = []
        self._fresh_until = -inf

    def report(self) -> dict[str, Any]:
        """Return the findings, or say that they are not there yet."""
        with self._lock:
            is_busy = self._thread is not None and self._thread.is_alive()
            if self._thread is None or not (is_busy or time.monotonic() < self._fresh_until):
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()
            thread = self._thread
        thread.join(_WAIT_SECONDS)
        is_complete = not thread.is_alive()
        findings = self._findings if is_complete else [_UNANSWERED]
        return {
            "ok": is_complete and all(it.status != "problem" for it in findings),
            "checks": [it._asdict() for it in findings],
            "complete": is_complete,
        }

    def _run(self) -> None:
        try:
            self._findings = self._examine()
        except DagexecError as error:
            self._findings = [Finding("checks", "problem", str(error))]
        except Exception:
            log.exception("could not examine the fleet")
            self._findings = [Finding("checks", "problem", "they failed; see the server's log")]
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
