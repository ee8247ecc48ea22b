"""Sending lanes to workers."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from celery import chord, group
from celery.canvas import Signature

from dagexec.backends.fleet.messaging.app import GATHER, LANE, celery_queue, make_app
from dagexec.backends.fleet.messaging.lane_messages import LaneMessage
from dagexec.backends.fleet.redis.link import Link
from dagexec.model.resources import plain_queue


class LaneGroup(NamedTuple):
    """So many lanes of a run for each queue, to go as one group."""

    run: str
    counts: Mapping[str, int]
    is_chord: bool
    context: str = ""


class Dispatcher:
    """Publishes lanes as Celery tasks. Safe to share between threads."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()
        self._outbox: list[tuple[str, bytes]] = []
        self._app = make_app(link, outbox=self._outbox)
        for name in (LANE, GATHER):
            self._app.task(name=name, shared=False, lazy=False)(_runs_on_a_worker)

    def send(self, groups: list[LaneGroup], now: float) -> None:
        """Send every message of these groups in one write. Raises `StoreUnavailable`."""
        messages = [it for lanes in groups for it in self.messages(lanes, now)]
        self._link.send([self._link.script("push", *it) for it in messages])

    def messages(self, lanes: LaneGroup, now: float) -> list[tuple[str, bytes]]:
        """Return a group's messages, each with the key of its queue."""
        members = [
            LaneMessage(lanes.run, queue, now, lanes.context)
            for queue, count in lanes.counts.items()
            for _ in range(count)
        ]
        if not lanes.is_chord:
            return [(key := self._link.key("messages", it.queue), it.encode(key)) for it in members]
        with self._lock:
            header = [
                self._signature(LANE, it.queue, *it).set(headers=it.headers()) for it in members
            ]
            callback = self._signature(
                GATHER, plain_queue(members[0].queue), lanes.run, len(members)
            )
            try:
                chord(group(header, app=self._app), callback, app=self._app).apply_async()
                return self._outbox[:]
            finally:
                self._outbox.clear()

    def _signature(self, task: str, queue: str, *arguments: object) -> Signature:
        name, queues = self._link.key("messages", queue), self._app.amqp.queues
        if name not in queues:
            queues.add(celery_queue(self._link, queue))
        return Signature(task, arguments, options={"queue": name}, immutable=True, app=self._app)


def _runs_on_a_worker(*_: object) -> None:
    """Stand in for a task's body on the sending side. `consumer.py` registers the real ones."""
