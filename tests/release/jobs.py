"""Tasks for both versions. Each notes when it starts and ends, and under which."""

import time
from datetime import date
from importlib.metadata import version
from pathlib import Path

from dagexec import Context

VERSION = version("dagexec")


def step(ctx: Context, item: int = 0, until: str = "", fails_until: str = "") -> date:
    """Wait for one file, and fail while another is missing."""
    if fails_until and not Path(fails_until).exists():
        raise ConnectionError("not yet")
    _note(ctx, "starts")
    print(f"hello from {ctx.task_id}", flush=True)
    while until and item != 1 and not Path(until).exists():
        time.sleep(0.02)
    _note(ctx, "ends")
    return date(2020 + item, 1, 1)


def items() -> list[int]:
    return [1, 2, 3, 4]


def years(days: list[date]) -> list[int]:
    return [day.year for day in days]


def parent(ctx: Context, until: str) -> None:
    child = ctx.spawn("child", step, args={"until": until})
    ctx.spawn("years", years, inputs={"days": [child]})


def _note(ctx: Context, what: str) -> None:
    with Path("trace").open("a") as trace:
        trace.write(f"{ctx.run_id} {ctx.task_id} {what} {VERSION} {ctx.fence or 0}\n")
