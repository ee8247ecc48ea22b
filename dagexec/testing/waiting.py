"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str = "", timeout: float = 60.0) -> T:
    """Return the condition's first true value, or raise TimeoutError naming what was awaited."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        if waited > timeout:
            raise TimeoutError(f"waited {timeout:g} s for {what or condition}")
        time.sleep(min(0.05, 0.002 + waited / 20))
    return value
