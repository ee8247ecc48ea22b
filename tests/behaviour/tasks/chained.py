"""Quick steps, each of which checks what it can see of the one before."""

import os

from dagexec import Context, Skip


def first() -> list[int]:
    return []


def append(ctx: Context, numbers: list[int], before: str, ending: str = "") -> list[int]:
    if ending:
        raise Skip("no more") if ending == "skip" else ValueError("broken")
    assert ctx.result(before) == numbers
    assert ctx.result("t0") == []
    return [*numbers, 10**15 + len(numbers)]


def padded(number: int) -> str:
    """Every third is too long for its task's record, and is stored by key."""
    return f"{number:0{400 if number % 3 == 0 else 1}}"


def add_up(ctx: Context, parts: list[str], one: str, above: str = "") -> str:
    if above:
        assert ctx.result(above) == one
    return padded((sum(map(int, parts)) + 2 * int(one)) % 1009)


def grown(text: str = "", by: int = 0) -> str:
    return text + "x" * by


def joined(texts: list[str]) -> int:
    return sum(map(len, texts))


def variable(name: str) -> str:
    return os.environ[name]
