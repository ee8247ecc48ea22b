"""Print dagexec/authoring/keywords.py, from the keys that dagexec/model/specs.py declares."""

from dagexec.authoring import kinds
from dagexec.authoring.schema import DEFAULTS_KEYS, KINDS, TASK_KEYS, WORKFLOW_KEYS

HEADER = '''\
"""The keys of a workflow file as Python keywords, for type checkers.

`make keywords` writes this from `model/specs.py`. Do not edit it.
"""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict

from dagexec.model.policies import Duration, Retry


class AnyWorkflow(Protocol):
    """A `Workflow`, whose class this package cannot import."""

    def check(self) -> None: ...
'''


def static_type(field):
    """Return the source of the type that a keyword takes."""
    if field.key.kind == "Defaults":
        return "OptionKeys"
    kind = KINDS[field.key.kind] if field.key.kind else field.type
    accepted = [it for it in getattr(kind, "__metadata__", ()) if isinstance(it, kinds.Accepts)]
    if accepted:
        return accepted[-1].source
    return kind.__name__ if isinstance(kind, type) else repr(kind).replace("typing.", "")


def typed_dict(name, base, fields, without=()):
    lines = [f"\n\nclass {name}({base}, total=False):\n"]
    for key, field in fields.items():
        if key not in without:
            source = static_type(field).removesuffix(" | None") + " | None"
            # `Duration` is an alias in quotes, which `|` does not take when the class is made.
            lines.append(f"    {key}: {repr(source) if 'Duration' in source else source}\n")
    return "".join(lines).replace("'", '"')


def source():
    """Return the module. `call` and `name` are left out, being parameters of their own."""
    single = [*DEFAULTS_KEYS, "call", "for_each"]
    return (
        HEADER
        + typed_dict("OptionKeys", "TypedDict", DEFAULTS_KEYS)
        + typed_dict("SingleTaskKeys", "OptionKeys", TASK_KEYS, without=single)
        + typed_dict("TaskKeys", "SingleTaskKeys", {"for_each": TASK_KEYS["for_each"]})
        + typed_dict("WorkflowKeys", "TypedDict", WORKFLOW_KEYS, without=["name"])
    )


if __name__ == "__main__":
    print(source(), end="")
