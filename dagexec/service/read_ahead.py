"""Reading many tasks' small values in few requests."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from dagexec.errors import UnreadableRun
from dagexec.model.refs import is_small_value
from dagexec.runtime.result import ValueReader
from dagexec.runtime.task_view import TaskView
from dagexec.scheduler.state import RunState

_MOST_TASKS = 256


class ReadAhead(ValueReader):
    """While values are read in the order of their tasks, it fetches ever more of them at once."""

    def __init__(self, state: RunState) -> None:
        super().__init__(state.fetch)
        self._state = state
        self._tasks = range(0)
        self._fetched: dict[str, bytes] = {}

    def read(self, view: TaskView) -> Any:
        if type(key := view.value) is str and is_small_value(key):
            if key not in self._fetched:
                self._fetch_from(self._state.node(view.id).index)
            view = replace(view, value=self._fetched.get(key, key))
        return super().read(view)

    def _fetch_from(self, task: int) -> None:
        state, last = self._state, self._tasks
        is_in_order = last.stop <= task < last.stop + _MOST_TASKS
        span = min(4 * len(last), _MOST_TASKS) if is_in_order else 1
        self._tasks = range(task, min(state.size, task + max(span, 1)))
        with suppress(UnreadableRun):  # That may not concern the value that was asked for.
            nodes = map(state.nodes.__getitem__, self._tasks)
            refs = [it.outcome.value for it in nodes if it.outcome and it.phase == "succeeded"]
            keys = [ref for ref in refs if type(ref) is str and is_small_value(ref)]
            self._fetched = dict(zip(keys, self.fetch(keys), strict=True))
