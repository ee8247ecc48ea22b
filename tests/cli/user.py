"""Typing `dagexec` commands in a folder."""

import json
import os
import shlex
import signal
import subprocess
import sys
from textwrap import dedent

from dagexec.testing.waiting import wait_until
from tests.launcher import dagexec_command

RELEASE = """
    tasks:
      build: {run: echo built}
      test: {run: echo tested, needs: build}
      lint: {run: "test -e fixed || { echo 'line too long' >&2; exit 3; }", needs: build}
      package: {run: touch packaged, needs: [test, lint]}
      deploy: {run: touch deployed, needs: package}
      docs: {run: echo 7 > $DAGEXEC_OUTPUT}
"""


def until(file):
    """A command that waits for a file."""
    return f"until test -e {file}; do sleep 0.02; done"


def _heed_signals():
    """A test run in the background, or under nohup, would pass them on as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class User:
    def __init__(self, folder, env=None):
        self.folder = folder
        ours = ("DAGEXEC_", "PYTHONUNBUFFERED")
        self._env = {name: it for name, it in os.environ.items() if not name.startswith(ours)}
        self._env |= {"DAGEXEC_HOME": str(folder / "home"), **(env or {})}
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.__exit__(None, None, None)

    def write(self, name, text=""):
        (self.folder / name).write_text(dedent(text).removeprefix("\n"), encoding="utf-8")

    def has(self, name):
        return (self.folder / name).exists()

    def wait_for(self, name):
        wait_until(lambda: self.has(name), f"the file {name}")

    def start(self, line, env=None, **streams):
        """Start a command in a process group of its own, as a shell would."""
        command = [sys.executable, "-P", "-m", "dagexec", *shlex.split(line)]
        return self._start(command, env, preexec_fn=_heed_signals, **streams)

    def _start(self, command, env, **streams):
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self._env | (env or {}),
            encoding="utf-8",
            errors="surrogateescape",
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | streams,
        )
        self._started.append(process)
        return process

    def finish(self, process, status=0):
        """Wait for a command, which must exit with this status and show no crash of its own."""
        out, err = process.communicate(timeout=90)
        assert process.returncode == status, f"{out}\n{err}"
        assert not any(it in (err or "") for it in ("/dagexec/cli/", "Exception ignored")), err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def run(self, line, status=0, env=None, **streams):
        if streams:
            return self.finish(self.start(line, env, **streams), status)
        command = dagexec_command(*shlex.split(line), env=self._env | (env or {}))
        return self.finish(self._start(command, env), status)

    def json(self, line, status=0, env=None):
        return json.loads(self.run(f"{line} --json", status, env).stdout)
