"""A fleet's workers, coordinators and queues, as of now."""

from typing import TYPE_CHECKING, Any

from dagexec.api.overview import coordinator_reports, worker_reports

if TYPE_CHECKING:
    from dagexec.store.redis.store import RedisStore


def fleet_report(store: "RedisStore") -> dict[str, list[dict[str, Any]]]:
    """A queue is listed if a worker serves it or an unfinished run has used it."""
    census, ready = store.presence.census(), store.backlog()
    workers, slots = worker_reports(census, store.presence.lanes()), census.slots()
    queues = [
        {
            "name": queue,
            "ready": ready.get(queue, 0),
            "slots": slots[queue],
            "workers": sum(queue in worker["queues"] for worker in workers),
        }
        for queue in sorted(slots.keys() | ready.keys())
    ]
    return {"workers": workers, "coordinators": coordinator_reports(census), "queues": queues}
