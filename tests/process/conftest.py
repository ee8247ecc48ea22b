"""A test that takes `project` writes its own task modules, and runs them locally and on a fleet."""

import json
import os
import subprocess
from textwrap import dedent

import pytest

from dagexec import Client, Workflow
from dagexec.testing.fleet import LocalFleet
from tests.launcher import dagexec_command


class Project:
    """A folder with a module `jobs`, which only task processes import."""

    def __init__(self, folder, fleet, monkeypatch):
        self.folder, self.fleet, self._monkeypatch = folder, fleet, monkeypatch
        self.worker = None

    def write(self, text, name="jobs.py"):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(dedent(text))

    def setenv(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)

    def start(self, *options, slots=1, imports=("jobs",), shell=True):
        """Start the worker. `run` does so by itself for a test that needs no options."""
        options = (*options, "--allow-shell") if shell else options
        self.worker = self.fleet.start_worker(*options, slots=slots, imports=imports)

    def run(self, tasks, *, user=None, in_turn=True, **keys):
        """Run tasks, by default one after the other whatever becomes of each."""
        ids = list(tasks)
        for before, task in zip(ids, ids[1:] if in_turn else (), strict=False):
            tasks[task] = {"needs": before, "when": "always", **tasks[task]}
        file = self.folder / "flow.json"
        file.write_text(json.dumps({"mode": "eager", "concurrency": 1, **keys, "tasks": tasks}))
        if self.fleet is None:
            self.dagexec("run", str(file))
            with Client() as client:
                return client.get("last").result()
        if self.worker is None:
            self.start(imports=["jobs"] if (self.folder / "jobs.py").exists() else [])
        with Client(self.fleet.broker, namespace=self.fleet.namespace, user=user) as client:
            # From another folder, or this process would import the project's modules.
            elsewhere = self.folder.parent / "flow.json"
            file.replace(elsewhere)
            return self.fleet.client.get(client.run(Workflow.load(elsewhere)).id).result()

    def values(self, tasks, **keys):
        result = self.run(tasks, **keys).raise_for_status()
        return [result[task].value for task in tasks]

    def logs(self, result, task=None):
        if self.fleet is not None:
            return self.fleet.client.get(result.id).logs(task)
        with Client() as client:
            return client.get(result.id).logs(task)

    def output(self, result):
        return json.loads(self.dagexec("logs", result.id, "--json").stdout)["logs"]

    def dagexec(self, *arguments):
        env = os.environ | (self.fleet.env if self.fleet else {})
        command = dagexec_command(*arguments, env=env)
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)


def call(function, **keys):
    return {"call": function if ":" in function else f"jobs:{function}", **keys}


def on(*places):
    return pytest.mark.parametrize("place", places)


@pytest.fixture(params=["local", "fleet"])
def place(request):
    return request.param


@pytest.fixture
def project(place, request, tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    if place == "local":
        yield Project(folder, None, monkeypatch)
        return
    broker = request.getfixturevalue("dagexec_redis")
    with LocalFleet(broker, cwd=folder, logs=tmp_path / "logs") as fleet:
        yield Project(folder, fleet, monkeypatch)
