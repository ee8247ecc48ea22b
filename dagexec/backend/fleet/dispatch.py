"""Sending lanes to workers."""

import threading
from collections.abc import Mapping

import redis
from celery import chord, group, signature
from kombu.exceptions import KombuError

from dagexec.backend.fleet.app import GATHER, LANE, celery_queue, make_app
from dagexec.errors import StoreUnavailable
from dagexec.store.redis.link import Link


class Dispatcher:
    """Safe to share between threads."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._app = make_app(link)
        self._lock = threading.Lock()
        self._producer = None
        for name in (LANE, GATHER):
            self._app.task(name=name, shared=False, lazy=False)(_runs_on_a_worker)

    def send(self, run: str, lanes: Mapping[str, int], now: float, *, gathered: bool) -> None:
        """Send so many lanes to each queue as one group; if `gathered`, as a chord's header."""
        app = self._app
        with self._lock:
            for queue in lanes:
                if self._link.key("messages", queue) not in app.amqp.queues:
                    app.amqp.queues.add(celery_queue(self._link, queue))
            members = [
                self._call(LANE, queue, run, queue, now)
                for queue, count in lanes.items()
                for _ in range(count)
            ]
            try:
                producer = self._producer = self._producer or app.amqp.Producer(
                    app.connection_for_write(transport_options={"max_retries": 0}),
                    auto_declare=False,
                )
                if gathered:
                    callback = self._call(GATHER, next(iter(lanes)), run)
                    chord(group(members, app=app), callback, app=app).apply_async(producer=producer)
                else:
                    for member in members:
                        member.apply_async(producer=producer)
            except (redis.RedisError, KombuError, OSError) as error:
                self._producer = None
                raise StoreUnavailable(f"cannot send to {self._link.address}: {error}") from None

    def _call(self, task: str, queue: str, *arguments: object) -> signature:
        options = {"queue": self._link.key("messages", queue)}
        return signature(task, arguments, options=options, immutable=True, app=self._app)


def _runs_on_a_worker(*_: object) -> None:
    """Celery wants a body to name a task by. `consumer.py` registers the real ones."""
