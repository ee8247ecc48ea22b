"""The names of tasks, locks, pools, queues and variables."""

import re
from collections.abc import Mapping
from typing import Any

from dagexec.model import limits
from dagexec.model.refs import Ref
from dagexec.model.templates import Filler

PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
"""In a name, unlike in other text, all braces are placeholders."""


def plain_text(value: object) -> str:
    """Return `str(value)`; but for a member of an enum of strings, its value and not its name."""
    return str.__str__(value) if isinstance(value, str) else str(value)


def name_fault(name: object) -> str | None:
    """Say what keeps a text from being an id or a name, if anything."""
    if not isinstance(name, str):
        return f"must be text, not {type(name).__name__}"
    if not name.strip():
        return "must not be blank"
    if len(name) > limits.NAME_LENGTH:
        return f"is longer than {limits.NAME_LENGTH} characters"
    if not name.isprintable() and re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        return "must not contain control characters"
    return None


def fill(name: str, params: Mapping[str, Any], item: Ref = None) -> str:
    """Fill in a name's placeholders, or raise ValueError if the result is no name."""
    if "{" not in name:
        return name
    filler = Filler(params, item)
    filled = PLACEHOLDER.sub(lambda found: filler.text_of(found[1]), name)
    if fault := name_fault(filled):
        raise ValueError(f"the name made from {name!r} {fault}")
    return filled


def lock_path(name: str) -> str:
    """Normalize a lock's path: `/db//42/` is `db/42`."""
    return "/".join(part for part in name.split("/") if part) or "/"


def param_variable(name: str) -> str:
    """Return the environment variable in which commands find a param."""
    return "DAGEXEC_PARAM_" + re.sub(r"\W", "_", name).upper()


def input_variable(name: str) -> str:
    """Return the environment variable in which a command finds an input."""
    return "DAGEXEC_INPUT_" + re.sub(r"\W", "_", name).upper()
