"""Stores as text files, which any version of SQLite or Redis can load, and what they should say."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from dagexec import Client

_HISTORY = "history.sqlite3"
_READ = {
    b"string": ["GET"],
    b"list": ["LRANGE", 0, -1],
    b"set": ["SMEMBERS"],
    b"hash": ["HGETALL"],
    b"zset": ["ZRANGE", 0, -1, "WITHSCORES"],
}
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


def dump_redis(link) -> str:
    """A line for each key, with its bytes as Latin-1. Presences and other brief keys are left."""
    lines = []
    for key in sorted(link.call("KEYS", link.key.prefix + "*")):
        if link.call("TTL", key) == -1 or link.call("TTL", key) > 3600:
            kind = link.call("TYPE", key)
            command, *rest = _READ[kind]
            reply = link.call(command, key, *rest)
            parts = [it.decode("latin-1") for it in ([reply] if kind == b"string" else reply)]
            name = key.decode().removeprefix(link.key.prefix)
            lines.append(json.dumps([name, kind.decode(), parts]) + "\n")
    return "".join(lines)


def load_redis(text: str, link) -> None:
    for name, kind, parts in map(json.loads, text.splitlines()):
        if kind == "zset":
            parts.reverse()  # ZADD takes each score before its member.
        if name == "runs:expiring":
            parts[::2] = ["inf"] * len(parts[::2])
        link.call(_WRITE[kind], link.key.prefix + name, *(it.encode("latin-1") for it in parts))


def account(client: Client) -> dict[str, dict]:
    """All that a user can read of each run, by its workflow's name."""
    return {
        info.name: {
            "listed": [info.id, info.status, info.user, info.total, info.finished],
            "report": json.loads(client.get(info.id).result().to_json()),
            "logs": client.get(info.id).logs(),
        }
        for info in client.runs()
    }
