"""The manual's pages, and the examples on them.

Besides its language, a fenced block may have `title="PATH"`, which makes it a file. A comment
`<!-- test: ... -->` before it says one of these:

    fleet               from here on there is a fleet, with a worker and a coordinator
    fleet OPTIONS       the same, with these options for the worker in place of `--allow-shell`
    $ COMMANDS          run these here, unseen by readers
    run OPTIONS         give these options to `dagexec run`, for the workflow that follows
    not run: REASON     only check the block that follows
"""

import re
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])

_STEP = re.compile(
    r"^ *<!-- test: (?P<note>.*?) *-->"
    r"|^(?P<fence> *(?:```+|~~~+))(?P<info>[^\n]*)\n(?P<text>.*?)^(?P=fence)$",
    re.M | re.S,
)


@dataclass
class Block:
    line: int
    language: str
    text: str
    title: str = ""
    options: str = ""
    why_not_run: str = ""


@dataclass
class Command:
    text: str
    shown: list[str]

    @property
    def status(self):
        said = re.search(r"#.*\b(?:exits with|exit status) (\d+)", self.text)
        return int(said[1]) if said else 0


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_in(markdown):
    """Every block in order. A hidden step is one too, in the language `fleet` or `console`."""
    blocks, pending = [], {}
    for found in _STEP.finditer(markdown):
        line = markdown.count("\n", 0, found.start()) + 1
        if found["fence"]:
            info = re.fullmatch(r'(\w+)(?: title="(.+)")?', found["info"])
            assert info, f"line {line}: a block needs a language, and may have a title"
            blocks.append(Block(line, info[1], dedent(found["text"]), info[2] or "", **pending))
            pending = {}
            continue
        word, _, rest = found["note"].partition(" ")
        if word == "$":
            blocks.append(Block(line, "console", found["note"] + "\n"))
        elif word == "fleet":
            blocks.append(Block(line, "fleet", rest or "--allow-shell"))
        elif word == "run":
            pending["options"] = rest
        else:
            assert found["note"].startswith("not run: "), f"line {line}: unknown note"
            pending["why_not_run"] = rest
    return blocks


def prose_in(markdown):
    return _STEP.sub("", markdown)


def commands_in(block):
    """The commands of a shell block, each with the output that is shown below it."""
    commands = []
    for line in block.text.splitlines():
        if commands and not commands[-1].shown and _is_unfinished(commands[-1].text):
            commands[-1].text += "\n" + line
        elif block.language != "console":
            if line.strip() and not line.startswith("#"):
                commands.append(Command(line, []))
        elif line.startswith("$ "):
            commands.append(Command(line[2:], []))
        else:
            assert commands, f"line {block.line}: a console block starts with `$ `"
            commands[-1].shown += [line] if line.strip() else []
    return commands


def _is_unfinished(command):
    if here_document := re.search(r"<<-? *['\"]?(\w+)", command):
        return command.splitlines()[-1].strip() != here_document[1]
    loops = len(re.findall(r"; (?:do|then)\b", command))
    ends = len(re.findall(r"(?:^|;) *(?:done|fi)\b", command, re.M))
    return loops > ends or command.endswith(("\\", "|", "&&"))
