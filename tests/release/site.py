"""A folder and a fleet, used only through the commands of an installed version."""

import json
import os
import re
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress

from dagexec.testing.reaper import start_child
from dagexec.testing.waiting import wait_until

TOKEN = "0123456789abcdef01234567"
_READY = {"worker": " serves ", "coordinator": "coordinator", "server": r"http://127.0.0.1:\d+"}


class Site:
    def __init__(self, folder, broker=None):
        self.folder, self.logs = folder, {}
        self.env = {"DAGEXEC_HOME": str(folder / "home"), "DAGEXEC_TOKENS": f"{TOKEN}:ada:admin"}
        self.env |= {"LOGNAME": "ada"}
        if broker:
            self.env |= {"DAGEXEC_BROKER": broker, "DAGEXEC_NAMESPACE": os.urandom(6).hex()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.logs:
            print(f"--- {process.args}\n{self.log(process)[-3000:]}")
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def shell(self, version, script):
        """Run a script to its end."""
        options = {"cwd": self.folder, "env": version.env | self.env, "timeout": 90}
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def says(self, version, arguments, status=0):
        """Return all that a command prints."""
        done = self.shell(version, f"dagexec {arguments}")
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def json(self, version, arguments, status=0):
        done = self.shell(version, f"dagexec {arguments} --json")
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def start(self, version, command):
        """Start a command, and if it is a service, wait until it serves."""
        log = self.folder / f"{len(self.logs)}.log"
        with log.open("w") as output:
            options = {"cwd": self.folder, "env": version.env | self.env}
            words = ["bash", "-c", f"exec {command}"]
            process = start_child(words, stdout=output, stderr=output, **options)
        self.logs[process] = log
        for service, text in _READY.items():
            if command.startswith(f"dagexec {service}"):
                self.await_line(process, text)
        return process

    def log(self, process):
        return self.logs[process].read_text()

    def await_line(self, process, pattern):
        def found():
            has_ended, match = process.poll() is not None, re.search(pattern, self.log(process))
            assert match or not has_ended, self.log(process)
            return match

        return wait_until(found, f"{process.args[-1]} to say {pattern!r}")

    def stop(self, *processes):
        for process in processes:
            process.terminate()
        for process in processes:
            assert process.wait(60) in (0, -signal.SIGTERM), self.log(process)

    def url(self, server):
        return self.await_line(server, _READY["server"])[0]

    def ask(self, server, path, body=None):
        """Return the status and the text of a server's answer."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url(server) + path, body, headers)
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read().decode()
