"""Every way of reaching Redis serves a whole run, and no failure shows a password."""

import subprocess
import sys
import traceback
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from dagexec import Client, StoreUnavailable, UsageError, Workflow
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer, free_port

SECRET = "hunter2"
AWKWARD = f"{SECRET}:/?#@% é"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One Redis on a plain port, a TLS port and a socket, with users of limited rights."""
    folder, tls_port = tmp_path_factory.mktemp("access"), free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    output = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{request} {output}".split(), cwd=folder, check=True, capture_output=True)
    tls = f"--tls-port {tls_port} --tls-cert-file cert.pem --tls-key-file key.pem"
    with RedisServer(folder, f"{tls} --tls-auth-clients no --unixsocket s".split()) as redis:
        admin = RedisStore(redis.url).link
        rights = ["~dagexec:*", "resetchannels", "+@all", "-@dangerous", "+info"]
        admin.call("ACL", "SETUSER", "team", "on", f">{AWKWARD}", *rights)
        admin.call("ACL", "SETUSER", "default", f">{SECRET}")
        admin.call("ACL", "SETUSER", "outsider", "on", f">{SECRET}", "~other:*", "+@all")
        places = {"port": redis.port, "tls": tls_port, "closed": free_port(), "folder": folder}
        yield SimpleNamespace(
            admin=admin, url=lambda form: form.format(awkward=quote(AWKWARD, safe=""), **places)
        )


@pytest.mark.parametrize(
    "form",
    [
        "redis://:hunter2@127.0.0.1:{port}/3",
        "redis://team:{awkward}@127.0.0.1:{port}",
        "rediss://team:{awkward}@127.0.0.1:{tls}?ssl_ca_certs={folder}/cert.pem",
        "unix://:hunter2@{folder}/s?db=2",
    ],
    ids=["password", "acl", "tls", "socket"],
)
def test_a_run_in_waves_works(server, form, tmp_path):
    server.admin.call("ACL", "LOG", "RESET")
    flow = Workflow(timeout="60s").parallel(a={"run": "true"}, b={"run": "true"})
    flow.then("last", run='echo "broker: $DAGEXEC_BROKER"', locks=["db"])
    with LocalFleet(server.url(form), logs=tmp_path) as fleet:
        worker = fleet.start_worker("--allow-shell")
        result = fleet.client.run(flow).raise_for_status()
        assert [wave.settled_by for wave in result.waves] == ["chord", "chord"]
        assert fleet.client.get(result.id).logs() == "broker: \n"
        assert SECRET not in fleet.log(worker)
    assert server.admin.call("ACL", "LOG") == []


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("rediss://:hunter2@127.0.0.1:{tls}", "certificate verify failed"),
        ("rediss://:hunter2@localhost:{tls}?ssl_ca_certs={folder}/cert.pem", "mismatch"),
        ("redis://:hunter2@127.0.0.1:{tls}", "127.0.0.1"),
        ("redis://:hunter2x@127.0.0.1:{port}", "refused the user name or password"),
        ("redis://nobody:hunter2@127.0.0.1:{port}", "refused the user name or password"),
        ("redis://127.0.0.1:{port}", "refused the user name or password"),
        ("redis://outsider:hunter2@127.0.0.1:{port}", "permissions"),
        ("redis://:hunter2@127.0.0.1:{port}/99", "out of range"),
        ("redis://:hunter2@127.0.0.1:{closed}", "refused"),
        ("redis://127.0.0.1:{closed}?password=hunter2", "refused"),
        ("unix://:hunter2@{folder}/missing", "No such file"),
        ("redis+sentinel://:hunter2@127.0.0.1:{closed}/main?sentinel_password=hunter2", "sentinel"),
    ],
)
def test_a_failure_names_its_cause_and_not_the_password(server, form, cause):
    with pytest.raises(StoreUnavailable, match=cause) as raised:
        Client(server.url(form)).runs()
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://:hunter2#x@127.0.0.1:1",
        "redis://:hunter2?x@127.0.0.1:1",
        "redis://127.0.0.1:1/hunter2?x@127.0.0.1:1",
        "redis://127.0.0.1:hunter2",
        "redis://:hunter2@127.0.0.1:1/db",
        "redis://:hunter2@127.0.0.1:1?no_such_option=1",
        "amqp://guest:hunter2@127.0.0.1:1",
        "hunter2@127.0.0.1:1",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(UsageError, match="broker URL must be") as raised:
        Client(url)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_worker_refuses_an_untrusted_certificate(server):
    url = server.url("rediss://:hunter2@127.0.0.1:{tls}")
    command = [sys.executable, "-m", "dagexec", "worker", "--allow-shell", "--broker", url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "certificate verify failed" in done.stderr) == (3, True)
    assert SECRET not in done.stdout + done.stderr


def test_a_client_that_was_used_just_before_redis_restarted_goes_on(tmp_path):
    with RedisServer(tmp_path) as redis, Client(redis.url) as client:
        assert client.runs() == []
        redis.kill()
        redis.start()
        assert client.runs() == []
