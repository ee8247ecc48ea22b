"""What a running attempt may ask about the rest of its run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from dagexec.model.policies import Pools
from dagexec.model.refs import Fetch
from dagexec.model.specs import TaskSpec
from dagexec.runtime.task_view import TaskView, view_of
from dagexec.scheduler.ancestry import failed_ancestors, is_ancestor, lineage
from dagexec.scheduler.scopes import sub_workflows_around
from dagexec.scheduler.state import RunState


class RunQueries(Protocol):
    def values(self, keys: list[str]) -> list[bytes]:
        """Return stored values."""

    def ancestor(self, task: int, name: str) -> TaskView:
        """Return one of a task's ancestors. Raises LookupError for anything else."""

    def failures(self, task: int) -> list[TaskView]:
        """Return a task's failed ancestors, and their failed members."""

    def defaults(self, task: int) -> tuple[TaskSpec, Pools]:
        """Return the defaults and the pools of the workflow or sub-workflow that a task is in."""


class StateQueries:
    """Answers from a run's state, which `state_for` lends for the task that asks."""

    def __init__(
        self, state_for: Callable[[int], AbstractContextManager[RunState]], fetch: Fetch
    ) -> None:
        self._state_for = state_for
        self._fetch = fetch

    def values(self, keys: list[str]) -> list[bytes]:
        return self._fetch(keys)

    def ancestor(self, task: int, name: str) -> TaskView:
        with self._state_for(task) as state:
            node, found = state.nodes[task], None
            # A spawned task knows its siblings by their short ids.
            scopes = [each.task.id + "/" for each in lineage(state, node) if each is not node]
            for task_id in [*(scope + name for scope in scopes), name]:
                if (found := state.lookup(task_id)) and is_ancestor(state, found, node):
                    return view_of(state, found)
            hint = "; add it to 'needs'" if found else state.hint(name)
            raise LookupError(f"{name!r} is not an ancestor of {node.task.id!r}{hint}")

    def failures(self, task: int) -> list[TaskView]:
        with self._state_for(task) as state:
            return [view_of(state, each) for each in failed_ancestors(state, state.nodes[task])]

    def defaults(self, task: int) -> tuple[TaskSpec, Pools]:
        with self._state_for(task) as state:
            owner = next(sub_workflows_around(state, state.nodes[task]), None)
            settings = ((owner and owner.sub_workflow) or state).settings
            return settings.defaults, settings.pools
