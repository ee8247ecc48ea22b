"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dagexec import Workflow
from dagexec.service.preparation import Choices
from dagexec.testing.fleet import LocalFleet

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    [
        *ROOT.glob("*.md"),
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("docs/reference/*.md"),
        *ROOT.glob("examples/**/*.md"),
    ]
)


def examples(language):
    fence = re.compile(rf"(?<!<!-- fragment -->\n)^```{language}\n(.*?)^```", re.M | re.S)
    return [
        pytest.param(
            found[1], id=f"{page.name}:{found.string.count(chr(10), 0, found.start()) + 1}"
        )
        for page in PAGES
        for found in fence.finditer(page.read_text())
    ]


@pytest.fixture(scope="module")
def served_fleet(dagexec_redis):
    with LocalFleet(dagexec_redis) as fleet:
        fleet.start_worker("--allow-shell")
        fleet.start_coordinator()
        yield fleet


@pytest.mark.parametrize("text", examples("yaml"))
def test_a_workflow_file_is_valid(text):
    graph = Choices().for_inspection(Workflow.loads(text)._builder, [])
    assert graph.tasks


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, tmp_path, request):
    needs_fleet = "Client(" in code or "broker=" in code
    env = request.getfixturevalue("served_fleet").env if needs_fleet else {}
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]

    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
