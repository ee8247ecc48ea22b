"""`check` and `plan`."""

import html
import json
import re

from tests.cli.user import RELEASE

HOSTILE_IDS = [
    'a"] --> b["',
    'x"; y [label="\\',
    "<script>&amp;</script>",
    "end",
    "`b` %%{init}%% #1;",
]


def test_check_counts_tasks_and_runs_nothing(user):
    user.write("release.yaml", RELEASE)
    assert user.run("check release.yaml").stdout == "release.yaml is valid: 6 tasks in 4 waves\n"
    assert not user.has("home")


def test_check_lists_every_fault_for_people_and_for_programs(user):
    user.write("bad.yaml", "tasks:\n  a: {run: x, neds: []}\n  b: {run: x, needs: c}")
    done = user.run("check bad.yaml --json", status=2)
    assert done.stderr.splitlines() == [
        "bad.yaml:2: tasks.a.neds: unknown key; did you mean 'needs'?",
        "bad.yaml:3: tasks.b.needs: there is no task 'c'",
        "2 faults; nothing ran",
    ]
    report = json.loads(done.stdout)
    assert report["ok"] is False
    assert [(it["file"], it["line"], it["path"]) for it in report["faults"]] == [
        ("bad.yaml", 2, ["tasks", "a", "neds"]),
        ("bad.yaml", 3, ["tasks", "b", "needs"]),
    ]


def test_check_warns_of_what_it_cannot_import_and_of_placeholders_in_commands(user):
    user.write(
        "flow.yaml",
        """
        params: {env: null}
        tasks:
          a: {call: "only_on_workers:load"}
          b: {run: "deploy {params.env}"}
          c: {run: "for item in a b; do echo ${item}; done"}
        """,
    )
    report = user.json("check flow.yaml")
    assert (report["ok"], report["tasks"]) == (True, 3)
    unchecked, placeholder = report["warnings"]
    assert unchecked.startswith("flow.yaml:3: tasks.a.call: cannot be imported")
    assert placeholder.startswith("flow.yaml:4: ")
    assert placeholder.endswith("write $DAGEXEC_PARAM_ENV")


def test_a_workflow_may_be_an_object_in_a_python_file_or_module(user):
    user.write(
        "jobs.py", "import dagexec\nflow = dagexec.Workflow('etl')\nflow.add('a', run='true')"
    )
    assert user.json("check jobs.py:flow")["name"] == "etl"
    assert user.json("run jobs:flow")["status"] == "succeeded"
    assert "did you mean 'flow'" in user.run("check jobs.py:flwo", status=2).stderr


def test_a_python_file_that_raises_shows_only_its_own_frames(user):
    user.write("jobs.py", "limit = 1 / 0")
    shown = user.run("check jobs.py:flow", status=2).stderr
    assert re.findall(r'File ".*?([^/]+)", line', shown) == ["jobs.py"]
    assert "ZeroDivisionError" in shown


def test_plan_shows_waves_the_critical_path_and_a_forecast_in_steps(user):
    user.write("release.yaml", RELEASE)
    assert user.run("plan release.yaml --slots 1").stdout.splitlines() == [
        "release: 6 tasks in 4 waves",
        "  wave 1: build, docs",
        "  wave 2: test, lint",
        "  wave 3: package",
        "  wave 4: deploy",
        "critical path: build -> test -> package -> deploy",
        "forecast on 1 slot: 6 steps in waves, 6 steps eager",
        "each task counts as one step until a run has timed it",
    ]
    assert user.json("plan release.yaml --only lint")["waves"] == [["build"], ["lint"]]
    assert not user.has("packaged")


def test_a_run_suggests_eager_mode_and_teaches_plan_its_durations(user):
    user.write(
        "flow.yaml",
        """
        concurrency: 2
        tasks:
          slow: {run: touch began; sleep 1}
          quick: {run: until test -e began; do sleep 0.01; done}
          after: {run: sleep 1, needs: quick}
        """,
    )
    assert "hint: --mode eager would have saved about" in user.run("run flow.yaml").stdout
    forecast = user.json("plan flow.yaml --slots 2")["forecast"]
    assert forecast["waves"] >= 2
    assert 1 <= forecast["eager"] < forecast["waves"]


def hostile_diagram(user, form):
    tasks = {it: {"run": "x", "needs": HOSTILE_IDS[:n][-1:]} for n, it in enumerate(HOSTILE_IDS)}
    user.write("flow.json", json.dumps({"tasks": tasks}))
    return user.run(f"plan flow.json --format {form}").stdout.splitlines()


def test_ids_stay_text_in_mermaid(user):
    lines = hostile_diagram(user, "mermaid")
    labels = [re.fullmatch(r'  t\d\["((?:[\w .-]|#\d+;)*)"\]', line)[1] for line in lines[1:6]]
    assert [re.sub(r"#(\d+);", lambda it: chr(int(it[1])), it) for it in labels] == HOSTILE_IDS
    assert lines[6:] == [f"  t{n} --> t{n + 1}" for n in range(4)]


def test_ids_stay_text_in_dot(user):
    lines = hostile_diagram(user, "dot")
    labels = [re.fullmatch(r'  t\d \[label="((?:[^"\\]|\\["\\])*)"\]', it)[1] for it in lines[3:8]]
    assert [html.unescape(re.sub(r"\\(.)", r"\1", it)) for it in labels] == HOSTILE_IDS
    assert lines[8:] == [*(f"  t{n} -> t{n + 1}" for n in range(4)), "}"]
