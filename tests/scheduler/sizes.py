"""Thresholds made so small that a graph of a few tasks crosses every one of them."""

import sys
from collections.abc import Mapping
from functools import cache
from hashlib import sha1
from importlib import import_module
from pathlib import Path
from random import Random

import pytest

from dagexec.backends.fleet.redis import link, scripts
from dagexec.backends.fleet.redis.keys import in_lua
from dagexec.records.layout import VERSION_BYTES

_CHOICES = {
    "records.pages": {"PAGE": (2, 3, 8), "_LONG_LIST": (1, 2), "_WORTH_COMPRESSING": (0,)},
    "records.codec": {"INLINE_BYTES": (40, 300)},
    "records.reader": {"_MOST_READ_AHEAD": (2,)},
    "records.report": {"_INLINE_VALUE_BYTES": (4,)},
    "records.writer": {"_FEWEST_TO_MERGE": (1, 3), "_LEAST_TO_MERGE": (0,), "_FEW": (1,)},
    "model.refs": {"_INLINE_BYTES": (1, 8)},
    "scheduler.rules": {"MOST_LOCK_REQUESTS": (1, 2)},
    "backends.fleet.redis.writes": {"PART_BYTES": (300, 1000), "_USUAL_MOST_PAIRS": (6,)},
}
ONE_EVENT_AT_A_TIME = {"MOST_ENTRIES, MOST_BYTES = 256": "MOST_ENTRIES, MOST_BYTES = 1"}
SMALL_LUA = ONE_EVENT_AT_A_TIME | {
    "MOST_DROPPED = 1000": "MOST_DROPPED = 1",
    "KEPT_CHANGES = 10000": "KEPT_CHANGES = 3",
}


def shrink(patch: pytest.MonkeyPatch, random: Random) -> None:
    """Make most thresholds small, and leave the others as they are."""
    for module, constants in _CHOICES.items():
        for name, values in constants.items():
            if random.random() < 0.7:
                _set_everywhere(patch, module, name, random.choice(values))
    page = import_module("dagexec.records.pages").PAGE
    _set_everywhere(patch, "records.layout", "PHASES_BLOCK", VERSION_BYTES + page)


def edit_lua(patch: pytest.MonkeyPatch, edits: Mapping[str, str]) -> None:
    """Have every script that is sent to Redis differ by some replacements."""
    pairs = tuple(edits.items())
    patch.setattr(link, "script", lambda name, needs_room: _edited(name, needs_room, pairs))


@cache
def _edited(name: str, needs_room: bool, edits: tuple[tuple[str, str], ...]) -> scripts.Script:
    source = scripts.script(name, needs_room).source
    for old, new in edits:
        assert old in all_lua(), f"no script has {old!r} any more"
        source = source.replace(in_lua(old), in_lua(new))
    return scripts.Script(source, sha1(source.encode()).hexdigest())


@cache
def all_lua() -> str:
    return "".join(path.read_text() for path in Path(scripts.__file__).parent.rglob("*.lua"))


def _set_everywhere(patch: pytest.MonkeyPatch, module: str, name: str, value: int) -> None:
    """Set a constant in its module, and in each that has imported it by name."""
    home = import_module(f"dagexec.{module}")
    usual = getattr(home, name)
    others = [] if name.startswith("_") else list(sys.modules.items())
    for each in {home, *(it for key, it in others if key.startswith("dagexec."))}:
        if vars(each).get(name) == usual:
            patch.setattr(each, name, value)
