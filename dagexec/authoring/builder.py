"""A workflow while it is being written. Files, Python and `ctx.spawn` all build one."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec.structs import replace

from dagexec.authoring.definition import WorkflowDefinition, with_keys
from dagexec.authoring.linking import link_checked
from dagexec.authoring.schedules import schedule_faults
from dagexec.authoring.sub_workflows import with_sub_workflows
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model import limits
from dagexec.model.graph import Graph, gc_paused
from dagexec.model.params import resolve
from dagexec.model.specs import Task, all_specs


class GraphBuilder(WorkflowDefinition):
    """A workflow that can be compiled into a graph, with its sub-workflows."""

    sees_item = False
    """Every task sees the item of an enclosing fan-out."""

    def compile(
        self,
        params: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        check: Callable[[Graph], list[Fault]] | None = None,
        params_required: bool = True,
        outside: Collection[str] = (),
    ) -> Graph:
        """Return the graph, or raise `InvalidWorkflow` with every fault, `check`'s included."""
        given: list[Fault] = []  # Faults of the caller's arguments have no place in a file.
        settings = with_keys(self.settings, overrides, given)[0] if overrides else self.settings
        faults = [*self.faults, *schedule_faults(settings)]
        if params or settings.params:
            wrong: list[Fault] = []
            values = {**settings.params, **(params or {})}
            values = resolve(settings.declared_params(), values, wrong, required=params_required)
            settings = replace(settings, params=values)
            given += [fault for fault in wrong if not fault.path]
            faults += [fault for fault in wrong if fault.path]
        if too_large := self._size_fault(settings.max_tasks):
            self.refuse([*faults, too_large])
        with gc_paused():
            tasks = self.resolved_tasks(outside.__contains__)
            tasks = with_sub_workflows(self, settings, tasks, self.sees_item, faults)
            if not (self.has_mode or (overrides or {}).get("mode")) and self._waits(tasks):
                settings = replace(settings, mode="eager")  # Or its wait would hold up later waves.
            graph, found = link_checked(self, settings, tasks, self.sees_item, outside=outside)
        faults += found
        if check is not None:
            faults += check(graph)
        if faults or given:
            raise InvalidWorkflow([*given, *self.locate(faults)])
        return graph

    def refuse(self, faults: list[Fault]) -> None:
        """Raise `InvalidWorkflow` if there are faults."""
        if faults:
            raise InvalidWorkflow(self.locate(faults))

    def _waits(self, tasks: list[Task]) -> bool:
        return any(
            it.poll or it.delay for it in all_specs(tasks if self.bodies else self.first_users())
        )

    def _size_fault(self, max_tasks: int) -> Fault | None:
        if len(self.tasks) > max_tasks:
            message = f"{len(self.tasks):,} tasks are more than max_tasks, {max_tasks:,}"
            return Fault(message, ("max_tasks",))
        if sum([len(task.needs) for task in self.tasks]) > limits.EDGES:
            return Fault(f"more than {limits.EDGES:,} dependencies", ("tasks",))
        if (specs := len(self.first_users())) > self.most_specs:
            message = (
                f"come to over {limits.DEFAULTS_BYTES >> 20} MiB when copied into each of "
                f"{specs:,} different tasks; make them smaller, or use for_each"
            )
            return Fault(message, ("defaults",))
        return None
