"""A container engine for the tests: a private podman, or else a Docker that is running."""

import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from dagexec.testing.redis_container import engine_answers
from dagexec.testing.waiting import wait_until
from tests.containers import images

# Podman's own limits exceed some hosts' hard ones, and crun does not run on hybrid cgroups.
PODMAN_SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
events_logger = "file"
exit_command_delay = 10
tmp_dir = "{folder}/engine"
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""


@contextmanager
def any_engine():
    """Yields the variables that lead Compose and testcontainers to the engine and its images."""
    if engine_answers():
        yield {}
    elif shutil.which("podman") and shutil.which("runc"):
        with _private_podman() as variables:
            yield variables
    else:
        pytest.skip("no container engine is running, and podman and runc are not installed")


@contextmanager
def _private_podman():
    # Not under pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="podman-", ignore_cleanup_errors=True) as folder:
        podman = Podman(Path(folder))
        try:
            podman.skip_unless("info")
            redis = podman.make_image("localhost/base-redis", images.redis_image)
            podman.skip_unless("run", "--rm", redis, "uname")
            python = podman.make_image("localhost/base-python", images.python_image)
            with podman.serving() as host, podman.checking_health():
                yield {
                    "DOCKER_HOST": host,
                    "DAGEXEC_REDIS_IMAGE": redis,
                    "DAGEXEC_PYTHON_IMAGE": python,
                    "COMPOSE_DOCKER_CLI_BUILD": "0",
                    "DOCKER_BUILDKIT": "0",
                    "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
                    "TESTCONTAINERS_HOST_OVERRIDE": "127.0.0.1",
                    "TESTCONTAINERS_RYUK_DISABLED": "true",
                }
        finally:
            podman.clear()


class Podman:
    """Keeps its settings, images and containers in one folder."""

    def __init__(self, folder):
        settings = folder / "containers.conf"
        settings.write_text(PODMAN_SETTINGS.format(folder=folder))
        self._folder = folder
        self._command = ["podman", "--root", folder / "storage", "--runroot", folder / "run"]
        self._env = {**os.environ, "CONTAINERS_CONF": str(settings)}

    def run(self, *arguments):
        command = [*self._command, *arguments]
        return subprocess.run(command, env=self._env, capture_output=True, text=True)

    def skip_unless(self, *arguments):
        if (trial := self.run(*arguments)).returncode:
            pytest.skip(f"`podman {arguments[0]}` does not work here: {trial.stderr.strip()}")

    def make_image(self, image, write):
        archive = self._folder / "image.tar"
        done = self.run("import", *(f"--change={it}" for it in write(archive)), archive, image)
        assert done.returncode == 0, done.stderr
        return image

    @contextmanager
    def serving(self):
        socket = self._folder / "api.sock"
        command = [*self._command, "system", "service", "--time=0", f"unix://{socket}"]
        with subprocess.Popen(command, env=self._env, stdin=subprocess.DEVNULL) as service:
            try:
                wait_until(socket.exists, "podman to listen")
                yield f"unix://{socket}"
            finally:
                service.terminate()

    @contextmanager
    def checking_health(self):
        """Podman leaves health checks to systemd's timers, and many test hosts have no systemd."""
        stopped = threading.Event()

        def check():
            while not stopped.wait(1):
                if not any(self._folder.glob("networks/*.json")):
                    continue  # Compose has started nothing, and asking podman is costly.
                for container in self.run("ps", "-q", "--filter=health=starting").stdout.split():
                    self.run("healthcheck", "run", container)

        thread = threading.Thread(target=check, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def clear(self):
        self.run("rm", "--all", "--force", "--time=0")
        self.run("rmi", "--all", "--force")
