"""The rolling deploy of examples/rollout, as it is written."""

import os
import shutil

import pytest

from dagexec import Workflow
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.waiting import wait_until
from tests.conftest import ROOT
from tests.control.support import SHORT_LEASE, kill, wait_until_it

HOSTS = ["canary", *(f"web-{number}" for number in range(1, 7))]
PROD = {"version": "2.0", "env": "prod"}


class Site:
    """A copy of the example, in which web-3 cannot run version 2.0."""

    def __init__(self, folder):
        shutil.copytree(
            ROOT / "examples/rollout",
            folder,
            ignore=shutil.ignore_patterns("dist"),
            dirs_exist_ok=True,
        )
        self.folder, self.hosts = folder, folder / "dist/hosts"
        for host in HOSTS:
            (self.hosts / host).mkdir(parents=True)
        (self.hosts / "web-3/broken").write_text("2.0")

    def mend(self):
        (self.hosts / "web-3/broken").unlink()

    def versions(self):
        """Return the version of each host on which one was ever installed."""
        return {it.parent.name: it.read_text().strip() for it in self.hosts.glob("*/version")}

    def assert_service_was_kept(self):
        out = set()
        for line in (self.folder / "dist/balancer.log").read_text().splitlines():
            action, host = line.split()
            out = out | {host} if action == "drain" else out - {host}
            assert len(out) <= 2, out
        assert not out

    def assert_rolled_back(self, hosts):
        assert self.versions() == dict.fromkeys(hosts, "1.0")
        drained = (self.folder / "dist/balancer.log").read_text().split()[1::2]
        assert set(drained) == set(hosts)
        self.assert_service_was_kept()

    def assert_deployed(self):
        assert self.versions() == dict.fromkeys(HOSTS, "2.0")
        self.assert_service_was_kept()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def fleet(dagexec_redis, site):
    logs = site.folder / "logs"
    with LocalFleet(dagexec_redis, env=SHORT_LEASE, cwd=site.folder, logs=logs) as fleet:
        yield fleet


def serve(fleet):
    return [fleet.start("worker", "-c", "4", "--allow-shell"), fleet.start("coordinator")]


def approved(run):
    wait_until_it(run, "sign-off", "The canary runs 2.0")
    run.approve()
    return run


def assert_stopped_and_retried(site, run):
    result = run.wait(60)
    assert result.status == "failed"
    assert "web-3 cannot run 2.0" in result["roll[2]/healthy"].error.message
    assert [it.id for it in result.failures] == ["roll", "roll[2]", "roll[2]/healthy"]
    site.assert_rolled_back(HOSTS[:5])
    site.mend()
    assert approved(run.retry()).wait(60).ok
    site.assert_deployed()


def test_a_rejection_or_a_bad_host_is_rolled_back_and_a_retry_finishes(site, fleet):
    serve(fleet)
    run = fleet.client.submit(Workflow.load(site.folder / "rollout.yaml"), PROD)
    wait_until_it(run, "sign-off", "The canary runs 2.0")
    assert site.versions() == {"canary": "2.0"}
    run.reject()
    assert run.wait(60).status == "failed"
    site.assert_rolled_back(["canary"])
    assert_stopped_and_retried(site, approved(run.retry()))


def test_the_same_holds_if_the_worker_and_the_coordinator_are_killed_midway(site, fleet):
    members = serve(fleet)
    os.mkfifo(stuck := site.hosts / "web-4/starting")  # Its install waits for a reader.
    run = approved(fleet.client.submit(Workflow.load(site.folder / "rollout.yaml"), PROD))
    wait_until(lambda: site.versions().get("web-4"), "the install on web-4")
    kill(*members)
    stuck.unlink()
    serve(fleet)
    assert run.wait(60)["roll[3]/install"].attempts > 1
    assert_stopped_and_retried(site, run)


def test_the_same_holds_on_one_machine_where_staging_needs_no_approval(site, user):
    told = user.run("run rollout.yaml -p version=2.0 -j 8", status=1)
    assert "succeeded  roll[0]/drain (web-1, " in told.stdout + told.stderr
    site.assert_rolled_back(HOSTS[:5])
    site.mend()
    user.run("retry last")
    site.assert_deployed()
