"""The phases of a task, and the table of moves between them."""

from typing import Literal, TypeAlias, get_args

Final: TypeAlias = Literal["succeeded", "failed", "skipped", "cancelled"]
Phase: TypeAlias = Literal[
    "waiting",  # for its prerequisites, or for its wave
    "held",  # an item, by its fan-out's concurrency or serial
    "backlogged",  # by the limit on its run's lock requests
    "locking",  # in line for its locks and pools
    "offered",  # to slots
    "running",
    "delayed",  # until its `delay` has passed, or its retry or next poll is due
    "expanded",  # into items, spawned tasks or a sub-workflow's tasks, for which it waits
    "dropped",  # a former member of a task that runs again
    Final,
    "throttled",  # by a pool's rate
    "awaiting",  # approval
]
TaskStatus: TypeAlias = Literal["pending", "running", Final]
"""A phase as users see it."""

PHASES: tuple[Phase, ...] = get_args(Phase)
"""A phase is stored as its position here, so new ones go at the end."""
FINAL: tuple[Final, ...] = get_args(Final)

TRANSITIONS: dict[Phase, set[Phase]] = {
    "waiting": {
        *("held", "backlogged", "locking", "throttled", "offered", "awaiting", "expanded"),
        *("delayed", "failed", "skipped", "cancelled"),
    },
    "held": {"waiting"},
    "backlogged": {"waiting"},
    "locking": {"throttled", "offered", "expanded", "waiting", "failed"},
    "throttled": {"offered", "locking", "waiting"},
    "offered": {"running", "throttled", "locking", "waiting"},
    "running": {*FINAL, "delayed", "expanded", "waiting"},
    "awaiting": {"succeeded", "failed", "waiting"},
    "delayed": {"waiting"},
    "expanded": {*FINAL, "delayed"},
    "dropped": set(),
    # Only a retry, of the run or of a sub-workflow, moves a task that has settled.
    **{final: {"waiting", "dropped"} for final in FINAL},
}

CODES = {phase: code for code, phase in enumerate(PHASES)}
HAS_MEMBERS = 64
"""Added to the code of a task that has members."""
SETTLED_CODES = frozenset(CODES[ending] + flag for ending in FINAL for flag in (0, HAS_MEMBERS))


def status_of(phase: Phase) -> TaskStatus:
    """Return the status that users see for a phase."""
    if phase in FINAL:
        return phase
    return "running" if phase in ("running", "expanded") else "pending"
