"""The functions that this fleet's workflows can call. `primes.yaml` puts them together."""

import time
from math import isqrt

from dagexec import Fail


def split(limit: int, parts: int) -> list[tuple[int, int]]:
    """The numbers below `limit`, as ranges of nearly equal length."""
    if parts < 1:
        raise Fail(f"parts must be at least 1, not {parts}")
    return [(limit * part // parts, limit * (part + 1) // parts) for part in range(parts)]


def count_primes(item: tuple[int, int], pause: float) -> int:
    """How many primes a range holds. `pause` leaves time to watch, or to kill a worker."""
    print(f"counting from {item[0]:,} to {item[1]:,}", flush=True)
    time.sleep(pause)
    return sum(map(_is_prime, range(*item)))


def total(counts: list[int]) -> int:
    print(f"{sum(counts):,} primes")
    return sum(counts)


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, isqrt(number) + 1))
