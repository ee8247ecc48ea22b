"""Stores as text files, which any version of SQLite or Redis can load, and what they should say."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from redis import Redis

from dagexec import Client

NAMESPACE = "sample"
"""The one that samples are made and loaded in, since Celery's messages name it."""
_HISTORY = "history.sqlite3"
_READ = {
    b"string": ["GET"],
    b"list": ["LRANGE", 0, -1],
    b"set": ["SMEMBERS"],
    b"hash": ["HGETALL"],
    b"zset": ["ZRANGE", 0, -1, "WITHSCORES"],
}
_TIMES = {"runs:expiring": "inf", "leases": "1"}
"""Whatever the date, a loaded run never expires, and its lanes' leases have ended."""
_WRITE = {"string": "SET", "list": "RPUSH", "set": "SADD", "hash": "HSET", "zset": "ZADD"}


def dump_sqlite(home: Path) -> str:
    with closing(sqlite3.connect(home / _HISTORY)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        pragmas = ["PRAGMA journal_mode = WAL;", f"PRAGMA user_version = {version};"]
        return "\n".join([*pragmas, *database.iterdump(), ""])


def load_sqlite(text: str, home: Path) -> None:
    home.mkdir(exist_ok=True)
    with closing(sqlite3.connect(home / _HISTORY)) as database:
        database.executescript(text)


def dump_redis(url: str, namespace: str = NAMESPACE) -> str:
    """A line for each key, with its bytes as Latin-1. Presences and other brief keys are left."""
    lines, prefix = [], f"dagexec:{namespace}:"
    with Redis.from_url(url, protocol=2) as redis:
        redis.response_callbacks.clear()
        for key in sorted(redis.keys(prefix + "*")):
            if redis.ttl(key) == -1 or redis.ttl(key) > 3600:
                kind = redis.type(key)
                command, *rest = _READ[kind]
                reply = redis.execute_command(command, key, *rest)
                parts = [it.decode("latin-1") for it in ([reply] if kind == b"string" else reply)]
                name = key.decode().removeprefix(prefix)
                lines.append(json.dumps([name, kind.decode(), parts]) + "\n")
    return "".join(lines)


def load_redis(text: str, url: str) -> None:
    with Redis.from_url(url) as redis:
        for name, kind, parts in map(json.loads, text.splitlines()):
            if kind == "zset":
                parts.reverse()  # ZADD takes each score before its member.
            if name in _TIMES:
                parts[::2] = [_TIMES[name]] * len(parts[::2])
            values = [it.encode("latin-1") for it in parts]
            redis.execute_command(_WRITE[kind], f"dagexec:{NAMESPACE}:{name}", *values)


def dump_storage(folder: Path) -> str:
    """A line for each object in a folder's `storage`, and for its `storage-id`."""
    lines = []
    for file in filter(Path.is_file, sorted([*folder.glob("storage/**/*"), folder / "storage-id"])):
        content = file.read_bytes().decode("latin-1")
        lines.append(json.dumps([str(file.relative_to(folder)), content]) + "\n")
    return "".join(lines)


def load_storage(text: str, folder: Path) -> None:
    for name, content in map(json.loads, text.splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode("latin-1"))


def account(client: Client) -> dict[str, dict]:
    """All that a user can read of each run, by its workflow's name."""
    runs = {}
    for info in client.runs():
        run = client.get(info.id)
        result = run.result()
        runs[info.name] = {
            "listed": [info.id, info.status, info.user, info.total, info.finished],
            "counts": dict(result.counts),
            "report": json.loads(result.to_json()),
            "logs": run.logs(),
            "task_logs": [[task, run.logs(task)] for task in result],
        }
    return runs


def account_text(client: Client) -> str:
    """`account` as JSON, with a line for each run."""
    runs = [f"{json.dumps(name)}: {json.dumps(it)}" for name, it in account(client).items()]
    return "{\n" + ",\n".join(runs) + "\n}\n"


def write(files: dict[str, str], folder: Path, private: list[str]) -> None:
    """Save a sample, unless it holds one of the private words."""
    for name, text in files.items():
        for word in private:
            if word in text or word.encode().hex().upper() in text:
                sys.exit(f"{name} would contain {word!r}")
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
