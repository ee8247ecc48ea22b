"""A coordinator's share of the work on a fleet's lock requests."""

from collections import defaultdict
from collections.abc import Container
from typing import Any

from dagexec.backends.fleet.redis.commits import CoordinatorClient, News
from dagexec.backends.fleet.redis.link import Command
from dagexec.backends.fleet.redis.locks import RedisLocks, fences_in
from dagexec.backends.fleet.redis.membership import Membership
from dagexec.engine.lock_grants import Granting
from dagexec.engine.metrics import MetricsBuffer


class FleetLocks:
    """Grants its own runs' requests, and keeps those that nobody can use out of others' way."""

    def __init__(
        self,
        requests: RedisLocks,
        owning: CoordinatorClient,
        mine: Container[str],
        metrics: MetricsBuffer,
        lease: float,
    ) -> None:
        self._requests, self._owning, self._mine, self._lease = requests, owning, mine, lease
        self._granting = Granting(requests, mine.__contains__, metrics)
        self._unserved_since: dict[str, float] = {}
        self._has_new_runs = False

    def grant_soon(self) -> None:
        """Look at the requests again on the next pass.

        A request may have become this coordinator's to grant without changing.
        """
        self._has_new_runs = True

    def questions(self) -> list[Command]:
        """Return what to send along with a wait for news, which spares `grant` a request."""
        version = self._granting.version
        return [] if version is None else [self._requests.ask_for_changes(version)]

    def grant(self, replies: list[Any]) -> News | None:
        """Grant what may be. Returns the news that follows from that, if it granted anything."""
        granting = self._granting
        changes = self._requests.changes(granting.version, *replies)
        if changes.version == granting.version and not self._has_new_runs:
            return None
        self._has_new_runs = False
        if not (mine := granting.choose(changes)):
            return None
        news = self._owning.wait(0, self._requests.grants(mine, changes.version))
        granting.note(mine, fences_in(news.replies, mine))
        return news

    def look_after(self, membership: Membership, *, may_judge_others: bool) -> dict[str, set[str]]:
        """Returns, for each run, the unserved or paused queues on which its requests sleep."""
        self._requests.refuse(self._granting.deadlock())
        table = self._granting.table
        requests = table.requests.values()
        own = [request for request in requests if request.run in self._mine]
        slots = membership.open_slots()
        unserved = {it.queue for it in own if not it.encloses and not slots.of(it.queue)}
        since = {queue: self._unserved_since.get(queue, membership.now) for queue in unserved}
        self._unserved_since = since
        given_up = {queue for queue in unserved if membership.now - since[queue] >= self._lease}

        asleep = [request for request in own if request.state == "asleep"]
        awake = [request for request in own if request.state in ("waiting", "granted")]
        to_wake = sorted(
            (it for it in asleep if it.queue not in unserved), key=lambda it: it.number
        )
        self._requests.set_state(to_wake, "waiting", orphaned=False)
        self._requests.set_state(
            [it for it in awake if it.queue in given_up], "asleep", orphaned=False
        )
        if may_judge_others and not membership.has_service and len(own) < len(requests):
            orphans = set(self._owning.orphans())
            left = [
                it for it in requests if it.run in orphans and it.state in ("waiting", "granted")
            ]
            # A run that loses its own locks ends, so they are taken only if somebody needs them.
            obstacles = [table.obstacle(it) for it in own if it.state == "waiting"] if left else []
            in_the_way = {obstacle.first.id for obstacle in obstacles if obstacle}
            left = [it for it in left if not it.encloses or not it.holds or it.id in in_the_way]
            self._requests.set_state(left, "asleep", orphaned=True)

        waiting_on: dict[str, set[str]] = defaultdict(set)
        for request in own:
            if request.queue in unserved and request.state != "claimed":
                waiting_on[request.run].add(request.queue)
        return waiting_on
