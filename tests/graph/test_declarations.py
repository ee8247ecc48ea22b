"""A key is declared once, in `model/specs.py`, and all else follows from that."""

import json
import shutil
import subprocess
import sys

from dagexec.authoring.schema import TASK_KEYS, WORKFLOW_KEYS
from tests.conftest import ROOT

USE = """
import json, sys
from dagexec import InvalidWorkflow, Workflow
from dagexec.authoring.schema import json_schema

flow = Workflow.loads("defaults: {linger: 2m}\\ntasks: {a: {run: x}, b: {run: x, linger: null}}")
flow.add("c", run="x", linger=3)
found = [task.spec.linger for task in flow._builder.compile().tasks]
try:
    Workflow.loads("tasks: {a: {run: x, linger: soon}}").check()
except InvalidWorkflow as error:
    found.append(error.faults[0].path)
found.append(json_schema()["$defs"]["TaskModel"]["properties"]["linger"]["description"])
json.dump(found, sys.stdout)
"""


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=folder, env={"PYTHONPATH": str(folder)}, text=True)


def test_the_static_types_are_current():
    written = (ROOT / "dagexec/authoring/keywords.py").read_text()
    assert written == python(ROOT, "scripts/keywords.py"), "run: make keywords"


def test_the_one_line_that_the_guide_shows_adds_an_option(tmp_path):
    shutil.copytree(ROOT / "dagexec", tmp_path / "dagexec")
    guide = (ROOT / "CONTRIBUTING.md").read_text().splitlines()
    (line,) = (it for it in guide if it.startswith("linger: "))
    specs = tmp_path / "dagexec/model/specs.py"
    specs.write_text(specs.read_text().replace("    as_typed:", f"    {line}\n    as_typed:"))

    found = json.loads(python(tmp_path, "-c", USE))

    assert found == [120, None, 3, ["tasks", "a", "linger"], "How long to wait afterwards."]
    assert '    linger: "Duration | None"\n' in python(tmp_path, ROOT / "scripts/keywords.py")


def test_the_manual_names_every_key():
    manual = (ROOT / "docs/reference/workflow-file.md").read_text()
    assert [key for key in TASK_KEYS | WORKFLOW_KEYS if f"`{key}`" not in manual] == []
