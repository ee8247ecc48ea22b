"""Celery's and kombu's Redis classes, with the few private methods that dagexec replaces.

tests/test_celery_assumptions.py fails if a release changes one of them.
"""

from contextlib import suppress
from typing import Any

import redis
from celery.backends.redis import RedisBackend
from celery.concurrency.asynpool import AsynPool
from celery.concurrency.prefork import TaskPool
from kombu.transport import redis as kombu_redis

_REPLACE_DEAD_CHILD_SECONDS = 0.1


class Channel(kombu_redis.Channel):  # type: ignore[misc]
    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        """Connect as the rest of dagexec does, so that one URL means one thing."""
        pool: redis.ConnectionPool = self.connection.client.transport_options["address"].pool()
        if asynchronous:
            channel = self

            class Polled(pool.connection_class):  # type: ignore[name-defined, misc]
                def disconnect(self, *args: Any, **kwargs: Any) -> None:
                    super().disconnect(*args, **kwargs)
                    if channel._registered:
                        channel._on_connection_disconnect(self)

            pool.connection_class = Polled
        return pool

    def close(self) -> None:
        """Reading the pending BRPOP of a dead connection raises, which would crash the worker."""
        if self._in_poll:
            with suppress(redis.RedisError, OSError, kombu_redis.Empty):
                self._brpop_read()
        super().close()


class Transport(kombu_redis.Transport):  # type: ignore[misc]
    Channel = Channel


class ChordBackend(RedisBackend):  # type: ignore[misc]
    """Counts a chord's members, and keeps no results: outcomes are in the journal."""

    def _get_pool(self, **_: Any) -> redis.ConnectionPool:
        return self.app.conf.broker_transport_options["address"].pool()  # type: ignore[no-any-return]

    def _unpack_chord_result(self, *_: Any, **__: Any) -> None:
        """All-settled: the callback runs even if a lane raised or was killed."""

    def on_task_call(self, *_: Any) -> None:
        """Nobody waits for a result, and each subscription would leak."""

    def add_pending_result(self, result: Any, *_: Any, **__: Any) -> Any:
        return result

    def remove_pending_result(self, result: Any) -> Any:
        return result


class _WatchfulPool(AsynPool):  # type: ignore[misc]
    @property
    def timers(self) -> dict[Any, float]:
        return {self.maintain_pool: _REPLACE_DEAD_CHILD_SECONDS}


class Pool(TaskPool):  # type: ignore[misc]
    """Prefork, but a dead child is replaced at once instead of within 5 s."""

    Pool = _WatchfulPool
