"""Registered workflows through the API, and what a launcher can and cannot do with them."""

from datetime import UTC, date, datetime, timedelta
from urllib.parse import quote

import pytest

from dagexec import Client, InvalidWorkflow, NotAllowed, Workflow
from dagexec.records.reader import RunReader
from dagexec.service.preparation import Choices
from dagexec.testing.waiting import wait_until
from tests.cli.user import User
from tests.server.serving import TOKENS

DEPLOY = """
    name: deploy
    params:
      env: {choices: [staging, prod], description: Where to}
      build: {type: int, default: 1234567890123456789}
    tasks:
      roll: {run: 'test "$DAGEXEC_PARAM_ENV" = staging', run_as: admin}
"""
NIGHTLY = """
    name: team/nightly
    params: {day: {type: date}}
    schedule: {cron: "30 2 1 1 *", timezone: Europe/Berlin, param: day}
    notify: {to: ops, on: missed}
    tasks: {}
"""


@pytest.fixture(scope="module", autouse=True)
def registered(admin):
    for text in (DEPLOY, NIGHTLY):
        assert admin.post("/api/workflows", content=text).status_code == 201
    yield
    for name in ("deploy", "team/nightly"):
        assert admin.delete(f"/api/workflows/{name}").status_code == 204
        assert admin.get(f"/api/workflows/{name}").status_code == 404


@pytest.fixture(scope="module")
def launcher(server):
    return server.caller(TOKENS["lena"])


def workflows_of(server, user):
    return Client(server=server.url, token=TOKENS[user])._service.workflows


def test_a_file_with_no_name_is_registered_only_under_one_that_is_given(admin):
    text = "params: {tag: null}\nschedule: '0 0 1 1 *'\ntasks: {}"
    refused = admin.post("/api/workflows?param=tag=a", content=text)
    assert (refused.status_code, "needs a name" in refused.text) == (400, True)

    admin.post("/api/workflows?name=tagged&param=tag=a", content=text).raise_for_status()

    assert admin.read("/api/workflows/tagged")["params"]["tag"]["default_text"] == "a"
    admin.delete("/api/workflows/tagged").raise_for_status()


@pytest.mark.parametrize("key", ["load/2025-01-31", "nightly/report", "é 100%2F"])
def test_any_key_names_its_run(admin, key):
    run = admin.finish("tasks: {a: {run: echo loaded}}", key=key)
    path = f"/api/runs/{quote(key, safe='')}"
    assert admin.read(path)["run"] == run
    assert "loaded" in admin.get(f"{path}/logs/download").text
    assert admin.delete(path).status_code == 204


def test_a_workflow_is_described_for_a_form(viewer, admin):
    assert admin.post("/api/workflows", content=DEPLOY).json()["new"] is False
    deploy, nightly = (viewer.read(f"/api/workflows/{it}") for it in ("deploy", "team/nightly"))
    assert (deploy["version"], deploy["user"]) == (1, "ada")
    assert deploy["params"]["env"]["choices_text"] == ["staging", "prod"]
    assert [it["required"] for it in deploy["params"].values()] == [True, False]
    assert deploy["params"]["build"]["default_text"] == "1234567890123456789"
    assert (deploy["notify"], nightly["notify"]) == ([], [{"to": "ops", "on": ["missed"]}])
    assert nightly["next_times"][0].endswith("-01-01T01:30:00Z")
    assert viewer.read("/api/workflows/team%2Fnightly/missed") == {"missed": []}
    page = viewer.read("/api/workflows", limit=1)
    assert (page["workflows"][0]["name"], page["next"]) == ("deploy", "deploy")
    assert nightly in viewer.read("/api/workflows", after=page["next"])["workflows"]


def test_a_launcher_starts_and_retries_what_an_admin_has_registered(launcher, viewer):
    body = {"params": {"env": "prod", "build": "7"}, "key": "release-7"}
    first, again = (launcher.post("/api/workflows/deploy/start", json=body) for _ in range(2))
    run = first.json()["run"]
    assert (first.status_code, again.status_code, again.json()["run"]) == (201, 200, run)
    assert launcher.wait(run) == "failed"
    assert viewer.read(f"/api/runs/{run}/report")["params"] == {"env": "prod", "build": 7}
    assert viewer.read("/api/workflows/deploy")["last_run"]["user"] == "lena"
    assert launcher.post(f"/api/runs/{run}/retry").status_code == 202
    launcher.wait(run)


@pytest.mark.parametrize(
    ("name", "body", "status", "complaint"),
    [
        ("team/nightly", {"params": {"day": "2020-01-01"}}, 403, "may start only deploy, backup"),
        ("backup", {}, 404, "backup"),
        ("deploy", {}, 422, "params.env: is required"),
        ("deploy", {"params": {"env": "prod; reboot"}}, 422, "must be one of staging, prod"),
        ("deploy", {"params": {"env": "prod", "build": "$(id)"}}, 422, "params.build"),
        ("deploy", {"params": {"env": "prod", "other": "1"}}, 422, "declares no param 'other'"),
        ("deploy", {"params": {"env": "prod"}, "only": ["roll"]}, 400, "body.only"),
        ("deploy", {"params": {"env": "prod"}, "priority": 1001}, 400, "priority must be"),
        ("deploy", {"params": {"env": "prod"}, "user": "ada"}, 400, "body.user"),
    ],
)
def test_a_launcher_chooses_only_declared_params(launcher, name, body, status, complaint):
    reply = launcher.post(f"/api/workflows/{name}/start", json=body)
    assert (reply.status_code, complaint in reply.json()["error"]) == (status, True), reply.text


def test_a_paused_workflow_does_not_start(admin, launcher):
    paused = admin.post("/api/workflows/deploy/pause").json()["paused"]
    assert paused["user"] == "ada"
    assert abs(datetime.fromisoformat(paused["time"]) - datetime.now(UTC)) < timedelta(minutes=5)
    refused = launcher.post("/api/workflows/deploy/start", json={"params": {"env": "prod"}})
    assert (refused.status_code, "paused" in refused.text) == (400, True)
    assert admin.post("/api/workflows/deploy/resume").json()["paused"] is None


def test_a_backfill_is_previewed_and_carried_out(admin):
    path, body = "/api/workflows/team/nightly", {"from": "2020-01-01", "to": "2021-01-01"}
    assert admin.post(f"{path}/backfill", json=body | {"dry_run": True}).json()["total"] == 2
    assert admin.read(path)["backfills"] == []
    assert admin.post(f"{path}/backfill", json=body).json()["user"] == "ada"
    wait_until(lambda: admin.read(path)["backfills"][0]["status"] == "finished", "the backfill")
    assert admin.read(path)["backfills"][0]["succeeded"] == 2
    assert admin.post(f"{path}/backfill/cancel").json() == {"backfills": []}


def test_only_an_admin_supersedes_the_runs_of_others(admin, launcher, operator):
    text = "name: backup\nlocks: backup\ntasks: {a: {run: sleep 600}}"
    admin.post("/api/workflows", content=text).raise_for_status()

    def start(caller, **body):
        return caller.post("/api/workflows/backup/start", json=body).raise_for_status().json()

    holder = start(admin)["run"]
    admin.wait_until_running(holder, "a")
    olgas, lenas = start(operator)["run"], start(launcher)["run"]
    newer = start(launcher, supersede=True)
    assert newer["superseded"] == [lenas]
    submitted = operator.post("/api/runs?supersede=true", content=text).json()
    assert submitted["superseded"] == [olgas]
    for run in (lenas, olgas):
        assert admin.wait(run) == "cancelled"
    last = start(admin, supersede=True)
    assert set(last["superseded"]) == {newer["run"], submitted["run"]}
    for run in (last["run"], holder):
        admin.post(f"/api/runs/{run}/cancel")
        admin.wait(run)
    admin.delete("/api/workflows/backup").raise_for_status()


def test_python_values_and_errors_cross_the_server_unchanged(server, shared_fleet, viewer):
    remote, direct = workflows_of(server, "lars"), shared_fleet.client._service.workflows
    assert remote.all() == direct.all()
    assert remote.all("deploy", 1) == direct.all("deploy", 1)
    run = remote.start("team/nightly", {"day": date(2020, 2, 29)}).run
    assert viewer.read(f"/api/runs/{run}/report")["params"] == {"day": "2020-02-29"}

    def faults_from(workflows):
        with pytest.raises(InvalidWorkflow) as raised:
            workflows.start("deploy", {"env": "moon", "build": "x"})
        return raised.value.faults

    assert faults_from(remote) == faults_from(direct)
    graph = Choices().for_registry(Workflow.loads(DEPLOY)._builder)
    with pytest.raises(NotAllowed, match="to register takes the role admin"):
        remote.register(graph)
    assert workflows_of(server, "ada").register(graph).workflow.name == "deploy"


def test_a_release_from_the_command_line_with_only_tokens(server, shared_fleet, operator, tmp_path):
    ada, olga = ({"DAGEXEC_TOKEN": TOKENS[it]} for it in ("ada", "olga"))
    with User(tmp_path, {"DAGEXEC_SERVER": server.url, "DAGEXEC_TOKEN": TOKENS["lars"]}) as lars:
        lars.write("roll.sh", "echo rolled $DAGEXEC_PARAM_ENV")
        tasks = "{ok: {approval: Go?}, roll: {run: sh roll.sh, needs: ok}}"
        lars.write("release.yaml", f"ship: [roll.sh]\nparams: {{env: null}}\ntasks: {tasks}")
        lars.run("register release.yaml", env=ada)
        waiting = lars.start("start release -p env=prod --key v7 --wait")
        waiting.stdout.readline()
        reader = RunReader(shared_fleet.store, shared_fleet.client.get("v7").id)
        wait_until(lambda: reader.refresh().node("ok").phase == "awaiting", "the question")
        assert "to approve takes the role operator" in lars.run("approve v7", status=2).stderr
        lars.run("approve v7 --note fine", env=olga)
        lars.finish(waiting)
    actions = [(it["action"], it["user"]) for it in operator.read("/api/runs/v7")["actions"]]
    assert actions == [("started", "lars"), ("approved", "olga")]
    assert operator.read("/api/runs/v7/logs")["logs"][0]["text"] == "rolled prod\n"


def test_a_launcher_repeats_approved_work_only_with_a_new_approval(server, admin, viewer):
    launcher = server.caller(TOKENS["lars"])

    def approve():
        wait_until(lambda: viewer.read(f"/api/runs/{run}/summary")["approvals"], "the question")
        admin.post(f"/api/runs/{run}/approve").raise_for_status()
        assert launcher.wait(run) == "failed"

    def retry(*tasks, by=launcher, dry_run=True):
        return by.post(f"/api/runs/{run}/retry", json={"start_from": tasks, "dry_run": dry_run})

    flow = """
        name: gated
        tasks:
          build: {run: "true"}
          notes: {run: "true"}
          ok: {approval: Go?, needs: build}
          roll: {needs: [ok, notes], for_each: [eu], workflow: {tasks: {push: {run: "true"}}}}
          smoke: {run: "false", needs: roll}
    """
    admin.post("/api/workflows", content=flow).raise_for_status()
    run = launcher.post("/api/workflows/gated/start").json()["run"]
    admin.delete("/api/workflows/gated").raise_for_status()
    approve()
    for task in ("roll", "roll[0]/push", "notes"):
        for refused in (retry(task), retry(task, dry_run=False)):
            assert (refused.status_code, refused.json()["error"][-13:]) == (403, "add --from ok")
        assert retry(task, by=admin).status_code == 200
    for tasks in ([], ["smoke"], ["build"], ["ok"], ["notes", "ok"]):
        assert retry(*tasks).status_code == 200
    assert retry("roll", "ok", dry_run=False).status_code == 202
    approve()
