"""A team's own Celery tasks run under dagexec, and their app does not notice it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from celery import Celery, Task, shared_task
from celery.exceptions import Ignore

from dagexec import Client, InvalidWorkflow, Retry, Workflow
from dagexec.testing.fleet import LocalFleet
from tests.conftest import ROOT

app = Celery("team", set_as_current=False)
THRICE = Retry.fixed(3, delay=0.001)


@app.task
def double(number: int) -> int:
    return 2 * number


@shared_task
def pair(number: int) -> tuple[int, int]:
    return number, number


@app.task(bind=True, name="team.renamed")
def own_name(self, suffix: str) -> str:
    return self.name + suffix


class InApplicationContext(Task):
    def __call__(self, *args, **kwargs):
        return f"<{super().__call__(*args, **kwargs)}>"


@app.task(base=InApplicationContext)
def wrapped() -> str:
    return "body"


@app.task(bind=True)
def never_connects(self):
    raise self.retry(exc=ConnectionError("refused"), countdown=3600)


@app.task(autoretry_for=[ConnectionError])
def never_connects_either(host: str = "db"):
    raise ConnectionError("refused")


@shared_task(bind=True)
def third_time_lucky(self):
    if self.request.retries < 2:
        raise self.retry()
    return self.request.retries


@shared_task(bind=True, max_retries=2)
def charge(self, succeeds_at: int):
    if self.request.retries < succeeds_at:
        raise self.retry(exc=ConnectionError("refused"), countdown=0.05)
    return self.request.retries


@shared_task(autoretry_for=[ConnectionError], max_retries=1, default_retry_delay=0)
def send(item):
    raise {"listed": ConnectionError, "other": KeyError, "ignored": Ignore}[item]()


@shared_task(bind=True)
def returns_its_retry(self):
    return self.request.retries or self.retry(throw=False, countdown=0)


@shared_task(bind=True)
def next_page(self, page=1):
    raise self.retry(kwargs={"page": page + 1}, countdown=0)


RECEIPT = {"total": Decimal("1.50"), "id": UUID(int=7), 3: (datetime(2030, 1, 2, tzinfo=UTC),)}


@shared_task
def receipt():
    return RECEIPT


@shared_task
def is_receipt(value):
    return value == RECEIPT


@app.task
def follow_up():
    double.apply_async([1], queue="team-follow-ups")


@pytest.fixture(scope="module")
def team_fleet(dagexec_redis, tmp_path_factory):
    """Its worker has the team's Celery variables, which point at the same Redis."""
    env = {"CELERY_BROKER_URL": dagexec_redis, "CELERY_RESULT_BACKEND": dagexec_redis}
    with LocalFleet(dagexec_redis, cwd=ROOT, env=env, logs=tmp_path_factory.mktemp("logs")) as it:
        it.start_worker(slots=1, imports=[__name__])
        yield it


@pytest.fixture(scope="module", params=["threads", "local", "fleet"])
def result(request, team_fleet, tmp_path_factory):
    flow = Workflow("team", concurrency=1)
    for task in (double, pair):
        flow.add(f"{task.__name__}-object", task, args={"number": 2})
        flow.add(f"{task.__name__}-name", f"{__name__}:{task.__name__}", args={"number": 2})
    flow.add("chained", double, inputs={"number": "double-name"})
    flow.add("bound-object", own_name, args={"suffix": "!"})
    flow.add("bound-name", f"{__name__}:own_name", args={"suffix": "!"})
    flow.add("wrapped", wrapped)
    for task in (never_connects, never_connects_either, third_time_lucky):
        flow.add(task.__name__, task, retry=THRICE)
    flow.add("unretried", never_connects, retry=1)
    flow.add("charge", charge, for_each=[2, 3], item_as="succeeds_at")
    flow.add("send", send, for_each=["listed", "other", "ignored"])
    flow.add("next-page", next_page)
    flow.add("unthrown", returns_its_retry)
    flow.add("is-receipt", is_receipt, inputs={"value": flow.add("receipt", receipt)})
    if request.param == "threads":
        return flow.run()
    if request.param == "fleet":
        return team_fleet.client.run(flow)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAGEXEC_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("DAGEXEC_BROKER", raising=False)
        with Client() as client:
            return client.run(flow)


@pytest.mark.parametrize("given_as", ["object", "name"])
def test_app_shared_and_bound_tasks_run(result, given_as):
    assert result[f"double-{given_as}"].value == 4
    assert list(result[f"pair-{given_as}"].value) == [2, 2]
    assert result[f"bound-{given_as}"].value == "team.renamed!"


def test_one_task_feeds_another(result):
    assert result["chained"].value == 8


def test_a_base_class_still_wraps_the_body(result):
    assert result["wrapped"].value == "<body>"


@pytest.mark.parametrize("task", ["never_connects", "never_connects_either"])
def test_a_celery_retry_fails_the_attempt_and_the_workflow_decides_the_rest(result, task):
    assert (result[task].attempts, str(result[task].error)) == (3, "ConnectionError: refused")
    assert (result["unretried"].status, result["unretried"].attempts) == ("failed", 1)


def test_a_task_keeps_its_own_retries_unless_the_workflow_gives_it_some(result):
    lucky, unlucky = result["charge[0]"], result["charge[1]"]
    assert (lucky.value, lucky.attempts) == (2, 3)
    assert (str(unlucky.error), unlucky.attempts) == ("ConnectionError: refused", 3)
    sent = [(result[f"send[{it}]"].status, result[f"send[{it}]"].attempts) for it in range(3)]
    assert sent == [("failed", 2), ("failed", 1), ("skipped", 1)]
    assert (result["unthrown"].value, result["unthrown"].attempts) == (1, 2)
    assert "cannot change a task's arguments" in result["next-page"].error.message


def test_what_celery_can_send_needs_no_annotation(result):
    assert (result["receipt"].value, result["is-receipt"].value) == (RECEIPT, True)


def test_a_bound_task_can_count_its_retries(result):
    assert (result["third_time_lucky"].value, result["third_time_lucky"].attempts) == (2, 3)


def test_arguments_are_checked_against_the_body_without_self():
    flow = Workflow()
    flow.add("bound", own_name)
    with pytest.raises(InvalidWorkflow, match="suffix") as raised:
        flow.check()
    assert "self" not in str(raised.value)


def test_a_task_that_sends_another_sends_it_to_the_teams_broker(team_fleet):
    flow = Workflow()
    flow.add("follow-up", follow_up)
    team_fleet.client.run(flow).raise_for_status()
    message = json.loads(team_fleet.store.link.call("RPOP", "team-follow-ups"))
    assert message["headers"]["task"] == double.name


PROGRAM = f"""
import os
import celery
import {__name__}
from dagexec import Workflow

def run_a_workflow():
    flow = Workflow(timeout="10s")
    flow.add("first", "{__name__}:double", args=dict(number=1))
    flow.add("second", "{__name__}:double", inputs=dict(number="first"))
    result = flow.run(broker=os.environ["DAGEXEC_BROKER"]).raise_for_status()
    assert [wave.settled_by for wave in result.waves] == ["chord", "chord"]
"""


@pytest.fixture
def team_program(team_fleet, tmp_path):
    """A fresh process, since Celery's idea of the current app is global."""

    def run(code, **env):
        command = [sys.executable, "-c", PROGRAM + textwrap.dedent(code)]
        env = os.environ | team_fleet.env | env
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


def test_a_run_leaves_the_teams_app_and_queue_as_they_were(team_program, team_fleet):
    link = team_fleet.store.link
    team_program(
        """
        app = celery.Celery("team")
        before = app.task(name="team.before")(run_a_workflow)
        before.apply_async(queue="team-own", ignore_result=True)
        tasks, conf = set(app.tasks), dict(app.conf)
        run_a_workflow()
        assert celery.current_app._get_current_object() is app
        assert set(app.tasks) == tasks, set(app.tasks) ^ tasks
        assert dict(app.conf) == conf
        assert not [it for it in celery.Celery(set_as_current=False).tasks if "dagexec" in it]
        after = celery.shared_task(name="team.after")(run_a_workflow)
        after.apply_async(queue="team-own", ignore_result=True)
        """
    )
    sent = [json.loads(it)["headers"]["task"] for it in link.call("LRANGE", "team-own", 0, -1)]
    assert sent == ["team.after", "team.before"]


def test_a_shared_task_on_a_thread_belongs_to_the_teams_app(team_program):
    team_program(
        """
        app = celery.Celery("ours")
        @celery.shared_task(bind=True)
        def whose(self):
            return self.app.main
        run_a_workflow()
        assert Workflow().then("whose", whose).run()["whose"].value == "ours"
        """
    )


def test_the_teams_celery_settings_do_not_reach_dagexecs_app(team_program, tmp_path):
    settings = "task_always_eager = True\ntask_serializer = 'pickle'\n"
    (tmp_path / "team_settings.py").write_text(settings)
    team_program(
        "run_a_workflow()",
        CELERY_CONFIG_MODULE="team_settings",
        CELERY_BROKER_URL="memory://",
        CELERY_BROKER_WRITE_URL="memory://",
        CELERY_RESULT_BACKEND="cache+memory://",
    )


def test_the_teams_loader_is_not_used_for_dagexecs_app(team_program, tmp_path):
    (tmp_path / "celeryconfig.py").write_text("task_always_eager = True\n")
    team_program("run_a_workflow()", CELERY_LOADER="default")


def test_the_example_gives_one_answer_as_a_canvas_and_as_a_workflow(tmp_path):
    shutil.copytree(ROOT / "examples/from_celery", tmp_path, dirs_exist_ok=True)
    code = """if True:
        from django.core.management import call_command
        from shop import canvas, flows
        call_command("migrate", run_syncdb=True, verbosity=0)
        from shop.models import Order
        first, second = (Order.objects.create(products=["tea", "jam"]) for _ in range(2))
        print(canvas.checkout(first).apply().get())
        print(flows.checkout.run({"order_id": second.pk})["receipt"].value)
    """
    command = [sys.executable, "-m", "django", "shell", "-v0", "--settings=mysite.settings", "-c"]
    assert subprocess.check_output([*command, code], cwd=tmp_path) == b"You paid 4.40\n" * 2


def test_a_signature_is_told_to_give_the_task_itself():
    with pytest.raises(InvalidWorkflow, match="is a Celery signature"):
        Workflow().then("a", double.s(2)).check()
