"""Runs: a page of them, or one with what its first screen says."""

import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from dagexec.errors import UnknownRun, UsageError
from dagexec.records.codec import RunInfo
from dagexec.records.reader import RunReader
from dagexec.records.selection import NEWEST, Selection, cursor_text, parse_cursor
from dagexec.runtime.result import moment
from dagexec.scheduler.nodes import Node
from dagexec.server import tasks
from dagexec.server.rights import User, allowed_on, may_act_on
from dagexec.service import listing
from dagexec.service.approvals import open_questions
from dagexec.service.items import item_label
from dagexec.service.report import listing_report
from dagexec.service.results import RunResult
from dagexec.service.runs import RunService
from dagexec.service.why import Explainer

_SEARCHED_RUNS = 2000
_LISTED_TASKS = 5
_LISTED_APPROVALS = 20


def clock(service: RunService) -> float:
    """Return the time by the store's clock, which is the one that stamps runs and attempts."""
    store = service.store
    return time.time() if store.is_fleet is False else store.presence.membership().now


def row(info: RunInfo, user: User, now: float) -> dict[str, Any]:
    """Describe a run as a list shows it, with its time so far and what the user may do."""
    return listing_report(info) | {
        "seconds": info.seconds(now),
        "params_text": info.params,
        "version": info.version,
        "scheduled_for": moment(info.scheduled_for),
        "backfill": info.backfill,
        "may": allowed_on(user, info),
        "may_act": may_act_on(user, info),
    }


def page(
    service: RunService,
    user: User,
    selection: Selection,
    search: str,
    after: str | None,
    wanted: slice,
) -> dict[str, Any]:
    """List some of the selected runs. A search gives up after a few thousand, and says where."""
    selection.check()
    runs = service.store.select(
        selection, parse_cursor(after) if after else NEWEST, wanted.stop + 1
    )
    found: list[RunInfo] = []
    last = None
    for count, info in enumerate(runs, 1):
        found += [info] * (search.lower() in _searched(info))
        if len(found) > wanted.stop:
            last = found[wanted.stop - 1]
            break
        if search and count >= _SEARCHED_RUNS + wanted.stop:
            last = info
            break
    if last and not found and selection == Selection() and not after:
        with suppress(UnknownRun, UsageError):  # An old run is still found by its id or its key.
            found = [service.summary(service.find(search))]
    now, asking = clock(service), open_questions(service.store, found[wanted])
    return {
        "runs": [row(it, user, now) | {"awaits_approval": it.id in asking} for it in found[wanted]],
        "more": len(found) > wanted.stop,
        "total": None if len(found) > wanted.stop else len(found),
        "next": last and cursor_text(last),
    }


def summary(service: RunService, user: User, info: RunInfo) -> dict[str, Any]:
    """Describe a run, with what has failed in it, what is running, and what it waits for."""
    reader = RunReader(service.store, info.id)
    state, why = reader.state, Explainer(service.backend, reader)

    def rows(nodes: Iterable[Node]) -> list[dict[str, Any]]:
        return [tasks.row(state, node, why) for node in islice(nodes, _LISTED_TASKS)]

    failed = listing.chosen(listing.with_status(state, "failed", once=True))
    awaiting = islice(listing.in_phase(state, "awaiting"), _LISTED_APPROVALS)

    return row(reader.info, user, why.now) | {
        "now": moment(why.now),
        "params": state.settings.params,
        "counts": listing.count_statuses(state.phases),
        "cached": state.cached,
        "retries": state.retries,
        "reason": RunResult(info, state).reason,
        "stopping": state.ending is None and (state.stop_level > 0 or _is_cancelled(reader.info)),
        "coordinated": reader.info.is_live,
        "snapshot": service.store.code(info.id).snapshot or None,
        "obstacles": why.obstacles(),
        "failures": rows(map(state.nodes.__getitem__, failed)),
        "running": rows(listing.in_phase(state, "running")),
        "waits": [wait._asdict() for wait in why.waits()],
        "approvals": [
            {"task": it.task.id, "item_text": item_label(state, it), **why.approval(it)}
            for it in awaiting
        ],
    }


def _is_cancelled(info: RunInfo) -> bool:
    """Return whether a cancel was asked for, which a run with no coordinator has yet to hear."""
    steering = [it.action for it in info.actions if it.action in ("cancelled", "retried")]
    return steering[-1:] == ["cancelled"]


def _searched(info: RunInfo) -> str:
    params = (f"{name}={text}" for name, text in info.params.items())
    return "\n".join(chain((info.id, info.name, info.user, info.key or ""), params)).lower()
