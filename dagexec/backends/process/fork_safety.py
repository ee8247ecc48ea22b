"""Whether a process holds anything that its forks would lose, or wrongly have in common."""

import atexit
import logging
import os
import stat
import sys
import time
import warnings
import weakref
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any

from dagexec.backends.process import processes
from dagexec.runtime.origins import origin_of

_THREADS = Path("/proc/self/task")
_FORK_SAFE_THREADS = ("jemalloc_bg_thd",)


class ForkSafety:
    """Compares the process with how it was when this was made."""

    def __init__(self) -> None:
        self._descriptors = _open_descriptors()
        self._fork = os.fork
        self._has_own_state = False
        self._is_watching = True
        self._originals: list[tuple[object, str, object]] = []
        self._watch(atexit, "register")
        self._watch(os, "urandom")
        if "random" in sys.modules:
            self.watch_random()

    def watch_random(self) -> None:
        """Notice generators too, once `random` has been imported."""
        random = sys.modules["random"]
        for owner, name in ((random, "seed"), (random, "_urandom"), (random.Random, "seed")):
            self._watch(owner, name)

    def stop_watching(self) -> None:
        """Put back the functions that were wrapped."""
        self._is_watching = False
        for owner, name, function in self._originals:
            setattr(owner, name, function)

    def is_shareable(self) -> bool:
        """The quick checks: no Python thread, connection, open file, or state for one process."""
        # gevent replaces `fork`, and much else that a template needs.
        if self._has_own_state or os.fork is not self._fork or len(sys._current_frames()) > 1:
            return False
        opened = _open_descriptors() - self._descriptors
        return not opened or all(map(_has_no_position, opened - _log_files()))

    def _watch(self, owner: object, name: str) -> None:
        """Notice when the user's code calls a function whose effect is meant for one process.

        An exit handler flushes its buffer, and a random id or generator must differ from others'.
        """
        function = getattr(owner, name)

        @wraps(function)
        def wrapper(*args: Any, **keywords: Any) -> Any:
            if self._is_watching and _is_users_call(sys._getframe(1)):
                self._has_own_state = True
            return function(*args, **keywords)

        self._originals.append((owner, name, function))
        setattr(owner, name, wrapper)


def has_children_or_shared_memory() -> bool:
    """Whether there are child processes, or something like a `multiprocessing.Lock`."""
    with suppress(OSError):
        if b" rw-s " in Path("/proc/self/maps").read_bytes():
            return True
    return processes.has_children()


def other_threads() -> list[str]:
    """List the ids of this process's other threads, native ones too, where the system tells."""
    with suppress(OSError):
        return [name for name in os.listdir(_THREADS) if int(name) != os.getpid()]
    return []


def has_threads_that_a_fork_would_lose() -> bool:
    """Fork once to see: a library that is ready for it, as OpenBLAS is, stops its threads then."""
    if not other_threads():
        return False
    with warnings.catch_warnings(action="ignore"):
        if not (pid := os.fork()):
            os._exit(0)
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)
    for _ in range(10):  # A thread that was joined stays listed for a moment.
        with suppress(OSError):
            names = [(_THREADS / it / "comm").read_text().strip() for it in other_threads()]
            if all(name in _FORK_SAFE_THREADS for name in names):
                return False
        time.sleep(0.002)
    return True


def _is_users_call(frame: FrameType | None) -> bool:
    """Whether a call comes from the user's code, directly or through Python's own library."""
    while frame is not None and frame.f_code.co_name != "_find_and_load":
        if (origin := origin_of(frame)) != "python":
            return origin == "user"
        frame = frame.f_back
    return False


def _open_descriptors() -> set[int]:
    found = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # One of them was the listing's own.
            os.get_inheritable(int(name))
            found.add(int(name))
    return found


def _has_no_position(descriptor: int) -> bool:
    found = os.fstat(descriptor)
    devices = (os.stat(path).st_rdev for path in (os.devnull, "/dev/urandom", "/dev/random"))
    return stat.S_ISDIR(found.st_mode) or (stat.S_ISCHR(found.st_mode) and found.st_rdev in devices)


def _log_files() -> set[int]:
    """The descriptors of `logging`'s file handlers, which write each record out at once."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        handler.stream.fileno()
        for logger in loggers
        for handler in getattr(logger, "handlers", ())
        if isinstance(handler, logging.FileHandler) and handler.stream and not handler.stream.closed
    }


def become_independent() -> None:
    """Undo what a fork would have in common with its siblings, to their harm."""
    if numpy_random := sys.modules.get("numpy.random"):
        with suppress(AttributeError):  # It may be half imported.
            if numpy_random.get_bit_generator().seed_seq is not None:  # Or the user has seeded it.
                numpy_random.seed(list(os.urandom(16)))
    # Or the first runner to exit would remove a module's temporary folder, say.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
