"""Type checkers know the type of each task's value."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

PROGRAM = """
from typing import Any, assert_type

from dagexec import Context, Retry, RunResult, TaskError, Workflow


def count(table: str) -> int:
    return len(table)


async def fetch() -> bytes:
    return b""


def measure(item: str) -> float:
    return 0.5


async def parse(item: float) -> dict[str, int]:
    return {}


flow = Workflow("etl", mode="eager", defaults={"timeout": "5m"})
plain = flow.add("plain", count, args={"table": "orders"}, retry=Retry.exponential(4, delay=0.1))
awaited = flow.add("awaited", fetch, needs=[plain])
each = flow.add("each", measure, for_each=["a"], allow_failure="1%")
paired = flow.add("paired", parse, for_each=each)
command = flow.add("command", run="true", inputs={"one": plain, "many": [plain, awaited]})
flow.add("picky", fetch, retry=Retry(3, "1s", on=[OSError, 75]))
result = flow.then("next", count).parallel(a=fetch, retry=3).run()

assert_type(result[plain].value, int)
assert_type(result[awaited].value, bytes)
assert_type(result[each].value, list[float | None])
assert_type(result[paired].value, list[dict[str, int] | None])
assert_type(result[command].value, Any)
assert_type(result["plain"].error, TaskError | None)


async def later(ctx: Context) -> None:
    assert_type(ctx.result(plain), int)
    assert_type(ctx.outcome(awaited).value, bytes)
    assert_type(await flow.arun(only=[plain]), RunResult)


text: str = result[plain].value  # wrong
flow.add("bad", count, when="sometimes")  # wrong
Workflow(mode="lazy")  # wrong
"""


def mypy(folder):
    return [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", folder / "use.py"]


def pyright(folder):
    """The checker that is bundled in the package; its launcher would look for updates."""
    node = shutil.which("node") or pytest.skip("pyright needs node")
    package = Path(importlib.util.find_spec("pyright").origin).parent
    (folder / "pyrightconfig.json").write_text(f'{{"extraPaths": ["{ROOT}"]}}')
    return [node, package / "dist/index.js", "--pythonpath", sys.executable, "--project", folder]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_infers_values_from_handles_and_flags_only_what_is_wrong(checker, tmp_path):
    (tmp_path / "use.py").write_text(PROGRAM)
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}

    done = subprocess.run(checker(tmp_path), cwd=ROOT, capture_output=True, text=True)

    flagged = set(map(int, re.findall(r"use\.py:(\d+)\S* (?:- )?error", done.stdout)))
    assert flagged == wrong, done.stdout + done.stderr
