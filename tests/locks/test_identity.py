"""Who a task is told it runs for, and which account it runs under."""

import getpass
import os

import pytest

from dagexec import Client, Workflow
from dagexec.testing.fleet import LocalFleet
from tests.conftest import ROOT
from tests.locks.conftest import TASKS
from tests.locks.tasks import identity

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change accounts")


def who_am_i(**keys) -> Workflow:
    """Each task's value is the submitter that it was told of, and its account."""
    flow = Workflow(defaults=keys)
    flow.add("function", identity)
    flow.add("command", run='echo "[\\"$DAGEXEC_USER\\", \\"$(id -un)\\"]" > "$DAGEXEC_OUTPUT"')
    return flow


def run_as(fleet, user, **keys):
    with Client(fleet.broker, namespace=fleet.namespace, user=user) as client:
        result = client.run(who_am_i(**keys))
        assert result.user == user
        return [
            task.value or f"{task.error.kind}: {task.error.message}" for task in result.values()
        ]


@pytest.fixture(scope="module")
def switching_fleet(dagexec_redis, tmp_path_factory):
    with LocalFleet(dagexec_redis, cwd=ROOT, logs=tmp_path_factory.mktemp("logs")) as fleet:
        for more in ([], ["-Q", "trusting", "--allow-root"]):
            fleet.start_worker("--allow-shell", "--run-as-submitter", *more, slots=1, imports=TASKS)
        yield fleet


def test_on_one_machine_the_submitter_is_the_account():
    me = getpass.getuser()
    with Client() as client:
        for result in (who_am_i().run(), client.run(who_am_i())):
            assert [task.value[0] for task in result.values()] == [me, me]


def test_an_ordinary_worker_names_the_submitter_and_keeps_its_own_account(shared_fleet):
    assert run_as(shared_fleet, "ada") == [["ada", getpass.getuser()]] * 2


@needs_root
def test_a_submitter_cannot_change_the_shipped_code_that_root_runs(
    switching_fleet, tmp_path, monkeypatch
):
    (tmp_path / "script").write_text("as shipped")
    monkeypatch.chdir(tmp_path)
    flow = Workflow(ship=True, defaults={"queue": "trusting"})
    flow.then("own", run="echo changed > script")
    flow.then("root", run="cat script", run_as="admin", value="stdout")

    with Client(switching_fleet.broker, namespace=switching_fleet.namespace, user="nobody") as it:
        assert it.run(flow).raise_for_status()["root"].value == "as shipped"


@needs_root
def test_one_slot_runs_each_task_under_the_account_that_it_calls_for(switching_fleet):
    for user, keys, account in [
        ("nobody", {}, "nobody"),
        ("nobody", {"run_as": "admin"}, "root"),
        ("root", {}, "root"),
        ("nobody", {}, "nobody"),
    ]:
        assert run_as(switching_fleet, user, queue="trusting", **keys) == [[user, account]] * 2


@needs_root
@pytest.mark.parametrize(
    ("user", "keys", "complaint"),
    [
        ("no-such-person", {}, "'no-such-person' has no account"),
        ("no-such-person", {"queue": "trusting"}, "'no-such-person' has no account"),
        ("root", {}, "'root' would run as root; start the worker with --allow-root"),
        ("nobody", {"run_as": "admin"}, "run_as: admin would run as root"),
    ],
)
def test_unknown_accounts_and_root_are_refused(switching_fleet, user, keys, complaint):
    for error in run_as(switching_fleet, user, **keys):
        assert error.startswith("refused: ")
        assert complaint in error
