"""Code that was written to be a program, a Celery task or part of a Django project."""

import asyncio
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from celery import Celery

from dagexec import Context, Retry, Workflow, provider
from tests.process.conftest import call, on


def leave(item):
    sys.exit(item)


async def leave_async():
    sys.exit(0)


def test_exit_status_0_is_success_on_threads():
    flow = Workflow().parallel(sync={"call": leave, "for_each": [0, None, 1]}, other=leave_async)

    assert [task.id for task in flow.run().failures] == ["sync", "sync[2]"]


def test_exit_status_0_is_success_and_a_child_gets_sigint(project):
    project.write("""
        import signal, subprocess, sys

        def main(item):
            exit(item)

        def interrupt():
            child = subprocess.Popen(["sleep", "5"])
            child.send_signal(signal.SIGINT)
            return child.wait()
    """)

    result = project.run({"main": call("main", for_each=[0, None, 2]), "child": call("interrupt")})

    assert [task.id for task in result.failures] == ["main", "main[2]"]
    assert result["child"].value == -2


CELERY = """
    from celery import Celery

    app = Celery("team", broker="filesystem://")
    app.conf.broker_transport_options = {"data_folder_in": "sent", "data_folder_out": "sent"}

    @app.task
    def plain():
        pass

    @app.task(bind=True, time_limit=5, max_retries=2, queue="big")
    def replaced(self):
        return self.replace(plain.s())
"""


@on("local")
def test_a_celery_task_that_replaces_itself_sends_nothing_and_check_warns(project):
    project.write(CELERY)
    (project.folder / "sent").mkdir()

    result = project.run({"plain": call("plain"), "replaced": call("replaced", queue="big")})
    warnings = project.dagexec("check", "flow.json").stderr.splitlines()

    assert "use ctx.spawn" in result["replaced"].error.message
    assert list((project.folder / "sent").iterdir()) == []
    expected = ["time_limit will be ignored", "self.replace()"]
    assert [text in line for text, line in zip(expected, warnings, strict=True)] == [True] * 2


def test_a_celery_task_can_still_replace_itself_outside_a_workflow():
    app = Celery(set_as_current=False)

    @app.task(shared=False)
    def inner():
        return 7

    @app.task(bind=True, shared=False)
    def outer(self):
        return self.replace(inner.s())

    assert not Workflow().then("outer", outer).run().ok
    assert outer.apply().get() == 7


def test_a_django_projects_shared_task_works(project):
    pytest.importorskip("django")
    settings = """
        INSTALLED_APPS = ["shop"]
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
    """
    project.write(settings, "site_/settings.py")
    app = """
        import os
        from celery import Celery

        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site_.settings")
        app = Celery("site_")
    """
    project.write(app, "site_/__init__.py")
    project.write("", "shop/__init__.py")
    project.write("from django.db import models\nclass Order(models.Model): pass", "shop/models.py")
    tasks = """
        from celery import shared_task
        from django.db import connection
        from shop.models import Order

        def order(first: bool):
            was_closed = connection.connection is None
            if first:
                with connection.schema_editor() as editor:
                    editor.create_model(Order)
            return [Order.objects.create().pk, was_closed]

        shared = shared_task(order, name="shared")

        def rows():
            return Order.objects.all()
    """
    project.write(tasks, "shop/tasks.py")
    if project.fleet:
        project.start(imports=["shop.tasks", "site_"])
    else:
        project.setenv(DJANGO_SETTINGS_MODULE="site_.settings")

    functions = {"a": "shared", "b": "order"}
    steps = {it: call(f"shop.tasks:{functions[it]}", args={"first": it == "a"}) for it in "ab"}

    assert project.values(steps) == [[1, True], [2, True]]
    assert "primary keys" in project.run({"rows": call("shop.tasks:rows")})["rows"].error.message
    if not project.fleet:
        flows = "from dagexec import Workflow\nfrom . import tasks\nflow = Workflow()"
        project.write(flows, "shop/flows.py")
        check = [sys.executable, "-m", "dagexec", "check", "shop.flows:flow"]
        subprocess.run(check, cwd=project.folder, check=True)


class KeepAlive(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Api(httpx.AsyncClient):
    pass


def test_a_provided_async_client_works_on_threads_and_is_closed():
    clients = []

    @provider
    def api() -> Api:
        clients.append(Api(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False))
        return clients[-1]

    async def fetch(item, client: Api):
        replies = await asyncio.gather(client.get("/"), client.get("/"))
        return replies[0].status_code

    with ThreadingHTTPServer(("127.0.0.1", 0), KeepAlive) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        flow = Workflow(concurrency=4, timeout=30).then("fetch", fetch, for_each=range(20))
        results = [flow.run(), flow.run()]
        server.shutdown()

    assert [result["fetch"].value for result in results] == [[204] * 20] * 2
    assert all(client.is_closed for client in clients)


class Connection:
    is_dropped = is_closed = False

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize("retry", [Retry.fixed(2, 0), Retry.none()])
def test_on_threads_a_retry_or_a_later_run_gets_a_new_provided_object(retry):
    made = []

    @provider
    def connect() -> Connection:
        made.append(Connection())
        made[0].is_dropped = True
        return made[-1]

    def query(ctx: Context, connection: Connection):
        if connection.is_dropped:
            raise ConnectionError

    flow = Workflow().then("query", query, retry=retry)

    assert [flow.run().ok, flow.run().ok] == [retry.attempts == 2, True]
    assert [it.is_closed for it in made] == [True, False]


@on("fleet")
def test_a_local_run_inside_a_fleets_task_is_an_error_that_says_what_to_use(project):
    project.write("""
        from dagexec import Client, Workflow

        def nested():
            Client().run(Workflow().then("child", run="true"))
    """)
    project.write("tasks: {child: {run: 'true'}}", "child.yaml")
    command = [sys.executable, "-m", "dagexec", "run", "child.yaml"]

    result = project.run(
        {
            "function": call("nested"),
            "command": {"run": command},
            "insists": {"run": ["env", "-u", "DAGEXEC_IN_FLEET_TASK", *command]},
        }
    )

    assert "use ctx.spawn" in result["function"].error.message
    assert "use ctx.spawn" in result["command"].error.output
    assert result["insists"].ok
