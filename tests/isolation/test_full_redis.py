"""No run may fill its store, and a Redis that is full all the same can be cleared."""

import json

import pytest

from dagexec.errors import UnknownRun, UsageError
from tests.isolation import tasks
from tests.isolation.site import KB, MB, PATIENCE, outlast_a_lease, single, until
from tests.server.serving import CONFIGURED, TOKENS, serving


@pytest.fixture(params=["machine", "own_site"])
def limited(request, monkeypatch):
    """A place where a run may store a megabyte."""
    monkeypatch.setenv("DAGEXEC_RUN_BYTES", "1M")
    place = request.getfixturevalue(request.param)
    return place.staff() if request.param == "own_site" else place


def assert_stopped_at_a_limit(result, most):
    items = [task for name, task in result.items() if name != "task"]
    assert 0 < sum(len(item.value or "") for item in items) <= most
    assert result.status == "failed"
    assert all("limit" in item.error.message for item in items if item.status != "succeeded")


def test_a_runs_values_and_errors_have_a_limit(limited):
    # A larger value would go to this machine's storage, where it does not count.
    result = limited.finish(single(tasks.text, for_each=range(50), args={"size": 60 * KB}))
    assert_stopped_at_a_limit(result, most=MB)

    result = limited.finish(single(tasks.complain, for_each=range(200), args={"size": 16 * KB}))
    assert result.counts["failed"] >= 200
    errors = [task.error for task in result.failures]
    assert sum(len(it.message + (it.traceback or "") + it.output) for it in errors) < 2 * MB
    limited.assert_serves()


def test_a_run_may_take_half_of_rediss_memory(own_site):
    own_site.redis.config_set("maxmemory", 24 * MB)
    run = own_site.staff().client.submit(single(tasks.text, for_each=range(40), args={"size": MB}))
    own_site.assert_serves()
    assert_stopped_at_a_limit(run.wait(PATIENCE), most=12 * MB)
    own_site.assert_serves()


def test_a_value_past_its_runs_limit_fails_rather_than_wait_for_room(own_site):
    own_site.redis.config_set("maxmemory", 24 * MB)
    flow = single(tasks.text, args={"size": 11 * MB})
    flow.add("second", tasks.text, args={"size": 11 * MB - 1}, needs="task")

    result = own_site.staff().client.submit(flow).wait(PATIENCE)

    assert (result["task"].ok, "limit of 12 MiB" in result["second"].error.message) == (True, True)


def fan_out_over_noise(count):
    flow = single(tasks.noise, args={"count": count, "size": 1900})
    flow.add("items", tasks.nothing, for_each="task")
    return flow


def test_a_run_whose_items_can_never_fit_fails_alone(own_site):
    site = own_site
    site.redis.config_set("maxmemory", 16 * MB)
    run = site.staff().client.submit(fan_out_over_noise(3500))
    result = run.wait(PATIENCE)
    assert result.status == "failed"
    assert "limit of 8 MiB" in result.reason
    site.assert_serves()

    site.redis.config_set("maxmemory", 0)
    result = run.retry().wait(PATIENCE)
    assert (result["task"].attempts, result["items"].value) == (1, [None] * 3500)


def test_items_that_wait_for_room_do_not_take_what_is_left(own_site):
    site = own_site.staff()
    site.redis.setrange("ballast", 50 * MB, "x")
    site.redis.config_set("maxmemory", int((site.used_memory() + 12 * MB) / 0.9))
    run = site.client.submit(fan_out_over_noise(4500))
    until(lambda: "wait to be stored" in run.why().get("items", ""), "`why` to name the cause")
    site.assert_serves()
    assert "errorstat_OOM" not in site.redis.info("errorstats")
    site.redis.delete("ballast")
    assert run.wait(PATIENCE).ok


def test_a_value_that_does_not_fit_waits_for_room_and_says_so(site):
    site.redis.setrange("ballast", 30 * MB, "x")
    site.redis.config_set("maxmemory", site.used_memory() + 4 * MB)
    run = site.client.submit(single(tasks.noted, args={**site.args, "size": 6 * MB}))
    waiter = site.fleet.start("wait", run.id)
    site.await_start(run)
    outlast_a_lease()
    until(lambda: "out of memory" in run.why()["task"], "`why` to name the cause")
    until(lambda: "out of memory" in site.fleet.log(waiter), "`wait` to name the cause")
    site.assert_serves()
    site.redis.delete("ballast")
    assert len(site.assert_succeeds_at_first_attempt(run)["task"].value) == 6 * MB


def test_a_run_times_out_while_redis_is_full(own_site):
    site = own_site.staff()
    run = site.start_gated({"timeout": 4}, grace=0, locks=["held"])
    site.redis.config_set("maxmemory", 1)
    site.coordinator.terminate()  # Its successor's first commit is refused.
    site.coordinator.wait()
    site.fleet.start("coordinator")
    assert run.wait(PATIENCE).status == "timed_out"


def test_runs_can_be_cancelled_and_deleted_while_redis_is_full(own_site, tmp_path):
    site = own_site.staff()
    large = single(tasks.text, args={"size": 2 * MB})
    finished = [site.client.get(site.finish(large).id) for _ in range(3)]
    cancelled, forced = site.start_gated(grace=0), site.start_gated(grace=0)
    room = site.used_memory() - MB
    site.redis.config_set("maxmemory", MB)  # Still full, whatever is deleted.
    site.coordinator.terminate()
    site.coordinator.wait()
    coordinator = site.fleet.start("coordinator")

    assert site.command("cancel", cancelled.id).returncode == 0
    assert cancelled.wait(PATIENCE).status == "cancelled"
    site.fleet.expect_alive(coordinator)
    checks = json.loads(site.command("doctor", "--json").stdout)["checks"]
    (memory,) = [it for it in checks if it["status"] == "problem" and "full" in it["detail"]]
    assert "dagexec delete" in memory["fix"]

    finished[0].delete()
    assert site.command("delete", finished[1].id).returncode == 0
    with serving(tmp_path, {**site.env, "DAGEXEC_TOKENS": CONFIGURED}) as server:
        server.caller(TOKENS["ada"]).delete(f"/api/runs/{finished[2].id}").raise_for_status()
    with pytest.raises(UsageError, match="force"):
        forced.delete()
    assert site.command("delete", "--force", forced.id).returncode == 0

    assert [info.id for info in site.client.runs()] == [cancelled.id]
    site.redis.config_set("maxmemory", room)
    until(lambda: site.used_memory() < room, "the values to be freed")
    site.assert_serves()
    assert not any(map(site.keys_of, [*finished, forced]))


def test_a_deleted_run_is_gone_and_others_stay(anywhere):
    flow = single(tasks.say, args={"words": "hello", "size": KB})
    deleted, kept = (anywhere.client.get(anywhere.finish(flow).id) for _ in range(2))
    deleted.delete()
    with pytest.raises(UnknownRun):
        deleted.result()
    assert deleted.id not in [info.id for info in anywhere.client.runs()]
    assert (kept.result()["task"].value, kept.logs()) == ("x" * KB, "hello\n")
