"""What can be known of an example without running it, and whether output is as shown."""

import ast
import json
import re
import subprocess
import tomllib
from functools import cache

import typer.main
import yaml

from dagexec import Workflow
from dagexec.cli import app
from dagexec.service.preparation import Choices
from tests.docs.pages import ROOT, commands_in

SHELLS = ("console", "sh", "bash")

# What differs from one run to the next.
_VARYING = {
    "TIME": r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[\d.]*Z?|\b\d\d:\d\d:\d\d[\d.]*",
    "PROCESS": r"(?<![\w./:-])[A-Za-z][\w.-]*:\d{1,7}\b",
    "ID": r"\b(?:[0-9a-f]{32}|[0-9a-f]{12}|[0-9a-f]{8})\b",
    "DURATION": r"\b(?:\d+(?:\.\d+)? ?(?:ms|s|m|h|d) ?)+\b",
    "FOLDER": r"/\S*/dagexec-\w{8}",
}


@cache
def command_line():
    """Each command of `dagexec`, with its options."""
    commands = typer.main.get_command(app).commands
    return {
        name: {"--help", *(o for it in command.params for o in it.opts + it.secondary_opts)}
        for name, command in commands.items()
    }


def check_shell(text):
    """Raise if it names a command, an option, a make target or a project file that is not there."""
    call = r"(?:^|[;&|(] *|(?:[A-Z_]+=\S+|exec \w+) )dagexec ([a-z]+)\b((?:\\\n|[^\n;&|#)])*)"
    for name, rest in re.findall(call, text, re.M):
        assert name in command_line(), f"dagexec has no command {name}"
        options = re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", re.sub(r"\"[^\"]*\"|\$\(.*", "", rest))
        assert set(options) <= command_line()[name], f"dagexec {name}: {options}"
    for target in re.findall(r"^make ([\w-]+)", text, re.M):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(), f"make has no target {target}"
    for path in re.findall(r"(?<![\w/])(?:deploy/(?:kub|sys|Doc)|examples/)[\w/.*-]*", text):
        assert any(ROOT.glob(path.rstrip("/"))), f"{path} does not exist"


def check(block):
    """Raise if a block is not valid in its language."""
    if block.language in SHELLS:
        script = block.text if block.title else "\n".join(it.text for it in commands_in(block))
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
        check_shell(script)
    elif is_workflow(block) and block.why_not_run:
        assert Choices().for_inspection(Workflow.loads(block.text)._builder, []).tasks
    elif read := _READERS.get(block.language):
        read(block.text)


_READERS = {"python": ast.parse, "yaml": yaml.compose, "json": json.loads, "toml": tomllib.loads}


def is_workflow(block):
    return block.language == "yaml" and bool(re.search(r"^tasks:", block.text, re.M))


def differences(shown, output):
    """The lines that are only shown, and unless a line is `...`, those that are only printed.

    Their order does not count, since tasks run at the same time. Within a line, `...` stands for
    any text.
    """
    printed = [_masked(line) for line in output.splitlines() if line.strip()]
    wanted = [line for line in map(_masked, shown) if line != "..."]
    missing = []
    for line in sorted(wanted, key=lambda it: "..." in it):
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        match = next((it for it in printed if re.fullmatch(pattern, it)), None)
        if match is None:
            missing.append(f"only shown:   {line}")
        else:
            printed.remove(match)
    return missing + [f"only printed: {it}" for it in printed if len(wanted) == len(shown)]


def _masked(line):
    for name, pattern in _VARYING.items():
        line = re.sub(pattern, f" {name} ", line)
    return " ".join(line.split())
