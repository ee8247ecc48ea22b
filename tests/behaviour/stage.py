"""One way to define and run workflows on any backend."""

import json
import threading
from textwrap import dedent

import pytest

from dagexec import Client, Workflow
from tests.behaviour.trace import Trace

SECRET = "hunter2-of-the-tests"
SLOTS = 4


def on(*backends):
    """Restrict a test to the backends where what it checks applies."""
    return pytest.mark.parametrize("backend", backends)


def only_in(mode):
    return pytest.mark.parametrize("mode", [mode])


in_processes = on("local", "fleet")
in_one_mode = only_in("eager")
"""For slow tests of what happens inside an attempt, which the mode has no part in."""


class Stage:
    def __init__(self, backend, mode, folder, client: Client | None):
        self.backend, self.mode, self.folder, self.client = backend, mode, folder, client
        self.trace = Trace(folder)
        self.name = folder.name
        """Its own, or the durations that a shared fleet remembers would reorder its tasks."""

    def flow(self, params=None, **keys):
        params = {"folder": str(self.folder), **(params or {})}
        return Workflow(self.name, mode=self.mode, params=params, **{"concurrency": SLOTS, **keys})

    def load(self, text, **params):
        """A workflow from a file. `tasks:` in a `call` is short for the module of shared tasks."""
        file = self.folder / "flow.yaml"
        params = json.dumps({"folder": str(self.folder), **params})
        body = dedent(text).replace("call: tasks:", "call: tests.behaviour.tasks:")
        file.write_text(f"mode: {self.mode}\nparams: {params}\n{body}\nname: {self.name}")
        return Workflow.load(file)

    def run(self, flow, **keys):
        return flow.run(**keys) if self.client is None else self.client.run(flow, **keys)

    def cancel_at(self, *marks):
        """An event that is set once the marks are in the trace."""
        event = threading.Event()

        def watch():
            try:
                self.trace.wait_for(*marks)
            finally:
                event.set()

        threading.Thread(target=watch, daemon=True).start()
        return event


def statuses(result):
    return {task: each.status for task, each in result.items()}


def values(result):
    """Of a run that must have succeeded."""
    return {task: each.value for task, each in result.raise_for_status().items()}
