"""Which attempts may share a slot, and who is to blame when several are lost together."""

import zlib

from dagexec.model.specs import TaskSpec
from dagexec.scheduler.nodes import Node

MOST_PASSED_OVER = 256
"""How many better offers a shared slot leaves to other slots, before it makes way for them."""

_SUSPECTS_DIVISOR = 8
_MOST_KINDS = 10_000


def per_slot_of(node: Node) -> int:
    """Return how many attempts may be in one slot with a task's next, itself included."""
    history = node.history
    if node.fence is not None or (history and history.runs_alone):
        return 1
    return (history and history.per_slot) or node.task.spec.per_slot or 1


def suspect(lost: list[Node]) -> None:
    """Charge none of several attempts that were lost together, since at most one is to blame.

    Those that shared a slot go on in smaller groups, so a few rounds leave the culprit alone.
    """
    for node in lost:
        history = node.past
        history.losses -= 1
        if (smaller := len(lost) // _SUSPECTS_DIVISOR) > 1 and node.task.spec.per_slot:
            history.per_slot = smaller
        else:
            history.runs_alone = True


def excuse(bystander: Node) -> None:
    """Do not charge an attempt that was killed because another would not stop."""
    bystander.past.losses -= 1
    bystander.past.per_slot = per_slot_of(bystander)


class SharedKinds:
    """Gives each group of attempts that may share a slot an `Assignment.kind`."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int, object], tuple[TaskSpec, bytes]] = {}
        """Each with its spec, which is kept so that its id stays its own."""

    def kind_of(self, spec: TaskSpec, per_slot: int, surroundings: object) -> bytes:
        """Return the kind, which is the same only if all of the arguments are equal."""
        key = id(spec), per_slot, surroundings
        if key not in self._known:
            if len(self._known) > _MOST_KINDS:
                self._known.clear()
            text = ascii((spec, per_slot, surroundings))
            self._known[key] = spec, zlib.crc32(text.encode()).to_bytes(4)
        return self._known[key][1]
