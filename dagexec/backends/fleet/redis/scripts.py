"""The Lua scripts, each joined with the shared functions and key names that it uses."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dagexec.backends.fleet.redis.keys import in_lua

_FOLDER = Path(__file__).with_name("lua")


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str, needs_room: bool) -> Script:
    """Return a script. One that needs room is refused, as a whole, when Redis is full."""
    parts: dict[Path, str] = {}
    _gather(_FOLDER / f"{name}.lua", parts)
    header = "#!lua" if needs_room else "#!lua flags=allow-oom"
    source = "\n".join([header, *map(in_lua, parts.values())])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def _gather(path: Path, parts: dict[Path, str]) -> None:
    if path not in parts:
        text = path.read_text()
        for name in re.findall(r"^-- include (\w+)$", text, re.MULTILINE):
            _gather(_FOLDER / "shared" / f"{name}.lua", parts)
        parts[path] = text
