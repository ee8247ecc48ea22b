"""dagexec alone, at sizes where anything worse than linear would show.

A row is a function that takes the scale and yields figures. Each has a fleet of its own.
"""

from collections.abc import Callable, Iterator

from benchmarks.figures import Figure, scaled

SLOTS = 2
SIZES = (1_000, 10_000, 100_000)
_LINEAR = 1.5
"""How much dearer a task may be in the large run, and still count as linear."""


def growth(what: str, seconds: dict[int, float], at_most: float = _LINEAR) -> Iterator[Figure]:
    """The time at each size, and how a task's cost changed between the last two.

    In a smaller run, fixed costs would hide that.
    """
    for size, taken in seconds.items():
        yield Figure(f"{what}, {size:,} tasks ({taken / size * 1e6:,.1f} us each)", taken, "s")
    small, large = sorted(seconds)[-2:]
    ratio = (seconds[large] / large) / (seconds[small] / small)
    yield Figure(f"{what}, cost of a task, {large:,} over {small:,}", ratio, "x", at_most=at_most)


def at_sizes(
    measure: Callable[[int], float], scale: float, sizes: tuple[int, ...] = SIZES
) -> dict[int, float]:
    return {size: measure(size) for size in scaled_sizes(scale, sizes)}


def scaled_sizes(scale: float, sizes: tuple[int, ...] = SIZES) -> list[int]:
    """At least two, however small the scale."""
    found = sorted({scaled(size, scale) for size in sizes})
    return found if len(found) > 1 else [found[0], 2 * found[0]]
