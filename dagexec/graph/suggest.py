"""Did-you-mean hints."""

from collections.abc import Collection
from itertools import islice

_COMPARED = 2000


def did_you_mean(wrong: object, known: Collection[str]) -> str:
    """Return `; did you mean 'x'?`, or nothing when no known name is close."""
    from difflib import get_close_matches

    text = str(wrong)[:300]
    if len(known) > _COMPARED:
        # difflib takes microseconds a pair. A typo leaves one half of the name intact.
        half = len(text) // 2
        start, end = text[:half], text[half:]
        alike = [name for name in known if name.endswith(end)][:_COMPARED]
        known = [*alike, *islice((name for name in known if name.startswith(start)), _COMPARED)]
    close = get_close_matches(text, known, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
