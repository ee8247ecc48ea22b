"""The examples that pass data, on workers that share only Redis and the storage; and `get`."""

import os
import runpy
import shutil
from datetime import date

import numpy as np
import pytest

from dagexec import Client, Workflow
from dagexec.testing.fleet import LocalFleet
from tests.cli.user import User
from tests.conftest import ROOT
from tests.values import jobs

MEGABYTES = 96
"""More than a task's process needs for everything else."""
BOTH = """
    from sales import flow, report

    for queue in ("builders", "testers"):
        flow.add(queue, report, inputs={"revenue": "combine"}, queue=queue)
"""


@pytest.fixture(scope="module")
def site(dagexec_redis, tmp_path_factory):
    """A user, and two workers. Each has a folder of its own, with a copy of the examples."""
    top = tmp_path_factory.mktemp("site")
    for name in ("user", "builders", "testers"):
        shutil.copytree(ROOT / "examples/tables", top / name)
    env = {"DAGEXEC_STORAGE": str(top / "storage")}
    with LocalFleet(dagexec_redis, env=env, logs=top / "logs") as fleet:
        for name in ("builders", "testers"):
            options = ("-c", "1", "-Q", f"default,{name}", "--allow-shell", "--import", "sales")
            own = {"DAGEXEC_DISK_CACHE": str(top / name)}
            fleet.start("worker", *options, env=own, cwd=top / name)
        for process in fleet.processes:
            fleet.joined(process)
        with User(top / "user", fleet.env) as user:
            yield user, fleet


def test_the_pandas_etl_gives_what_its_functions_give_without_dagexec(site):
    user, _ = site
    sales = runpy.run_path(str(user.folder / "sales.py"))
    days = sales["list_days"](date(2024, 3, 1), 4)
    expected = sales["combine"]([sales["clean"](sales["extract"](day, 20_000)) for day in days])

    # Whichever worker combines the tables, one of these takes the result on the other.
    user.write("both.py", BOTH)

    tasks = user.json("run both.py:flow -p days=4 -p rows=20000")["tasks"]
    user.run("get last report -o .")

    assert tasks["combine"]["value"] == "<pandas DataFrame of 4 x 4>"
    assert tasks["builders"]["worker"] != tasks["testers"]["worker"]
    for worker in ("builders", "testers"):
        assert (user.folder.parent / worker / "revenue.csv").read_text() == expected.to_csv()
    assert (user.folder / "revenue.csv").read_text() == expected.to_csv()


def test_the_build_is_tested_on_another_worker_in_bounded_memory(site):
    user, fleet = site
    flow = Workflow.load(ROOT / "tests/values/image.yaml")
    # The parent of a command is the process that has stored or fetched its files.
    peak = "awk '/VmHWM/ {print $2 / 1024}' /proc/$PPID/status"
    for queue in ("builders", "testers"):
        flow.add(queue, run=peak, value="stdout", needs="test", queue=queue)

    small, large = (
        fleet.client.run(flow, {"megabytes": size}).raise_for_status() for size in (1, MEGABYTES)
    )
    user.run(f"get {large.id} build.image -o out/disk.img")

    assert large["test"].value == f"{large['version'].value} is whole"
    assert not (user.folder.parent / "testers" / "dist").exists()
    assert (user.folder / "out/disk.img").stat().st_size == MEGABYTES * 2**20
    for queue in ("builders", "testers"):
        assert float(large[queue].value) - float(small[queue].value) < MEGABYTES / 4


def test_get_prints_or_saves_any_value(tmp_path):
    flow = Workflow("values", concurrency=1, defaults={"cwd": tmp_path})
    flow.add("bundle", jobs.bundle)
    flow.add("text", run="echo one two", value="stdout")
    flow.add("site", run="mkdir made; echo hi >made/index", outputs={"pages": "made"})
    flow.add("broken", run="false")
    flow.add("tests", run="echo 1 failed >report; false", outputs={"log": "report"})
    with Client() as client:
        client.run(flow)

    with User(tmp_path) as user:
        assert user.run("get last text").stdout == "one two\n"
        user.run("get last bundle -o all")
        user.run("get last tests.log -o failures")
        assert (tmp_path / "failures").read_text() == "1 failed\n"
        user.run("get last site.pages -o pages")
        assert "not empty" in user.run("get last site -o pages", status=2).stderr
        assert "its status is failed" in user.run("get last broken", status=1).stderr

    assert sorted(os.listdir(tmp_path / "all")) == ["2-value.json", "value.json", "value.npy"]
    assert np.load(tmp_path / "all/value.npy").sum() == jobs.MANY
    assert (tmp_path / "pages/index").read_text() == "hi\n"
