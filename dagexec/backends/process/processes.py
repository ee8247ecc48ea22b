"""Finding and killing a tree of processes, including those that try to leave it."""

import os
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from typing import Any

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_DYING_SECONDS = 2.0


def adopt_orphans() -> bool:
    """Become the parent of any descendant whose own parent dies. Returns whether that worked."""
    return _prctl()(_SET_CHILD_SUBREAPER, 1)


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """On Linux, have a signal sent to this process when its parent dies."""
    _prctl()(_SET_PARENT_DEATH_SIGNAL, number)


def has_children() -> bool:
    """Reap the dead children, and return whether any other is left."""
    # Not `os.waitpid`: this follows every task, and its exception costs more than a small task.
    while (pid := _libc().waitpid(-1, None, os.WNOHANG)) > 0:
        pass
    return bool(pid == 0)


def descendants(pid: int, sparing: Collection[int] = ()) -> list[int]:
    """List the living processes below one, less the spared ones and all below those.

    Parents come first: a script must be signalled before it sees its child die of the signal.
    """
    import psutil

    found: list[psutil.Process] = []
    with suppress(psutil.Error):
        found = psutil.Process(pid).children(recursive=True)
    spared = set(sparing)
    for each in found if spared else ():
        with suppress(psutil.Error):
            if each.pid not in spared and each.ppid() in spared:
                spared.add(each.pid)
    return [each.pid for each in found if each.pid not in spared and is_alive(each.pid)]


def session_members(leader: int) -> list[int]:
    """List the living processes of a session, other than its leader."""
    import psutil

    members = []
    for pid in psutil.pids():
        try:
            if pid and pid != leader and os.getsid(pid) == leader and is_alive(pid):
                members.append(pid)
        except OSError:
            continue
    return members


def started_by(leader: int, sparing: Collection[int] = ()) -> list[int]:
    """List what a session's leader has started. Its session has the orphans that nobody adopts."""
    below = descendants(leader, sparing)
    orphans = set(session_members(leader)).difference(below, sparing)
    if orphans and sparing:
        orphans.difference_update(descendants(leader))
    return [*below, *orphans]


def is_alive(pid: int) -> bool:
    """Whether a process exists and is not a zombie."""
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def send(pids: Collection[int], number: signal.Signals) -> int:
    """Signal processes, and return how many could be."""
    reached = 0
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached += 1
    return reached


def kill_all(find: Callable[[], list[int]]) -> bool:
    """Kill what `find` lists, until none is left to fork. Returns whether there were any.

    One that is stuck in the kernel is not waited for long. It can run no more of its own code.
    """
    killed: set[int] = set()
    deadline = time.monotonic() + _DYING_SECONDS
    while send(found := find(), signal.SIGKILL):
        if killed.issuperset(found) and time.monotonic() > deadline:
            break
        killed.update(found)
        time.sleep(0.002)
    return bool(killed)


@cache
def _prctl() -> Callable[[int, int], bool]:
    if sys.platform != "linux":
        return lambda option, value: False
    import ctypes

    prctl = _libc().prctl
    return lambda option, value: prctl(option, ctypes.c_ulong(value), 0, 0, 0) == 0


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.PyDLL(None)
