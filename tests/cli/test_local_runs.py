"""`run` with no broker, and the commands that read its history."""

import json
import re
import subprocess
import sys
from datetime import datetime, timedelta

from tests.cli.user import RELEASE, until


def test_the_summary_shows_a_failures_output_and_what_it_cost(failed_release):
    user, done = failed_release
    summary = "\nlint failed: exit status 3\n  | line too long\n"
    assert summary + "  skipped because of it: package, deploy\n" in done.stdout
    assert re.search(r"release failed after \w.*: 3 succeeded, 1 failed, 2 skipped", done.stdout)
    assert "\x1b" not in done.stdout
    assert not user.has("packaged")


def test_the_report_holds_every_task(failed_release):
    report = failed_release[0].json("status last")
    assert (report["name"], report["status"], report["mode"]) == ("release", "failed", "waves")
    assert {"run", "user", "params"} <= report.keys()
    assert report["waves"][0]["tasks"] == ["build", "docs"]
    lint, deploy, docs = (report["tasks"][it] for it in ("lint", "deploy", "docs"))
    error = {"kind": "exit", "type": None, "message": "exit status 3", "traceback": None}
    assert (lint["status"], lint["attempts"], lint["wave"], lint["error"]) == (
        "failed",
        1,
        2,
        error,
    )
    assert (deploy["skipped_because"], deploy["attempts"], deploy["error"]) == ("lint", 0, None)
    assert docs["value"] == 7
    moments = [report["started"], lint["started"], lint["finished"], report["finished"]]
    times = list(map(datetime.fromisoformat, moments))
    assert times == sorted(times)
    assert {it.utcoffset() for it in times} == {timedelta(0)}


def test_status_lists_runs_and_finds_one_by_a_prefix(failed_release):
    user, _ = failed_release
    (listed,) = user.json("status --name release --status failed")["runs"]
    assert (listed["name"], listed["status"]) == ("release", "failed")
    assert user.json("status --status succeeded") == {"runs": []}
    assert re.search(rf"ENDED.*\n{listed['run']} +release +failed +6/6", user.run("status").stdout)
    rows = user.run(f"status {listed['run'][:4]} --status skipped").stdout.splitlines()[3:]
    assert [row.split()[0] for row in rows] == ["package", "deploy"]
    assert rows[0].endswith("because of lint")


def test_logs_names_each_lines_task_unless_one_was_asked_for(failed_release):
    user, _ = failed_release
    lines = sorted(user.run("logs last").stdout.splitlines())
    assert lines == ["build | built", "lint | line too long", "test | tested"]
    assert user.run("logs last build").stdout == "built\n"
    assert "did you mean 'lint'" in user.run("logs last lnit", status=2).stderr


def test_a_run_that_has_ended_can_still_be_waited_for_and_not_cancelled(failed_release):
    user, _ = failed_release
    assert user.json("cancel last")["status"] == "failed"
    assert "lint failed: exit status 3" in user.run("wait last", status=1).stdout


def test_retry_runs_the_rest_under_the_same_id(user):
    user.write("release.yaml", RELEASE)
    first = user.json("run release.yaml", status=1)
    user.write("fixed")
    second = user.json("retry last")
    assert (second["run"], second["status"]) == (first["run"], "succeeded")
    assert second["tasks"]["build"] == first["tasks"]["build"]
    assert user.has("deployed")


def test_retry_of_a_run_that_succeeded_says_that_nothing_ran_and_how_to_redo_a_task(user):
    user.write("flow.yaml", "tasks: {a: {run: echo a >> ran}}")
    report = user.json("run flow.yaml")
    again = user.run("retry last --json")
    assert "nothing ran" in again.stderr
    assert f"dagexec retry {report['run']} --from TASK" in again.stderr
    assert json.loads(again.stdout) == report
    assert "nothing ran" not in user.run("retry last --from a").stderr
    assert (user.folder / "ran").read_text() == "a\na\n"


def test_retry_of_a_run_that_succeeded_runs_a_failure_that_was_allowed(user):
    user.write("flow.yaml", "tasks: {a: {run: test -e fixed, allow_failure: true}}")
    user.run("run flow.yaml")
    user.write("fixed")
    assert user.json("retry last")["tasks"]["a"]["status"] == "succeeded"


def test_a_cycle_beside_a_runnable_task_runs_nothing(user):
    user.write("flow.yaml", "tasks: {root: {run: touch ran}, a: {run: x, needs: a}}")
    assert "cycle: a -> a" in user.run("run flow.yaml", status=2).stderr
    assert not user.has("ran")


def test_options_choose_tasks_and_a_param_stays_text(user):
    user.write(
        "flow.yaml",
        """
        params: {note: none}
        tasks:
          a: {run: 'printf %s "$DAGEXEC_PARAM_NOTE" > note'}
          b: {run: "true", needs: a, for_each: [x]}
          c: {run: "false", needs: b}
        """,
    )
    report = user.json("run flow.yaml --only b --mode eager -p 'note=é=$(touch injected)'")
    assert (list(report["tasks"]), report["mode"]) == (["a", "b", "b[0]"], "eager")
    assert report["tasks"]["b[0]"]["item"] == "x"
    assert (user.folder / "note").read_text("utf-8") == "é=$(touch injected)"
    assert not user.has("injected")


def test_fail_fast_and_a_timeout_exit_with_1(user):
    user.write("flow.yaml", "tasks: {a: {run: 'false', priority: 1}, b: {run: sleep 600}}")
    report = user.json("run flow.yaml -j 1 --on-failure fail_fast", status=1)
    assert report["tasks"]["b"]["status"] == "skipped"
    assert user.json("run flow.yaml --timeout 200ms", status=1)["status"] == "timed_out"


def test_a_live_run_is_explained_followed_and_cancelled_from_elsewhere(user):
    hold = f"echo first; touch began; {until('go')}; echo second; sleep 600"
    tasks = {"a": {"run": hold, "locks": "db"}, "b": {"run": "true", "needs": "a"}}
    user.write("flow.json", json.dumps({"tasks": tasks}))
    running = user.start("run flow.json")
    user.wait_for("began")
    following = user.start("logs last a -f")
    assert following.stdout.readline() == "first\n"
    user.write("go")
    assert following.stdout.readline() == "second\n"
    assert user.json("why last b")["tasks"] == {"b": "waits for prerequisite a"}
    assert re.search(r" a +db +holds", user.run("locks").stdout)
    user.run("cancel last")
    assert "2 cancelled" in user.finish(running, status=130).stdout
    user.finish(following)


def test_a_large_run_prints_a_screenful(user):
    user.write(
        "jobs.py",
        """
        def rows():
            return list(range(3000))

        def load(item):
            assert item % 10, f"bad row {item}"
        """,
    )
    user.write(
        "flow.yaml", "tasks: {rows: {call: 'jobs:rows'}, load: {call: 'jobs:load', for_each: rows}}"
    )
    shown = user.run("run flow.yaml", status=1).stdout
    assert len(shown.splitlines()) < 50
    assert "succeeded  rows" in shown
    assert shown.count("Traceback") == 1
    assert (
        "failed in the same way: load[10] (10), load[20] (20), load[30] (30) and 296 more" in shown
    )


def test_neither_celery_nor_redis_is_imported_without_a_broker(user):
    user.write("jobs.py", "def load(): pass")
    user.write("flow.yaml", "tasks: {a: {call: 'jobs:load', locks: db}, b: {run: 'true'}}")
    for package in ("celery", "kombu", "redis"):
        user.write(f"{package}.py", f"open('imported', 'w')\nraise ImportError('{package}')")
    user.run("run flow.yaml", env={"PYTHONPATH": str(user.folder)})
    script = "import dagexec; dagexec.Workflow.load('flow.yaml').run().raise_for_status()"
    subprocess.run([sys.executable, "-c", script], cwd=user.folder, check=True)
    assert not user.has("imported")


def test_a_file_in_a_package_keeps_its_package_and_a_traceback_is_in_the_logs(user):
    (user.folder / "jobs").mkdir()
    user.write("jobs/__init__.py")
    user.write(
        "jobs/etl.py",
        """
        import os
        from dagexec import Workflow

        def extract():
            os.stat("fixed")
            return __name__

        flow = Workflow().then("extract", extract)
        """,
    )
    user.run("run jobs/etl.py:flow", status=1)
    assert "FileNotFoundError" in user.run("logs last extract").stdout
    user.write("jobs/fixed")
    assert user.json("retry last")["tasks"]["extract"]["value"] == "jobs.etl"


def test_a_slow_first_import_is_not_counted_against_a_timeout(user):
    user.write("jobs.py", "import time\ntime.sleep(1.5)\ndef quick(): return 1")
    user.write("flow.yaml", "tasks: {a: {call: 'jobs:quick', timeout: 1s}}")
    assert user.json("run flow.yaml")["tasks"]["a"]["value"] == 1


def test_run_warns_of_what_looks_like_a_mistake(user):
    tasks = {
        "make": {"run": "echo {params.env}"},
        "alert": {"run": "true", "when": "failure"},
        "tidy": {"run": "true", "when": "always"},
    }
    user.write("flow.json", json.dumps({"params": {"env": "prod"}, "tasks": tasks}))
    warned = user.run("run flow.json --only make --only alert").stderr
    assert "write $DAGEXEC_PARAM_ENV" in warned
    assert "tasks.alert.when: it will never run" in warned
    assert "tasks.tidy: this cleanup is left out" in warned


def test_run_names_each_unset_secret_once_before_any_task_starts(user):
    user.write(
        "flow.yaml",
        f"""
        defaults: {{secrets: GIVEN}}
        tasks:
          build: {{run: "{until("go")}"}}
          push: {{run: "true", needs: build, secrets: TOKEN}}
          tag: {{run: "true", needs: push, secrets: TOKEN}}
        """,
    )
    running = user.start("run flow.yaml", {"GIVEN": "some text"})
    first_line = running.stderr.readline()
    user.write("go")

    assert "flow.yaml:4" in first_line
    assert "tasks.push.secrets: TOKEN is not set" in first_line
    assert "warning" not in user.finish(running, status=1).stderr


def test_the_summary_says_what_retry_needs_after_a_cleanup(user):
    user.write("flow.yaml", "tasks: {a: {run: exit 1}, b: {run: 'true', needs: a, when: always}}")
    assert "--from TASK\n  or with --keep, if b undid" in user.run("run flow.yaml", status=1).stdout


def test_a_run_that_waits_for_a_lock_says_so(user):
    hold = {"run": f"touch holding; {until('go')}", "locks": "db"}
    user.write("flow.json", json.dumps({"tasks": {"hold": hold}}))
    first = user.start("run flow.json")
    user.wait_for("holding")
    second = user.start("run flow.json")
    second.stdout.readline()
    assert re.match(r"waiting +hold waits for lock db, held by run", second.stdout.readline())
    user.write("go")
    user.finish(first)
    user.finish(second)
