"""What is published holds what it should, and no more."""

import re
import zipfile

from tests.conftest import ROOT
from tests.release.conftest import call


def test_the_sdist_is_the_project_and_the_wheel_its_package(new):
    listed = call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    project = {it for it in listed.splitlines() if (ROOT / it).exists()}
    files = {str(it.relative_to(new.source)) for it in new.source.rglob("*") if it.is_file()}
    assert files == project | {"PKG-INFO"}
    with zipfile.ZipFile(new.wheel) as wheel:
        shipped = {it for it in wheel.namelist() if ".dist-info/" not in it}
    assert shipped == {it for it in project if it.startswith("dagexec/")}


def test_the_command_and_the_changelog_give_its_version(new):
    assert call(new.venv / "bin/dagexec", "--version") == f"dagexec {new.version}\n"
    assert (
        re.findall(r"^## (.*)", (new.source / "CHANGELOG.md").read_text(), re.M)[0] == new.version
    )
