"""Links lead somewhere, and every page can be found."""

import re
from functools import cache

import pytest

from tests.docs.pages import PAGES, ROOT, name_of, prose_in


@cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose_in(page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_in(page.read_text()))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index, *(target for target, _ in links(index))}
    assert [page for page in ROOT.glob("docs/**/*.md") if page not in listed] == []


def test_pages_that_code_and_deployments_name_exist():
    files = [*ROOT.glob("dagexec/**/*.py"), *ROOT.glob("deploy/**/*.*"), ROOT / "compose.yaml"]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
