"""compose.yaml, brought up under a project name of its own."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import docker
import httpx
import yaml

from dagexec.testing.redis_server import free_port
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT

_NOT_COPIED = shutil.ignore_patterns(".env", ".git", ".venv*", ".*_cache", "__pycache__")


class Stack:
    def __init__(self, variables, folder):
        # From a copy, which has no .env of the developer's and cannot change between two builds.
        self._folder = folder / "checkout"
        shutil.copytree(ROOT, self._folder, ignore=_NOT_COPIED)
        with (self._folder / "workers/tasks.py").open("a") as tasks:
            tasks.write(Path(__file__).with_name("gate.py").read_text())
        self._project = f"dagexec-test-{os.urandom(4).hex()}"
        port, token = free_port(), os.urandom(16).hex()
        self._env = {
            **os.environ,
            **variables,
            "DAGEXEC_LEASE": "4s",
            "DAGEXEC_PORT": str(port),
            "DAGEXEC_TOKENS": f"{token}:tester:admin",
        }
        self.engine = docker.from_env(environment=self._env, timeout=120)
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=30,
            trust_env=False,
        )

    def build(self):
        """The services have one build section. Building it for each would hash it all each time."""
        services = yaml.safe_load((self._folder / "compose.yaml").read_text())["services"]
        built = {name: it["build"] for name, it in services.items() if "build" in it}
        assert all(it == built["worker"] for it in built.values())
        named = {"services": {name: {"image": self._project} for name in built}}
        (self._folder / "one-image.json").write_text(json.dumps(named))
        self.compose("build", "worker")

    def compose(self, *arguments):
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        files = ["--file=compose.yaml", "--file=one-image.json"]
        done = subprocess.run(
            [*program, *files, "--project-name", self._project, *arguments],
            cwd=self._folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def containers(self, service=None):
        """Those that are running."""
        labels = [f"com.docker.compose.project={self._project}"]
        labels += [f"com.docker.compose.service={service}"] if service else []
        return self.engine.containers.list(filters={"label": labels})

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def dagexec(self, *arguments):
        """What a command prints with --json, run in the dashboard's container."""
        [dashboard] = self.containers("dashboard")
        _, (out, err) = dashboard.exec_run(["dagexec", *arguments, "--json"], demux=True)
        assert out, err
        return json.loads(out)

    def wait_for_members(self, *, workers, coordinators):
        def have_joined():
            try:
                fleet = self.get("/api/fleet")
            except httpx.TransportError:
                return False
            return (len(fleet["workers"]), len(fleet["coordinators"])) == (workers, coordinators)

        try:
            wait_until(have_joined, f"{workers} workers and {coordinators} coordinators", 120)
        except TimeoutError as error:
            error.add_note(self.compose("logs", "--no-color", "--tail=20"))
            raise

    def open_gate(self, run):
        [redis] = self.containers("redis")
        command = f"REDISCLI_AUTH=$(cat /secrets/password) redis-cli -e set gate:{run} open"
        assert redis.exec_run(["sh", "-c", command]).exit_code == 0

    def close(self):
        self.http.close()
        self.compose("down", "--timeout", "0", "--volumes")
        with suppress(docker.errors.ImageNotFound):
            self.engine.images.remove(self._project)
        self.engine.close()
