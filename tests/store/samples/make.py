"""Records the sample of the current format: `python -m tests.store.samples.make`.

Run it once for each new `FORMAT`. A released format's sample is never made again.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from dagexec import Client, Run, Workflow
from dagexec.records.codec import FORMAT
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer
from dagexec.testing.waiting import wait_until
from tests.store.samples import dumps, workflows

SAMPLES = Path(__file__).absolute().parent
_ROOT = SAMPLES.parents[2]
_ANONYMOUS = "import socket\nsocket.gethostname = lambda: 'sample-host'\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "sitecustomize.py").write_text(_ANONYMOUS)
        os.environ.pop("DAGEXEC_BROKER", None)
        os.environ["PYTHONPATH"] = os.pathsep.join([name, str(_ROOT)])
        os.environ["DAGEXEC_HOME"], os.environ[workflows.HOLD] = str(scratch / "home"), "1"
        os.chdir("/")  # A local run records its folder.
        with Client() as client:
            _record(client)
            files = {"sqlite.sql": dumps.dump_sqlite(scratch / "home")}
            files["sqlite-storage.jsonl"] = dumps.dump_storage(scratch / "home")
            files["sqlite.json"] = dumps.account_text(client)
        (storage := scratch / "storage").mkdir()
        os.environ["DAGEXEC_STORAGE"] = str(storage)
        with RedisServer(scratch / "redis") as redis:
            env = {"DAGEXEC_STORAGE": str(storage)}
            with LocalFleet(redis.url, namespace=dumps.NAMESPACE, env=env) as fleet:
                fleet.start_worker("--allow-shell", imports=[workflows.__name__])
                _record(fleet.client, redis.url, fleet.namespace)
                with Client(redis.url, namespace=fleet.namespace, user="ada") as client:
                    _leave_work_for_a_coordinator(client, scratch / "shipped")
                files["redis.jsonl"] = dumps.dump_redis(redis.url)
                files["redis-storage.jsonl"] = dumps.dump_storage(scratch)
            dumps.load_redis(files["redis.jsonl"], redis.url)  # Nothing is alive, as in a test.
            with Client(redis.url, namespace=dumps.NAMESPACE) as client:
                files["redis.json"] = dumps.account_text(client)
    private = [name, str(_ROOT), sys.prefix, sys.base_prefix, os.uname().nodename]
    dumps.write(files, SAMPLES / f"format-{FORMAT}", private)


def _record(client: Client, *fleet: str) -> None:
    """Have other processes run the workflows, and kill each in the middle of its last."""

    def is_asking(run: Run) -> bool:
        return "Release ash?" in run.why().get("roll[0]/ask", "")

    def is_at_the_gate(run: Run) -> bool:
        return "at the gate" in run.logs()

    _run_until(client, fleet, ["asking"], is_asking)
    _run_until(client, fleet, ["stored", "finished", "failing", "unfinished"], is_at_the_gate)


def _leave_work_for_a_coordinator(client: Client, folder: Path) -> None:
    client.pause(queue="paused")
    client.submit(workflows.queued(), key="key-queued")
    folder.mkdir()
    (folder / "greeting").write_text("hello")
    (folder / "yearly.yaml").write_text(workflows.REGISTERED)
    client.register(Workflow.load(folder / "yearly.yaml"))
    client.backfill("yearly", "2020-01-01", "2021-01-01")
    client.pause(workflow="yearly")


def _run_until(client: Client, fleet: tuple[str, ...], names: list[str], is_there) -> None:
    def last_is_there() -> bool:
        return any(is_there(client.get(info.id)) for info in client.runs(name=names[-1]))

    process = multiprocessing.get_context("spawn").Process(target=_run_all, args=(names, *fleet))
    process.start()
    try:
        wait_until(last_is_there, f"{names[-1]} to get far enough")
    finally:
        process.kill()
    wait_until(lambda: fleet or not client.runs()[0].is_live, "its tasks to die")


def _run_all(names: list[str], broker: str | None = None, namespace: str | None = None) -> None:
    for name in names:
        Client(broker, namespace=namespace, user="ada").run(getattr(workflows, name)())


if __name__ == "__main__":
    main()
