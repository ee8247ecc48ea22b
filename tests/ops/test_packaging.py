import os
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import ROOT


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_wheel_built_from_git_holds_the_whole_package_and_runs_elsewhere(tmp_path):
    pip = [sys.executable, "-m", "pip"]
    output(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{ROOT.as_uri()}")
    [wheel] = tmp_path.glob("dagexec-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
        archive.extractall(tmp_path / "site")
    committed = output("git", "ls-tree", "-r", "--name-only", "HEAD", "dagexec", cwd=ROOT)
    assert shipped == set(committed.splitlines())
    assert {".lua", ".sql", ".html", ".js"} <= {os.path.splitext(name)[1] for name in shipped}

    (tmp_path / "flow.yaml").write_text("tasks: {hello: {run: echo hello}}")
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}}
    where = output(sys.executable, "-c", "import dagexec; print(dagexec.__file__)", **elsewhere)
    assert where.startswith(str(tmp_path))
    output(sys.executable, "-m", "dagexec", "run", "flow.yaml", **elsewhere)
    assert "hello" in output(sys.executable, "-m", "dagexec", "logs", "last", **elsewhere)
