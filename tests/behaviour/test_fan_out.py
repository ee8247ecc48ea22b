"""Tasks that are added at run time: `for_each` and `ctx.spawn`."""

from dagexec import Retry
from tests.behaviour.stage import only_in, statuses, values
from tests.behaviour.tasks import broken, echo, spawning, step, until_told


def test_items_have_their_own_outcomes_and_their_values_keep_their_order(stage):
    flow = stage.flow().then("days", echo, args={"value": ["mon", {"tue": 2}, None]})
    flow.add("load", step, for_each="days", args={"fails": 1}, retry=Retry.fixed(2, 0))
    flow.add("report", echo, inputs={"value": "load"})
    flow.add("backwards", step, for_each=[1, 2], args={"until": ["start backwards[1]"]})
    flow.add("no items", step, for_each=[])
    flow.add("no pairs", step, for_each="no items")

    result = stage.run(flow)

    found = values(result)
    assert list(result)[:6] == ["days", "load", "load[0]", "load[1]", "load[2]", "report"]
    assert found["load"] == found["report"] == ["mon", {"tue": 2}, None]
    assert (found["backwards"], found["no items"], found["no pairs"]) == ([1, 2], [], [])
    item = result["load[1]"]
    assert (item.item, item.attempts, item.wave) == ({"tue": 2}, 2, result["load"].wave)


def test_a_fan_out_keeps_to_its_own_concurrency(stage):
    together = {"until": ["start load[0]", "start load[1]"], "seconds": 0.02}
    flow = stage.flow().then("load", step, for_each=range(8), concurrency=2, args=together)

    assert stage.run(flow).ok
    assert stage.trace.most_at_once("load") == 2


def test_a_fan_out_fails_only_when_more_items_fail_than_it_allows(stage):
    allowances = {"share": "20%", "count": 2, "small share": "19%", "small count": 1, "none": False}
    flow = stage.flow(concurrency=2)
    for name, allowed in allowances.items():
        flow.add(name, step, for_each=range(10), args={"fails_on": [3, 7]}, allow_failure=allowed)
        flow.add(f"after {name}", echo, inputs={"value": name})

    result = stage.run(flow)

    assert [result[name].status for name in allowances] == ["succeeded"] * 2 + ["failed"] * 3
    assert result["after share"].value == [0, 1, 2, None, 4, 5, 6, None, 8, 9]
    assert result["after none"].skipped_because == "none"
    assert result["none"].error.message.startswith("2 of 10 items failed; none[3]")
    assert len(stage.trace.calls) == 50


def test_tolerated_items_neither_fail_nor_halt_the_run(stage):
    flow = stage.flow(on_failure="fail_fast", concurrency=1)
    flow.then("load", step, for_each=range(4), args={"fails_on": [0]}, allow_failure="25%")

    result = stage.run(flow.then("after", step))

    assert (result.status, result["after"].status) == ("succeeded", "succeeded")


def test_a_paired_item_is_skipped_when_its_pair_did_not_succeed(stage):
    flow = stage.flow(concurrency=2)
    flow.add("fetch", step, for_each=list("abc"), args={"fails_on": ["b"]}, allow_failure=1)
    flow.add("parse", step, for_each="fetch")
    flow.add("store", step, for_each="parse")

    result = stage.run(flow)

    assert values(result)["store"] == ["a", None, "c"]
    for task in "parse[1]", "store[1]":
        assert (result[task].status, result[task].skipped_because) == ("skipped", "fetch[1]")
        assert task not in stage.trace.calls


@only_in("eager")
def test_a_paired_item_does_not_wait_for_the_other_items(stage):
    flow = stage.flow()
    flow.add("fetch", spawning.fetch, for_each=["slow", "quick"])
    flow.add("parse", step, for_each="fetch")

    assert values(stage.run(flow))["parse"] == ["slow", "quick"]
    assert stage.trace.calls == ["parse[1]", "parse[0]"]


def test_a_fan_out_needs_a_list_that_fits_in_max_tasks(stage):
    flow = stage.flow(max_tasks=10, concurrency=1)
    flow.add("text", echo, args={"value": "abc"})
    flow.add("letters", step, for_each="text")
    flow.add("fits", step, for_each=range(5))
    flow.add("one more", step, for_each=[1], needs="fits")
    flow.add("after", step, needs="letters")

    result = stage.run(flow)

    assert {task.id: task.error.kind for task in result.failures} == {
        "letters": "value",
        "one more": "value",
    }
    assert "not a list" in result["letters"].error.message
    assert "max_tasks" in result["one more"].error.message
    assert (len(result), len(stage.trace.calls)) == (10, 5)


def test_cancelling_a_fan_out_settles_every_item_before_its_cleanup(stage):
    flow = stage.flow().then("load", until_told, for_each=range(50), concurrency=2)
    flow.add("parse", step, for_each="load")
    flow.add("undo", step, needs="parse", when="failure")

    result = stage.run(flow, cancel=stage.cancel_at("start load[0]", "start load[1]"))

    assert {task.id for task in result.values() if task.status != "cancelled"} == {"undo"}
    assert stage.trace.marks[4:] == ["start undo", "end undo"]


def test_a_rollback_below_a_paired_fan_out_runs_after_fail_fast(stage):
    flow = stage.flow(on_failure="fail_fast", concurrency=1).then("load", broken, for_each=[1, 2])
    flow.add("parse", step, for_each="load")
    flow.add("undo", step, needs="parse", when="failure")

    assert stage.run(flow).status == "failed"
    assert stage.trace.calls == ["load[0]", "undo"]


def test_spawned_tasks_use_siblings_and_ancestors_and_settle_before_their_parent(stage):
    flow = stage.flow(concurrency=2).then("source", echo, args={"value": [1, 2]})
    flow.then("plan", spawning.pipeline).then("after", spawning.read, args={"task": "plan/gather"})
    flow.add("tree", spawning.tree, args={"depth": 3})

    result = stage.run(flow)

    found = values(result)
    assert (found["plan"], found["plan/a"], found["plan/b"]) == ("own", ["a"], ["b"])
    assert found["after"] == found["plan/gather"] == [[1, 2]] * 3
    assert (found["plan/each[1]"], found["plan/command"]) == (2, "plan/command")
    assert result["plan/each[1]"].wave == result["plan"].wave == 2
    assert sum(task.startswith("tree") for task in found) == 15
    assert (found["tree/b"], found["tree/b/a/b"]) == (2, 0)


def test_spawned_tasks_exist_only_if_the_attempt_succeeds_and_may_fail_their_parent(stage):
    flow = stage.flow(concurrency=2, defaults={"retry": Retry.fixed(2, 0)})
    flow.add("second time", spawning.spawn_then_fail, args={"fails": 1})
    flow.add("never", spawning.spawn_then_fail, args={"fails": 2})
    flow.then("parent", spawning.spawn_a_failure, needs=[]).then("after", broken)

    result = stage.run(flow)

    assert statuses(result) == {
        "second time": "succeeded",
        "second time/child 2": "succeeded",
        "never": "failed",
        "parent": "failed",
        "parent/bad": "failed",
        "parent/good": "succeeded",
        "parent/blocked": "skipped",
        "after": "skipped",
    }
    assert (result["parent"].attempts, result["parent/bad"].attempts) == (1, 2)


def test_an_invalid_spawn_fails_the_task_and_adds_nothing(stage):
    causes = ["cycle", "twice", "stranger", "valeu", "retyr"]
    flow = stage.flow(concurrency=1).then("stranger", echo)
    flow.add("plan", spawning.spawn_badly, for_each=causes)

    result = stage.run(flow)

    for number, cause in enumerate(["cycle", "fine", "'stranger'", "'value'", "'retry'"]):
        error = result[f"plan[{number}]"].error
        assert (error.kind, cause in error.message) == ("value", True), error
    assert (len(result), stage.trace.calls) == (7, [])


def test_an_endless_loop_of_spawns_is_ended_by_max_tasks(stage):
    result = stage.run(stage.flow(max_tasks=50, concurrency=1).then("root", spawning.runaway))

    assert (len(result), result["root"].error.kind) == (1, "value")
    assert "max_tasks, 50" in result["root"].error.message


def test_endless_spawning_is_ended_by_max_tasks(stage):
    result = stage.run(stage.flow(max_tasks=21, concurrency=1).then("root", spawning.endless))

    assert (result.status, len(result)) == ("failed", 21)
    assert "max_tasks" in result["root"].error.message


def test_only_an_admin_task_may_spawn_another(stage):
    flow = stage.flow(concurrency=1)
    flow.add("ordinary", spawning.spawn_an_admin)
    flow.add("trusted", spawning.spawn_an_admin, run_as="admin")

    result = stage.run(flow)

    assert "run_as: admin" in result["ordinary"].error.message
    assert "ordinary/admin" not in result
    assert result["trusted/admin"].ok
