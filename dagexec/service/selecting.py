"""Selecting runs as users put it, and acting on all that are selected.

It works through any `Service`: a selection, then the ordinary action on each run. So each action
is checked and recorded as if it had been asked for by itself.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from msgspec import Struct
from msgspec.structs import replace

from dagexec.errors import DagexecError, StoreUnavailable, UsageError
from dagexec.model.durations import parse_duration
from dagexec.model.refs import Held, as_text
from dagexec.records.codec import RunInfo
from dagexec.records.selection import SelectedStatus, Selection

if TYPE_CHECKING:
    from dagexec.service.protocol import Service

Verb: TypeAlias = Literal["cancel", "retry", "delete"]
Moment: TypeAlias = datetime | date | timedelta | str
"""A time, or how long ago. Text is ISO 8601 or a duration; with no zone, a time is local."""

NOT_TRIED = "not tried, after an outage"
_UNFINISHED = ("unfinished", "pending", "running", "interrupted")


class Selectors(TypedDict, total=False):
    """Conditions on runs, all of which must hold."""

    name: str | None
    status: SelectedStatus | None
    user: str | None
    params: Mapping[str, Any] | None
    since: Moment | None
    until: Moment | None


class BulkResult(Struct, frozen=True):
    """What came of acting on several runs."""

    runs: list[RunInfo]
    """Those that were selected, as they were before; oldest first."""
    errors: dict[str, str] = {}
    """By id, why some of them were left as they were."""

    @property
    def ok(self) -> bool:
        return not self.errors


def selection_of(**given: Unpack[Selectors]) -> Selection:
    """Return the selection that some conditions make, or raise `UsageError`."""
    if unknown := given.keys() - Selectors.__annotations__.keys():
        known = ", ".join(Selectors.__annotations__)
        raise UsageError(f"runs are selected by {known}; not by {min(unknown)!r}")
    params = {
        name: value.isoformat() if isinstance(value, date) else as_text(Held(value))
        for name, value in (given.get("params") or {}).items()
    }
    span = _seconds("since", given.get("since")), _seconds("until", given.get("until"))
    selection = Selection(given.get("name"), given.get("status"), given.get("user"), params, *span)
    selection.check()
    return selection


def runs_to(
    verb: Verb, service: "Service", selection: Selection, *, force: bool = False
) -> list[RunInfo]:
    """Return those of the selected runs that an action is for, oldest first."""
    if selection == Selection():
        raise UsageError(
            f"say which runs to {verb}: give one, or select by name, status, user, params or time"
        )
    statuses: list[SelectedStatus | None] = [selection.status]
    if verb == "cancel":
        if selection.status not in (None, *_UNFINISHED):
            raise UsageError(f"a run that is {selection.status} has ended, and cannot be cancelled")
        statuses = [selection.status or "unfinished"]
    elif verb == "retry" and selection.status is None:
        statuses = ["failed", "timed_out"]  # Somebody meant to stop a cancelled one.
    runs = [run for it in statuses for run in service.select_all(replace(selection, status=it))]
    # One that was asked for by its status is refused by itself, which says why.
    force |= selection.status is not None
    return sorted((it for it in runs if applies(verb, it, force=force)), key=lambda it: it.created)


def applies(verb: Verb, run: RunInfo, *, force: bool = False) -> bool:
    """Whether there is any point in an action on a run."""
    if verb == "retry":
        return not run.is_expired
    return run.finished is None if verb == "cancel" else force or run.finished is not None


def act_on(runs: list[str], act: Callable[[str], object]) -> Iterator[tuple[str, str]]:
    """Act on each run, and yield the id and the error of each for which that fails.

    Only an outage stops it, since every further run would wait for the same timeout.
    """
    for position, run in enumerate(runs):
        try:
            act(run)
        except DagexecError as error:
            yield run, str(error)
            if type(error) is StoreUnavailable:
                yield from ((it, NOT_TRIED) for it in runs[position + 1 :])
                return


def _seconds(option: str, moment: Moment | None) -> float | None:
    if moment is None:
        return None
    with suppress(ValueError, OverflowError):
        is_ago = isinstance(moment, str) and moment.strip().endswith(tuple("dhms"))
        if is_ago or isinstance(moment, timedelta):
            return time.time() - parse_duration(moment)
        return datetime.fromisoformat(str(moment)).timestamp()
    raise UsageError(
        f"{option}: {moment!r:.60} is no time; write how long ago, as 90m or 7d, or when, as"
        " 2025-01-31 or 2025-01-31T09:30"
    )
