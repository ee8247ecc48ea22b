"""Pytest fixtures that give a test a real fleet."""

from collections.abc import Iterator

import pytest

from dagexec.testing.redis_server import RedisServer


@pytest.fixture(scope="session")
def dagexec_redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The URL of a Redis that lasts for the session."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.url
