"""A test that takes `stage` runs on every backend, in both modes."""

import pytest

from dagexec import Client
from dagexec.records.graphs import encode_graph
from dagexec.server.uploads import received_graph
from dagexec.service.runs import RunService
from dagexec.testing.fleet import LocalFleet
from tests.behaviour.stage import SECRET, SLOTS, Stage
from tests.conftest import ROOT


@pytest.fixture(scope="package")
def shared_fleet(dagexec_redis, tmp_path_factory):
    """Two workers. Both serve the default queue, and each has a queue of its own."""
    logs = tmp_path_factory.mktemp("fleet")
    env = {"API_KEY": SECRET, "DAGEXEC_STORAGE": str(tmp_path_factory.mktemp("storage"))}
    with LocalFleet(dagexec_redis, env=env, cwd=ROOT, logs=logs) as fleet:
        for side in ("left", "right"):
            arguments = ("-Q", f"default,{side}", "--label", side, "--allow-shell")
            fleet.start_worker(*arguments, slots=SLOTS // 2, imports=["tests.behaviour"])
        yield fleet


@pytest.fixture(params=["threads", "local", "fleet"])
def backend(request):
    return request.param


@pytest.fixture(params=["waves", "eager"])
def mode(request):
    return request.param


def run_after_uploading(service, graph, *rest, run_to_end=RunService.run_to_end):
    """Show that whatever a fleet runs could also be registered, or sent through a server."""
    received_graph(encode_graph(graph))
    return run_to_end(service, graph, *rest)


@pytest.fixture
def stage(backend, mode, request, tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", SECRET)
    if backend == "local":
        with Client() as client:
            yield Stage(backend, mode, tmp_path, client)
    elif backend == "fleet":
        monkeypatch.setattr(RunService, "run_to_end", run_after_uploading)
        yield Stage(backend, mode, tmp_path, request.getfixturevalue("shared_fleet").client)
    else:
        yield Stage(backend, mode, tmp_path, None)
