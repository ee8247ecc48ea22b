"""What the stored samples ran. They name these functions, so keep the names and the module's."""

import os
import tempfile
import time
from fractions import Fraction
from pathlib import Path

from dagexec import Context, File, Retry, Skip, Workflow, codec

HOLD = "SAMPLE_HOLD"
"""While this variable is set, `gate` never ends."""


def names() -> list[str]:
    return ["ash", "elm", "yew"]


def shout(item: str) -> str:
    print(f"shouting {item}")
    return item.upper()


def large() -> str:
    return "large " * 300


def measure(text: str, unit: str) -> str:
    return f"{len(text)} {unit}"


def flaky(ctx: Context) -> int:
    if ctx.attempt == 1:
        raise ConnectionError("not yet")
    return ctx.attempt


def parent(ctx: Context) -> None:
    ctx.spawn("child", shout, args={"item": "oak"})


def is_ready(ctx: Context) -> bool:
    return ctx.attempt > 1


def declines() -> None:
    raise Skip("nothing to do")


def data():
    """One of each kind of value that has a stored form of its own."""
    import numpy
    import pandas

    (folder := Path(tempfile.mkdtemp(), "site")).mkdir()
    (folder / "index.html").write_text("welcome")
    return {
        "array": numpy.arange(3),
        "table": pandas.DataFrame({"tree": names()}),
        "folder": File(folder),
        "coded": Fraction(1, 3),
        "bytes": b"\0\1",
        "infinity": float("inf"),
        "long": "long " * 14_000,
    }


codec(
    Fraction,
    write=lambda value, path: Path(path).write_text(str(value)),
    read=lambda path: Fraction(Path(path).read_text()),
)


def gate() -> None:
    print("at the gate", flush=True)
    while HOLD in os.environ:
        time.sleep(1)


# Tracebacks are stored, and must not say where this checkout is.
flaky.__code__ = flaky.__code__.replace(co_filename="workflows.py")


def finished() -> Workflow:
    return _with_every_feature(Workflow("finished", **_KEYS))


def failing() -> Workflow:
    flow = _with_every_feature(Workflow("failing", mode="eager", **_KEYS))
    flow.add("broken", run="echo no space left >&2; exit 3", retry=Retry.fixed(2, 0.001))
    flow.add("raises", flaky, allow_failure=True)
    flow.add("skipped", names, needs=["broken"])
    flow.add("cleanup", run=["echo", "tidy"], needs=["skipped"], when="always")
    return flow


def unfinished() -> Workflow:
    flow = _with_every_feature(Workflow("unfinished", **_KEYS))
    flow.add("gate", gate, needs=["measure"], locks=["db/gate"])
    flow.add("after", measure, inputs={"text": "large"}, needs=["gate"])
    return flow


def asking() -> Workflow:
    """It is stored in the middle of a sub-workflow, whose approval waits."""
    ask = {"approval": "Release {item}?", "params": {"percent": {"type": "int", "default": 10}}}
    body = Workflow("body").then("prepare", shout).then("ask", **ask)
    flow = Workflow("asking", mode="eager")
    flow.add("roll", workflow=body.then("release", shout), for_each=["ash"])
    return flow


def stored() -> Workflow:
    """Its values are in storage, and it leaves an entry in the cache and a notification."""
    flow = Workflow("stored", notify=[{"to": "ops", "on": "succeeded"}], mode="eager")
    flow.add("data", data)
    flow.add("coded", run='cat "$DAGEXEC_INPUT_IT"', inputs={"it": "data.coded"}, value="stdout")
    flow.add("cached", run="echo made", value="stdout", cache={"files": [], "ttl": "3650d"})
    return flow


def queued() -> Workflow:
    """It waits on a paused queue, with a priority."""
    flow = Workflow("queued", priority=5)
    flow.add(
        "shout", shout, for_each=names(), queue="paused", per_slot=2, resources={"memory": "1M"}
    )
    return flow


REGISTERED = """
name: yearly
ship: true
params: {day: {type: date}}
schedule: {cron: "0 0 1 1 *", timezone: Europe/Berlin, param: day, catch_up: none}
tasks:
  load: {run: 'echo "$(cat greeting) $DAGEXEC_PARAM_DAY"', value: stdout}
"""
_KEYS = {"params": {"unit": "letters"}, "locks": ["sample"], "concurrency": 2}
_KEYS["pools"] = {"api": 2, "rated": {"rate": "1000/s"}}


def _with_every_feature(flow: Workflow) -> Workflow:
    flow.add("names", names)
    flow.add("shout", shout, for_each="names", locks=["db/{item}"], uses=["api"])
    flow.add("listed", shout, for_each=["fir"], shared_locks=["files"])
    flow.add("large", large)
    flow.add("measure", measure, inputs={"text": "large"})
    flow.add("flaky", flaky, retry=Retry.exponential(3, 0.001))
    flow.add("parent", parent)
    flow.add("roll", workflow=Workflow("body").then("shout", shout), for_each="names", serial=2)
    body = Workflow("body").then("flaky", flaky)
    limits = {"timeout": "1h", "retry": Retry.fixed(2, 0.001), "delay": 0.01}
    flow.add("limited", workflow=body, allow_failure=True, **limits)
    flow.add("filled", run="true", env={"TEXT": "{tasks.measure.value}"})
    flow.add("poll", is_ready, poll=0.01)
    flow.add("declines", declines)
    flow.add("left_out", names, only_if="params.unit == 'words'")
    needs = {"per_slot": 2, "resources": {"memory": "1M"}, "uses": ["rated"]}
    flow.add("shared", shout, for_each="names", **needs)
    flow.add("matrix", run="true", for_each={"os": ["a", "b"]}, env={"OS": "{item.os}"})
    flow.add("undo", names, needs=["large"], when="incomplete", undoes=["large"])
    return flow
