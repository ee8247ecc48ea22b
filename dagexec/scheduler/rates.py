"""The rule for a pool's rate. A fleet has it in `lua/shared/rates.lua`, since claims need it."""

from typing import NamedTuple

from dagexec.model.policies import RatedPool

_EARLY_SHARE, _MOST_EARLY_SECONDS = 0.03, 1.0
_LONGEST_TURN = 60.0
"""No turn is given out further ahead, since those of a cancelled run are never given back."""


class Rate(NamedTuple):
    """What a task's start takes from a pool."""

    pool: str
    interval: float
    """Seconds until the next start."""
    tolerance: float
    """How early a start may be, so that delays on the way to a slot lose none of the rate.

    The interval is longer by as much, so no period has more starts than the pool allows.
    """

    @classmethod
    def of(cls, name: str, pool: RatedPool, weight: int) -> "Rate":
        tolerance = min(pool.seconds * _EARLY_SHARE, _MOST_EARLY_SECONDS)
        whole_starts = pool.starts // weight or pool.starts / weight
        return cls(name, (pool.seconds + tolerance) / whole_starts, tolerance)


class Pace(NamedTuple):
    """How a pool stands."""

    next_start: float = 0.0
    next_turn: float = 0.0
    """When the next task that is turned away should come back, so that they come one by one."""


def take_start(rates: list[Rate], paces: dict[str, Pace], now: float) -> float | None:
    """Count a start in `paces`; or if any rate allows none yet, return when to try again."""
    for pool, interval, tolerance in rates:
        next_start, next_turn = paces[pool]
        if next_start - tolerance > now:
            earliest = next_start - tolerance / 2
            if (turn := max(next_turn, earliest)) > now + _LONGEST_TURN:
                return max(earliest, now + _LONGEST_TURN)
            paces[pool] = Pace(next_start, turn + interval)
            return turn
    for pool, interval, _ in rates:
        paces[pool] = Pace(max(paces[pool].next_start, now) + interval, paces[pool].next_turn)
    return None
