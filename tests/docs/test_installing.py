"""dagexec is on no package index, so nothing may lead pip to look for it there."""

import os
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from dagexec.extras import install_command
from tests.docs.pages import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_INSTALLER = r"\b(?:pip[x3]? +(?:install|download|run)|uvx|(?:uv|poetry|pdm) +(?:add|tool \w+))"
# The name by itself or with extras: neither a path, nor a wheel, nor `dagexec @ URL`.
_BY_NAME = re.compile(
    rf"(?:{_INSTALLER}|\$\(INSTALL\))(?:\\\n|[^\n`;&|#])*?(?<=[ '\"])dagexec(?![\w/.-]| *@)"
    r"|(?<![\w/.-])dagexec\[[\w,]+\](?! *@)",
    re.I,
)


def project_files():
    for folder, below, names in os.walk(ROOT):
        below[:] = [it for it in below if it == ".ci" or not it.startswith((".", "__pycache__"))]
        yield from (Path(folder, name) for name in names)


def test_no_file_installs_dagexec_by_name():
    found = {}
    for file in project_files():
        text = file.read_text(errors="replace")
        if file.name.endswith(("requirements.txt", "constraints.txt")):
            text = re.sub(r"^(?!#)", "pip install ", text, flags=re.M)
        if file != Path(__file__) and (match := _BY_NAME.search(text)):
            found[file] = match[0]
    assert found == {}


@pytest.mark.parametrize(
    ("command", "is_by_name"),
    [
        ("pip install dagexec", True),
        ("python -m pip install -U pandas \\\n  'dagexec>=0.2'", True),
        ("uv add dagexec", True),
        ("it needs dagexec[server]", True),
        ("pip install '/path/to/dagexec[server]'", False),
        ("pip install dist/dagexec-0.2.0-py3-none-any.whl && dagexec --version", False),
    ],
)
def test_which_commands_count(command, is_by_name):
    assert bool(_BY_NAME.search(command)) == is_by_name


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_the_hint_for_an_extra_names_its_libraries(extra):
    pip, install, *libraries = shlex.split(install_command(extra))
    assert (pip, install) == ("pip", "install")
    declared = PROJECT["optional-dependencies"][extra]
    assert set(map(Requirement, libraries)) == set(map(Requirement, declared))
