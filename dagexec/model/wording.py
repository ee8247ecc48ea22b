"""Counts, lists and long texts, as messages show them."""

from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    """Write a count with its noun, as `1 task` or `2 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 10) -> str:
    """List the first few names, and count the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def truncated(text: str, width: int) -> str:
    """Return a text, or as much of its start as fits in `width` with an ellipsis."""
    return text if len(text) <= width else f"{text[: width - 3]}..."
