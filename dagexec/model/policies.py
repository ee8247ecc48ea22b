"""The values of the keys that may be mappings: `retry`, `cache`, `poll` and pools."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

from msgspec import Struct

from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model.durations import parse_duration
from dagexec.model.retry_on import Cause, read_causes

if TYPE_CHECKING:
    from datetime import timedelta

Duration: TypeAlias = "float | str | timedelta"
Backoff: TypeAlias = Literal["fixed", "exponential"]


class Retry(Struct, frozen=True):
    """How often to try a task, and how long to wait in between. `attempts` counts the first."""

    attempts: int = 1
    delay: float = 1.0
    backoff: Backoff = "exponential"
    max_delay: float = 300.0
    on: tuple[int | str, ...] = ()
    """The exit statuses and names of exceptions that are retried, or `timeout`. If empty, all."""

    if TYPE_CHECKING:  # A workflow checks and converts what it is given.

        def __init__(
            self,
            attempts: int = 1,
            delay: Duration = 1.0,
            backoff: Backoff = "exponential",
            max_delay: Duration = 300.0,
            on: Cause | Sequence[Cause] = (),
        ) -> None: ...

    @classmethod
    def none(cls) -> Self:
        """Try only once."""
        return cls()

    @classmethod
    def fixed(
        cls, attempts: int, delay: Duration = 1.0, *, on: Cause | Sequence[Cause] = ()
    ) -> Self:
        """Wait exactly `delay` after each failure."""
        return cls.checked(attempts, delay, "fixed", on=on)

    @classmethod
    def exponential(
        cls,
        attempts: int,
        delay: Duration = 1.0,
        max_delay: "Duration | None" = None,
        *,
        on: Cause | Sequence[Cause] = (),
    ) -> Self:
        """After failure n, wait a random time below `min(max_delay, delay * 2**(n-1))`."""
        return cls.checked(attempts, delay, "exponential", max_delay, on)

    @classmethod
    def checked(
        cls,
        attempts: int,
        delay: Duration = 1.0,
        backoff: Backoff = "exponential",
        max_delay: "Duration | None" = None,
        on: Cause | Sequence[Cause] = (),
    ) -> Self:
        """Build a policy from what a user wrote, or raise `InvalidWorkflow`."""
        try:
            first = parse_duration(delay)
            longest = max(first, 300.0) if max_delay is None else parse_duration(max_delay)
            if attempts < 1:
                raise ValueError("attempts counts the first call, so it must be at least 1")
            if longest < first:
                raise ValueError("max_delay must not be below delay")
            causes = read_causes(on)
        except ValueError as error:
            raise InvalidWorkflow([Fault(str(error))]) from None
        return cls(attempts, first, backoff, longest, causes)


class Cache(Struct, frozen=True):
    """What else a cached task depends on, and for how long its result may be reused."""

    files: tuple[str, ...] | None = None
    """Globs. None if it does not say, which a command must."""
    ttl: float = 7 * 86400.0
    params: tuple[str, ...] | None = None
    """The only params of the run that a command is given. None if it gets them all."""

    def withheld(self, params: Iterable[str]) -> set[str]:
        """Return the params that a command is not given, and so does not depend on."""
        return set() if self.params is None else set(params).difference(self.params)


class Poll(Struct, frozen=True):
    """How often a task tries again until it is ready, and for how long."""

    every: float = 10.0
    timeout: float | None = 86400.0


class RatedPool(Struct, frozen=True):
    """A pool that allows `starts` in any `seconds`, and perhaps only so many tasks at once."""

    starts: int
    seconds: float
    capacity: int | None = None


Pools: TypeAlias = dict[str, int | RatedPool]
"""A pool with no rate is its capacity."""


def capacity_of(pool: int | RatedPool) -> int | None:
    """Return how much may be drawn from a pool at once, if that is limited."""
    return pool.capacity if isinstance(pool, RatedPool) else pool
