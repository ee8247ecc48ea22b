"""Generated graphs. A shape lists each task's parents, and parents come before their children."""

import random

Shape = list[tuple[int, ...]]

_LAYER = 100
_PARENTS = 3


def wide(size: int) -> Shape:
    return [()] * size


def chain(size: int) -> Shape:
    return [(task - 1,) if task else () for task in range(size)]


def layered(size: int) -> Shape:
    """Layers of 100, where each task needs three of the layer before."""
    choose = random.Random(0).sample
    return [
        tuple(choose(range(first - _LAYER, first), _PARENTS)) if first else ()
        for first in (task - task % _LAYER for task in range(size))
    ]


def tree(size: int) -> Shape:
    """A binary reduction, from the leaves to one root."""
    last = size - 1
    return [
        tuple(last - below for below in (2 * node + 1, 2 * node + 2) if below < size)
        for node in range(last, -1, -1)
    ]


def diamond(size: int) -> Shape:
    """One task, then all but one side by side, then the last."""
    return [(), *[(0,)] * (size - 2), tuple(range(1, size - 1))]


def waves(shape: Shape) -> list[list[int]]:
    """The tasks of each wave."""
    depths: list[int] = []
    for parents in shape:
        depths.append(max((depths[parent] + 1 for parent in parents), default=0))
    found: list[list[int]] = [[] for _ in range(max(depths) + 1)]
    for task, depth in enumerate(depths):
        found[depth].append(task)
    return found
