"""One connection to the SQLite file, shared by a process's threads."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dagexec.errors import StoreUnavailable
from dagexec.store.records import FORMAT, check_format


class Database:
    def __init__(self, home: Path) -> None:
        self._path = home / "history.sqlite3"
        self._lock = threading.RLock()
        with self.failing_clearly():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Two processes that switch a new file to WAL together fail at once, without waiting.
            with (home / "setup.lock").open("w") as setup:
                fcntl.flock(setup, fcntl.LOCK_EX)
                if not self._path.exists():
                    self._path.touch(mode=0o600)
                self._connection = sqlite3.connect(
                    self._path, timeout=60, isolation_level=None, check_same_thread=False
                )
                self._set_up()

    def _set_up(self) -> None:
        run = self._connection.executescript
        (found,) = self._connection.execute("PRAGMA user_version").fetchone()
        check_format(found, str(self._path))
        run("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        if not found:
            schema = Path(__file__).with_name("schema.sql").read_text()
            run("PRAGMA journal_mode = WAL")
            run(f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {FORMAT}; COMMIT")

    def query(self, statement: str, *parameters: object) -> list[Any]:
        with self._lock, self.failing_clearly():
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._lock, self.failing_clearly(), self._connection as connection:
            connection.execute(f"BEGIN {kind}")
            yield connection

    @contextmanager
    def failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"cannot use the history in {self._path}: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._connection.close()
