"""Where these tests run: a fleet on a Redis of its own, or this machine."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from redis import Redis

from dagexec import Client, Run, Workflow
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT
from tests.isolation import tasks
from tests.launcher import dagexec_command

LEASE = 2
PATIENCE = 40
KB, MB = 2**10, 2**20


def until(condition, what):
    return wait_until(condition, what, PATIENCE)


def outlast_a_lease():
    """Let a fault go on for long enough to cost any lease that is not renewed."""
    time.sleep(1.5 * LEASE)


def single(call, keys=None, **options) -> Workflow:
    flow = Workflow(**(keys or {}))
    flow.add("task", call, **options)
    return flow


class Machine:
    """Runs that are recorded in this machine's history."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.args = {"folder": str(folder)}
        self.env: dict[str, str] = {}
        self.client = Client()

    def close(self) -> None:
        self.client.close()

    def finish(self, flow: Workflow):
        return self.client.run(flow)

    def assert_serves(self) -> None:
        """A small run gets from start to end."""
        flow = Workflow("small")
        flow.add("first", tasks.same, args={"value": 7})
        flow.add("second", tasks.same, inputs={"value": "first"})
        assert self.finish(flow).raise_for_status()["second"].value == 7

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run `dagexec`, with both of its streams in `stdout`."""
        return subprocess.run(
            dagexec_command(*arguments),
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )


class Site(Machine):
    """A fleet with no process yet. Its client and `redis` use an account that tests leave alone."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.args = folder, {"folder": str(folder)}
        self._stack = stack = ExitStack()
        admin = ["--user", "admin", "on", ">admin", "~*", "&*", "+@all"]
        arguments = ["--auto-aof-rewrite-percentage", "0", *admin]
        self.server = stack.enter_context(RedisServer(folder / "redis", arguments))
        env = {"DAGEXEC_LEASE": f"{LEASE}s"}
        self.fleet = LocalFleet(self.server.url, env=env, cwd=ROOT, logs=folder / "logs")
        stack.enter_context(self.fleet)
        url = f"redis://admin:admin@127.0.0.1:{self.server.port}"
        self.env = self.fleet.env | {"DAGEXEC_BROKER": url}
        self.client = stack.enter_context(Client(url, namespace=self.fleet.namespace))
        self.redis = stack.enter_context(Redis.from_url(url, protocol=2))

    def close(self) -> None:
        self._stack.close()

    def staff(self, slots: int = 2) -> "Site":
        self.coordinator = self.fleet.start("coordinator")
        self.worker = self.start_worker("--allow-shell", slots=slots)
        self.fleet.joined(self.coordinator)
        return self

    def start_worker(self, *arguments: str, slots: int = 1, **env: str):
        return self.fleet.start_worker(*arguments, slots=slots, imports=[tasks.__name__], env=env)

    def kill(self, process) -> None:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def finish(self, flow: Workflow):
        return self.client.submit(flow).wait(PATIENCE)

    def start_gated(self, keys=None, **options) -> Run:
        """A run whose one task has started, and lasts until it is let go."""
        run = self.client.submit(single(tasks.gated, keys, args=self.args, **options))
        self.await_start(run)
        return run

    def await_start(self, run: Run, task: str = "task") -> None:
        until((self.folder / f"{run.id}.{task}").exists, f"{task} to start")

    def let_go(self, run: Run) -> None:
        (self.folder / f"{run.id}.go").touch()

    def assert_succeeds_at_first_attempt(self, run: Run):
        self.let_go(run)
        result = run.wait(PATIENCE).raise_for_status()
        starts = (self.folder / f"{run.id}.task").read_text().count("started")
        assert (starts, result["task"].attempts) == (1, 1)
        return result

    def keys_of(self, run: Run) -> dict[str, str]:
        """A run's keys, by what follows its id."""
        stem = f"dagexec:{self.fleet.namespace}:run:{run.id}"
        keys = sorted(key.decode() for key in self.redis.keys(stem + "*"))
        return {key.removeprefix(stem): key for key in keys}

    def used_memory(self) -> int:
        return self.redis.info("memory")["used_memory"]

    @contextmanager
    def measuring(self):
        """Gives a dict that afterwards says how much each of Redis's figures has grown."""
        before, growth = self.redis.info(), {}
        yield growth
        after = self.redis.info()
        growth |= {key: after[key] - it for key, it in before.items() if type(it) is int}
