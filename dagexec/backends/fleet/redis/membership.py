"""Who is in a fleet: its workers and coordinators, each alive for as long as it says so."""

import time
from collections import Counter
from shlex import quote
from typing import Any

import msgspec
from msgspec import Struct

from dagexec.backends.fleet.redis.link import Command, Link
from dagexec.errors import UsageError
from dagexec.model import limits
from dagexec.model.resources import SLOTS, Amounts, QueueSlots, SubQueue, times_fitting
from dagexec.records.codec import FORMAT, pack


class StorageStatus(Struct, frozen=True):
    """What a worker last found of its storage. With neither answer, it has yet to find out."""

    url: str
    identity: str | None = None
    problem: str | None = None


class WorkerInfo(Struct, frozen=True):
    id: str
    name: str
    queues: tuple[str, ...]
    slots: int
    imports: tuple[str, ...]
    allows_shell: bool
    label: str
    started: float
    is_draining: bool = False
    format: int = FORMAT
    storage: StorageStatus | None = None
    build: str = ""
    """Equal for workers that give new runs the same code."""
    drained_by: str | None = None
    """Who asked it to drain, unless a signal did."""
    resources: dict[str, int] = {}
    """All that it has but slots."""
    used: dict[str, int] = {}
    """What its lanes hold, but for one slot each."""

    @property
    def capacity(self) -> Amounts:
        return {SLOTS: self.slots, **self.resources}

    def serves(self, name: str) -> bool:
        """Whether it could ever run the tasks of a queue or sub-queue."""
        queue, needs, _ = SubQueue.named(name)
        return queue in self.queues and times_fitting(needs, self.capacity) > 0


class CoordinatorInfo(Struct, frozen=True):
    id: str
    name: str
    is_service: bool
    """It takes submitted and orphaned runs, rather than driving one of its own."""
    format: int = FORMAT
    destinations: tuple[str, ...] = ()
    """Those to which it sends notifications."""


class QueuePause(Struct, frozen=True):
    """Who paused a queue, and when."""

    queue: str
    user: str
    time: float

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.time))
        return f"queue {self.queue!r} was paused by {self.user} at {since}"

    @property
    def remedy(self) -> str:
        return f"dagexec resume --queue {quote(self.queue)}"


class Membership(Struct):
    now: float
    workers: list[WorkerInfo]
    coordinators: list[CoordinatorInfo]
    silent_coordinators: list[str]
    overdue_lanes: list[str]
    paused: dict[str, QueuePause] = {}

    @property
    def services(self) -> int:
        """How many coordinator services can take this format's runs."""
        return sum(it.is_service and it.format >= FORMAT for it in self.coordinators)

    @property
    def has_service(self) -> bool:
        return self.services > 0

    @property
    def destinations(self) -> set[str]:
        """Those for notifications that some coordinator defines."""
        return {name for it in self.coordinators for name in it.destinations}

    def slots(self) -> Counter[str]:
        """Count the slots of each queue that has a worker of this format that is not draining."""
        workers = [worker for worker in self.workers if worker.format == FORMAT]
        served = {queue for each in workers if not each.is_draining for queue in each.queues}
        slots: Counter[str] = Counter()
        for worker in workers:
            slots.update(dict.fromkeys(served.intersection(worker.queues), worker.slots))
        return slots

    def capacities(self) -> list[tuple[tuple[str, ...], Amounts]]:
        """Return the queues and the resources of each worker that takes tasks."""
        workers = sorted(self.workers, key=lambda it: it.id)
        return [
            (it.queues, it.capacity) for it in workers if it.format == FORMAT and not it.is_draining
        ]

    def open_slots(self) -> QueueSlots:
        """Count the slots that may take tasks. A paused queue has 0, whoever serves it."""
        return QueueSlots(dict(self.slots()) | dict.fromkeys(self.paused, 0), self.capacities())

    def describe_pauses(self) -> dict[str, str]:
        """Say of each paused queue who paused it, and how to undo that."""
        return {queue: f"{it}; undo it with: {it.remedy}" for queue, it in self.paused.items()}

    def of_other_formats(self) -> list[str]:
        """Describe each member that cannot take part in this format's runs."""
        members: list[tuple[str, WorkerInfo | CoordinatorInfo]] = []
        members += (("worker", it) for it in self.workers)
        members += (("coordinator", it) for it in self.coordinators)
        return [
            f"{role} {it.name} uses format {it.format}, not {FORMAT}; upgrade the older dagexec"
            for role, it in members
            if it.format != FORMAT
        ]


class QueueInfo(Struct):
    messages: int
    """Lanes and callbacks that wait for a slot."""
    head: float
    """When the latest lane to have started was sent."""


class MembershipClient:
    def __init__(self, link: Link) -> None:
        self._link = link

    def close(self) -> None:
        self._link.close()

    def announce(self, member: WorkerInfo | CoordinatorInfo, lease: float) -> bool:
        """Be alive for one more lease. Returns whether the member still was."""
        role = "worker" if isinstance(member, WorkerInfo) else "coordinator"
        return bool(self._link.run("announce", role, member.id, pack(member), int(lease * 1000)))

    def remove_worker(self, worker: str) -> None:
        key = self._link.key
        own = key("worker", worker), key("drain", worker)
        self._link.send([("DEL", *own), ("SREM", key("workers"), worker)])

    def ask_to_drain(self, worker: str, user: str) -> None:
        self._link.run("drain", worker, user)

    def who_asked_to_drain(self, worker: str) -> str | None:
        user: bytes | None = self._link.call("GET", self._link.key("drain", worker))
        return user.decode() if user else None

    def pause_queue(self, queue: str, user: str) -> bool:
        """Have lanes claim nothing more from a queue. Returns False if it was paused already."""
        answer = self._link.run("pause_queue", queue, user, limits.PAUSED_QUEUES)
        if answer == b"too many":
            raise UsageError(f"{limits.PAUSED_QUEUES:,} queues are paused, which is the limit")
        return bool(answer == b"paused")

    def resume_queue(self, queue: str) -> bool:
        """Returns False if it was not paused."""
        return bool(self._link.call("HDEL", self._link.key("paused_queues"), queue))

    def remove_coordinator(self, coordinator: str, *, is_leaving: bool) -> None:
        """Leave its runs to be adopted. Unless it is leaving, only if its lease has ended."""
        self._link.run("disown", coordinator, int(is_leaving))

    def ask_for_membership(self) -> Command:
        """Return the command whose reply `membership` can be given."""
        return self._link.script("membership")

    def membership(self, reply: Any = None) -> Membership:
        if not isinstance(reply, list):
            reply = self._link.call(*self.ask_for_membership())
        now, workers, coordinators, silent, overdue, paused = reply
        pauses = [msgspec.msgpack.decode(each, type=QueuePause) for each in paused]
        return Membership(
            float(now),
            [msgspec.msgpack.decode(each, type=WorkerInfo) for each in workers],
            [msgspec.msgpack.decode(each, type=CoordinatorInfo) for each in coordinators],
            [each.decode() for each in silent],
            [each.decode() for each in overdue],
            {pause.queue: pause for pause in pauses},
        )

    def lanes(self) -> list[str]:
        """Every open lane. Its id starts with its worker's."""
        return [
            each.decode() for each in self._link.call("ZRANGE", self._link.key("leases"), 0, -1)
        ]

    def revoke(self, lane: str, *, is_dead: bool) -> None:
        """End a lane. Unless it is known to be dead, only if its lease has ended."""
        self._link.run("revoke", lane, int(is_dead))

    def queue(self, name: str) -> QueueInfo:
        key = self._link.key
        commands = [("LLEN", key("messages", name)), ("HGET", key("heads"), name)]
        messages, head = self._link.send(list(commands))
        return QueueInfo(messages, float(head or 0))
