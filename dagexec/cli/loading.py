"""From a command's FILE to a graph, with a word on whatever looks like a mistake."""

import os
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from dagexec.api.loading import is_workflow_file
from dagexec.authoring.builder import GraphBuilder
from dagexec.authoring.files import read_file
from dagexec.authoring.warnings import find_warnings, unset_secrets
from dagexec.cli.output import reserve_stdout, say
from dagexec.errors import Fault
from dagexec.model.graph import Graph
from dagexec.runtime.checks import celery_warnings, untyped_param_warnings

_WARNINGS_SHOWN = 10


def read_graph(
    file: str,
    prepare: Callable[[GraphBuilder], Graph],
    unchecked: Sequence[Fault] = (),
    *,
    runs_here: bool = False,
) -> tuple[Graph, list[str]]:
    """Return a graph, and print and return its warnings. `prepare` may add to `unchecked`."""
    reserve_stdout()
    builder = _load(file)
    graph = prepare(builder)
    found = [it._replace(message=f"{it.message} (its signature is unchecked)") for it in unchecked]
    found += unset_secrets(graph, os.environ) if runs_here else ()
    found += islice(find_warnings(builder, graph), _WARNINGS_SHOWN)
    found += islice(celery_warnings(graph), _WARNINGS_SHOWN)
    found += islice(untyped_param_warnings(graph), _WARNINGS_SHOWN)
    warnings = list(map(str, builder.locate(found))) if found else []
    for warning in warnings[:_WARNINGS_SHOWN]:
        say(f"warning: {warning}")
    return graph, warnings


def _load(file: str) -> GraphBuilder:
    """Read or import a workflow. A file spares `check` importing the code that runs one."""
    if is_workflow_file(file):
        return read_file(Path(file))
    from dagexec.api.workflow import Workflow

    return Workflow.load(file)._builder
