"""Task functions that fail, or look at failures."""

import sys
from time import monotonic

from dagexec import Context, Fail
from tests.behaviour.trace import Trace


def timed_failure(folder):
    Trace(folder).mark(f"at {monotonic()}")
    raise OSError("still down")


def give_up():
    raise Fail("no such account")


def leave():
    sys.exit(3)


def interrupt():
    raise KeyboardInterrupt


class Picky(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.handle = sys.stdout


class Mute(Exception):
    def __str__(self):
        raise RuntimeError


def raise_odd(item):
    odd = {"picky": Picky(code=7), "mute": Mute(), "long": KeyError("x" * 10**6)}
    raise odd.get(item, ValueError("\udcff\0"))


def add_one(number: int) -> int:
    return number + 1


def add_one_if_any(number: int | None) -> int | None:
    return number and number + 1


def outcome_of(ctx: Context, task):
    outcome = ctx.outcome(task)
    return [outcome.status, outcome.skipped_because, ctx.result(task)]
