"""A server that cannot hold a fleet is refused at the start, with the reason."""

import json
import re
from contextlib import ExitStack, closing

import pytest

from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer, free_port
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT
from tests.installation import servers

STARTS = {
    "worker": ["--allow-shell"],
    "coordinator": [],
    "run": ["flow.yaml"],
    "submit": ["flow.yaml"],
}


def call(url, *command):
    with closing(RedisStore(url)) as store:
        return store.link.call(*command)


def one_shard_cluster(stack, folder):
    arguments = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    url = stack.enter_context(RedisServer(folder, arguments)).url
    call(url, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    return url


def replica(stack, folder):
    arguments = ["--replicaof", "127.0.0.1", str(free_port())]
    return stack.enter_context(RedisServer(folder, arguments)).url


def user_with(rules):
    def start(stack, folder):
        redis = stack.enter_context(RedisServer(folder))
        call(redis.url, "ACL", "SETUSER", "app", "on", ">secret", *rules.split())
        return f"redis://app:secret@127.0.0.1:{redis.port}"

    return start


def behind(answer):
    def start(stack, folder):
        redis = stack.enter_context(RedisServer(folder))
        return stack.enter_context(servers.proxy(redis.url, answer))

    return start


SERVERS = {
    "cluster": (one_shard_cluster, "Redis Cluster is not supported", "topology"),
    "dragonfly": (behind(servers.dragonfly), "Dragonfly is not supported", "topology"),
    "routing proxy": (behind(servers.routing_by_first_key), "not sharded", "sharding"),
    "refusing proxy": (behind(servers.refusing_other_shards_keys), "not sharded", "sharding"),
    "replica": (replica, "replica", "topology"),
    "other keys": (user_with("~dagexec:other:* +@all"), "permissions", "access"),
    "no scripts": (user_with("~* +@all -@scripting"), "permissions", "access"),
    "no blocking": (user_with("~* +@all -@blocking"), "permissions", "access"),
    "no sorted sets": (user_with("~* +@all -@sortedset"), "can't run|no permissions", "access"),
}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize("name", SERVERS)
def test_a_worker_exits_with_3_and_doctor_names_the_same_cause(name, stack, dagexec, tmp_path):
    start, words, check = SERVERS[name]
    url = start(stack, tmp_path / "redis")

    worker = dagexec("worker", "--allow-shell", "--broker", url)
    checks = json.loads(dagexec("doctor", "--json", "--broker", url).stdout)["checks"]

    assert worker.returncode == 3, worker.stderr
    assert re.search(words, worker.stderr)
    assert "serves" not in worker.stderr
    assert [it["check"] for it in checks if it["status"] == "problem"] == [check]


@pytest.mark.parametrize("command", STARTS)
def test_nothing_starts_on_a_cluster_of_one_shard(command, stack, dagexec, tmp_path):
    url = one_shard_cluster(stack, tmp_path / "redis")
    (tmp_path / "flow.yaml").write_text("tasks: {hello: {run: echo hello}}")

    done = dagexec(command, *STARTS[command], "--broker", url)

    assert (done.returncode, "Redis Cluster is not supported" in done.stderr) == (3, True)
    assert call(url, "DBSIZE") == 0


def test_a_fleet_takes_up_a_new_password_from_its_broker_file(stack, tmp_path):
    redis = stack.enter_context(RedisServer(tmp_path / "redis"))
    file, starts, gate = tmp_path / "broker", tmp_path / "starts", tmp_path / "gate"

    def set_password(password):
        call(redis.url, "ACL", "SETUSER", "app", "reset", "on", f">{password}", "~*", "+@all")

    def write_password(password):
        file.write_text(f"redis://app:{password}@127.0.0.1:{redis.port}\n")

    set_password("first-secret")
    write_password("first-secret")
    fleet = stack.enter_context(LocalFleet(redis.url, cwd=ROOT, logs=tmp_path / "logs"))
    fleet.env["DAGEXEC_BROKER_FILE"] = str(file)
    del fleet.env["DAGEXEC_BROKER"]
    members = fleet.start_worker("--allow-shell"), fleet.start_coordinator()
    held = fleet.client.enqueue(run=f"echo >> {starts}; until [ -e {gate} ]; do sleep 0.05; done")
    wait_until(starts.exists, "the task to start")

    set_password("second-secret")
    call(redis.url, "CLIENT", "KILL", "USER", "app")
    wait_until(lambda: all("refused the user name or password" in fleet.log(it) for it in members))
    write_password("second-secret")
    gate.touch()

    assert held.wait(60).ok
    assert starts.read_text() == "\n"
    assert fleet.client.enqueue(run="true").wait(60).ok
    for log in map(fleet.log, members):
        assert "using the new one in DAGEXEC_BROKER_FILE" in log
        assert "-secret" not in log
