"""`per_slot`: many attempts of one task in one slot."""

import threading

import pytest

from dagexec import InvalidWorkflow, Retry, Workflow
from tests.behaviour.stage import SECRET, in_one_mode, in_processes, on, statuses, values
from tests.behaviour.tasks import sharing

AGAIN = Retry.fixed(2, delay=0)


def items(result, task="each"):
    return [it for name, it in result.items() if name.startswith(f"{task}[") and name[-1] == "]"]


def fan_out(stage, function, count, **keys):
    """Return a workflow whose items would all fit in one slot."""
    flow = stage.flow(concurrency=None)
    flow.add("each", function, for_each=range(count), per_slot=count, **keys)
    return flow


@pytest.mark.parametrize("function", [sharing.meet, sharing.meet_on_a_thread])
def test_more_attempts_run_at_once_than_there_are_slots(stage, function):
    flow = stage.flow(concurrency=None)
    flow.add("each", function, for_each=range(60), args={"count": 60}, per_slot=30)

    places = values(stage.run(flow))["each"]

    threads = len({tuple(it) for it in places})
    assert threads == 60 if function is sharing.meet_on_a_thread else 2 <= threads <= 4


@pytest.mark.parametrize("capped", ["run", "fan-out"])
def test_concurrency_counts_tasks(stage, capped):
    flow = stage.flow(concurrency=7 if capped == "run" else None)
    keys = {"concurrency": 7} if capped == "fan-out" else {}
    flow.add("each", sharing.meet, for_each=range(40), args={"count": 7}, per_slot=5, **keys)

    values(stage.run(flow))

    assert stage.trace.most_at_once() == 7


@in_one_mode
def test_an_attempt_starts_as_soon_as_there_is_room(stage):
    flow = stage.flow(concurrency=2)
    keys = {"for_each": range(12), "args": {"count": 12}, "per_slot": 2}
    flow.add("each", sharing.first_outlasts_the_rest, **keys)

    values(stage.run(flow))

    assert stage.trace.marks[-1] == f"end {stage.trace.calls[0]}"


@in_one_mode
@pytest.mark.parametrize("function", [sharing.behave, sharing.behave_on_a_thread])
def test_each_attempt_has_its_own_outcome(stage, function):
    kinds = ["returns", "raises", "recovers", "skips", "waits", "exits", "spawns"]
    flow = stage.flow(concurrency=None)
    before = flow.add("before", sharing.give, args={"value": "x"})
    flow.add("each", function, for_each=kinds, per_slot=10, retry=AGAIN, needs=[before])
    flow.add("polls", sharing.is_ready, for_each=range(3), per_slot=3, poll="10ms")

    result = stage.run(flow)

    assert [(it.status, it.attempts) for it in items(result)] == [
        *[("succeeded", 1), ("failed", 2), ("succeeded", 2), ("skipped", 1)],
        *[("succeeded", 2), ("failed", 2), ("succeeded", 1)],
    ]
    assert (result["each[0]"].value, str(result["each[1]"].error)) == (
        "each[0] x",
        "ValueError: raises",
    )
    assert result["each[6]/child"].ok
    assert [it.attempts for it in items(result, "polls")] == [1, 2, 3]


@in_one_mode
@pytest.mark.parametrize("function", [sharing.hang_if, sharing.hang_on_a_thread_if])
@in_processes
def test_a_timeout_stops_one_attempt_and_lets_it_clean_up(stage, function):
    flow = fan_out(stage, function, 6, args={"hangs": [2]}, timeout=1)

    result = stage.run(flow)

    assert [(it.id, it.error.kind) for it in items(result) if not it.ok] == [("each[2]", "timeout")]
    assert sorted(stage.trace.of_kind("end")) == sorted(stage.trace.calls) == list("012345")


@in_one_mode
def test_a_cancel_stops_every_attempt_and_starts_no_more(stage):
    flow = stage.flow(concurrency=8)
    flow.add("each", sharing.hang_if, for_each=range(20), args={"hangs": [*range(20)]}, per_slot=5)
    flow.add("cleanup", sharing.now, for_each=range(3), per_slot=3, needs=["each"], when="always")

    result = stage.run(flow, cancel=stage.cancel_at(*(f"start {it}" for it in range(8))))

    assert {it.status for it in items(result)} == {"cancelled"}
    assert len(stage.trace.calls) == len(stage.trace.of_kind("end")) == 8
    assert result["cleanup"].ok


@in_one_mode
def test_fail_fast_starts_nothing_after_a_failure(stage):
    flow = stage.flow(concurrency=3, on_failure="fail_fast")
    before = flow.add("before", sharing.give, args={"value": "x"})
    flow.add("each", sharing.behave, for_each=["raises"] * 30, per_slot=5, needs=[before])

    assert 1 <= sum(it.attempts for it in items(stage.run(flow))) <= 3


@in_one_mode
@in_processes
def test_each_attempt_has_its_own_log_with_secrets_masked(stage):
    flow = fan_out(stage, sharing.talk, 8, args={"count": 8})

    run = stage.client.get(stage.run(flow).raise_for_status().id)

    for item in range(8):
        lines = [it for it in run.logs(f"each[{item}]").splitlines() if it[:1].isdigit()]
        assert lines[0] == f"{item} begins with ***"
        assert [it.partition(" WARNING ")[2] for it in lines[1:]] == [f"root: {item} ends"]
    assert (run.logs().count("***"), SECRET in run.logs()) == (9, False)


@in_one_mode
@on("local")
def test_a_childs_output_does_not_split_a_secret_in_an_attempts_line(stage):
    flow = fan_out(stage, sharing.interrupt_a_line, 2, args={"count": 2})

    logs = stage.client.get(stage.run(flow).raise_for_status().id).logs()

    assert (logs.count("***"), logs.count("from a child"), SECRET[7:] in logs) == (2, 1, False)


@in_one_mode
@on("local")
@pytest.mark.parametrize("how", ["crashes", "blocks"])
def test_nobody_is_blamed_until_it_has_run_alone(stage, how):
    keys = {"timeout": 1.5, "grace": 0.1} if how == "blocks" else {}
    flow = fan_out(stage, sharing.misbehave, 4, args={"how": how}, **keys)
    started = stage.cancel_at(*(f"start {it}" for it in range(4)))
    threading.Thread(target=lambda: started.wait() and stage.trace.mark("go")).start()

    culprit, *others = items(stage.run(flow))

    expected = ("worker_lost", 5) if how == "crashes" else ("timeout", 2)
    assert (culprit.error.kind, culprit.attempts) == expected
    assert [(it.status, it.attempts) for it in others] == [("succeeded", 2)] * 3


@in_one_mode
@on("local")
def test_a_task_that_must_not_run_twice_fails_with_its_slot(stage):
    keys = {"args": {"how": "crashes"}, "on_worker_lost": "fail"}
    flow = fan_out(stage, sharing.misbehave, 4, **keys)
    started = stage.cancel_at(*(f"start {it}" for it in range(4)))
    threading.Thread(target=lambda: started.wait() and stage.trace.mark("go")).start()

    result = stage.run(flow)

    assert [(it.error.kind, it.attempts) for it in items(result)] == [("worker_lost", 1)] * 4


@in_one_mode
@on("local")
def test_one_that_ignores_its_stop_costs_the_runner_and_no_other_is_charged(stage):
    flow = stage.flow(concurrency=None)
    keys = {"per_slot": 2, "timeout": 1.5, "grace": 1}
    flow.add("each", sharing.stubborn_or_late, for_each=["stubborn", "early"], **keys)

    stubborn, bystander = items(stage.run(flow))

    assert (stubborn.error.kind, stubborn.attempts) == ("timeout", 1)
    assert bystander.ok
    assert stage.trace.has("was bystander")


@in_one_mode
@on("threads")
def test_on_threads_one_that_ignores_its_stop_is_abandoned_and_keeps_its_place(stage):
    flow = stage.flow(concurrency=2)
    keys = {"per_slot": 2, "timeout": 0.3, "grace": 0.1, "retry": AGAIN}
    flow.add("each", sharing.stubborn_or_late, for_each=["stubborn"] * 2 + ["other"], **keys)

    try:
        result = stage.run(flow)
    finally:
        stage.trace.mark("release")

    assert [(it.status, it.attempts) for it in items(result)] == [
        *[("failed", 1)] * 2,
        ("cancelled", 0),
    ]


@in_one_mode
def test_a_rate_spaces_the_starts_of_attempts_that_share_a_slot(stage, request):
    pool = request.node.name.partition("[")[2].strip("]")
    flow = stage.flow(concurrency=None, pools={pool: {"rate": "40/s"}})
    flow.add("each", sharing.now, for_each=range(20), per_slot=50, uses=[pool])

    result = stage.run(flow).raise_for_status()

    assert len(result["each"].value) == 20
    assert (result.finished - result.started).total_seconds() > 17 / 40


@in_one_mode
def test_what_an_attempt_needs_from_its_run_reaches_it(stage):
    inner = Workflow("inner", params={"name": "nobody"})
    inner.add("greet", sharing.greet, for_each=range(2), per_slot=4)
    flow = stage.flow(concurrency=None)
    text = flow.add("text", sharing.give, args={"value": "abc" * 5000})
    flow.add("files", sharing.copy_out, for_each=range(4), inputs={"text": text}, per_slot=4)
    flow.add("scoped", workflow=inner, for_each=["ann", "bo"], item_as="name")
    flow.add("provided", sharing.query, for_each=range(3), per_slot=3, retry=AGAIN)
    (stage.folder / "inside").mkdir()
    place = {"cwd": str(stage.folder / "inside"), "env": {"FLAVOUR": "mint"}}
    flow.add("placed", sharing.where, for_each=range(3), per_slot=3, **place)

    found = values(stage.run(flow))

    assert [open(it).read() for it in found["files"]] == ["", "a", "ab", "abc"]  # noqa: SIM115
    assert found["scoped"] == [{"greet": ["ann 0", "ann 1"]}, {"greet": ["bo 0", "bo 1"]}]
    assert found["provided"] == [0, 1, 2]
    assert {tuple(it) for it in found["placed"]} == {(place["cwd"], "mint")}


@in_one_mode
def test_each_attempt_reports_its_own_progress_and_leaves_no_task_behind(stage):
    def on_event(event):
        if event.kind == "progress":
            stage.trace.mark(f"seen {event.task} {event.progress[0]}")

    flow = fan_out(stage, sharing.report_until_seen, 4)
    flow.add("untidy", sharing.leave_a_task, for_each=range(3), per_slot=3)

    assert set(statuses(stage.run(flow, on_event=on_event)).values()) == {"succeeded"}
    assert sorted(stage.trace.of_kind("end")) == ["0", "1", "2"]


@in_one_mode
def test_attempts_that_share_a_slot_are_cached_one_by_one(stage):
    def run(count):
        flow = stage.flow(concurrency=None)
        keys = {"args": {"name": str(stage.folder)}, "per_slot": 4, "cache": True}
        flow.add("each", sharing.greet, for_each=range(count), **keys)
        return [it.cached for it in items(stage.run(flow).raise_for_status())]

    assert (run(3), run(4)) == ([False] * 3, [True, True, True, False])


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"run": "true"}, "is for functions"),
        ({"call": sharing.now, "locks": ["db"]}, "holds locks needs a slot of its own"),
        ({"call": sharing.now, "uses": ["few"]}, "has a capacity"),
        ({"call": sharing.now, "env": {"N": "{item}"}}, "cannot name the item"),
        ({"approval": "Go?"}, "means nothing to an approval"),
    ],
)
def test_what_cannot_share_a_slot_is_refused(keys, reason):
    def define():
        flow = Workflow("refused", pools={"few": 2})
        flow.add("each", for_each=[1], per_slot=5, **keys)
        flow.run()

    with pytest.raises(InvalidWorkflow, match=reason):
        define()
