"""Quick steps, each of which checks what it can see of the one before."""

from dagexec import Context, Skip


def first() -> list[int]:
    return []


def append(ctx: Context, numbers: list[int], before: str, ending: str = "") -> list[int]:
    if ending:
        raise Skip("no more") if ending == "skip" else ValueError("broken")
    assert ctx.result(before) == numbers
    assert ctx.result("t0") == []
    return [*numbers, 10**15 + len(numbers)]
