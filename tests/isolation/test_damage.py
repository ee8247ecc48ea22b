"""A run that is damaged, refused or deadly is reported as such, and harms no other."""

import re
import sqlite3
from contextlib import closing, suppress

import pytest

from dagexec import Workflow
from dagexec.errors import RunVanished, UnknownRun, UnreadableRun
from tests.isolation import tasks
from tests.isolation.site import KB, PATIENCE, single, until

DIES_ON_READING = """
import os, socket

def recv_into(self, buffer, *rest, recv_into=socket.socket.recv_into):
    size = recv_into(self, buffer, *rest)
    if b"poison-pill" in bytes(buffer[:size]):
        os._exit(137)
    return size

socket.socket.recv_into = recv_into
"""
"""Stands in for a graph that takes more memory than a coordinator has."""


def with_every_part(queue="default"):
    flow = Workflow(mode="eager")
    flow.add("first", tasks.say, args={"words": "hello", "size": KB})
    flow.add("literal", tasks.length, args={"data": "x" * 100 * KB})
    flow.add("each", tasks.length, for_each=range(3), inputs={"data": "first"}, queue=queue)
    flow.add("last", tasks.same, inputs={"value": ["each", "literal"]})
    return flow


def assert_right(result):
    assert result.raise_for_status()["last"].value == [[KB] * 3, 100 * KB]


def why_it_failed(result):
    return " ".join([result.reason or "", *(task.error.message for task in result.failures)])


def overwrite(site, key):
    """Put a value of another type in a key's place."""
    with site.redis.pipeline() as both:
        is_string = site.redis.type(key) == b"string"
        (both.delete(key).rpush if is_string else both.delete(key).set)(key, "junk").execute()


def evict(site, key):
    site.redis.delete(key)


def reports_damage(action, *arguments):
    """Whether it says that the run is damaged. Otherwise it must pass."""
    try:
        action(*arguments)
    except UnreadableRun as error:
        if "damaged" not in str(error):
            raise
        return True
    return False


def assert_right_or_blamed(run):
    result = run.wait(PATIENCE)
    if result.ok:
        assert_right(result)
    else:
        assert re.search("damaged|WRONGTYPE", why_it_failed(result)), why_it_failed(result)


def harm_and_use(run, harm) -> bool:
    """Whether damage to a finished run was reported. It must never be misread, or hang a retry."""
    before = run.result().to_json(), run.logs()
    harm()

    def read():
        assert (run.result().to_json(), run.logs()) == before

    with suppress(UnknownRun):  # With its entry gone, it is as if it had expired.
        is_reported = reports_damage(read)
        reports_damage(lambda: assert_right_or_blamed(run.retry("each")))
        return is_reported
    return False


@pytest.mark.parametrize("harm", [overwrite, evict])
def test_damage_to_any_key_of_an_unfinished_run_harms_only_that_run(own_site, harm):
    site = own_site.staff()

    def half_done():
        run = site.client.submit(with_every_part(queue="later"))
        until(lambda: "none serves" in run.why().get("each[2]", ""), "the run to wait")
        until(lambda: run.result()["literal"].status == "succeeded", "its first tasks")
        return run

    unharmed = half_done()
    runs = {ending: half_done() for ending in site.keys_of(unharmed)}
    for ending, run in runs.items():
        if key := site.keys_of(run).get(ending):  # Some last only for a moment.
            harm(site, key)
    site.start_worker("-Q", "later")
    site.assert_serves()
    assert_right(unharmed.wait(PATIENCE))
    for ending, run in runs.items():
        print("harmed", ending)
        with suppress(UnknownRun, RunVanished):  # With its entry gone, it is as if it had expired.
            reports_damage(assert_right_or_blamed, run)
    assert unharmed.id in [info.id for info in site.client.runs()]
    site.assert_serves()


def test_overwriting_a_runs_keys_under_its_task_frees_the_slot_and_the_lock(site):
    run = site.start_gated(locks=["damaged"])
    for ending, key in site.keys_of(run).items():
        if ending:
            overwrite(site, key)
    site.let_go(run)
    until(lambda: run.info().finished, "the run to be given up")
    assert run.status() == "failed"
    assert site.finish(single(tasks.nothing, locks=["damaged"])).ok
    for other in [site.start_gated(), site.start_gated()]:
        site.assert_succeeds_at_first_attempt(other)


@pytest.mark.parametrize("harm", [overwrite, evict])
def test_a_finished_run_with_a_damaged_key_is_never_misread(site, harm):
    def finished():
        return site.client.get(site.finish(with_every_part()).id)

    unharmed, reported = finished(), []
    for ending in site.keys_of(unharmed):
        run = finished()
        if key := site.keys_of(run).get(ending):
            print("harmed", ending)
            reported.append(harm_and_use(run, lambda key=key: harm(site, key)))
    assert any(reported)
    assert_right(unharmed.result())
    assert unharmed.id in [info.id for info in site.client.runs()]
    site.assert_serves()


def test_a_local_run_that_has_lost_rows_is_never_misread(machine, tmp_path):
    def finished():
        return machine.client.get(machine.finish(with_every_part()).id)

    unharmed, reported = finished(), []
    file = tmp_path / "home/history.sqlite3"
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        tables = database.execute(
            "SELECT it.name FROM sqlite_master it, pragma_table_info(it.name) field"
            " WHERE it.type = 'table' AND field.name = 'run' AND it.name != 'logs'"
        ).fetchall()
        for (table,) in tables:
            if database.execute(f"SELECT 1 FROM {table} WHERE run = ?", [unharmed.id]).fetchall():
                print("emptied", table)
                run = finished()
                deletion = f"DELETE FROM {table} WHERE run = '{run.id}'"
                reported.append(harm_and_use(run, lambda it=deletion: database.execute(it)))
    assert any(reported)
    assert_right(unharmed.result())


def test_a_request_that_redis_refuses_fails_its_run_in_rediss_words(own_site):
    site = own_site
    run = site.client.submit(with_every_part())
    forbidden = site.keys_of(run)[""] + ":"
    others = [f"~{forbidden[:at]}[^{letter}]*" for at, letter in enumerate(forbidden)]
    site.redis.execute_command(
        "ACL", "SETUSER", "default", "resetkeys", f"~{forbidden[:-1]}", *others,
        f"~dagexec:{site.fleet.namespace}:",
    )  # fmt: skip
    site.staff().assert_serves()
    result = run.wait(PATIENCE)
    assert result.status == "failed"
    assert re.search("NOPERM|[Nn]o permissions|can't access", why_it_failed(result))


def test_a_run_that_kills_each_coordinator_is_set_aside(own_site, tmp_path):
    site = own_site
    (tmp_path / "sitecustomize.py").write_text(DIES_ON_READING)
    site.start_worker()
    deadly = Workflow("deadly")
    deadly.add("poison-pill", tasks.nothing)
    run, beside = site.client.submit(deadly), site.client.submit(with_every_part())
    for _ in range(6):
        env = {"PYTHONPATH": str(tmp_path), "DAGEXEC_LEASE": "1s"}
        process = site.fleet.start("coordinator", env=env)
        until(lambda it=process: it.poll() or run.info().finished, "a death, or the run's end")
        if run.info().finished:
            break
    assert len(site.fleet.processes) > 2, "no coordinator died"
    assert run.status() == "failed"
    assert "coordinator" in run.result().reason
    assert run.id in site.fleet.log(process)
    assert_right(beside.wait(PATIENCE))
