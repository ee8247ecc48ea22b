"""A lane: one Celery task that runs a run's ready tasks, one by one, until none is left."""

import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count
from typing import TypeVar

from dagexec.attempt.inquiry import StateInquiry
from dagexec.backend.appetite import Appetite
from dagexec.backend.desk import Reason, must_stop
from dagexec.backend.slot.slot import ProcessSlot
from dagexec.errors import NewerFormat, StoreUnavailable, UnknownRun
from dagexec.schedule.commands import Order
from dagexec.store.records import Report
from dagexec.store.redis.claiming import Claiming, Wish, read_brief
from dagexec.store.redis.presence import WorkerInfo
from dagexec.store.redis.store import RedisStore
from dagexec.store.replica import Replica

T = TypeVar("T")

log = logging.getLogger("dagexec.worker")

_TURN_SECONDS = 1.0
"""How long a lane keeps its slot while other runs wait."""
_LINGER_SECONDS = 0.1
_RENEW_SECONDS = 0.25  # Far more often than the lease needs: this is how a cancel is heard.
_TELL_AT, _KILL_AT = 0.6, 0.8
"""Shares of a lease without renewal, after which a task that holds locks is stopped."""


def persist(action: Callable[[], T]) -> T:
    """Try until Redis answers. What a lane has to say must not be lost to an outage."""
    for failures in count():
        try:
            return action()
        except StoreUnavailable as error:
            if failures % 100 == 0:
                log.warning("%s; trying again", error)
            time.sleep(min(0.02 * (failures + 1), 0.3))
    raise AssertionError


class Lanes:
    """Serves lanes, one at a time, in one of a worker's processes."""

    def __init__(
        self,
        store: RedisStore,
        worker: WorkerInfo,
        slot: ProcessSlot,
        lease: float,
        is_draining: Callable[[], bool],
    ) -> None:
        self.store, self.worker, self.slot, self.lease = store, worker, slot, lease
        self.is_draining = is_draining
        self.appetite = lru_cache(maxsize=32)(lambda run: Appetite())
        self.brief = lru_cache(maxsize=32)(partial(read_brief, store.link))
        self.replica = lru_cache(maxsize=2)(partial(Replica, store))
        self._numbers = count()
        self._current: _Lane | None = None
        threading.Thread(target=self._renew, name="dagexec-lease", daemon=True).start()

    def serve(self, run: str, queue: str, sent_at: float) -> None:
        name = f"{self.worker.id}.{os.getpid()}.{next(self._numbers)}"
        claiming = Claiming(self.store.link, run, queue, sent_at, name, self.worker, self.lease)
        self._current = _Lane(self, claiming, run, queue)
        try:
            self._current.serve()
        except (NewerFormat, UnknownRun) as error:
            log.warning("%s", error)
        except Exception:
            log.exception("a lane of run %s broke", run)
            persist(partial(self.store.presence.revoke, name, is_dead=True))
        finally:
            self._current = None

    def _renew(self) -> None:
        link = self.store.link.impatient
        while True:
            time.sleep(_RENEW_SECONDS)
            lane, now = self._current, time.monotonic()
            if lane and lane.is_busy and now - lane.renewed > _RENEW_SECONDS / 2:
                claim = lane.claim
                try:
                    level = lane.claiming.renew(link)
                except StoreUnavailable:
                    continue
                lane.is_revoked |= level is None
                claim.stop_level, lane.renewed = level or 0, now


@dataclass
class _Claim:
    orders: list[Order]
    stop_level: int = 0
    """As heard since these orders were given. A lane can outlast a cancel, into the run's retry."""


class _Lane:
    """The `Desk` of a slot, for as long as one lane lasts."""

    def __init__(self, lanes: Lanes, claiming: Claiming, run: str, queue: str) -> None:
        self.claiming = claiming
        self.renewed = time.monotonic()
        self.is_busy = self.is_revoked = False
        self.claim = _Claim([])
        self.inquiry = StateInquiry(
            lambda: persist(lambda: lanes.replica(run).caught_up()).held(),
            lambda tasks: persist(partial(lanes.store.values, run, tasks)),
        )
        self._lanes, self._run, self._queue = lanes, run, queue
        self._rest = 0.0
        """How long to stay out of the way, after handing back what this worker cannot run."""

    def serve(self) -> None:
        lanes = self._lanes
        brief = persist(partial(lanes.brief, self._run))
        appetite = lanes.appetite(self._run)
        began = idle_since = time.monotonic()
        report, wait = None, 0.0
        while True:
            now = time.monotonic()
            wish: Wish = "yield" if now - began > _TURN_SECONDS else "stay"
            if lanes.is_draining() or self._rest:
                wish, wait = "close", 0.0
            elif wait and now - idle_since > _LINGER_SECONDS:
                wish, wait = "last", 0.0
            quick = b"".join(appetite.quick_kinds)
            answer, orders = persist(
                partial(self._exchange, report, wish, appetite.most, quick, wait)
            )
            if answer == "wait":
                report, wait = None, _LINGER_SECONDS
                continue
            if answer != "orders":
                break
            self.claim, self.is_busy = _Claim(orders), True
            report = lanes.slot.perform(brief, orders, self)
            self.is_busy = False
            appetite.learn(orders, report.outcomes)
            self._hand_back_if_others_can(report)
            wait, idle_since = 0.0, time.monotonic()
        time.sleep(self._rest)

    def reason_to_stop(self, order: Order) -> Reason | None:
        silence = (time.monotonic() - self.renewed) / self._lanes.lease if order.fence else 0
        if self.is_revoked or silence > _KILL_AT:
            return "revoked"
        if silence > _TELL_AT:
            return "lease"
        return "cancel" if must_stop(order, self.claim.stop_level) else None

    def report(self, report: Report) -> None:
        self._hand_back_if_others_can(report)
        answer, _ = persist(partial(self._exchange, report, "keep"))
        self.is_revoked |= answer != "kept"

    def _exchange(
        self, report: Report | None, wish: Wish, most: int = 1, quick: bytes = b"", wait: float = 0
    ) -> tuple[str, list[Order]]:
        asked = time.monotonic()
        reply = self.claiming.exchange(report, wish, most, quick, wait)
        self.renewed = asked
        return reply

    def _hand_back_if_others_can(self, report: Report) -> None:
        """A task fails for what this worker lacks only if every worker of its queue does."""
        for outcome in [each for each in report.outcomes if each.ending == "unable"]:
            others = [
                worker.id
                for worker in persist(self._lanes.store.presence.census).workers
                if self._queue in worker.queues and not worker.is_draining
            ]
            recipe = next(order.recipe for order in self.claim.orders if order.task == outcome.task)
            what = f"{recipe.call} {recipe.run_as} {recipe.secrets}"
            times, is_unanimous = persist(partial(self.claiming.decline, what, others))
            if not is_unanimous:
                report.outcomes.remove(outcome)
                report.returned.append(outcome.task)
                self._rest = min(0.05 * times, 1.0)
