"""A function's fingerprint changes with all that it can reach, and with nothing else."""

import json
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from textwrap import dedent, indent
from types import ModuleType

import pytest

from dagexec import Workflow
from dagexec.runtime import origins
from dagexec.runtime.cache.errors import NotCacheable
from dagexec.runtime.cache.fingerprint import fingerprint
from tests.cache import jobs
from tests.cache.programs import imported, write
from tests.cache.reaching import (
    CALLERS,
    IN_DOUBT,
    NAMES_A_VARIABLE,
    REACHED,
    UNREACHED,
)
from tests.conftest import ROOT


def examine(folder, text, number=1):
    """Return the fingerprint of a program's task, and what that returns."""
    write(folder, re.sub(r"(?<![A-Z])N(?![A-Za-z])", str(number), text))
    with imported(folder) as module:
        origins.note_imports_begin()
        return fingerprint(module.task, str(folder)).hex(), module.task()


def examine_all(folder):
    return {name: examine(folder / str(n), REACHED[name])[0] for n, name in enumerate(REACHED)}


@pytest.mark.parametrize("text", REACHED.values(), ids=REACHED)
def test_an_edit_that_changes_the_value_changes_it(tmp_path, text):
    before, after = examine(tmp_path / "a", text, 1), examine(tmp_path / "b", text, 2)
    assert before[1] != after[1]
    assert before[0] != after[0]


@pytest.mark.parametrize("text", UNREACHED.values(), ids=UNREACHED)
def test_an_edit_elsewhere_does_not(tmp_path, text):
    assert examine(tmp_path / "a", text, 1) == examine(tmp_path / "b", "\n#\n" + dedent(text), 2)


@pytest.mark.parametrize("text", NAMES_A_VARIABLE)
def test_a_variable_of_a_session_counts_if_it_is_named(tmp_path, monkeypatch, text):
    def after_setting(name, value):
        monkeypatch.setenv(name, value)
        return examine(tmp_path, text)

    before, after = after_setting("SSH_REGION", "north"), after_setting("SSH_REGION", "south")
    assert before[1] != after[1]
    assert before[0] != after[0]
    for name in ("SSH_TTY", "WSL_INTEROP", "JPY_PARENT_PID", "ECS_CONTAINER_METADATA_URI_V4"):
        assert after_setting(name, "77") == after


@pytest.mark.parametrize("main", CALLERS.values(), ids=CALLERS)
def test_on_threads_what_the_caller_has_set_up_counts(tmp_path, monkeypatch, capsys, main):
    program = """
        import random, sys, types
        from dagexec import Workflow
        def draw(): return random.random()
        def other(): return EDIT
        def report():
            result = Workflow().then("draw", draw, cache=True).then("other", other).run()
            print(result["draw"].cached, result["draw"].value)
        if __name__ == "__main__":
    """
    program = dedent(program) + indent(dedent(main), "    ")

    def run(seed, edit):
        (script := tmp_path / f"{edit}.py").write_text(program.replace("EDIT", str(edit)))
        monkeypatch.setattr(sys, "argv", ["job.py", str(seed)])
        code = compile(script.read_text(), script, "exec")
        with ThreadPoolExecutor() as own_stack, suppress(SystemExit):
            own_stack.submit(exec, code, {"__name__": "__main__"}).result()
        return capsys.readouterr().out.split()

    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    first, other_seed, edited = run(1, edit=1), run(2, edit=1), run(1, edit=2)
    assert (first[0], other_seed[0], edited) == ("False", "False", ["True", first[1]])
    assert other_seed[1] != first[1]


def test_a_caller_with_no_source_that_may_have_set_something_up_is_in_doubt(caplog):
    flow = Workflow().then("a", jobs.fresh, cache=True)
    for _ in range(2):
        exec("random.seed(); result = flow.run()", found := {"flow": flow, "random": random})
    assert not found["result"]["a"].cached
    assert "not cached: its caller has no source file" in caplog.text


def test_a_caller_may_use_a_method_of_a_builtin_type():
    flow = Workflow().then("a", jobs.fresh, cache=True)
    sys.__stdout__.flush()
    assert [flow.run()["a"].cached for _ in range(2)] == [False, True]


def test_it_is_the_same_in_another_process_and_folder(tmp_path):
    code = (
        f"import json, pathlib, {__name__.rpartition('.')[2]} as tests;"
        f"print(json.dumps(tests.examine_all(pathlib.Path({str(tmp_path / 'there')!r}))))"
    )
    env = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": f"{ROOT}:{ROOT}/tests/cache"}
    there = json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))
    assert examine_all(tmp_path / "here") == there


@pytest.mark.parametrize("reason", IN_DOUBT)
def test_what_cannot_be_followed_is_refused(tmp_path, reason):
    with pytest.raises(NotCacheable, match=reason):
        examine(tmp_path, IN_DOUBT[reason])


@pytest.mark.parametrize("upgraded", ["tool", "base", "other"])
def test_a_package_counts_by_its_version_and_those_that_it_requires(tmp_path, upgraded):
    def with_versions(folder, **versions):
        site = folder / "site-packages"
        for name in ("tool", "base", "other"):
            about = site / f"py_{name}-{versions.get(name, 1)}.dist-info"
            about.mkdir(parents=True)
            (site / f"{name}.py").write_text("raise SystemExit('it need not be imported')")
            (about / "RECORD").write_text(f"{name}.py,sha256=a,1\n")
            requires = 'Requires-Dist: py-base>=1\nRequires-Dist: py-other; extra == "all"\n'
            (about / "METADATA").write_text(requires * (name == "tool"))
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(site)
            return examine(folder, "def task(x=0):\n if x: import tool")

    is_same = with_versions(tmp_path / "a") == with_versions(tmp_path / "b", **{upgraded: 2})
    assert is_same == (upgraded == "other")
