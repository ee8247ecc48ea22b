"""The commits of one pass of a coordinator's loop, and all that can share their request."""

from dagexec.backends.fleet.coordinator.fleet_run import FleetRun
from dagexec.backends.fleet.coordinator.fleet_view import FleetView
from dagexec.backends.fleet.coordinator.notifier import left_for_services
from dagexec.backends.fleet.messaging.dispatch import Dispatcher, LaneGroup
from dagexec.backends.fleet.redis.commits import Commit, CommitResult, CoordinatorClient
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.engine.metrics import durations_to_keep


class CommitBatch:
    """Used once, by any one thread."""

    def __init__(
        self,
        store: RedisStore,
        client: CoordinatorClient,
        fleet: FleetView,
        dispatcher: Dispatcher,
        is_service: bool,
    ) -> None:
        self._store, self._client, self._fleet = store, client, fleet
        self._dispatcher, self._is_service = dispatcher, is_service
        self._commits: dict[FleetRun, Commit] = {}
        self._durations: dict[str, dict[str, float]] = {}
        """By workflow, of the last of its runs to end."""

    def add(self, run: FleetRun, entries: list[bytes]) -> None:
        """Have a run act on journal entries."""
        state = run.state
        commit = run.step(entries, self._fleet.slots, self._fleet.now())
        if run.halt:
            self._client.post(run.id, run.halt)
        elif commit.offers:
            commit.messages = self._lanes_ahead(run, len(commit.offers))
        if commit.signals.notices and not self._is_service:
            membership = self._store.presence.membership()
            commit.signals.notices = left_for_services(commit.signals.notices, membership)
        if state.ending and (kept := durations_to_keep(state, run.driver.durations)) is not None:
            self._durations[state.settings.name] = kept
        self._commits[run] = commit

    def send(self) -> dict[FleetRun, CommitResult]:
        """Carry out the commits, and return how each went."""
        also = [self._store.remembering(*it) for it in self._durations.items()]
        results = self._client.commit(list(self._commits.values()), also)
        return dict(zip(self._commits, results, strict=True))

    def _lanes_ahead(self, run: FleetRun, offers: int) -> list[tuple[str, bytes]]:
        wanted, now = min(offers, run.state.concurrency or offers), self._fleet.now()
        is_new = not run.state.any_started
        if not (counts := run.lanes.ahead(wanted, self._fleet.slots, now, is_new=is_new)):
            return []
        context = run.lanes.context if is_new else ""
        lanes = LaneGroup(run.id, counts, run.state.settings.mode == "waves", context)
        return self._dispatcher.messages(lanes, now)
