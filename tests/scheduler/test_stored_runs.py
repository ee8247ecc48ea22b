"""A stored run reads the same after the scheduler has changed."""

import json
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from dagexec import Client
from dagexec.model.policies import Retry
from dagexec.service.retries import RetryRequest
from tests.scheduler.driver import Driver, task
from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.local_world import LocalWorld
from tests.scheduler.mutating import mutate
from tests.scheduler.workflows import Result, graph_of
from tests.store.samples import dumps

SAMPLES = Path(dumps.__file__).parent
JITTERED = Retry.exponential(9, 2)
TASKS = [
    task("gate", retry=JITTERED),
    *(task(name, "gate", for_each=3, retry=JITTERED) for name in ("east", "west")),
    task("paired", for_each="east", retry=JITTERED),
    task("end", "paired", "west", when="always"),
]


def change_the_scheduler(patch):
    mutate(patch, "scheduler.transitions:Transitions.advance", "due.popleft()", "due.pop()")
    mutate(
        patch, "scheduler.backoff:retry_delay", "Random(seed).random()", "Random(seed).random()**2"
    )


def test_the_change_gives_items_other_indexes_and_retries_other_times(monkeypatch):
    def decisions():
        run = Driver(*TASKS)
        run.fail("gate")
        run.wait_until_due()
        run.succeed("gate")
        return run["east[0]"].index, run.now

    before = decisions()
    change_the_scheduler(monkeypatch)
    assert all(old != new for old, new in zip(before, decisions(), strict=True))


@pytest.mark.parametrize("sample", ["format-1", "format-1-rich"])
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_runs_in_format_1(kind, sample, dagexec_redis, redis_store, tmp_path, monkeypatch):
    folder, link = SAMPLES / sample, redis_store.link
    if kind == "sqlite":
        dumps.load_sqlite((folder / "sqlite.sql").read_text(), tmp_path / "home")
        client = Client()
    else:
        monkeypatch.setattr(dumps, "NAMESPACE", link.key.namespace)
        dumps.load_redis((folder / "redis.jsonl").read_text(), dagexec_redis)
        client = Client(dagexec_redis, namespace=link.key.namespace)
    with closing(client):
        before = dumps.account(client)
        change_the_scheduler(monkeypatch)
        assert dumps.account(client) == before
    assert list(before) == list(json.loads((folder / f"{kind}.json").read_text()))


@pytest.mark.parametrize("rounds", [4, 8, None], ids=["just begun", "half done", "finished"])
@pytest.mark.parametrize("kind", [LocalWorld, FleetWorld])
def test_runs_in_format_2(kind, rounds, dagexec_redis, sqlite_store, redis_store, monkeypatch):
    store, broker = (redis_store, dagexec_redis) if kind is FleetWorld else (sqlite_store, None)

    def account():
        with Client(broker, namespace=redis_store.link.key.namespace) as client:
            return dumps.account(client)["flow"]

    with kind(store, graph_of(TASKS, mode="eager"), Random(1), monkeypatch) as world:
        world.attempt = lambda it: (
            Result(it.attempt > (it.id == "west[0]"), first=it.task),
            "done",
        )
        world.begin()
        if rounds is None:
            world.finish()
        for _ in range(rounds or 0):
            world.work()
        before = account()
        assert (before["report"]["finished"] is None) == (rounds is not None)
        assert {"east[0]", "west[0]"} <= before["report"]["tasks"].keys()
        change_the_scheduler(monkeypatch)
        assert account() == before

        world.plan_retry = RetryRequest().plan
        world.retry()
        world.finish()
        after = account()["report"]
    assert after["status"] == "succeeded"
    kept = {
        name: it for name, it in before["report"]["tasks"].items() if it["status"] == "succeeded"
    }
    assert kept.items() <= after["tasks"].items()
