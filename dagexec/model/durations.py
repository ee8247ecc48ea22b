"""Durations as people write them: `250ms`, `1h30m`, or a number of seconds."""

import re
from functools import lru_cache

from dagexec.model import limits

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SECONDS = re.compile(rf"{_NUMBER}(?:[eE][+-]?[0-9]{{1,2}})?")
_PART = re.compile(rf"({_NUMBER}) ?(ms|[dhms]) ?")
_PARTS = re.compile(rf"(?:{_PART.pattern}){{1,5}}")

PATTERN = f"^(?:{_SECONDS.pattern}|{_PARTS.pattern})$"
"""The texts that are durations, for a JSON Schema."""


def parse_duration(duration: object) -> float:
    """Return the seconds in a text, a number or a `timedelta`, or raise ValueError."""
    seconds: float
    if isinstance(duration, str) and (written := _seconds_in(duration.strip())) is not None:
        seconds = written
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    elif hasattr(duration, "total_seconds"):
        seconds = duration.total_seconds()
    else:
        raise ValueError(
            f"{duration!r:.60} is not a duration; write seconds, or 250ms, 30s, 5m, 1h30m, 2d"
        )
    if not 0 <= seconds <= limits.DURATION:
        raise ValueError("a duration must be between 0 and 10 years")
    return float(seconds)


@lru_cache(maxsize=256)
def _seconds_in(text: str) -> float | None:
    if _SECONDS.fullmatch(text):
        return float(text)
    if _PARTS.fullmatch(text):
        return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    return None


def format_duration(seconds: float) -> str:
    """Write a duration briefly, in a form that `parse_duration` reads."""
    if seconds <= 0:
        return "0s"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (0 if hours else rest, "s")]
    return "".join(f"{count}{unit}" for count, unit in parts if count)


def patience(timeout: object) -> float | None:
    """Return the seconds that a caller will wait. As a number, they may be negative or infinite."""
    return (
        timeout if timeout is None or isinstance(timeout, int | float) else parse_duration(timeout)
    )
