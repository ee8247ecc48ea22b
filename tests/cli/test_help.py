"""`--help`, and the table of commands behind it."""

import re

from typer.testing import CliRunner

from dagexec.cli import app
from tests.conftest import ROOT


def test_help_lists_documented_commands_under_what_people_do():
    shown = CliRunner().invoke(app, ["--help"]).output
    assert re.search(r"^Write a workflow:\n  check  +Validate", shown, re.M)
    assert re.search(r"^Start a fleet:\n(  .*\n)*  worker  +Run tasks", shown, re.M)
    listed = re.findall(r"^  ([a-z]+)  ", shown, re.M)
    manual = (ROOT / "docs/reference/command-line.md").read_text()
    assert len(listed) > 30
    assert [name for name in listed if not re.search(rf"`{name}[ `]", manual)] == []


def test_a_mistyped_command_gets_a_hint():
    ended = CliRunner().invoke(app, ["stauts"])
    assert ended.exit_code == 2
    assert "Did you mean 'status'" in ended.output
