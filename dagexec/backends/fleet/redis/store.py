"""Runs in Redis, as clients create and steer them. `summaries` and `run_data` read them."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal

from dagexec import settings
from dagexec.backends.fleet.redis import writes
from dagexec.backends.fleet.redis.address import Address
from dagexec.backends.fleet.redis.cache import RedisCache
from dagexec.backends.fleet.redis.limits import MemoryLimits
from dagexec.backends.fleet.redis.link import Command, Link
from dagexec.backends.fleet.redis.locks import RedisLocks
from dagexec.backends.fleet.redis.membership import MembershipClient
from dagexec.backends.fleet.redis.requirements import check_server
from dagexec.backends.fleet.redis.run_data import RedisRunData
from dagexec.backends.fleet.redis.signals import RedisSignals, of_set_aside
from dagexec.backends.fleet.redis.summaries import DELETING
from dagexec.backends.fleet.redis.writes import Writes
from dagexec.errors import DagexecError, UsageError, WorkflowChanged, WorkflowPaused
from dagexec.model.code import RunCode
from dagexec.model.events import Answered, Reopened, StopRequested
from dagexec.model.resources import plain_queue
from dagexec.model.schedules import describe_paused
from dagexec.records import codec
from dagexec.records.codec import RunInfo, pack
from dagexec.records.reader import RunReader
from dagexec.records.writer import RunWriter, fingerprint
from dagexec.scheduler.locks import LockRequest

_LISTED_QUEUES = 1000
_RUNS_AT_ONCE = 256
_DURATIONS_OUTLAST_RUNS = 5  # So that a monthly job still has its history.
_JOURNAL_PAGE = 100
_PAUSE_MILLISECONDS = 3000


class RedisStore(RedisRunData):
    """The `Store` of a fleet."""

    is_fleet: Literal[True] = True

    def __init__(self, url: str, namespace: str | None = None, storage: str | None = None) -> None:
        super().__init__(Link(Address(url), namespace or settings.namespace()), storage)
        self.locks = RedisLocks(self.link)
        self.presence = MembershipClient(self.link)
        self.signals = RedisSignals(self.link)
        self.limits = MemoryLimits(self.link)
        self.cache = RedisCache(self.link, self.limits)
        self.check_server_once = cache(partial(check_server, self.link))

    def close(self) -> None:
        self.link.close()

    def has_service(self) -> bool:
        return self.presence.membership().has_service

    # Writing

    def create(
        self,
        info: RunInfo,
        writer: RunWriter,
        *,
        owner: str = "",
        key: str | None = None,
        lock_requests: list[LockRequest] | None = None,
        code: RunCode | None = None,
        origin: Sequence[Any] = (),
        digest: str = "",
    ) -> tuple[str, list[bytes]]:
        """Store a new run. Returns its id and journal; for a known key, that run's id alone.

        A registered workflow's run has an `origin`, and a `digest` that stands for its fingerprint.
        """
        fields = {name: getattr(info, name) for name in ("name", "user", "mode", "total")}
        fields["consults"] = int(info.has_error_handler)
        if code is not None:
            fields["code"] = pack(code)
        last, has_parts = self._first_commit(info.id, writer, fields)
        last.append(writes.of_lock_requests(lock_requests or []))
        own = (digest or fingerprint(writer.state)) if key else ""
        head = (info.id, owner, key or "", own, int(has_parts or bool(code and code.snapshot)))
        rest = 1 + len(origin), info.name, *origin, *writes.as_arguments(last)
        reply = self.link.run("create", *head, *rest, needs_room=True)
        run, found = reply[0].decode(), reply[1].decode()
        if not run:
            raise (
                WorkflowPaused(describe_paused(info.name))
                if found == "paused"
                else WorkflowChanged()
            )
        if key and own != (found or fingerprint(RunReader(self, run).state)):
            raise UsageError(
                f"the key {key!r} belongs to a run with another graph, name, option or param"
            )
        return run, reply[2:]

    def _first_commit(
        self, run: str, writer: RunWriter, fields: Mapping[str, object]
    ) -> tuple[Writes, bool]:
        """Store the most of a first commit. Returns the rest, and whether it stored anything."""
        everything, own = writes.of_first_commit(writer)
        *parts, last = writes.in_parts(everything)
        if parts:
            if own["bytes"] > self.limits.run_bytes():
                raise UsageError(f"{self.limits.describe()}; pass files' paths, not their content")
            self.limits.require_room(own["bytes"])
        try:
            for part in parts:
                self.link.run("write", run, 0, 0, *writes.as_arguments(part), needs_room=True)
        except DagexecError:
            with suppress(DagexecError):
                self.link.call("UNLINK", self._key("records", run), self._key("phases", run))
                self.link.call("HDEL", self._key("values", run), *everything[0][1][::2], "")
            raise
        return [*last, ("fields", writes.flat({**fields, **own}.items()))], bool(parts)

    def reopen(
        self, run: str, event: Reopened, commit: int, owner: str = "", code: RunCode | None = None
    ) -> Literal["reopened", "gone", "live", "changed"]:
        """Begin a retry that was planned from a given commit, with the code that it is to have."""
        if archive := self._archive(run):
            archive.restore(self.link, run)
        code = code or RunCode()
        arguments = run, owner, pack(event), commit, pack(code), code.snapshot
        return self.link.run("reopen", *arguments).decode()  # type: ignore[no-any-return]

    def request_stop(self, run: str, request: StopRequested) -> None:
        level = 0 if request.halt == "fail_fast" else 1 + request.force
        self.link.run("post", run, pack(request), 1, level, "")

    def post_answer(self, run: str, answer: Answered) -> None:
        """Give a run's coordinator the answer to an approval. A rejection may halt the run."""
        self.link.run("post", run, pack(answer), int(not answer.approves), 0, "")

    def posted_answers(self, run: str) -> Iterator[Answered]:
        """Yield answers in the order they came, among them all that have yet to be acted on."""
        journal, start = self.link.key("journal", run), 1  # The first entry is already committed.
        while entries := self.link.call("LRANGE", journal, start, start + _JOURNAL_PAGE - 1):
            events = codec.decode_journal(entries, partial(self.values, run))
            yield from (event for _, event in events if isinstance(event, Answered))
            start += len(entries)

    def set_aside(self, run: str, reason: str, owner: str = "") -> None:
        """Fail a run that cannot go on, and kill its tasks. With an owner, only if it has that."""
        keep_for = int(settings.retention()), int(settings.summary_retention())
        news = b"" if reason == DELETING else of_set_aside(self, run, reason)
        while self.link.run("set_aside", run, reason, *keep_for, owner, news) == b"again":
            pass

    def pause(self, run: str, reason: str) -> None:
        """Show why a run cannot go on. It is forgotten unless it is said again within seconds."""
        self.link.run("pause", run, reason, _PAUSE_MILLISECONDS)

    def delete(self, run: str, *, force: bool) -> bool:
        if run not in self.find(run):
            raise self._unknown(run)
        if force or self._is_damaged(run):
            self.set_aside(run, DELETING)
        while (answer := self.link.run("delete", run, DELETING)) == b"busy":
            time.sleep(0.1)  # Its lanes are killing their tasks, or their leases are running out.
            for lane in self.presence.membership().overdue_lanes:
                if self.link.call("HGET", self._key("lane", lane), "run") == run.encode():
                    self.presence.revoke(lane, is_dead=False)
        return bool(answer == b"deleted")

    # What holds runs up

    def backlog(self, runs: list[str] | None = None) -> dict[str, int]:
        """Count the offers on each queue, of some runs or of all. A run's first 1,000 queues do."""
        ids = self._unfinished_ids() if runs is None else runs
        replies = self.link.send_each(
            [self.link.script("backlog", it, _LISTED_QUEUES) for it in ids]
        )
        ready: Counter[str] = Counter()
        for reply in replies:
            ready.update(as_dict(reply) if isinstance(reply, list) else ())
        return ready

    def startable(self) -> Counter[str]:
        """Count the offers on each queue that their runs would let start now, given slots."""
        ids, script, found = self._unfinished_ids(), self.link.script, Counter[str]()
        for start in range(0, len(ids), _RUNS_AT_ONCE):
            some = ids[start : start + _RUNS_AT_ONCE]
            replies = self.link.send_each(
                [script("startable", it) for it in some]
                + [script("backlog", it, _LISTED_QUEUES) for it in some]
            )
            for room, offers in zip(replies, replies[len(some) :], strict=False):
                if isinstance(room, int) and isinstance(offers, list):
                    own = Counter[str]()
                    for queue, count in as_dict(offers).items():
                        own[plain_queue(queue)] += count
                    found.update({queue: min(room, it) for queue, it in own.items()})
        return found

    def why_paused(self, run: str) -> str | None:
        reason: bytes | None = self.link.call("GET", self._key("paused", run))
        return reason.decode(errors="replace") if reason else None

    # Shared by runs

    def durations(self, name: str) -> dict[str, float]:
        (data,) = self.link.send_each([("GET", self._key("durations", name))])
        return codec.decode_durations(data if isinstance(data, bytes) else None)

    def remember(self, name: str, durations: dict[str, float]) -> None:
        self.link.send_each([self.remembering(name, durations)])

    def remembering(self, name: str, durations: dict[str, float]) -> Command:
        """Return the command of `remember`."""
        seconds = int(settings.retention() * _DURATIONS_OUTLAST_RUNS)
        return "SET", self._key("durations", name), codec.encode_durations(durations), "EX", seconds

    def count(self, amounts: Mapping[str, float]) -> None:
        self.link.send_each(self.counting(amounts))

    def counting(self, amounts: Mapping[str, float]) -> list[Command]:
        """Return the commands of `count`."""
        return [("HINCRBYFLOAT", self._key("counters"), *each) for each in amounts.items()]

    def counters(self) -> dict[str, float]:
        totals = as_dict(self.link.call("HGETALL", self._key("counters")))
        return {name: float(total) for name, total in totals.items()}


def as_dict(flat: list[Any]) -> dict[str, Any]:
    """Return a reply that has names and values in turn as a mapping."""
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
