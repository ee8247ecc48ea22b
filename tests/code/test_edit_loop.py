"""`debug`, `ctx.progress` and `Context.for_test`."""

import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

from dagexec import Client, Context, Workflow
from dagexec.runtime.progress import ProgressFilter
from dagexec.testing.waiting import wait_until
from tests.cli.user import User
from tests.code.conftest import write

PROJECT = {
    "flow.yaml": """
        ship: true
        params: {scale: 1}
        tasks:
          rows: {call: "steps:rows"}
          ratio: {call: "steps:ratio", for_each: rows, env: {UNIT: m}}
          total: {call: "steps:total", inputs: {ratios: ratio}}
          echo: {run: 'cat "$DAGEXEC_INPUTS" > $DAGEXEC_OUTPUT', inputs: {all: rows}}
    """,
    "steps.py": """
        import os
        from dagexec import Context

        def rows():
            return [2, 0]

        def ratio(item: int, scale: int, ctx: Context):
            return f"{scale // item}{os.environ['UNIT']} of {ctx.result('rows')}"

        def total(ratios): ...
    """,
}


def test_debug_runs_edited_code_on_recorded_inputs_and_records_nothing(bare, tmp_path):
    write(tmp_path / "in", PROJECT)
    with User(tmp_path, bare.env) as user:
        user.run("run in/flow.yaml -p scale=6", 1)
        before = bare.client.get("last").result().to_json()

        debugger = user.start("debug last ratio[1] --pdb", stdin=subprocess.PIPE)
        said, errors = debugger.communicate("p item, scale\nq\n", timeout=60)
        write(tmp_path / "in", {"steps.py": PROJECT["steps.py"].replace("// item", "+ item")})
        fixed, command = user.run("debug last ratio[1]"), user.run("debug last echo")
        refused = user.run("debug last total", 2)

    assert (debugger.returncode, "(0, 6)" in said, "ZeroDivisionError" in errors) == (1, True, True)
    assert (fixed.stdout, command.stdout) == ("'6m of [2, 0]'\n", '{"all":[2,0]}\n')
    assert "takes the value of ratio, which has none" in refused.stderr
    assert bare.client.get("last").result().to_json() == before


def count(gate: str, ctx: Context):
    for done in range(30_001):
        ctx.progress(done, 100_000)
    while not os.path.exists(gate):
        time.sleep(0.01)


@pytest.mark.parametrize("place", ["threads", "local", "fleet"])
def test_progress_reaches_the_caller_and_other_readers(place, request, tmp_path):
    gate, events, seen = tmp_path / "gate", [], []
    flow = Workflow(
        ship=["__init__.py", "conftest.py", Path(__file__).name, "../cli", "../launcher.py"]
    )
    flow._builder.folder = Path(__file__).parent
    flow.add("count", count, args={"gate": str(gate)})
    fleet = request.getfixturevalue("bare") if place == "fleet" else None
    client = fleet.client if fleet else Client()
    run = flow.run if place == "threads" else lambda **hooks: client.run(flow, **hooks)
    env = fleet.env if fleet else {"DAGEXEC_HOME": os.environ["DAGEXEC_HOME"]}

    def watch():
        try:
            wait_until(lambda: any(it.progress == (30_000, 100_000) for it in events))
            if place != "threads":
                wait_until(lambda: client.get("last").result()["count"].progress == (30_000, 1e5))
                with User(tmp_path, env) as user:
                    seen.append(user.run("status last").stdout)
        finally:
            gate.touch()

    watcher = threading.Thread(target=watch)
    watcher.start()
    result = run(on_event=events.append)
    watcher.join()

    kinds = [event.kind for event in events]
    assert (kinds[0], set(kinds[1:-1]), kinds[-1]) == ("started", {"progress"}, "succeeded")
    assert events[-2].progress == (30_000, 100_000)
    assert len(kinds) < 30
    assert result["count"].progress is None
    assert place == "threads" or "30,000/100,000 (30%)" in seen[0]


@pytest.mark.parametrize("total", [None, 100_000])
def test_few_of_many_calls_leave_the_process(total, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    admits = ProgressFilter().admits

    sent = [done for done in range(100_001) if admits("attempt", (done, total))]

    assert len(sent) < 6000
    assert sent[-1] >= 99_900


@pytest.mark.parametrize("amounts", [(-1, 5), ("1", 5), (1, float("nan")), (None, 1), (2**64, 1)])
def test_progress_must_be_numbers(amounts):
    with pytest.raises(ValueError, match="must be a number"):
        Context.for_test().progress(*amounts)


def test_a_context_for_a_test_gives_what_it_was_given_and_shows_what_was_done():
    stop = threading.Event()
    ctx = Context.for_test(
        params={"day": 3}, results={"a": [1]}, failures={"b": OSError("full")}, cancelled=stop
    )
    ctx.progress(1, 2)
    ctx.spawn("child", count, needs="a")

    assert (ctx.params, ctx.attempt, ctx.cancelled) == ({"day": 3}, 1, False)
    assert (ctx.result("a"), ctx.result("b"), ctx.outcome("b").status) == ([1], None, "failed")
    assert {name: str(error) for name, error in ctx.failures.items()} == {"b": "OSError: full"}
    assert (ctx.last_progress, ctx.spawned) == ((1, 2), {"child": {"call": count, "needs": "a"}})
    stop.set()
    assert ctx.cancelled
    with pytest.raises(LookupError, match="not an ancestor"):
        ctx.result("c")
