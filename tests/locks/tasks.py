"""Tasks that leave their own record of when they were alive."""

import os
import pwd
import signal
import time
from pathlib import Path

from dagexec import Context


def hold(
    ctx: Context,
    folder: str,
    name: str,
    seconds: float | None = None,
    ending: str = "return",
    item: object = None,
) -> None:
    """Beat for so long, or until let go. A killed attempt's record ends at its last beat."""
    name = name if item is None else f"{name}-{item}"
    began = time.monotonic()
    signal_file = Path(folder, f"{name}.go")
    with Path(folder, f"{name}.{ctx.attempt}.beats").open("a", buffering=1) as beats:
        while True:
            print(time.monotonic(), ctx.fence or 0, os.getpid(), file=beats)
            if seconds is not None and time.monotonic() - began >= seconds:
                break
            if signal_file.exists() or Path(folder, "all.go").exists():
                break
            if ctx.cancelled and ending != "ignore being told":
                break
            time.sleep(0.01)
    if ending == "raise":
        raise RuntimeError("it broke")
    if ending == "die":
        os.kill(os.getpid(), signal.SIGKILL)


def count_to(number: int) -> int:
    return number


def nap(item: int) -> None:
    time.sleep(0.0002)


def identity(ctx: Context) -> list[str]:
    return [ctx.user, pwd.getpwuid(os.getuid()).pw_name]
