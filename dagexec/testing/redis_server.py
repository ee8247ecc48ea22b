"""A private Redis, from the system's `redis-server`."""

import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from dagexec.errors import StoreUnavailable, UsageError
from dagexec.store.redis.store import RedisStore
from dagexec.testing.waiting import wait_until


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def find_program() -> str:
    """`DAGEXEC_REDIS_SERVER`, or else the system's Redis or Valkey."""
    chosen = os.environ.get("DAGEXEC_REDIS_SERVER")
    for name in [chosen] if chosen else ["redis-server", "valkey-server"]:
        if program := shutil.which(name):
            return program
    raise UsageError(
        "redis-server was not found; install it, as with: apt-get install redis-server"
    )


class RedisServer:
    """Listens on loopback, with a password, and keeps an append-only file in `folder`.

    It can be killed and started again, on the same port and with the same data.
    """

    def __init__(self, folder: Path, arguments: Sequence[str] = ()) -> None:
        self.port = free_port()
        self.password = os.urandom(12).hex()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self.process: subprocess.Popen[bytes] | None = None
        self._folder = folder
        self._arguments = list(arguments)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> Self:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        config = self._folder / "redis.conf"
        config.touch(0o600)
        config.write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {self.password}\n"
            'appendonly yes\nappendfsync everysec\nsave ""\nlogfile redis.log\n'
        )
        self.process = subprocess.Popen(
            [find_program(), str(config.absolute()), *self._arguments],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        wait_until(self._answers, "redis-server to answer")
        return self

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def _answers(self) -> bool:
        if self.process is None or self.process.poll() is not None:
            log = self._folder / "redis.log"
            raise StoreUnavailable(
                f"redis-server exited: {log.exists() and log.read_text()[-500:]}"
            )
        store = RedisStore(self.url)
        try:
            return bool(store.link.call("DBSIZE") is not None)
        except StoreUnavailable:
            return False
        finally:
            store.close()
