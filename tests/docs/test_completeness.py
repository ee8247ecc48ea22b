"""The reference names all that the product has, and no option or variable that it lacks."""

import inspect
import re
from collections.abc import Mapping

import pytest

import dagexec
from dagexec import Param, Retry
from dagexec.authoring.schema import json_schema
from dagexec.server.app import create_app
from dagexec.server.tokens import Tokens
from dagexec.service.runs import RunService
from tests.docs.checks import command_line
from tests.docs.pages import PAGES, ROOT, prose_in

REFERENCE = {page.stem: page.read_text() for page in PAGES if page.parent.name == "reference"}


def in_code_font(*pages):
    texts = [prose_in(REFERENCE[page]) for page in pages or REFERENCE]
    return " ".join(re.findall(r"`([^`]+)`", "\n".join(texts)))


def missing(names, *pages):
    return sorted(set(names) - set(re.findall(r"[\w-]+", in_code_font(*pages))))


def test_every_key_of_a_workflow_file():
    def keys(schema):
        if isinstance(schema, dict):
            yield from schema.get("properties", ())
            schema = list(schema.values())
        if isinstance(schema, list):
            for part in schema:
                yield from keys(part)

    found = {key.lstrip("$") for key in keys(json_schema())}
    assert {"tasks", "max_delay"} <= found
    assert missing(found) == []


def test_every_option_of_the_command_line():
    options = set().union(*command_line().values(), {"--version"})
    assert missing(options) == []
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", in_code_font())) - options == set()


def test_every_environment_variable():
    def variables(*texts):
        return {it for text in texts for it in re.findall(r"DAGEXEC_[A-Z_]+", text)}

    sources = [*ROOT.glob("dagexec/**/*.py"), ROOT / "compose.yaml"]
    used = variables(*(file.read_text() for file in sources))
    families = tuple(it for it in used if it.endswith("_"))
    listed = variables(REFERENCE["environment"], REFERENCE["deployment"], REFERENCE["testing"])
    assert [it for it in used - listed if not it.startswith(families)] == []
    named = variables(*(page.read_text() for page in PAGES))
    assert [it for it in named - used if not it.startswith(families)] == []


@pytest.mark.parametrize("name", dagexec.__all__)
def test_every_python_name(name):
    names, found = {name}, getattr(dagexec, name)
    # Users write a Param or a Retry, and have no use for the methods that dagexec calls on them.
    if inspect.isclass(found) and not issubclass(found, Exception | str | Param | Retry):
        for member in set(dir(found)) - set(dir(Mapping)):
            if not member.startswith("_"):
                names |= {member, *named_parameters(getattr(found, member))}
    assert missing(names - {"self", "encoding"}) == []


def named_parameters(member):
    parameters = inspect.signature(member).parameters.values() if callable(member) else ()
    return [it.name for it in parameters if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)]


def test_every_route():
    document = create_app(RunService.open(), Tokens({}), []).openapi()
    served = {
        (method.upper(), re.sub(r"\{(\w+)\}", lambda it: it[1].upper(), path))
        for path, methods in document["paths"].items()
        for method in methods
    }
    listed = {("GET", "/metrics"), ("POST", "/api/client/OPERATION")}  # These are in the text.
    for method, path, others in re.findall(r"^\| `(\w+) (/\S*)`([^|]*)", REFERENCE["http"], re.M):
        siblings = (path.rpartition("/")[0] + it for it in re.findall(r"`(/\w+)`", others))
        listed |= {(method, it) for it in (path, *siblings)}
    assert listed == served
