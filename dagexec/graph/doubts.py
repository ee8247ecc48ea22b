"""What is valid in a workflow, but seldom what its author meant."""

import re
from collections.abc import Iterator, Mapping

from dagexec.errors import Fault
from dagexec.graph.draft import Draft
from dagexec.graph.graph import Graph
from dagexec.graph.names import param_variable
from dagexec.graph.tasks import Task, awaits_failure

_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:item|params\.([\w-]+))\}")


def doubts(draft: Draft, graph: Graph) -> Iterator[Fault]:
    """`graph` is what is to run of the draft."""
    for task in draft.tasks:
        if task.id in graph.index:
            yield from _about(task)
        elif task.recipe.when != "success" and all(need in graph.index for need in task.needs):
            yield Fault("this cleanup is left out; name it with --only too", ("tasks", task.id))


def unset_secrets(graph: Graph, environment: Mapping[str, str]) -> Iterator[Fault]:
    """No fault, since a task that needs one may never be reached, as with `when: failure`."""
    first_users = {name: task.id for task in reversed(graph.tasks) for name in task.recipe.secrets}
    for name, task in first_users.items():
        if not environment.get(name):
            message = f"{name} is not set, so the tasks that need it will fail"
            yield Fault(message, ("tasks", task, "secrets"))


def _about(task: Task) -> Iterator[Fault]:
    if task.recipe.run and (found := _PLACEHOLDER.search(str(task.recipe.run))):
        variable = param_variable(found[1]) if found[1] else "DAGEXEC_ITEM"
        message = f"{found[0]} is not filled into commands; write ${variable}"
        yield Fault(message, ("tasks", task.id, "run"))
    recipe = task.recipe
    if any("$DAGEXEC_" in name for name in (*recipe.locks, *recipe.shared_locks, recipe.queue)):
        message = "variables are not filled into names; write {params.NAME} or {item}"
        yield Fault(message, ("tasks", task.id))
    if awaits_failure(task.recipe) and not task.needs:
        message = "it will never run; list the tasks that it is to watch under 'needs'"
        yield Fault(message, ("tasks", task.id, "when"))
