"""A kombu transport that carries Celery's messages over dagexec's own connections to Redis.

A queue is one Redis list, and its messages are those of kombu's Redis transport. That transport
makes connections of its own, and keeps unacknowledged messages for redelivery, which dagexec's
leases make needless. These transport options are read:

link      the `Link` to send by
outbox    if given, a list that collects (queue, message), so that its owner can send them at once
receive   on a worker, a function that waits briefly and returns (queue, message) or None
"""

import logging
from collections.abc import Callable
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads

log = logging.getLogger("dagexec.worker")


class Channel(virtual.Channel):  # type: ignore[misc]
    do_restore = False

    def _put(self, queue: str, message: dict[str, Any], **_: Any) -> None:
        """Push a message. kombu has every virtual transport define this."""
        options = self.connection.client.transport_options
        if "outbox" in options:
            options["outbox"].append((queue, dumps(message).encode()))
        else:
            options["link"].run("push", queue, dumps(message))

    def drain_events(self, callback: Callable[[Any, str], None], **_: Any) -> None:
        """Deliver the next message, or raise `Empty`."""
        received = self.connection.client.transport_options["receive"]()
        if received is None:
            raise Empty
        queue, message = received
        try:
            callback(loads(message), queue)
        except Exception as error:
            log.warning("dropped a message of %s that cannot be read: %r", queue, error)


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    driver_type = "redis"
    driver_name = "dagexec"
    polling_interval = None  # `receive` does the waiting.
