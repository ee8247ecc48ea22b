"""What a coordinator reads and writes. Each write is refused once the run is another's."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct, field

from dagexec import settings
from dagexec.backends.fleet.redis import signals, writes
from dagexec.backends.fleet.redis.limits import MemoryLimits
from dagexec.backends.fleet.redis.link import Command, Link, without_script
from dagexec.backends.fleet.redis.store import as_dict
from dagexec.errors import DagexecError, RequestRefused, StoreFull, UnreadableRun
from dagexec.model.events import Event, StopRequested
from dagexec.records import layout
from dagexec.records.codec import FORMAT, pack
from dagexec.records.layout import Changes
from dagexec.records.signals import Signals
from dagexec.scheduler.locks import LockRequest

SUSPECT_ADOPTIONS = 3
"""After so many with no commit, a run is adopted by itself, and only that is counted."""


class Adoption(Struct):
    """The answer to a coordinator that asked for a run."""

    run: str
    answer: Literal["adopted", "gone", "finished", "taken", "newer"] | DagexecError
    fields: dict[str, bytes] = {}
    has_lock_requests: bool = False
    first_page: list[bytes] = []
    first_phases: bytes = b""
    """For a small run these are all of it, which spares further requests."""


class Journal(NamedTuple):
    """What is new in one run's journal."""

    run: str
    after: int
    """How many of the run's events came before these."""
    entries: list[bytes]


class News(Struct):
    now: float
    orphans: int
    replies: list[Any]
    """To the commands that went with the request."""
    journals: list[Journal] = []
    damaged: dict[str, UnreadableRun] = {}
    lost: list[str] = []
    """Runs that are no longer this coordinator's."""


class Commit(Struct):
    """What was decided from the first events of a run's journal."""

    run: str
    events: int
    stop_level: int
    withdraws: bool
    has_finished: bool
    fields: Mapping[str, object]
    changes: Changes
    lock_requests: list[LockRequest]
    offers: list[bytes]
    queues: list[str]
    """Those whose loads are wanted."""
    signals: Signals = field(default_factory=Signals)
    lock_releases: list[int] = []
    messages: list[tuple[str, bytes]] = []
    """Lanes that are sent if it is carried out, each with the key of its queue."""
    steps: tuple[str, bytes] | None = None
    """A lane, and further steps of its chain."""


class Load(NamedTuple):
    """How one of a run's queues stands."""

    claimable: int
    busy: int
    opened: int
    closed: int
    ready: int


class Loads(NamedTuple):
    ready: int
    """On all of the run's queues."""
    unread_events: int
    by_queue: dict[str, Load]


CommitResult: TypeAlias = Loads | DagexecError | None
"""None: the run is another's, or has moved on without this coordinator."""


class CoordinatorClient:
    """One coordinator's side of the scripts. Safe to share between threads."""

    def __init__(self, link: Link, coordinator: str) -> None:
        self._link = link
        self._limits = MemoryLimits(link)
        self._me = coordinator
        self._wake_up = link.key("wake_up", coordinator)
        self._retentions = int(settings.retention()), int(settings.summary_retention())

    def orphans(self, count: int = 0) -> list[str]:
        """Return unfinished runs with no owner, oldest first; all unless a count is given."""
        ids = self._link.call("ZRANGE", self._link.key("orphans"), 0, count - 1)
        return [run.decode() for run in ids]

    def owned(self) -> list[str]:
        ids = self._link.call("SMEMBERS", self._link.key("owned", self._me))
        return [run.decode() for run in ids]

    def adopt(self, runs: list[str]) -> list[Adoption]:
        """Take runs, or take them up afresh. Their journals are then read from the start."""
        shared = self._me, FORMAT, SUSPECT_ADOPTIONS, layout.positions(range(1))[1]
        commands = [self._link.script("adopt", it, *shared, layout.PHASES_BLOCK) for it in runs]
        return list(map(_adoption, runs, self._link.send_each(commands)))

    def count_adoption(self, run: str) -> int:
        """Count one more adoption of a suspect run, and return how many there have been."""
        return int(self._link.run("suspect", run))

    def wait(self, seconds: float, also: Sequence[Command] = ()) -> News:
        """Wait until something needs a look, or the time is up, and return what is new.

        Other commands can go in the same request, and are run just before the look.
        """
        commands = [*also, self._link.script("collect", self._me)]
        if seconds >= 0.001:  # To BLPOP, 0 is forever.
            commands.insert(0, ("BLPOP", self._wake_up, f"{seconds:.3f}"))
        *replies, collected = self._link.send_each(commands)[-1 - len(also) :]
        if isinstance(collected, DagexecError):
            raise collected
        now, orphans, journals = collected
        news = News(int(now) / 1e6, orphans, replies)
        for run, *found in journals:
            if not found:
                news.lost.append(run.decode())
            elif found[0] < 0:
                words = without_script(found[1].decode(errors="replace"))
                news.damaged[run.decode()] = UnreadableRun(f"the run is damaged: {words}")
            else:
                news.journals.append(Journal(run.decode(), *found))
        return news

    def wake(self) -> None:
        """End this coordinator's `wait`, from another thread."""
        self._link.run("wake", self._me)

    def post(self, run: str, event: Event) -> None:
        """Add an event to a run's journal. Damage to the journal shows in the next `wait`."""
        closes_gate = int(isinstance(event, StopRequested))
        self._link.send_each(
            [self._link.script("post", run, pack(event), closes_gate, 0, self._me)]
        )

    def commit(self, commits: list[Commit], also: Sequence[Command] = ()) -> list[CommitResult]:
        """Carry out decisions. Those that fit in one script each go together, and `also`."""
        parts = list(map(self._parts, commits))
        whole = [
            self._command(it, own[0]) for it, own in zip(commits, parts, strict=True) if not own[1:]
        ]
        replies = iter(self._link.send_each([*whole, *also]))
        results: list[CommitResult] = []
        for commit, own in zip(commits, parts, strict=True):
            reply = self._stage(commit, own) if own[1:] else next(replies)
            while reply == b"again":
                again = self._next_part(commit.run) if own[1:] else self._command(commit, own[0])
                (reply,) = self._link.send_each([again])
            if isinstance(reply, list):
                loads = zip(commit.queues, map(Load._make, reply[2]), strict=True)
                reply = Loads(reply[0], reply[1], dict(loads))
            results.append(reply)
        return results

    def finish_commit(self, run: str) -> None:
        """Apply what is left of a commit that was staged."""
        while self._link.send([self._next_part(run)]) == [b"again"]:
            pass

    def _parts(self, commit: Commit) -> list[list[Any]]:
        """Return the arguments of `commit.lua`, from the number of events on, for each part."""
        *parts, last = writes.in_parts(
            [
                *writes.of_changes(commit.changes),
                writes.of_lock_releases(commit.lock_releases),
                writes.of_lock_requests(commit.lock_requests),
                writes.of_offers(commit.offers),
            ]
        )
        fields = ["checkpoint", commit.changes.checkpoint, *writes.flat(commit.fields.items())]
        keep_for = self._retentions if commit.has_finished else (0, 0)
        final: list[Any] = [commit.events, commit.stop_level, int(commit.withdraws), *keep_for]
        if commit.signals:
            last = [*last, ("signals", [signals.packed(commit.signals)])]
        if commit.steps:
            last = [*last, ("steps", list(commit.steps))]
        if commit.messages:
            last = [*last, ("messages", writes.flat(commit.messages))]
        final += writes.as_arguments([*last, ("fields", fields)])
        final += len(commit.queues), *commit.queues
        return [*([-1, 0, 0, 0, 0, *writes.as_arguments(part)] for part in parts), final]

    def _command(self, commit: Commit, arguments: list[Any]) -> Command:
        head = commit.run, self._me, commit.changes.number
        return self._link.script("commit", *head, *arguments, needs_room=_needs_room(commit))

    def _stage(self, commit: Commit, parts: list[list[Any]]) -> Any:
        link, head = self._link, (commit.run, self._me, commit.changes.number)
        if _needs_room(commit) and (refusal := self._lack_of_room(commit.run, parts)):
            return refusal
        for number, part in enumerate(parts):
            arguments = *head, number, len(parts), *part
            (reply,) = link.send_each(
                [link.script("stage", *arguments, needs_room=_needs_room(commit))]
            )
            if reply != 1:
                if reply is not None:  # What was kept of it would take others' room.
                    link.send_each([("UNLINK", link.key("pending", commit.run))])
                return reply
        return b"again"

    def _lack_of_room(self, run: str, parts: list[list[Any]]) -> DagexecError | None:
        """Return why a large commit does not fit, before it has taken other runs' room."""
        size = sum(len(it) for part in parts for it in part if type(it) is bytes)
        try:
            self._limits.require_room(size)
        except StoreFull as error:
            is_over = self._limits.would_pass(run, size)
            return RequestRefused(self._limits.describe()) if is_over else error
        return None

    def _next_part(self, run: str) -> Command:
        return self._link.script("commit", run, self._me, 0)


def _needs_room(commit: Commit) -> bool:
    """Return whether a full Redis may refuse a commit.

    A run must be able to end while Redis is full, or it could never be removed.
    """
    return not (commit.stop_level or commit.has_finished)


def _adoption(run: str, reply: Any) -> Adoption:
    if isinstance(reply, DagexecError):
        return Adoption(run, reply)
    if len(reply) == 1:
        return Adoption(run, reply[0].decode())
    return Adoption(run, "adopted", as_dict(reply[1]), reply[2] == 1, *reply[3:])
