"""Added to the image's tasks, so that a test decides when they finish."""

from pathlib import Path

from redis import Redis

from dagexec import Context
from dagexec.testing.waiting import wait_until


def wait_at_gate(item: tuple[int, int], ctx: Context) -> tuple[int, int]:
    with Redis.from_url(Path("/secrets/broker").read_text().strip()) as redis:
        wait_until(lambda: redis.exists(f"gate:{ctx.run_id}"), timeout=600)
    return item
