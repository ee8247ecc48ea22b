"""`dagexec drill`, on a Redis that a fleet is using."""

import json
import re
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from dagexec.cli import app
from dagexec.testing.drill import scenarios
from dagexec.testing.drill.processes import living
from dagexec.testing.drill.workloads import around
from tests.conftest import ROOT
from tests.faults.support import LEASE, dagexec, exit_status
from tests.ops.ending import ending

SECURITY = ROOT / "docs/reference/security.md"


def other_keys(stage):
    link = stage.fleet.store.link
    own = re.compile(f"{link.key.prefix}(?!drill-)".encode())
    return [key for key in link.call("KEYS", "*") if not own.match(key)]


def processes_under(folder):
    folders = {it: it.info["cwd"] or "" for it in psutil.process_iter(["cwd"])}
    return living(it for it, cwd in folders.items() if cwd.startswith(f"{folder}/dagexec-drill-"))


def test_it_times_recoveries_harms_no_other_fleet_and_leaves_nothing(stage):
    stage.worker(slots=1)
    stage.coordinator()
    stage.held(stage.submit([around("waves")]))

    drilled = dagexec(stage, "drill", "--only", "worker", "--json")

    assert drilled.returncode == 0, drilled.stderr
    report = json.loads(drilled.stdout)
    assert (report["ok"], list(report["faults"])) == (True, ["worker"])
    timings = {it["what"]: it for it in report["faults"]["worker"]["timings"]}
    assert timings["tasks started again"]["target"] == stage.lease + 2
    assert timings["tasks started again"]["seconds"] > timings["no process left"]["seconds"] > 0
    assert stage.redis.password not in drilled.stdout + drilled.stderr
    assert (other_keys(stage), processes_under(stage.folder)) == ([], [])
    assert list(stage.folder.glob("dagexec-drill-*")) == []
    stage.finish()


def test_it_works_under_the_documented_acl(stage):
    rules = re.search(r"ACL SETUSER dagexec on >PASSWORD (.*)", SECURITY.read_text())[1].split()
    stage.fleet.store.link.call("ACL", "SETUSER", "dagexec", "on", ">secret", *rules)
    stage.fleet.env |= {
        "DAGEXEC_BROKER": f"redis://dagexec:secret@127.0.0.1:{stage.redis.port}",
        "DAGEXEC_NAMESPACE": "default",
    }

    drilled = dagexec(stage, "drill", "--only", "runner", "--only", "duplicate")

    assert drilled.returncode == 0, drilled.stdout + drilled.stderr
    assert "every guarantee held" in drilled.stdout
    assert other_keys(stage) == []


def drill_with_a_frozen_worker(stage):
    drill = stage.start("drill", "--only", "freeze")

    def has_frozen_a_worker():
        with suppress(psutil.NoSuchProcess):
            return any(it.status() == psutil.STATUS_STOPPED for it in drill.tree())

    stage.wait(has_frozen_a_worker, "a worker to be frozen")
    return drill


def test_it_leaves_nothing_when_it_is_stopped(stage):
    drill = drill_with_a_frozen_worker(stage)
    assert other_keys(stage)
    assert processes_under(stage.folder)
    drill.process.send_signal(signal.SIGTERM)

    assert exit_status(stage, drill) == 130
    assert (other_keys(stage), processes_under(stage.folder)) == ([], [])


def test_closing_a_stage_kills_a_process_that_has_left_its_members_tree(stage):
    stray = subprocess.Popen(["/bin/sleep", "600"], env=stage.fleet.env)
    stage.wait(lambda: psutil.Process(stray.pid).environ(), "it to start")

    stage.close()

    assert stray.wait(10) == -signal.SIGKILL


def test_kill_9_leaves_no_process_not_even_a_frozen_one(stage):
    drill = drill_with_a_frozen_worker(stage)

    with ending(drill.tree()):
        drill.kill_group()


def test_it_names_a_broken_guarantee_and_exits_with_1(dagexec_redis, monkeypatch, capsys):
    def hang(stage):
        stage.patience = 0
        stage.wait(lambda: False, "a miracle")

    monkeypatch.setitem(scenarios.SCENARIOS, "hang", scenarios.Scenario("wait in vain", hang))
    monkeypatch.setenv("DAGEXEC_BROKER", dagexec_redis)

    with pytest.raises(SystemExit, match=r"^1$"):
        app(["drill", "--only", "hang"])

    printed = capsys.readouterr().out
    assert "BROKEN  wait in vain" in printed
    assert "hung: waited 0 s for a miracle" in printed


def test_a_worker_that_cannot_start_is_reported_with_its_own_words(
    dagexec_redis, tmp_path, monkeypatch
):
    def misconfigure(stage):
        stage.joined(stage.worker("--import", "no_such_module"))

    monkeypatch.setitem(scenarios.SCENARIOS, "typo", scenarios.Scenario("typo", misconfigure))

    [finding] = scenarios.run_scenarios(["typo"], tmp_path, LEASE, at_once=1, broker=dagexec_redis)

    assert "cannot import no_such_module" in finding.broken[0]


def test_it_refuses_a_fault_that_would_harm_redis(stage):
    drilled = dagexec(stage, "drill", "--only", "redis-short")

    assert drilled.returncode == 2
    assert "choose from runner, template, keeper" in drilled.stderr
