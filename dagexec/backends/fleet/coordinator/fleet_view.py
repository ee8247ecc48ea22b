"""What a coordinator knows of its fleet: Redis's time, who is alive, and their slots."""

import logging
import time

from dagexec.backends.fleet.coordinator.heartbeat import Heartbeat
from dagexec.backends.fleet.redis.membership import Membership, MembershipClient
from dagexec.model.resources import QueueSlots

log = logging.getLogger("dagexec.coordinator")


class FleetView:
    """Read a few times a second."""

    def __init__(self, client: MembershipClient, heartbeat: Heartbeat, lease: float) -> None:
        self.slots = QueueSlots({}, [])
        """By queue, with 0 for a paused one. It is the same object until something changes."""
        self.pauses: dict[str, str] = {}
        self._client, self._heartbeat, self._lease = client, heartbeat, lease
        self._clock_offset = self._offset_when_read = 0.0

    def now(self) -> float:
        """Return Redis's time."""
        return time.monotonic() + self._clock_offset

    def set_clock(self, now: float) -> None:
        self._clock_offset = now - time.monotonic()

    def read(self, reply: object = None) -> Membership:
        membership = self._client.membership(reply)
        slots = membership.open_slots()
        if slots != self.slots or slots.workers != self.slots.workers:
            self.slots = slots
        self.pauses = membership.describe_pauses()
        self.set_clock(membership.now)
        if self._clock_offset - self._offset_when_read > self._lease / 3:  # Redis's clock jumped.
            self._heartbeat.note_gap()
        self._offset_when_read = self._clock_offset
        return membership

    def remove_silent(self, membership: Membership) -> None:
        """Take their work from the lanes and coordinators whose leases have ended."""
        for lane in membership.overdue_lanes:
            log.warning("lane %s has gone silent; its tasks will start again", lane)
            self._client.revoke(lane, is_dead=False)
        for coordinator in membership.silent_coordinators:
            self._client.remove_coordinator(coordinator, is_leaving=False)
