"""`dagexec dev`: a whole fleet, which lasts as long as the command."""

import os
import signal
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from dagexec import settings
from dagexec.errors import DagexecError, UsageError
from dagexec.extras import install_command
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer, free_port
from dagexec.testing.waiting import wait_until
from dagexec.testing.workers import WorkerOptions, workers_on_demand

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class DevFleet:
    """Runs Redis, a coordinator, workers and the dashboard, and leaves no process or file.

    Ctrl-C, SIGTERM or SIGHUP ends its block quietly.
    """

    def __init__(self) -> None:
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        for number in _SIGNALS:
            self._stack.callback(signal.signal, number, signal.signal(number, _interrupt))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        _ignore_signals()
        self._stack.close()
        return kind is KeyboardInterrupt

    def start(self, options: WorkerOptions, port: int | None) -> None:
        """Start everything, with the dashboard on `port` unless that is None."""
        if port is not None:
            port = _usable(port)
        enter = self._stack.enter_context
        folder = Path(enter(tempfile.TemporaryDirectory(prefix="dagexec-")))
        # The folder's mode guards the socket, so its URL has no password and can be shown.
        self._redis = enter(RedisServer(folder, on_socket=True))
        self.broker, self.logs = self._redis.url, folder / "logs"
        self.storage = folder / "storage"
        self.storage.mkdir()
        # Killed processes cannot delete their own temporary files.
        env = {"TMPDIR": str(folder), "DAGEXEC_STORAGE": str(self.storage)}
        self._fleet = enter(
            LocalFleet(self.broker, namespace=settings.namespace(), env=env, logs=self.logs)
        )
        enter(workers_on_demand(self._fleet, options))
        self.dashboard = self._serve_dashboard(port) if port else None

    def wait(self) -> None:
        """Block until any part has exited, and then raise."""
        while self._redis.is_running:
            for process in self._fleet.processes:
                self._fleet.expect_alive(process)
            time.sleep(0.2)
        raise DagexecError("redis-server exited")

    def _serve_dashboard(self, port: int) -> str:
        token = os.urandom(16).hex()
        tokens = {"DAGEXEC_TOKENS": f"{token}:{settings.user()}:admin"}
        server = self._fleet.start("server", "--port", str(port), env=tokens)

        def answers() -> bool:
            self._fleet.expect_alive(server)
            connection = HTTPConnection("127.0.0.1", port, timeout=5)
            with suppress(OSError), closing(connection):
                connection.request("GET", "/healthz")
                return connection.getresponse().status == 200
            return False

        wait_until(answers, "the dashboard to answer")
        return f"http://127.0.0.1:{port}/#token={token}"


def _usable(port: int) -> int:
    if find_spec("fastapi") is None:
        advice = install_command("server")
        raise UsageError(f"the dashboard needs fastapi; give --no-dashboard, or run: {advice}")
    try:
        return free_port(port)
    except OSError as error:
        raise UsageError(f"cannot use port {port}: {error.strerror}; give --port") from None


def _interrupt(*_: object) -> None:
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals() -> None:
    """Ignore further signals, so that a second Ctrl-C cannot cut the cleaning up short."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
