"""Stopping `dagexec run`. A terminal sends Ctrl-C to the whole process group, and so do these."""

import json
import os
from signal import SIGINT, SIGKILL, SIGTERM

import pytest

from dagexec.testing.waiting import wait_until
from tests.cli.user import until

FLOW = {
    "tasks": {
        "work": {"run": "test -e tidy || { touch working; sleep 600; }"},
        "next": {"run": "true", "needs": "work"},
        "tidy": {"run": f"touch tidying; {until('tidy')}", "needs": "next", "when": "always"},
    }
}


@pytest.fixture
def running(user):
    user.write("flow.json", json.dumps(FLOW))
    process = user.start("run flow.json --json")
    user.wait_for("working")
    return process


def statuses(done):
    return [task["status"] for task in json.loads(done.stdout)["tasks"].values()]


@pytest.mark.parametrize(("first", "then"), [(SIGINT, None), (SIGTERM, None), (SIGINT, SIGTERM)])
def test_a_signal_cancels_the_run_and_its_cleanup_runs(user, running, first, then):
    os.killpg(running.pid, first)
    user.wait_for("tidying")
    if then:
        os.killpg(running.pid, then)
    user.write("tidy")
    done = user.finish(running, status=130)
    assert statuses(done) == ["cancelled", "cancelled", "succeeded"]
    assert "cleanups still run" in done.stderr


def test_a_second_ctrl_c_stops_the_cleanup_too(user, running):
    os.killpg(running.pid, SIGINT)
    user.wait_for("tidying")
    os.killpg(running.pid, SIGINT)
    assert statuses(user.finish(running, status=130)) == ["cancelled"] * 3


def test_a_killed_run_is_interrupted_and_retry_resumes_it(user, running):
    running.send_signal(SIGKILL)
    running.wait()
    wait_until(lambda: user.json("status")["runs"][0]["status"] == "interrupted")
    assert "resume it with" in user.run("wait last", status=1).stderr
    user.write("tidy")
    assert statuses(user.run("retry last --json")) == ["succeeded"] * 3


def test_resuming_does_not_repeat_a_task_that_must_not_run_twice(user):
    charge = {"run": f"echo x >> charged; {until('go')}", "on_worker_lost": "fail"}
    user.write("flow.json", json.dumps({"tasks": {"charge": charge}}))
    running = user.start("run flow.json")
    wait_until(
        lambda: user.has("charged") and user.json("status last")["tasks"]["charge"]["attempts"]
    )
    running.kill()
    wait_until(lambda: user.json("status")["runs"][0]["status"] == "interrupted")
    user.write("go")
    assert "has on_worker_lost: fail" in user.run("retry last", status=1).stdout
    assert (user.folder / "charged").read_text() == "x\n"
    user.run("retry last")
    assert (user.folder / "charged").read_text() == "x\nx\n"


def test_ctrl_c_stops_a_module_that_hangs_on_import(user):
    user.write("jobs.py", "import time\nopen('importing', 'w')\nwhile True: time.sleep(0.05)")
    user.write("flow.yaml", "tasks: {a: {call: 'jobs:load'}}")
    process = user.start("run flow.yaml")
    user.wait_for("importing")
    os.killpg(process.pid, SIGINT)
    user.finish(process, status=130)


def test_cancelling_a_killed_run_ends_it_and_runs_its_cleanup(user, running):
    running.send_signal(SIGKILL)
    running.wait()
    wait_until(lambda: user.json("status")["runs"][0]["status"] == "interrupted")
    user.write("tidy")
    assert user.json("cancel last")["status"] == "cancelled"
    assert statuses(user.run("status last --json")) == ["cancelled", "cancelled", "succeeded"]
