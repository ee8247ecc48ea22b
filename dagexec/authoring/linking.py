"""The checks that compare the tasks of one workflow, or of one sub-workflow, with each other."""

from collections.abc import Collection
from itertools import islice

from dagexec.authoring import placeholders
from dagexec.authoring.definition import WorkflowDefinition
from dagexec.authoring.input_fields import field_faults
from dagexec.errors import Fault
from dagexec.model.cleanups import undoes_faults
from dagexec.model.graph import Graph, gc_paused, link
from dagexec.model.specs import Settings, Task


def link_checked(
    written: WorkflowDefinition,
    settings: Settings,
    tasks: list[Task],
    sees_item: bool,
    *,
    outside: Collection[str] = (),
    enclosing: Collection[str] = (),
) -> tuple[Graph, list[Fault]]:
    """Link `tasks`, which are those that were written, with their sources and bodies resolved."""
    with gc_paused():
        graph, faults = link(settings, tasks, outside, enclosing)
    if not faults and any(task.spec.undoes is not None for task in written.first_users()):
        faults += undoes_faults(graph, outside)
    with_fields = map(tasks.__getitem__, written.with_dots)
    faults += islice(field_faults(graph, with_fields), placeholders.MOST_FAULTS)
    misnamed = placeholders.name_faults(settings, written.tasks, written.first_users(), sees_item)
    faults += islice(misnamed, max(0, placeholders.MOST_FAULTS - len(faults)))
    return graph, faults
