"""Sending a runner its small stored inputs with its batch, which spares it asking for each."""

from contextlib import suppress

from dagexec.errors import DagexecError
from dagexec.model.refs import Fetch, Ref, is_small_value, size_of
from dagexec.scheduler.assignments import Assignment

_MOST_BYTES = 2**20


def add_small_inputs(assignments: list[Assignment], fetch: Fetch) -> None:
    """Replace the keys of small inputs by their values, all fetched at once."""
    takers, keys, room = [], dict[str, None](), _MOST_BYTES
    for assignment in assignments:
        if assignment.inputs and not assignment.spec.cache and (own := _keys(assignment.inputs)):
            if (room := room - sum(map(size_of, own))) < 0:
                break
            takers.append(assignment)
            keys |= dict.fromkeys(own)
    if not takers:
        return
    with suppress(DagexecError):  # Then each attempt asks for its own.
        found = dict(zip(keys, fetch(list(keys)), strict=True))

        def filled(ref: Ref) -> Ref:
            if type(ref) is list:
                return [found.get(it, it) if type(it) is str else it for it in ref]
            return found.get(ref, ref) if type(ref) is str else ref

        for taker in takers:  # A fan-out's items share their inputs, so those are not changed.
            taker.inputs = {name: filled(ref) for name, ref in (taker.inputs or {}).items()}


def _keys(inputs: dict[str, Ref]) -> list[str]:
    keys = []
    for ref in inputs.values():
        for each in ref if type(ref) is list else (ref,):
            if type(each) is str and is_small_value(each):
                keys.append(each)
    return keys
