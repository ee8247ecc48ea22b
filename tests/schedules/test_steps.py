"""What is stored when a coordinator acts on a workflow, at times that the test chooses."""

import threading
import time
from contextlib import closing, nullcontext

import pytest
from msgspec.structs import replace

from dagexec import InvalidWorkflow, UnknownWorkflow, UsageError, Workflow, WorkflowPaused
from dagexec.backends.fleet import registered
from dagexec.backends.fleet.coordinator.coordinator import Coordinator
from dagexec.backends.fleet.coordinator.schedule_loop import ScheduleLoop
from dagexec.backends.fleet.coordinator.schedule_step import ScheduleStep
from dagexec.backends.fleet.redis.registry import Change, Registry
from dagexec.errors import StoreFull
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.redis_server import RedisServer
from dagexec.testing.waiting import wait_until
from tests.schedules.jobs import describe, nightly, one_command

HOUR = 3600


@pytest.fixture
def client(fleet):
    return fleet.client


@pytest.fixture
def registry(fleet):
    return Registry(fleet.store)


@pytest.fixture
def step(fleet, registry):
    def step(now, workflow=None, takes=1):
        ScheduleStep(fleet.store, workflow or registry.get("job"), takes, now, nullcontext()).run()

    return step


def hourly(client, command="true", **keys):
    """Register a workflow, and return its first time."""
    return client.register(one_command(command, schedule={"every": "1h", **keys})).next_due


def times_run(client):
    return sorted(it.scheduled_for for it in client.runs())


def reasons(client):
    return [(it.time, it.reason) for it in reversed(client.missed("job", 5000))]


def set_back(registry, seconds):
    """Make it as if no coordinator had looked for so long."""
    workflow = registry.get("job")
    state = replace(workflow.state, cursor=workflow.state.cursor - seconds)
    assert registry.change("job", Change(workflow.revision, state))


def test_two_coordinators_that_read_the_same_state_start_one_run(client, registry, step):
    first = hourly(client, overlap="allow")
    seen = registry.get("job")
    step(first + HOUR, seen)
    step(first + HOUR, seen)
    assert (times_run(client), reasons(client)) == ([first + HOUR], [(first, "outage")])


def test_a_step_stores_nothing_after_a_pause_a_new_version_or_unregistering(client, registry, step):
    for act in (
        lambda: client.pause(workflow="job"),
        lambda: hourly(client, "echo new"),
        lambda: client.unregister("job"),
    ):
        first = hourly(client)
        client.resume(workflow="job")
        seen = registry.get("job")
        act()
        step(first, seen)
        assert client.runs() == []
    assert client.workflows() == []


def test_a_time_waits_for_the_run_before_it_whose_end_calls_a_coordinator(
    fleet, client, registry, step
):
    first = hourly(client)
    step(first)
    step(first + HOUR)
    assert client.workflow("job").waiting == first + HOUR
    assert not registry.take_due(10, 10, {}).workflows
    fleet.store.set_aside(client.runs()[0].id, "it broke")
    ((workflow, _),) = registry.take_due(10, 10, {}).workflows
    step(first + HOUR + 1, workflow)
    assert (times_run(client), reasons(client)) == ([first, first + HOUR], [])


def test_a_run_that_ends_during_a_step_is_not_overlooked(fleet, client, registry, step):
    step(hourly(client))
    set_back(registry, 0)
    ((workflow, _),) = registry.take_due(10, 10, {}).workflows
    fleet.store.set_aside(client.runs()[0].id, "it broke")
    assert not registry.take_due(10, 10, {}).workflows
    assert registry.change("job", Change(workflow.revision, workflow.state, due=None))
    assert registry.take_due(10, 10, {}).workflows


def test_a_taken_workflow_is_due_again_after_its_lease_unless_that_is_renewed(client, registry):
    hourly(client)
    ((workflow, takes),) = registry.take_due(0, 10, {}).workflows
    ((again, more_takes),) = registry.take_due(0, 10, {}).workflows
    assert (takes, more_takes) == (1, 2)
    assert not registry.change("job", Change(workflow.revision, workflow.state))
    assert not registry.take_due(10, 10, {"job": again.revision}).workflows


def test_a_time_that_keeps_killing_coordinators_is_missed(client, step):
    first = hourly(client)
    step(first, takes=6)
    step(first + HOUR)
    assert (times_run(client), reasons(client)) == ([first + HOUR], [(first, "error")])


def test_a_time_is_kept_however_long_redis_is_full(tmp_path):
    with RedisServer(tmp_path / "redis") as redis, LocalFleet(redis.url) as fleet:
        client, registry, link = fleet.client, Registry(fleet.store), fleet.store.link
        first = hourly(client)
        link.call("CONFIG", "SET", "maxmemory", 1)
        ((workflow, takes),) = registry.take_due(10, 10, {}).workflows
        with pytest.raises(StoreFull):
            ScheduleStep(fleet.store, workflow, takes, first, nullcontext()).run()
        assert not link.call("HEXISTS", link.key("workflow", "job"), "takes")
        link.call("CONFIG", "SET", "maxmemory", 0)
        ScheduleStep(fleet.store, registry.get("job"), 1, first + 1, nullcontext()).run()
        assert (times_run(client), reasons(client)) == ([first], [])


def test_a_lost_graph_gives_missed_times_until_it_is_registered_again(
    fleet, client, registry, step
):
    first, link = hourly(client), fleet.store.link
    link.call("DEL", link.key("values", registry.get("job").definition.id))
    step(first)
    assert "its graph is missing; register it again" in client.missed("job")[0].detail
    hourly(client)
    step(first + HOUR)
    assert times_run(client) == [first + HOUR]


@pytest.mark.parametrize("damage", [("SET", "x"), ("HSET", "state", "x"), ("DEL",)], ids=str)
def test_a_damaged_workflow_hides_no_other_and_can_be_replaced(fleet, client, registry, damage):
    hourly(client)
    client.register(one_command(name="other", schedule={"every": "1h"}))
    fleet.store.link.call(damage[0], fleet.store.link.key("workflow", "job"), *damage[1:])
    taken = registry.take_due(10, 10, {})
    assert ([it.name for it, _ in taken.workflows], len(taken.unreadable)) == (["other"], 1)
    assert [bool(it.problem) for it in client.workflows()] == [True, False]
    client.submit(one_command())
    hourly(client)
    assert client.start("job").is_new


def test_registering_again_keeps_times_that_are_due_unless_the_times_change(client, registry):
    first = hourly(client)
    set_back(registry, 2 * HOUR)
    assert hourly(client, "echo new", overlap="skip") == first - 2 * HOUR
    assert client.workflow("job").is_overdue(registry.now())
    set_back(registry, 1200 * HOUR)
    changed = client.register(one_command(schedule={"every": "1m"}))
    assert changed.next_due > changed.registered
    assert (changed.version, changed.missed) == (3, 1202)
    assert reasons(client)[-1] == (first - HOUR, "changed")
    assert len(reasons(client)) == 1000


def test_the_same_workflow_makes_no_new_version(client):
    versions = [client.register(one_command(it)).version for it in ("a", "a", "b", "b", "a")]
    assert versions == [1, 1, 2, 2, 3]


def test_unregistering_leaves_nothing_behind(fleet, client, tmp_path):
    link = fleet.store.link
    file = tmp_path / "code" / "job.yaml"
    file.parent.mkdir()
    for command in ("one", "two"):
        file.write_text(f"ship: true\nschedule: '@daily'\ntasks: {{a: {{run: {command}}}}}")
        client.register(Workflow.load(file))
    assert len(link.call("KEYS", link.key("snapshot", "*") + ":runs")) == 1
    assert {link.call("TTL", it) for it in link.call("KEYS", link.key.prefix + "*")} == {-1}
    assert not link.call("EXISTS", link.key("expiring"))
    client.unregister("job")
    assert link.call("KEYS", link.key.prefix + "*") == []


def test_workflows_are_listed_in_pages_by_name(client):
    names = [f"w{number:03}" for number in range(105)]
    for name in reversed(names):
        client.register(one_command(name=name))
    assert [it.name for it in client.workflows()] == names
    assert [it.name for it in client._service.workflows.all("w001", 102)] == names[2:104]


def test_start_checks_params_and_a_key_outlasts_a_new_version(client):
    params = {"env": {"choices": ["test", "prod"]}, "size": {"default": 1}, "lock": "a"}
    info = client.register(one_command(params=params, locks="{params.lock}"), {"size": "2"})
    assert (info.params["size"].default, info.params["env"].required) == (2, True)
    for wrong, words in [
        ({}, "env: is required"),
        ({"env": "pord"}, "must be one of test, prod"),
        ({"env": "prod", "size": "x"}, "size: must be"),
        ({"env": "prod", "sise": 1}, "did you mean 'size'"),
        ({"env": "prod", "lock": "a\nb"}, "control characters"),
    ]:
        with pytest.raises(InvalidWorkflow, match=words):
            client.start("job", wrong)
    run = client.start("job", {"env": "prod"}, "release-7")
    assert (run.info().version, run.info().params) == (1, {"env": "prod", "size": "2", "lock": "a"})
    client.register(one_command("echo new", params=params))
    again = client.start("job", {"env": "prod"}, "release-7")
    assert (again.id, again.is_new) == (run.id, False)
    with pytest.raises(UsageError, match="belongs to a run with another"):
        client.start("job", {"env": "test"}, "release-7")
    assert len(client.runs()) == 1


def test_a_schedule_that_could_never_start_a_run_is_refused(client):
    flow = nightly(params={"region": None})
    with pytest.raises(InvalidWorkflow, match=r"region: is required.*a scheduled run gets only"):
        client.register(flow)
    assert client.register(flow, {"region": "eu"}).params["day"].required
    untyped = Workflow("job", params={"day": None}, schedule={"cron": "@daily", "param": "day"})
    untyped.add("takes-a-date", describe)
    with pytest.raises(InvalidWorkflow, match="param 'day'"):
        client.register(untyped)


def test_a_paused_workflow_gets_no_new_run_by_any_route(client):
    client.register(one_command())
    run = client.start("job", key="before")
    client.pause(workflow="job")
    assert client.register(one_command("echo new")).paused.user == run.info().user
    for route in (lambda: client.start("job", key="k"), lambda: client.submit(one_command())):
        with pytest.raises(WorkflowPaused, match="dagexec resume --workflow job"):
            route()
    assert client.start("job", key="before").id == run.id
    client.resume(workflow="job")
    assert client.start("job", key="k").is_new
    assert len(client.runs()) == 2


@pytest.mark.parametrize("name", ["jbo", "", "a\0b", "\udcff", "x" * 10_000], ids=repr)
def test_an_unknown_name_is_refused(client, name):
    client.register(one_command())
    for method in (client.start, client.unregister, client.workflow, client.cancel_backfill):
        with pytest.raises(UnknownWorkflow, match="is registered"):
            method(name)


@pytest.mark.parametrize(
    ("arguments", "keys", "words"),
    [
        (("yesterday", "2026-03-02"), {}, "is not a date or a time"),
        (("2026-03-05", "2026-03-02"), {}, "before it starts"),
        (("2026-04-01", "2026-04-30"), {}, "no scheduled time"),
        (("2999-03-01", "2999-03-02"), {}, "no scheduled time"),
        (("0001-01-01", "2026-03-02"), {}, "not between the years"),
        (("2026-03-01", "2026-03-02"), {"concurrency": 0}, "1 to 100"),
        (("2026-03-01", "2026-03-02"), {"params": {"day": "2026-03-01"}}, "each scheduled time"),
        (("2026-03-01", "2026-03-02"), {"params": {"other": 1}}, "declares no param"),
    ],
)
def test_a_wrong_backfill_is_refused(client, arguments, keys, words):
    client.register(nightly())
    with pytest.raises(UsageError, match=words):
        client.backfill("job", *arguments, **keys)
    assert client.workflow("job").backfills == ()


def test_backfills_are_bounded(client):
    client.register(one_command(schedule={"every": "1s"}))
    with pytest.raises(UsageError, match="over 10,000 scheduled times"):
        client.backfill("job", "1980-01-01", "2026-01-01")
    for _ in range(3):
        for _ in range(10):
            client.backfill("job", "2026-01-01T00:00", "2026-01-01T00:00")
        with pytest.raises(UsageError, match="10 backfills under way"):
            client.backfill("job", "2026-01-01T00:00", "2026-01-01T00:00")
        assert len(client.cancel_backfill("job")) == 10
    assert len(client.workflow("job").backfills) == 20


def test_a_backfill_waits_behind_regular_runs(fleet, client, step):
    def after_a_step():
        step(first)
        return client.workflow("job").backfills[0].problem

    first, link = hourly(client), fleet.store.link
    client.backfill("job", "2026-01-01", "2026-01-01", concurrency=2)
    step(first)
    (scheduled,) = client.runs()
    assert after_a_step() == f"the scheduled run {scheduled.id} goes first"
    fleet.store.set_aside(scheduled.id, "it broke")
    link.call("LPUSH", link.key("messages", "default"), "a lane")
    assert after_a_step() == "other runs wait for a slot on the queue 'default'"
    link.call("DEL", link.key("messages", "default"))
    client.pause(workflow="job")
    assert after_a_step() == "the workflow is paused"
    client.resume(workflow="job")
    assert [after_a_step() for _ in range(4)] == [None] * 4
    assert sum(bool(it.backfill) for it in client.runs()) == 2
    step(first + HOUR)  # Its runs are not in the schedule's way.
    assert (client.runs()[0].scheduled_for, reasons(client)) == (first + HOUR, [])


def test_two_backfills_do_not_run_one_time_at_once(client, registry, step):
    client.register(nightly())
    for _ in range(2):
        client.backfill("job", "2026-03-01", "2026-03-01")
    for _ in range(3):
        step(registry.now())
    (run,) = client.runs()
    assert run.id in client.workflow("job").backfills[1].problem


def test_a_backfill_fails_if_a_new_version_cannot_take_its_params(client, registry, step):
    client.register(nightly(params={"region": "eu"}))
    client.backfill("job", "2026-03-01", "2026-03-09", params={"region": "us"})
    client.register(nightly())
    step(registry.now())
    (backfill,) = client.workflow("job").backfills
    assert (backfill.status, backfill.running) == ("failed", {})
    assert "declares no param 'region'" in backfill.problem


def test_a_workflow_that_is_slow_or_broken_holds_up_no_other(fleet, client, registry, monkeypatch):
    def read_graph(store, workflow):
        if workflow.name == "broken":
            raise KeyError("a bug")
        if workflow.name.startswith("slow"):
            released.wait()
        return registry.graph(workflow)

    released, slow = threading.Event(), [f"slow-{number}" for number in range(20)]
    monkeypatch.setattr(registered, "read_graph", read_graph)
    for name in [*slow, "broken", "usual"]:
        client.register(one_command(name=name, schedule={"every": 1, "overlap": "allow"}))
    with closing(ScheduleLoop(fleet.store)):
        try:
            wait_until(lambda: client.runs(name="usual") and client.missed("broken"), "a round")
            assert {it.name for it in client.runs()} == {"usual"}
        finally:
            released.set()
        wait_until(lambda: all(client.runs(name=it) for it in slow), "the slow ones")
        for workflow in client.workflows():
            client.unregister(workflow.name)


def test_start_refuses_what_submit_would_and_nothing_else(client):
    inner = Workflow("inner", params={"env": {"choices": ["test", "prod"]}, "n": {"type": "int"}})
    inner.add("a", run="true", locks="{params.lock}/{item.host}", env={"A": r"\{params.none}"})
    flow = Workflow("job", params={"env": "test", "lock": "a"})
    flow.add("each", workflow=inner, for_each={"host": ["a", "b"]}, args={"n": 1})
    flow.add("text", "builtins:print", args={"end": r"\{item} {other} {params.env}"})
    client.register(flow)
    client.start("job", {"env": "prod", "lock": "b"})
    for wrong in ({"env": "live"}, {"lock": "a\nb"}):
        with pytest.raises(InvalidWorkflow) as submitting:
            client.submit(flow, wrong)
        with pytest.raises(InvalidWorkflow) as starting:
            client.start("job", wrong)
        assert starting.value.faults == submitting.value.faults


def end_as_success(fleet, run):
    """End a run that nothing has coordinated."""
    with closing(Coordinator(fleet.store, is_service=True)) as coordinator:
        wait_until(lambda: coordinator.step(0) or fleet.store.info(run).finished, "its end")
    assert fleet.store.info(run).status == "succeeded"


def test_times_of_a_pause_are_counted_and_alert_nobody(fleet, client, registry, step):
    client.register(one_command(schedule={"every": "1h"}, notify="ops"))
    client.pause(workflow="job")
    assert "paused workflows: 'job'" in [it.detail for it in client._service.doctor()]
    set_back(registry, 2 * HOUR)
    client.resume(workflow="job")
    step(registry.now())
    assert [reason for _, reason in reasons(client)] == ["paused"] * 2
    signals = fleet.store.signals
    assert (signals.outboxes(), signals.figures()) == ({}, {"job": {"missed": 2}})
    step(client.workflow("job").next_due + HOUR)
    assert signals.outboxes()["ops"].notices == 1
    assert "last_missed" in signals.figures()["job"]


def test_a_backfill_does_not_guess_at_successes_that_were_dropped(fleet, client, step):
    def backfill(first, **keys):
        return client.backfill("job", f"2020-01-01T00:{first}", "2020-01-01T00:01", **keys)

    client.register(Workflow("job", schedule={"every": "1m"}))
    link, times = fleet.store.link, fleet.store.link.key("workflow_times", "job")
    link.call("ZADD", times, *(it for n in range(99_999) for it in (2**31 + n, f"run{n}+")))
    first = backfill("00").first
    for _ in range(2):
        step(first)
        end_as_success(fleet, client.runs()[0].id)
    assert (times_run(client), link.call("ZCARD", times)) == ([first, first + 60], 100_000)
    with pytest.raises(UsageError, match="which times up to Wed 2020-01-01 00:00 UTC succeeded"):
        backfill("00")
    assert backfill("01", dry_run=True).skipped == 1
    assert backfill("00", redo=True).total == 2


def test_a_time_that_is_redone_has_succeeded_only_if_the_new_run_does(fleet, client, step):
    def backfill(**keys):
        return client.backfill("job", "2020-01-01", "2020-01-01", **keys)

    client.register(Workflow("job", schedule="@daily"))
    step(first := backfill().first)
    end_as_success(fleet, client.runs()[0].id)
    assert [backfill(dry_run=True, redo=it).skipped for it in (False, True)] == [1, 0]
    backfill(redo=True)
    step(first)
    assert times_run(client) == [first, first]
    assert backfill(dry_run=True).skipped == 0
    assert client.backfill("job", "2020-01-01", dry_run=True).last > time.time() - 24 * HOUR


def test_a_workflow_owes_its_first_time_that_nothing_has_made_up_for(fleet, client, registry, step):
    def owed():
        return registry.first_owed(1)

    client.register(Workflow("a-yearly-one", schedule={"every": "365d"}))
    first = client.register(Workflow("job", schedule={"every": "1h"})).next_due
    assert owed() == {"job": first}
    step(first + HOUR)
    end_as_success(fleet, client.runs()[0].id)
    assert owed() == {"job": first + 2 * HOUR}
    client.backfill("job", "2020-01-01T00:00", "2020-01-01T00:00")
    step(first + HOUR)
    end_as_success(fleet, client.runs()[0].id)
    assert owed() == {"job": first + 2 * HOUR}
    client.pause(workflow="job")
    assert list(owed()) == ["a-yearly-one"]
