"""Checking a request for a backfill, and keeping it among a workflow's others."""

import os
from collections.abc import Mapping
from itertools import islice, takewhile
from typing import Any

from msgspec.structs import replace

from dagexec.backends.fleet import registered
from dagexec.errors import UsageError
from dagexec.model import limits, timetable
from dagexec.model.graph import Graph
from dagexec.model.schedules import Backfill, Schedule, WorkflowState
from dagexec.records.codec import pack

_KEPT_ENDED = 10


def new_backfill(
    graph: Graph,
    first: str,
    last: str,
    concurrency: int,
    params: Mapping[str, Any],
    user: str,
    now: float,
) -> Backfill:
    """Return a backfill of a registered graph, or raise `UsageError`."""
    name, schedule = graph.settings.name, graph.settings.schedule
    if schedule is None:
        raise UsageError(f"{name!r} has no schedule, so it has no times to backfill")
    if not 1 <= concurrency <= limits.BACKFILL_CONCURRENCY:
        raise UsageError(f"a backfill runs 1 to {limits.BACKFILL_CONCURRENCY} runs at a time")
    if schedule.param in params:
        raise UsageError(f"the param {schedule.param!r} is set to each scheduled time")
    times = _times(schedule, first, last, now)
    backfill = Backfill(
        *(os.urandom(4).hex(), name, user, now, schedule, times[0], times[-1], len(times)),
        concurrency=concurrency,
        params=dict(params),
        cursor=times[0] - 1,
    )
    bound = registered.bind(graph, registered.Start.of_backfill("", backfill, times[0]))
    checked = {param: bound.settings.params[param] for param in params}
    if len(pack(checked)) > limits.BACKFILL_PARAMS_BYTES:
        raise UsageError(f"a backfill's params are over {limits.BACKFILL_PARAMS_BYTES >> 10} KiB")
    return replace(backfill, params=checked)


def with_backfill(state: WorkflowState, backfill: Backfill) -> WorkflowState:
    """Add a backfill to a workflow's state, and forget the oldest of those that have ended."""
    ended = [it for it in state.backfills if not it.is_under_way]
    if len(state.backfills) - len(ended) >= limits.BACKFILLS:
        raise UsageError(
            f"{backfill.workflow!r} has {limits.BACKFILLS} backfills under way; "
            "wait for one, or cancel it"
        )
    kept = (it for it in state.backfills if it not in ended[:-_KEPT_ENDED])
    return replace(state, backfills=(*kept, backfill))


def _times(schedule: Schedule, first: str, last: str, now: float) -> list[int]:
    try:
        start = timetable.parse_bound(schedule, first, is_end=False)
        end = now if last == "now" else timetable.parse_bound(schedule, last, is_end=True)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if end < start:
        raise UsageError(f"the range ends at {last}, before it starts at {first}")
    within = takewhile(lambda it: it <= min(end, now), timetable.times_after(schedule, start - 1))
    times = list(islice(within, limits.BACKFILL_TIMES + 1))
    if not times:
        words = timetable.describe(schedule)
        raise UsageError(
            f"no scheduled time from {first} to {last} has passed. The schedule: {words}"
        )
    if len(times) > limits.BACKFILL_TIMES:
        raise UsageError(f"the range has over {limits.BACKFILL_TIMES:,} scheduled times; split it")
    return times
