"""The Celery worker itself, whose two tasks are the lane and the chord callback."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import Task
from celery.exceptions import WorkerShutdown

from dagexec.backends.fleet.messaging.app import GATHER, LANE, make_app
from dagexec.backends.fleet.messaging.lane_messages import LaneMessage
from dagexec.backends.fleet.redis.membership import WorkerInfo
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.backends.fleet.worker.code import WorkerCode
from dagexec.backends.fleet.worker.intake import Intake
from dagexec.backends.fleet.worker.lane import Lanes
from dagexec.backends.fleet.worker.outages import retry_until_available
from dagexec.backends.fleet.worker.pool import ThreadPool
from dagexec.backends.process.pool import RunnerPool
from dagexec.errors import DagexecError
from dagexec.model.resources import SubQueue
from dagexec.scheduler.capacity import Capacity

_WAIT_SECONDS = 0.25
"""The longest wait for a message or a slot, and so the longest delay in noticing a drain."""
_RETRY_SECONDS = 0.2


class Consumer:
    """Takes a message only when a slot is free, so that the rest wait in Redis for any worker."""

    def __init__(
        self,
        store: RedisStore,
        worker: WorkerInfo,
        runners: RunnerPool,
        capacity: Capacity,
        lease: float,
        is_draining: Callable[[], bool],
    ) -> None:
        self.failure = ""
        """Why the latest request for a message failed, or empty if it did not."""
        self._is_draining = is_draining
        self.intake = intake = Intake(store.link.impatient, worker, capacity, lease)
        code = WorkerCode(store, worker, runners)
        lanes = Lanes(store, worker, lease, is_draining, code, intake)
        free_slots = [runners.slot() for _ in range(worker.slots)]

        def lane(task: Task, *arguments: Any) -> None:
            """Serve a lane, and then those that follow it unless a chord waits for its end."""
            message: LaneMessage | None = LaneMessage(*arguments)
            slot, goes_on = free_slots.pop(), not task.request.chord
            try:
                while message:
                    with intake.holding(SubQueue.named(message.queue).needs) as share:
                        slot.use_devices(share.devices if share else ())
                        has_room = share is not None
                        message = lanes.serve(message, slot, has_room=has_room, goes_on=goes_on)
            finally:
                free_slots.append(slot)

        def gather(run: str, members: int) -> None:
            retry_until_available(partial(store.link.run, "gather", run))

        logging.getLogger("celery").setLevel(logging.ERROR)
        app = make_app(store.link, worker.queues, receive=self._receive)
        app.set_default()  # Where Celery's threads look tasks up. No user code is in this process.
        app.task(name=LANE, bind=True, shared=False, lazy=False)(lane)
        app.task(name=GATHER, shared=False, lazy=False)(gather)
        self._celery = app.WorkController(
            hostname=f"dagexec@{worker.id}",
            concurrency=worker.slots,
            prefetch_multiplier=0,  # No limit of Celery's: `_receive` is the limit.
            pool_cls=ThreadPool,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        intake.pool = self._celery.pool
        intake.pool.on_room = intake.notice_room

    def run(self) -> None:
        """Run Celery until the worker drains and its lanes have ended."""
        self._celery.start()

    def _receive(self) -> tuple[str, bytes] | None:
        """Wait briefly for a free slot and a message. An outage of Redis never reaches Celery."""
        pool: ThreadPool = self._celery.pool
        has_room = pool.wait_for_room(_WAIT_SECONDS)
        if self._is_draining():
            self.failure = ""
            pool.wait_until_idle()
            raise WorkerShutdown
        try:
            if not has_room:
                self.intake.look()  # Its lanes must learn what to give way to.
                return None
            message = self.intake.take(_WAIT_SECONDS)
        except DagexecError as error:
            self.failure = str(error) if has_room else self.failure
            time.sleep(_RETRY_SECONDS)
            return None
        self.failure = ""
        return message
