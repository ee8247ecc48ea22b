import signal
import socket
import subprocess
import sys

import pytest

from dagexec import Client, Workflow
from dagexec.errors import UsageError
from dagexec.server.serving import accepted_hosts
from dagexec.testing.redis_server import RedisServer, free_port
from dagexec.testing.waiting import wait_until
from tests.cli.user import User
from tests.server.serving import CONFIGURED, TOKENS, serving


def test_with_no_settings_it_shows_local_history_on_loopback_and_runs_nothing(tmp_path):
    with Client() as client:
        run = client.run(Workflow.loads("tasks: {a: {run: 'echo hello; false'}}")).id
    with serving(tmp_path, {}) as server:
        token = server.link.partition("#token=")[2]
        me = server.caller(token)
        assert server.url.startswith("http://127.0.0.1:")
        assert server.caller().get("/api/runs").status_code == 401
        assert me.read("/api/me")["role"] == "admin"
        assert me.read("/api/runs/last/logs")["logs"][0]["text"] == "hello\n"
        assert me.read("/api/fleet")["workers"] == []
        assert 'dagexec_runs_total{status="failed"} 1.0' in me.get("/metrics").text
        assert "`dagexec run`" in me.post("/api/runs", content="tasks: {}").json()["error"]
        assert f"`dagexec retry {run}`" in me.post(f"/api/runs/{run}/retry").json()["error"]
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert token not in server.log.read_text()


def test_it_outlasts_an_outage_of_redis_and_keeps_its_password(tmp_path):
    (tmp_path / "tokens").write_text(CONFIGURED.replace(",", "\n"))
    arguments = "--tokens-file", "tokens", "--allow-host", "dag.example"
    with (
        RedisServer(tmp_path / "redis") as redis,
        serving(tmp_path, {"DAGEXEC_BROKER": redis.url}, *arguments) as server,
    ):
        viewer = server.caller(TOKENS["vera"])
        assert "token" not in server.link
        assert viewer.get("/api/runs", headers={"Host": "dag.example"}).is_success
        by_address = {"Host": "10.1.2.3:8765"}  # As a Kubernetes probe names a pod.
        assert viewer.get("/healthz", headers=by_address).status_code == 200
        assert viewer.get("/api/runs", headers=by_address).status_code == 400
        redis.kill()
        refused = viewer.get("/api/runs")
        assert (refused.status_code, "cannot use Redis" in refused.text) == (503, True)
        assert "dagexec_store_up 0.0" in viewer.get("/metrics").text
        assert viewer.get("/healthz").is_success
        redis.start()
        assert "dagexec_store_up 1.0" in viewer.get("/metrics").text
        assert redis.password not in refused.text + server.log.read_text()


def test_a_run_outlasts_its_server_and_an_edited_token_file_takes_effect(fleet, tmp_path):
    """The fleet has no coordinator, so a cancel cannot finish, and must not be waited for."""
    tokens = tmp_path / "tokens"
    tokens.write_text(f"{TOKENS['olga']}:olga:operator")
    port = str(free_port())
    arguments = fleet.env, "--port", port, "--tokens-file", tokens
    env = {"DAGEXEC_SERVER": f"http://127.0.0.1:{port}", "DAGEXEC_TOKEN": TOKENS["olga"]}
    with User(tmp_path, env) as user:
        user.write("flow.yaml", "tasks: {a: {run: 'true'}}")
        with serving(tmp_path, *arguments):
            running = user.start("run flow.yaml")
            assert "flow, 1 task" in running.stdout.readline()
        next(line for line in running.stdout if "waiting for it" in line)
        running.send_signal(signal.SIGINT)
        with serving(tmp_path, *arguments) as server:
            assert "cancelled once a coordinator is alive" in user.finish(running, 1).stderr
            assert fleet.client.runs()[0].actions[-1].action == "cancelled"
            old, new = (server.caller(TOKENS[it]) for it in ("olga", "vera"))
            assert old.get("/api/me").is_success
            tokens.write_text(f"{TOKENS['vera']}:vera:viewer")
            wait_until(lambda: new.get("/api/me").is_success, "the new token to work")
            assert old.get("/api/me").status_code == 401


def command(*arguments, first=""):
    code = f"import sys; {first}\nfrom dagexec.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", code, "server", *arguments], capture_output=True, text=True
    )


def test_without_the_extra_it_says_what_to_install():
    ended = command(first="sys.modules['uvicorn'] = None")
    assert (ended.returncode, "pip install 'fastapi" in ended.stderr) == (2, True)


def test_a_port_that_is_taken_is_a_plain_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = command("--port", str(taken.getsockname()[1]))
    assert (ended.returncode, ended.stdout) == (2, "")
    assert ended.stderr.startswith("error: cannot listen on 127.0.0.1")


def test_off_loopback_any_host_name_is_accepted_until_some_are_listed():
    assert accepted_hosts("0.0.0.0", []) == ["*"]
    assert "*" not in accepted_hosts("0.0.0.0", ["dag.example"]) + accepted_hosts("::1", [])
    with pytest.raises(UsageError, match="no scheme or port"):
        accepted_hosts("127.0.0.1", ["https://dag.example"])
