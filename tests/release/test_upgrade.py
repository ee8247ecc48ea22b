"""The changelog's steps for upgrading a live fleet, followed and not followed."""

import json
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dagexec.testing.waiting import wait_until
from tests.release.conftest import install_wheel
from tests.release.site import Site

WORKER = "dagexec worker --import jobs -c 12"
NEW_WORKER = f"{WORKER} -Q default,late --allow-env REGION"
SERVER = "dagexec server --port 0"


def step(args=None, **keys):
    return {"call": "jobs:step", "args": args or {}, **keys}


def years(days):
    return {"call": "jobs:years", "inputs": {"days": days}}


def chain(until="go", **keys):
    held = step({"until": until}, needs="early", **keys)
    return {"early": step(), "held": held, "last": years(["early", "held"])}


FAN_OUT = {
    "items": {"call": "jobs:items"},
    "each": step({"until": "go"}, for_each="items", concurrency=2, uses=["api"]),
    "last": years("each"),
    "tidy": step(needs="last", when="always"),
    "undo": step(needs="each", when="incomplete"),
}
RETRY = {"attempts": 500, "delay": 0.5, "backoff": "fixed"}
FLOWS = {
    "finished": {"tasks": chain(until="")},
    "failed": {"tasks": {"early": step(), "held": step({"fails_until": "go"}, needs="early")}},
    "task_lock": {"tasks": chain(locks="db", on_worker_lost="fail")},
    "run_lock": {"tasks": chain(), "locks": "deploy", "mode": "eager"},
    "fan_out": {"tasks": FAN_OUT, "pools": {"api": 2}},
    "spawning": {"tasks": {"parent": {"call": "jobs:parent", "args": {"until": "go"}}}},
    "retrying": {"tasks": {"flaky": step({"fails_until": "go"}, retry=RETRY)}},
    "task_waiter": {"tasks": {"a": step(locks="db")}},
    "run_waiter": {"tasks": {"a": step()}, "locks": "deploy"},
    "queued": {"tasks": {"a": step(queue="late", env={"REGION": "eu"})}},
    "foreground": {"tasks": chain(until="go-on")},
    "latecomer": {"tasks": {"a": step(locks="db")}},
}
VALUES = {
    **{it: ("last", [2020, 2020]) for it in ("finished", "task_lock", "run_lock", "foreground")},
    "fan_out": ("last", [2021, 2022, 2023, 2024]),
    "spawning": ("parent/years", [2020]),
}


class Upgrade(Site):
    """Starts the workflows, and checks what became of them."""

    def __init__(self, folder, broker, old, new):
        super().__init__(folder, broker)
        self.old, self.new, self.runs = old, new, {}
        self.env["DAGEXEC_LEASE"] = "4s"
        shutil.copy(Path(__file__).with_name("jobs.py"), folder)
        (folder / "trace").touch()
        for name, keys in FLOWS.items():
            (folder / f"{name}.json").write_text(json.dumps(keys))

    def submit(self, version, *names):
        def submit(name):
            self.runs[name] = self.json(version, f"submit {name}.json --key {name}")["run"]

        with ThreadPoolExecutor() as pool:
            list(pool.map(submit, names))

    def run(self, version, name):
        process = self.start(version, f"dagexec run {name}.json")
        self.runs[name] = self.await_line(process, r"run (\w{12})")[1]
        return process

    def fill(self):
        """Leave the old fleet with runs that are in every state."""
        self.submit(self.old, "finished", "failed", "task_lock", "run_lock", "fan_out")
        self.submit(self.old, "spawning", "retrying", "queued")
        self.await_starts("task_lock held", "run_lock held", "spawning parent/child")
        self.await_starts("fan_out each[1]", "fan_out each[2]")
        self.submit(self.old, "task_waiter", "run_waiter")
        self.says(self.old, f"wait {self.runs['failed']}", 1)

    def let_go(self, *names):
        for name in names:
            (self.folder / name).touch()

    def trace(self):
        """Return each line as its workflow and task, `starts` or `ends`, version and fence."""
        names = {run: name for name, run in self.runs.items()}
        lines = map(str.split, (self.folder / "trace").read_text().splitlines())
        return [(f"{names[run]} {task}", *rest) for run, task, *rest in lines]

    def await_starts(self, *tasks):
        wait_until(lambda: set(tasks) <= {it[0] for it in self.trace()}, f"{tasks} to start")

    def await_saying(self, version, arguments, text):
        def says():
            done = self.shell(version, f"dagexec {arguments}")
            return text in done.stdout + done.stderr

        wait_until(says, f"{arguments} to say {text!r}")

    def assert_whole(self, restarted=()):
        """Every run succeeds with its values and logs, and no task but those ran twice."""

        def check(name):
            tasks = self.json(self.new, f"wait {self.runs[name]}")["tasks"]
            undone = {task: it["status"] for task, it in tasks.items() if not it["value"]}
            assert undone in ({}, {"undo": "skipped"}, {"parent": "succeeded"}), name
            if name in VALUES:
                assert tasks[VALUES[name][0]]["value"] == VALUES[name][1]
            logs = self.says(self.new, f"logs {self.runs[name]}")
            steps = [task for task, it in tasks.items() if isinstance(it["value"], str)]
            assert [task for task in steps if f"hello from {task}" not in logs] == [], name
            return [f"{name} {task}" for task in steps]

        with ThreadPoolExecutor(3) as pool:
            steps = [task for tasks in pool.map(check, self.runs) for task in tasks]
        assert Counter(it[0] for it in self.trace() if it[1] == "ends") == Counter(steps)
        starts = Counter(it[0] for it in self.trace() if it[1] == "starts")
        assert starts == Counter([*steps, *restarted])
        listed = self.json(self.new, "status")["runs"]
        assert sorted(it["run"] for it in listed) == sorted(self.runs.values())
        assert self.json(self.new, "locks")["tickets"] == []

    def assert_in_turn(self, *tasks):
        lines = [it for it in self.trace() if it[0] in tasks]
        assert [it[:2] for it in lines] == [(it, end) for it in tasks for end in ("starts", "ends")]
        fences = [int(it[3]) for it in lines]
        assert fences == sorted(fences)


@pytest.fixture
def site(tmp_path, dagexec_redis, old, new):
    with Upgrade(tmp_path, dagexec_redis, old, new) as site:
        yield site


def test_a_live_fleet_is_upgraded_by_the_steps(site, old, new):
    commands = (WORKER, "dagexec coordinator", SERVER)
    old_worker, old_coordinator, old_server = (site.start(old, it) for it in commands)
    foreground = site.run(old, "foreground")
    site.fill()
    finished = site.ask(old_server, f"/api/runs/{site.runs['finished']}/report")[1]

    site.start(new, NEW_WORKER)
    site.start(new, "dagexec coordinator")

    site.stop(old_server)
    server = site.start(new, SERVER)
    report = json.loads(site.ask(server, f"/api/runs/{site.runs['finished']}/report")[1])
    for task, before in json.loads(finished)["tasks"].items():
        assert before.items() <= report["tasks"][task].items()
    assert site.json(new, "submit fan_out.json --key fan_out")["run"] == site.runs["fan_out"]
    site.submit(new, "latecomer")

    site.stop(old_coordinator)
    site.await_saying(new, f"why {site.runs['fan_out']}", "older workers")
    for run in site.runs.values():
        for view in ("summary", "tasks", "graph", "timeline", "logs"):
            assert site.ask(server, f"/api/runs/{run}/{view}")[0] == 200
    site.let_go("go")
    assert site.ask(server, f"/api/runs/{site.runs['failed']}/retry", b"{}")[0] == 202

    assert f":{foreground.pid} uses format 1" in site.says(new, "workers")
    site.let_go("go-on")
    assert foreground.wait(60) == 0
    assert "coordinator" not in "".join(
        it for it in site.says(new, "workers").splitlines() if "format 1" in it
    )

    site.stop(old_worker)
    site.assert_whole()
    site.assert_in_turn("task_lock held", "task_waiter a", "latecomer a")
    site.assert_in_turn("run_lock held", "run_waiter a")
    versions = {task: version for task, _, version, _ in site.trace()}
    assert (versions["fan_out each[2]"], versions["fan_out each[3]"]) == (old.version, new.version)
    assert "format" not in site.says(new, "doctor")
    assert not [it.args for it in site.logs if 'File "' + str(new.venv) in site.log(it)]


def test_steps_out_of_order_are_explained_and_lose_nothing(site, old, new):
    commands = (WORKER, "dagexec coordinator", SERVER)
    old_worker, old_coordinator, old_server = (site.start(old, it) for it in commands)
    foreground = site.run(old, "foreground")
    site.submit(old, "fan_out", "queued")
    site.await_starts("foreground held", "fan_out each[1]", "fan_out each[2]")

    # A client comes first.
    said = site.says(new, "submit latecomer.json")
    late = site.runs["latecomer"] = said.split()[0]
    assert "uses format 1" in said
    assert "uses format 1" in site.says(new, f"why {late}")
    assert "is stored in format 2" in site.says(old, f"status {late}", 1)
    assert "is stored in format 2" in site.ask(old_server, f"/api/runs/{late}/report")[1]

    # The coordinator is replaced, with no new worker.
    site.stop(old_coordinator)
    site.start(new, "dagexec coordinator")
    site.let_go("go")
    site.await_saying(new, f"why {site.runs['fan_out']}", "none serves queue 'default'")
    assert f":{old_worker.pid} uses format 1" in site.says(new, f"why {site.runs['fan_out']}")

    # The old workers go while an old command still needs them.
    old_worker.terminate()
    site.await_line(old_worker, "draining")
    site.let_go("go-on")
    assert old_worker.wait(60) == 0
    site.await_saying(new, f"why {site.runs['foreground']}", "format 1")
    site.await_line(foreground, "succeeded  held(?s:.*)no worker serves")
    foreground.kill()

    # The new worker lacks an option.
    strict = site.start(new, f"{WORKER} -Q default,late")
    assert "--allow-env REGION" in site.says(new, f"wait {site.runs['queued']}", 1)
    site.start(new, NEW_WORKER)
    site.stop(strict)
    site.says(new, f"retry {site.runs['queued']}")

    site.submit(old, "finished")
    site.assert_whole()


def test_a_fleet_may_be_stopped_whole_and_upgraded_in_place(site, old, new, tmp_path):
    install_wheel(old, tmp_path / "venv")
    here = old._replace(venv=tmp_path / "venv")
    worker, coordinator = site.start(here, WORKER), site.start(here, "dagexec coordinator")
    site.submit(here, "run_lock", "fan_out", "retrying", "queued")
    held = ["run_lock held", "fan_out each[1]", "fan_out each[2]"]
    site.await_starts(*held)
    site.submit(here, "run_waiter")
    site.stop(coordinator)
    worker.terminate()
    site.await_line(worker, "draining")
    site.stop(worker)

    install_wheel(new, here.venv)
    site.let_go("go")
    site.start(here, NEW_WORKER)
    site.start(here, "dagexec coordinator")
    site.assert_whole(restarted=held)


def test_local_history_is_kept_and_an_interrupted_run_resumes(tmp_path, old, new):
    with Upgrade(tmp_path, None, old, new) as site:
        assert [site.run(old, it).wait(60) for it in ("finished", "failed")] == [0, 1]
        killed, live = site.run(old, "spawning"), site.run(old, "task_lock")
        site.await_starts("spawning parent/child", "task_lock held")
        killed.send_signal(signal.SIGKILL)
        site.await_saying(new, f"status {site.runs['spawning']}", "interrupted")

        assert "is stored in format 2" in site.says(old, "status", 1)
        waiter = site.run(new, "task_waiter")
        site.await_line(waiter, "waits for lock db")
        site.let_go("go")
        assert (live.wait(60), waiter.wait(60)) == (0, 0)
        for name in ("failed", "spawning"):
            site.says(new, f"retry {site.runs[name]}")
        site.assert_whole(restarted=["spawning parent/child"])
        site.assert_in_turn("task_lock held", "task_waiter a")
