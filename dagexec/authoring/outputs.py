"""Commands' `outputs`: that items do not overwrite each other's, and which tasks may read them."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from dagexec.errors import Fault
from dagexec.model.graph import Graph
from dagexec.model.names import input_variable
from dagexec.model.specs import Settings, Task, is_cleanup
from dagexec.model.templates import Filler, implied_input, is_item, keys_in

_ITEMS_COMPARED = 1000


def with_needed_outputs(tasks: list[Task]) -> list[Task]:
    """Have each cached task depend on the outputs of its needs, which it may read in place."""
    makers = {task.id for task in tasks if task.spec.outputs}

    def completed(task: Task) -> Task:
        unnamed = makers.intersection(task.needs).difference(task.value_sources())
        implied = {implied_input(it): it for it in sorted(unnamed)}
        return replace(task, inputs={**(task.inputs or {}), **implied} or None)

    return [completed(it) if it.spec.cache and not is_cleanup(it.spec) else it for it in tasks]


def collision_faults(task: Task, settings: Settings, sees_item: bool) -> Iterator[Fault]:
    """Refuse an output that several items could be writing at once, in one worker's folder."""
    spec, items = task.spec, task.for_each
    is_alone = items is not None and 1 in (spec.concurrency, spec.serial) and not sees_item
    if is_alone or spec.locks or (items is None and not sees_item):
        return
    for name, path in spec.outputs.items():
        place = f"{spec.cwd or ''}/{path}"
        keys = keys_in(place)
        # A sub-workflow's param may be made from the item.
        is_own = any(map(is_item, keys)) if items is not None else bool(keys)
        if is_own and isinstance(items, list):
            with suppress(ValueError, TypeError):  # Other checks report these.
                some = items[:_ITEMS_COMPARED]
                is_own = len({Filler(settings.params, it).text(place) for it in some}) == len(some)
        if not is_own:
            message = (
                f"items that run side by side would overwrite each other's {path}; give each a "
                "path of its own, with {item} or every {item.KEY} in it"
            )
            yield Fault(message, ("outputs", name))


def unshared_outputs(task: Task, graph: Graph, *, is_shipped: bool) -> Iterator[Fault]:
    """Warn of a command that looks for another's output in its own folder, as on one machine."""
    taken = {it for it in task.value_sources() if implied_input(it) not in (task.inputs or ())}
    for need in task.needs:
        if need in taken or need not in graph.index:
            continue
        maker = graph.tasks[graph.index[need]].spec
        for name, path in maker.outputs.items():
            start = re.split(r"[*{]", path)[0].rstrip("/")
            is_named = start and re.search(rf"(?<![\w-]){re.escape(start)}", str(task.spec.run))
            if is_named and (is_shipped or maker.queue != task.spec.queue):
                message = (
                    f"{need!r} may make {path} on another machine; take it with "
                    f'inputs: {{{name}: {need}.{name}}}, and write "${input_variable(name)}"'
                )
                yield Fault(message, ("tasks", task.id, "run"))
