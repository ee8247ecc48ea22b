"""How long to wait before a retry."""

from random import Random

from dagexec.model.policies import Retry

_MOST_DOUBLINGS = 200  # Beyond any max_delay, and far from overflowing a float.


def retry_delay(retry: Retry | None, failures: int, seed: str) -> float | None:
    """The wait after so many failures, or None when the attempts are used up."""
    if retry is None or failures >= retry.attempts:
        return None
    if retry.backoff == "fixed":
        return retry.delay
    ceiling = min(retry.max_delay, retry.delay * 2.0 ** min(failures - 1, _MOST_DOUBLINGS))
    return Random(seed).random() * ceiling
