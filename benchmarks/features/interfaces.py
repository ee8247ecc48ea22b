"""The same actions, through `Client` and through the `dagexec` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

from dagexec import Client, Workflow
from dagexec.testing.waiting import wait_until

PATIENCE = 600


class Python:
    def __init__(self, client: Client) -> None:
        self._client = client

    def run(self, file: Path) -> dict[str, object]:
        """Run a workflow that must succeed, and return every task's value."""
        result = self._client.run(Workflow.load(file)).raise_for_status()
        return {name: task.value for name, task in result.items() if task.status == "succeeded"}

    def approve(self, run: str, task: str) -> None:
        self._client.get(run).approve(task)

    def backfill(self, file: Path, first: str, last: str) -> None:
        name = self._client.register(Workflow.load(file)).name
        self._client.backfill(name, first, last, concurrency=16)
        wait_until(lambda: not self._is_backfilling(name), "the backfill", PATIENCE)

    def count(self, name: str) -> int:
        return len(self._client.runs(name=name))

    def act(self, verb: str, name: str) -> None:
        getattr(self._client, verb)(name=name)

    def _is_backfilling(self, name: str) -> bool:
        return any(it.is_under_way for it in self._client.workflow(name).backfills)


class CommandLine:
    """Whole processes. With `DAGEXEC_SERVER` in their environment, they work through HTTP."""

    def __init__(self, environment: dict[str, str]) -> None:
        inherited = {it: os.environ[it] for it in os.environ if not it.startswith("DAGEXEC_")}
        self._environment = inherited | environment

    def run(self, file: Path) -> dict[str, object]:
        tasks = json.loads(self._dagexec("run", file, "--json"))["tasks"]
        return {name: it["value"] for name, it in tasks.items() if it["status"] == "succeeded"}

    def approve(self, run: str, task: str) -> None:
        self._dagexec("approve", run, task)

    def backfill(self, file: Path, first: str, last: str) -> None:
        self._dagexec("register", file)
        name = json.loads(file.read_text())["name"]
        self._dagexec("backfill", name, "--from", first, "--to", last, "-j", "16", "--wait")

    def count(self, name: str) -> int:
        listed = self._dagexec("status", "--name", name, "--limit", "1000000", "--json")
        return len(json.loads(listed)["runs"])

    def act(self, verb: str, name: str) -> None:
        self._dagexec(verb, "--name", name, "--yes")

    def _dagexec(self, *arguments: object) -> bytes:
        command = [sys.executable, "-m", "dagexec", *map(str, arguments)]
        done = subprocess.run(command, env=self._environment, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"dagexec {arguments[0]} failed: {done.stderr.decode()[-2000:]}")
        return done.stdout
