"""One file, so that parallel test runs never start two engines whose networks would collide."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dagexec.testing.redis_server import free_port
from dagexec.testing.waiting import wait_until
from tests.containers.engine import any_engine
from tests.containers.stack import Stack

pytestmark = pytest.mark.timeout(900)

PRIMES_BELOW_1000 = 168

GATES = [f"gate[{part}]" for part in range(4)]
GATED = """
tasks:
  split: {call: "workers.tasks:split", args: {limit: 1000, parts: 4}}
  gate: {call: "workers.tasks:wait_at_gate", for_each: split}
  count: {call: "workers.tasks:count_primes", for_each: gate, args: {pause: 0}}
  total: {call: "workers.tasks:total", inputs: {counts: count}}
"""

USERS_TEST = """
from dagexec.backends.fleet.redis.store import RedisStore


def double(number: int) -> int:
    return 2 * number


def test_it(dagexec_fleet, dagexec_redis):
    client = dagexec_fleet(imports=[__name__])
    assert client.enqueue(double, args={"number": 21}).wait(60)["double"].value == 42
    port = RedisStore(dagexec_redis).link.call("CONFIG", "GET", "port")[1].decode()
    print("in a container:", port == "6379" and ":6379/" not in dagexec_redis)
"""


@pytest.fixture(scope="module")
def engine():
    with any_engine() as variables:
        yield variables


@pytest.fixture(scope="module")
def running_stack(engine, tmp_path_factory):
    with closing(Stack(engine, tmp_path_factory.mktemp("stack"))) as stack:
        stack.build()
        stack.compose("up", "--detach")
        stack.wait_for_members(workers=2, coordinators=2)
        yield stack


@pytest.fixture
def stack(running_stack):
    running_stack.wait_for_members(workers=2, coordinators=2)
    return running_stack


def start_gated_run(stack):
    """Returns the run's id, once every slot of both workers waits at its gate."""
    run = stack.http.post("/api/runs", content=GATED).raise_for_status().json()["run"]

    def all_wait():
        tasks = stack.get(f"/api/runs/{run}/report")["tasks"]
        return all(tasks.get(gate, {}).get("status") == "running" for gate in GATES)

    wait_until(all_wait, "all four parts to start")
    return run


def hosts_at_the_gates(report):
    return sorted(report["tasks"][gate]["worker"].partition(":")[0] for gate in GATES)


def host_of(container):
    return container.attrs["Config"]["Hostname"]


def test_every_service_becomes_healthy_and_the_doctor_finds_nothing(stack):
    def all_are_healthy():
        states = [it.attrs["State"]["Health"]["Status"] for it in stack.containers()]
        return states == ["healthy"] * 6

    wait_until(all_are_healthy, "six healthy containers", 120)
    assert {it["status"] for it in stack.dagexec("doctor")["checks"]} == {"ok"}


def test_the_health_check_fails_on_a_host_that_is_not_a_member(stack):
    _, check = stack.containers("worker")[0].attrs["Config"]["Healthcheck"]["Test"]
    [dashboard] = stack.containers("dashboard")
    assert dashboard.exec_run(["sh", "-c", check]).exit_code == 1


def test_nothing_runs_as_root_and_only_the_dashboard_is_published(stack):
    for container in stack.containers():
        uid = container.exec_run(["grep", "^Uid:", "/proc/1/status"]).output.split()[1]
        assert int(uid) != 0, container.name
    published = [
        (port, binding["HostIp"])
        for container in stack.containers()
        for port, bindings in container.ports.items()
        for binding in bindings or ()
    ]
    assert published == [("8765/tcp", "127.0.0.1")]


def test_redis_needs_a_password_that_no_log_or_setting_shows(stack):
    [redis] = stack.containers("redis")
    assert b"NOAUTH" in redis.exec_run(["redis-cli", "dbsize"]).output
    password = redis.exec_run(["cat", "/secrets/password"]).output.strip()
    assert len(password) >= 32
    for container in stack.containers():
        assert password not in container.logs() + repr(container.attrs).encode()


def test_the_dashboard_is_served_and_its_api_needs_a_token(stack):
    assert "<html" in stack.http.get("/").text
    assert stack.http.get("/api/runs").status_code == 200
    assert stack.http.get("/api/runs", headers={"Authorization": ""}).status_code == 401


def test_a_run_outlives_a_killed_worker_container(stack):
    victim, survivor = stack.containers("worker")
    run = start_gated_run(stack)
    victim.kill()
    victim.wait()
    stack.open_gate(run)
    report = stack.dagexec("wait", run)
    victim.start()
    assert report["status"] == "succeeded"
    assert report["tasks"]["total"]["value"] == PRIMES_BELOW_1000
    assert hosts_at_the_gates(report) == [host_of(survivor)] * 4


def test_a_stopped_worker_container_first_finishes_its_tasks(stack):
    leaving, staying = stack.containers("worker")
    run = start_gated_run(stack)
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(leaving.stop, timeout=120)
        wait_until(lambda: any(it["draining"] for it in stack.get("/api/fleet")["workers"]))
        stack.open_gate(run)
        stopping.result()
    status = leaving.wait()["StatusCode"]
    report = stack.dagexec("wait", run)
    leaving.start()
    assert (status, report["status"]) == (0, "succeeded")
    assert hosts_at_the_gates(report) == sorted([host_of(leaving), host_of(staying)] * 2)


def test_runs_outlive_the_containers(stack):
    run = stack.dagexec("run", "workers/primes.yaml", "-p", "limit=1000", "-p", "pause=0")["run"]
    stack.compose("down")
    stack.compose("up", "--detach")
    assert stack.dagexec("status", run)["tasks"]["total"]["value"] == PRIMES_BELOW_1000


@pytest.mark.parametrize("has_image", [True, False])
def test_the_plugin_takes_redis_from_an_engine_that_has_the_image(engine, tmp_path, has_image):
    (tmp_path / "test_theirs.py").write_text(USERS_TEST)
    env = {**os.environ, **engine, "DAGEXEC_REDIS_SERVER": ""}
    if not has_image:
        env["DAGEXEC_REDIS_IMAGE"] = f"127.0.0.1:{free_port()}/redis:7"
    command = [sys.executable, "-m", "pytest", "-s"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"in a container: {has_image}" in done.stdout
