"""Each example does what it says, run from a copy of its folder as a user would run it."""

import gzip
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from dagexec import Workflow
from dagexec.testing.fleet import LocalFleet
from tests.conftest import ROOT
from tests.launcher import dagexec_command

LINT_FAILED = {
    "build": "succeeded",
    "test": "succeeded",
    "lint": "failed",
    "package": "skipped",
    "deploy": "skipped",
    "docs": "succeeded",
}


@pytest.fixture
def examples(tmp_path):
    ignored = shutil.ignore_patterns("dist", "__pycache__")
    return shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=ignored)


def run(file, *params, status=0):
    options = [word for param in params for word in ("-p", param)]
    command = dagexec_command("run", file, "--json", *options)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)["tasks"]


def test_the_release_installs_a_program_that_works(examples):
    run(examples / "release/release.yaml")

    dist = examples / "release/dist"
    printed = subprocess.check_output([sys.executable, dist / "live/wordcount"], input=b"a b A")
    assert printed == b"2 a\n1 b\n"
    assert "most_frequent" in (dist / "docs/wordcount.txt").read_text()


@pytest.mark.parametrize("where", ["in process", "command line", "two workers"])
def test_the_release_ships_nothing_when_lint_fails(examples, where, request):
    file, params = examples / "release/release.yaml", {"max_line": 40}
    if where == "command line":
        statuses = {task: it["status"] for task, it in run(file, "max_line=40", status=1).items()}
    elif where == "in process":
        statuses = {task.id: task.status for task in Workflow.load(file).run(params).values()}
    else:
        with LocalFleet(request.getfixturevalue("dagexec_redis"), cwd=file.parent) as fleet:
            for _ in range(2):
                fleet.start_worker("--allow-shell", slots=1)
            result = fleet.client.run(Workflow.load(file), params)
        statuses = {task.id: task.status for task in result.values()}

    assert statuses == LINT_FAILED
    assert sorted(path.name for path in (file.parent / "dist").iterdir()) == ["build", "docs"]


def test_the_archive_tolerates_a_missing_file_and_removes_its_scratch_folder(examples, tmp_path):
    folder = tmp_path / "notes"
    (folder / "old").mkdir(parents=True)
    for number in range(9):
        (folder / f"old/{number}.txt").write_text(f"note {number}")
    (folder / "gone.txt").symlink_to("nowhere")

    tasks = run(examples / "files/archive.yaml", f"folder={folder}", "pattern=*.txt")

    assert tasks["bundle"]["value"] == {"files": 9, "left_out": 1, "original_bytes": 54}
    with tarfile.open(examples / "files/dist/archive.tar") as tar:
        assert gzip.decompress(tar.extractfile("old/7.txt.gz").read()) == b"note 7"
    assert not Path(tasks["scratch"]["value"]).exists()


def test_the_archive_works_with_its_defaults_and_cleans_up_after_a_failure_too(examples):
    file = examples / "files/archive.yaml"
    assert run(file)["bundle"]["value"]["files"] == len(list(examples.rglob("*.py")))

    tasks = run(file, "folder=nowhere", status=1)

    assert (tasks["bundle"]["status"], tasks["cleanup"]["status"]) == ("skipped", "succeeded")
    assert not Path(tasks["scratch"]["value"]).exists()
