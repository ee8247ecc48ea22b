"""Finding tickets that can never be granted.

A task asks for everything at once, so tasks alone cannot deadlock. A run holds its own locks
while its tasks ask for more, so runs can.
"""

from collections import defaultdict
from collections.abc import Collection

from dagexec.schedule.events import WHOLE_RUN
from dagexec.schedule.locks import LockTable, Ticket, ticket_id


def find_deadlock(tickets: Collection[Ticket]) -> tuple[Ticket, str] | None:
    """Return the waiting task of the youngest run in a cycle, and the cycle in words."""
    holding_runs = {t.run for t in tickets if t.task == WHOLE_RUN and t.holds}
    needs: dict[str, set[str]] = defaultdict(set)
    for ticket in tickets:
        if ticket.state == "waiting" and ticket.run in holding_runs:
            needs[ticket.run].add(ticket.id)
    if not needs:
        return None
    stuck = _what_cannot_finish(tickets, needs)
    if not any(needs.values()):
        return None

    # Each stuck waiter is behind a stuck ticket, and each stuck holder is a run with a stuck
    # task, so following them must come round.
    ticket = stuck.tickets[min(min(ids) for ids in needs.values() if ids)]
    steps: dict[str, str] = {}
    while ticket.id not in steps:
        obstacle = stuck.obstacle(ticket)
        assert obstacle is not None
        blocker = obstacle.first
        relation = "held by" if blocker.holds else "behind"
        steps[ticket.id] = f"{ticket} waits for {obstacle.name}, {relation} {blocker}"
        ticket = stuck.tickets[min(needs[blocker.run])] if blocker.holds else blocker
    trail = list(steps)
    cycle = [stuck.tickets[each] for each in trail[trail.index(ticket.id) :]]
    victim = max((each for each in cycle if each.run in holding_runs), key=lambda t: t.place)
    return victim, "; ".join(steps[each.id] for each in cycle)


def _what_cannot_finish(tickets: Collection[Ticket], needs: dict[str, set[str]]) -> LockTable:
    """Let everything that could run, run and leave. `needs` is updated along the way."""
    table = LockTable()
    for ticket in tickets:
        if ticket.state == "waiting" or (ticket.task == WHOLE_RUN and needs.get(ticket.run)):
            table.put(ticket)
    while free := table.grantable():
        for ticket in free:
            table.remove(ticket.id)
            if needs.get(ticket.run):
                needs[ticket.run].discard(ticket.id)
                if not needs[ticket.run]:
                    table.remove(ticket_id(ticket.run, WHOLE_RUN))
    return table
