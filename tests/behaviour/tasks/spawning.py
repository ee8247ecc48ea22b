"""Task functions for runs that grow."""

import itertools

from dagexec import Context
from tests.behaviour.tasks import broken, echo, step
from tests.behaviour.trace import Trace


def tree(ctx: Context, depth: int):
    for side in "ab" if depth else "":
        ctx.spawn(side, tree, args={"depth": depth - 1})
    return depth


def pipeline(ctx: Context):
    numbers = ctx.spawn("numbers", echo, inputs={"value": "source"})
    each = ctx.spawn("each", step, for_each=numbers)
    ctx.spawn("gather", look_around, inputs={"items": each})
    ctx.spawn("command", run='echo "\\"$DAGEXEC_TASK\\"" >"$DAGEXEC_OUTPUT"', needs=each)
    batch = []
    for name in "ab":
        batch[:] = [name]
        ctx.spawn(name, echo, args={"value": batch})
    return "own"


def look_around(ctx: Context, items):
    return [items, ctx.result("numbers"), ctx.result("source")]


def read(ctx: Context, task):
    return ctx.result(task)


def spawn_then_fail(ctx: Context, folder, fails):
    ctx.spawn(f"child {ctx.attempt}", step)
    step(ctx, folder, fails=fails)


def spawn_a_failure(ctx: Context, folder):
    Trace(folder).mark(f"start {ctx.task_id}")
    ctx.spawn("bad", broken)
    ctx.spawn("good", step)
    ctx.spawn("blocked", step, needs="bad")


def spawn_badly(ctx: Context, item):
    ctx.spawn("fine", step)
    if item == "cycle":
        ctx.spawn("a", step, needs="b")
        ctx.spawn("b", step, needs="a")
    elif item == "twice":
        ctx.spawn("fine", step)
    else:
        keys = {"stranger": {"needs": item}, "valeu": {"args": {item: 1}}, "retyr": {item: 1}}
        ctx.spawn("a", step, **keys[item])


def endless(ctx: Context):
    ctx.spawn("a", endless)
    ctx.spawn("b", endless)


def fetch(folder, item):
    if item == "slow":
        Trace(folder).wait_for("end parse[1]")
    return item


def spawn_an_admin(ctx: Context):
    ctx.spawn("admin", echo, run_as="admin")


def runaway(ctx: Context):
    for number in itertools.count():
        ctx.spawn(str(number), step)
