"""Choosing runs by their summaries, and the terms under which both stores index them."""

from collections.abc import Mapping
from itertools import islice
from math import inf, isfinite
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct

from dagexec.errors import UsageError
from dagexec.model import limits
from dagexec.model.names import name_fault, plain_text
from dagexec.model.refs import Held, as_text
from dagexec.records.codec import RunInfo

Cursor: TypeAlias = tuple[float, str]
"""A place in the list of runs: when one was created, and its id."""
NEWEST: Cursor = (inf, "")

SelectedStatus: TypeAlias = Literal[
    "pending",
    "running",
    "interrupted",
    "unfinished",
    "succeeded",
    "failed",
    "cancelled",
    "timed_out",
]


class Selection(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The runs that meet all of these conditions. With none, every run."""

    name: str | None = None
    status: SelectedStatus | None = None
    """`unfinished` is any of `pending`, `running` and `interrupted`."""
    user: str | None = None
    params: dict[str, str] = {}
    """Each value as text, as a command gets it."""
    since: float | None = None
    until: float | None = None
    """The run was created at or after `since`, and before `until`, in seconds since the epoch."""

    def check(self) -> None:
        """Raise `UsageError` for a condition that no run could meet."""
        if self.status not in (None, *(known := get_args(SelectedStatus))):
            raise UsageError(f"a run's status is one of {', '.join(known)}; not {self.status!r}")
        names = [("a workflow's name", self.name), ("a user's name", self.user)]
        for what, name in [*names, *(("a param's name", it) for it in self.params)]:
            if name is not None and (fault := name_fault(name)):
                raise UsageError(f"{what} {fault}")
        if len(self.params) > limits.SUMMARY_PARAMS:
            raise UsageError(f"at most {limits.SUMMARY_PARAMS} params can select runs")
        if any(it is not None and not isfinite(it) for it in (self.since, self.until)):
            raise UsageError("`since` and `until` must be finite")

    def terms(self) -> list[str]:
        """Return the indexes that each hold every selected run. There is at least one."""
        status = "running" if self.status == "interrupted" else self.status
        named = {"name": self.name, "user": self.user, "status": status}
        terms = [f"{field}:{plain_text(it)}" for field, it in named.items() if it is not None]
        terms += [f"param:{plain_text(name)}={shortened(it)}" for name, it in self.params.items()]
        return terms or ["all"]

    def has_status_of(self, info: RunInfo) -> bool:
        """Check what no index can: a run may have just ended, or lost its coordinator."""
        if self.status == "unfinished":
            return info.finished is None
        return self.status in (None, info.status)


class Page(Struct, frozen=True):
    """Some selected runs, newest first."""

    runs: list[RunInfo]
    next: str | None = None
    """Pass it as `after` for the runs that follow; None if there are none."""


def cursor_text(info: RunInfo) -> str:
    return f"{info.created!r}_{info.id}"


def parse_cursor(text: str) -> Cursor:
    created, _, run = text.partition("_")
    try:
        if run.isascii() and run.isalnum() and 0 <= float(created) < inf:
            return float(created), run
    except ValueError:
        pass
    raise UsageError(f"{text[:80]!r} is not the `next` of a page of runs")


def param_texts(params: Mapping[str, Any]) -> dict[str, str]:
    """Return as much of a run's params as its summary holds."""
    first = islice(params.items(), limits.SUMMARY_PARAMS)
    return {name: shortened(as_text(Held(value))) for name, value in first}


def shortened(text: str) -> str:
    """Return a text, or the start of a long one with a digest that tells it from any other."""
    data = text.encode(errors="backslashreplace")
    if len(text) <= limits.SUMMARY_TEXT:
        return data.decode()
    from hashlib import sha256

    return f"{data.decode()[: limits.SUMMARY_TEXT - 17]}…{sha256(data).hexdigest()[:16]}"
