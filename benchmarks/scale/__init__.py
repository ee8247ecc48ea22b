"""dagexec alone, at sizes where anything worse than linear would show.

A row is a function that takes the scale and yields figures. Each has a fleet of its own.
"""

from collections.abc import Callable, Iterator

from benchmarks.figures import Figure, scaled

SLOTS = 2
_LINEAR = 1.5
"""How much dearer a task may be in the large run, and still count as linear."""


def growth(what: str, seconds: dict[int, float], at_most: float = _LINEAR) -> Iterator[Figure]:
    """The time at each of two sizes, and how the cost of a task changed between them."""
    for size, taken in seconds.items():
        yield Figure(f"{what}, {size:,} tasks ({taken / size * 1e6:,.1f} us each)", taken, "s")
    small, large = min(seconds), max(seconds)
    ratio = (seconds[large] / large) / (seconds[small] / small)
    yield Figure(f"{what}, cost of a task, large over small", ratio, "x", at_most=at_most)


def at_sizes(
    measure: Callable[[int], float], scale: float, sizes: tuple[int, int] = (1_000, 100_000)
) -> dict[int, float]:
    return {size: measure(size) for size in two_sizes(scale, sizes)}


def two_sizes(scale: float, sizes: tuple[int, int] = (1_000, 100_000)) -> tuple[int, int]:
    small, large = (scaled(size, scale) for size in sizes)
    return small, max(large, 2 * small)
