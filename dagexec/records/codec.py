"""The stored form of run summaries, settings, events and logs.

Changing what is stored needs a new `FORMAT`, unless only a field with a default is added.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias
from zlib import error as zlib_error

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from dagexec.errors import NewerFormat, UnreadableRun
from dagexec.model import limits
from dagexec.model.code import RunCode
from dagexec.model.events import Event
from dagexec.model.refs import Fetch
from dagexec.model.specs import Mode, Settings, TaskSpec
from dagexec.scheduler.state import RunStatus

FORMAT = 2
INLINE_BYTES = 64 * 1024
"""An event, a chunk of records or settings that are larger are stored as a value, by key."""

JournalEntry: TypeAlias = tuple[float, Event]
"""When something happened, and what."""

pack = msgspec.msgpack.encode
_entries = msgspec.msgpack.Decoder(tuple[float, Event | str])
_events = msgspec.msgpack.Decoder(Event)
_code = msgspec.msgpack.Decoder(RunCode)
_settings = msgspec.msgpack.Decoder(Settings | str)


class Action(Struct, frozen=True, omit_defaults=True):
    """Something that a user did to a run."""

    action: Literal["started", "approved", "rejected", "cancelled", "retried", "deleted"]
    user: str
    time: float = 0.0
    """The store sets it, by its own clock."""
    task: str | None = None
    note: str | None = None


class RunInfo(Struct, frozen=True):
    """A run's summary, which costs the same to read however large the run is."""

    id: str
    name: str
    user: str
    mode: Mode
    created: float
    status: RunStatus = "pending"
    """`interrupted`: it has started, and nothing coordinates it now."""
    finished: float | None = None
    total: int = 0
    done: int = 0
    has_error_handler: bool = False
    """It was started with an `on_error` handler."""
    is_live: bool = False
    """A living coordinator owns it."""
    format: int = FORMAT
    problem: str | None = None
    """Why it was set aside as failed, with its tasks unfinished."""
    needs_retry: bool = False
    """Its tasks died with its process, and only a retry resumes it. Never so on a fleet."""
    key: str | None = None
    params: dict[str, str] = {}
    """Each as text, as a command gets it; a long one is shortened."""
    actions: tuple[Action, ...] = ()
    """Who started it, and the latest of what was done to it since; earliest first."""
    is_expired: bool = False
    """Its tasks, values and logs are gone, and only this summary is left."""
    version: int | None = None
    """That of the registered workflow that it was started from."""
    scheduled_for: float | None = None
    backfill: str | None = None
    """The id of the backfill that started it."""

    @property
    def duration(self) -> float | None:
        """Seconds from its submission, or its latest retry, to its end; None until it has ended."""
        return None if self.finished is None else self.seconds(self.finished)

    def seconds(self, now: float) -> float:
        """Return its duration, or its time so far."""
        retries = [it.time for it in self.actions if it.action == "retried"]
        return max(0.0, (self.finished or now) - max([self.created, *retries]))


class LogChunk(Struct, array_like=True, gc=False):
    """Some of what an attempt printed."""

    task: int
    attempt: int
    data: bytes
    marks: list[tuple[int, float, str]] = []
    """`(offset, time, stream)`: the data from that offset to the next was written then, there."""


RUN_LOG_CUT = LogChunk(-1, 0, b"[this run's logs reached their limit; later output is not kept]\n")


def new_run_id() -> str:
    return os.urandom(6).hex()


def check_format(found: int, what: str) -> None:
    """Raise `NewerFormat` for data that a later version wrote."""
    if found > FORMAT:
        raise NewerFormat(
            f"{what} is stored in format {found}, and this dagexec reads up to {FORMAT}; upgrade it"
        )


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Turn a failure to decode part of a run into `UnreadableRun`."""
    try:
        yield
    except (msgspec.DecodeError, LookupError, TypeError, zlib_error) as error:
        raise UnreadableRun(f"the run is damaged: cannot read its {what}: {error}") from None


def in_full(options: Settings | TaskSpec) -> dict[str, Any]:
    """Return every option by name, so that no stored run depends on a later version's defaults."""
    fields = asdict(options)
    if isinstance(options, Settings):
        fields["defaults"] = asdict(options.defaults)
    elif body := options.workflow:
        tasks = [[task.id, in_full(task.spec), *astuple(task)[2:]] for task in body.tasks]
        fields["workflow"] = {"settings": in_full(body.settings), "tasks": tasks}
    return fields


def decode_info(fields: dict[str, Any]) -> RunInfo:
    """Return a summary from its stored fields, of which `params` and `actions` are JSON."""
    try:
        started = {"action": "started", "user": fields.get("user"), "time": fields.get("created")}
        params = msgspec.json.decode(fields.get("params") or "{}")
        actions = [started, *msgspec.json.decode(fields.get("actions") or "[]")]
        whole = fields | {"params": params, "actions": actions}
        return msgspec.convert(whole, RunInfo, strict=False)
    except (msgspec.DecodeError, TypeError) as error:
        raise UnreadableRun(f"run {fields['id']} is damaged: {error}") from None


def encode_action(action: Action) -> bytes:
    """Return an action as JSON, with no more of its texts than a summary holds."""
    texts = {"user": action.user, "task": action.task, "note": action.note}
    cut = {
        name: text[: limits.SUMMARY_TEXT].encode(errors="backslashreplace").decode()
        for name, text in texts.items()
        if text
    }
    return msgspec.json.encode(replace(action, **cut))


def describe_expired(info: RunInfo) -> str:
    """Say how a run ended, and that nothing else is known of it."""
    day = time.strftime("%Y-%m-%d", time.localtime(info.finished))
    return (
        f"run {info.id} of {info.name} ended on {day}: {info.status}. Its tasks, values and logs"
        " have expired, and only its summary is kept"
    )


def decode_settings(data: bytes, fetch: Fetch) -> Settings:
    """Return stored settings, given them or their key."""
    with decoding("settings"):
        found: Settings | str = _settings.decode(data)
    return decode_settings(fetch([found])[0], fetch) if isinstance(found, str) else found


def decode_code(data: bytes | None) -> RunCode:
    """Return what a run has recorded about its code."""
    with decoding("code"):
        return _code.decode(data) if data else RunCode()


def decode_journal(journal: Iterable[bytes], fetch: Fetch) -> Iterator[JournalEntry]:
    """Yield a journal's entries. A large event is fetched by its key when its turn comes."""
    try:
        for at, event in map(_entries.decode, journal):
            yield at, _events.decode(fetch([event])[0]) if isinstance(event, str) else event
    except msgspec.DecodeError as error:
        raise UnreadableRun(f"the run is damaged: cannot read its journal: {error}") from None


def decode_logs(chunks: Iterable[bytes]) -> list[LogChunk]:
    with decoding("logs"):
        return [msgspec.msgpack.decode(chunk, type=LogChunk) for chunk in chunks]


def decode_durations(data: bytes | None) -> dict[str, float]:
    """Return remembered durations. They only guide an order, so unreadable ones are left unused."""
    try:
        return msgspec.msgpack.decode(data, type=tuple[int, dict[str, float]])[1] if data else {}
    except msgspec.DecodeError:
        return {}


def encode_durations(durations: dict[str, float]) -> bytes:
    return pack((FORMAT, durations))
