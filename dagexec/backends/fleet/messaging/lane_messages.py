"""The Celery message that starts a lane.

A queue of small runs needs one for each, and Celery's producer would cost more than all that the
coordinator does for such a run. So those that belong to no chord are written here, in version 2 of
Celery's protocol.
"""

import os
from typing import Any, NamedTuple

import msgspec

from dagexec.backends.fleet.messaging.app import LANE


class LaneMessage(NamedTuple):
    """The arguments of the lane task."""

    run: str
    queue: str
    sent_at: float
    context: str = ""
    """The run's context, in base 64, if it is small and the run has just begun."""

    def headers(self) -> dict[str, Any]:
        """Return those that scripts and logs read. Neither needs the context."""
        return {"argsrepr": repr(self[:3]), "lane": f"{self.run} {self.sent_at:.6f}"}

    def encode(self, queue_key: str) -> bytes:
        """Return it as the message of a lane that is in no chord. See `next_lane.lua`."""
        name = os.urandom(12).hex()
        route = {"exchange": "", "routing_key": queue_key}
        return msgspec.json.encode(
            {
                "headers": {"group": None, "task": LANE, "id": name, **self.headers()},
                "properties": {"delivery_tag": name, "delivery_info": route},
                "content-type": "application/json",
                "content-encoding": "utf-8",
                "body": msgspec.json.encode((self, {}, {})).decode(),
            }
        )


class _Envelope(msgspec.Struct):
    body: str


_envelopes = msgspec.json.Decoder(_Envelope)
_bodies = msgspec.json.Decoder(tuple[LaneMessage, Any, Any])


def decode(message: bytes) -> LaneMessage:
    """Undo `LaneMessage.encode`."""
    return _bodies.decode(_envelopes.decode(message).body)[0]
