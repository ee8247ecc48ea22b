"""Tasks that are left out on purpose: `Skip`, `only_if` and `when: no_failure`."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.behaviour.stage import SECRET, in_one_mode, on, statuses
from tests.behaviour.tasks import control as tasks


def test_a_skip_spreads_to_dependants_and_is_no_failure(stage):
    flow = stage.flow(on_failure="fail_fast")
    flow.add("skip", tasks.skip, retry=3, secrets=["API_KEY"])
    flow.add("after", tasks.step, needs=["skip"])
    flow.add("anyway", tasks.give, inputs={"value": "skip"}, needs=["after"], when="no_failure")
    flow.add("rescue", tasks.step, needs=["skip"], when="failure")
    result = stage.run(flow)
    assert result.status == "succeeded"
    assert statuses(result) == {
        "skip": "skipped",
        "after": "skipped",
        "anyway": "succeeded",
        "rescue": "skipped",
    }
    assert result["skip"].skip_reason.startswith("nothing new for ")
    assert SECRET not in result["skip"].skip_reason
    assert result["after"].skip_reason.endswith("give it when: no_failure")
    assert (result["skip"].error, result["anyway"].value) == (None, None)
    assert stage.trace.calls == ["skip"]


def test_an_input_takes_whichever_branch_ran(stage):
    flow = stage.flow()
    off, also_off = (flow.add(it, tasks.step, only_if="false") for it in ("off", "also-off"))
    ran = flow.add("ran", tasks.give, args={"value": {"rows": 1}})
    flow.add("later", tasks.give, args={"value": 2}, needs=[ran])
    flow.add("broken", run="false")
    for source in (off | ran, "ran.rows|off.rows", "later | ran", off | also_off, "ran | broken"):
        flow.add(f"take {source}", tasks.give, inputs={"value": source})
    inner = {"tasks": {"a": {"run": "true", "only_if": "false"}, "b": tasks.step}}
    inner["tasks"]["c"] = {"call": tasks.give, "inputs": {"value": "a | b"}}
    flow.add("inner", workflow=inner)
    result = stage.run(flow)
    assert [(it.status, it.value) for name, it in result.items() if name.startswith("take")] == [
        ("succeeded", {"rows": 1}),
        ("succeeded", 1),
        ("succeeded", 2),
        ("skipped", None),
        ("skipped", None),
    ]
    assert result["inner/c"].value == "inner/b"


@on("local")
def test_a_retry_takes_the_branch_that_ran(stage):
    flow = stage.flow()
    flow.add("off", tasks.step, only_if="false")
    flow.add("on", run="test -e fixed && echo yes", cwd=stage.folder, value="stdout")
    flow.add("take", tasks.give, inputs={"value": "off | on"})
    run = stage.client.get(stage.run(flow).id)
    (stage.folder / "fixed").touch()
    assert run.retry().wait()["take"].value == "yes"


@in_one_mode
def test_every_kind_of_function_can_skip_itself(stage):
    flow = stage.flow()
    flow.add("spawner", tasks.skip_after_spawning)
    flow.add("group", tasks.skip_in_a_group)
    flow.add("generator", tasks.skip_midway)
    flow.add("celery", tasks.skip_in_celery)
    flow.add("some", tasks.skip_if_odd, for_each=[0, 1, 2])
    result = stage.run(flow).raise_for_status()
    assert {task: it.skip_reason for task, it in result.items() if it.status == "skipped"} == {
        "spawner": "changed its mind",
        "group": "in a group",
        "generator": "midway",
        "celery": "in Celery",
        "some[1]": "1 is odd",
    }
    assert result["some"].value == [0, None, 2]
    assert "spawner/child" not in result


@on("threads")
@in_one_mode
def test_a_skip_comes_back_from_an_executors_process(stage):
    flow = stage.flow()
    flow.add("some", tasks.skip_if_odd, for_each=[1])
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert stage.run(flow, executor=executor)["some[0]"].skip_reason == "1 is odd"


@in_one_mode
def test_a_skip_is_never_cached_and_a_timeout_overrules_it(stage):
    flow = stage.flow()
    flow.add("skip", tasks.skip, cache=True)
    flow.add("late", tasks.skip_when_told, timeout=0.1)
    for _ in range(2):
        result = stage.run(flow)
        assert statuses(result) == {"skip": "skipped", "late": "failed"}
    assert result["late"].error.kind == "timeout"
    assert stage.trace.calls == ["skip", "skip"]


@on("local")
@in_one_mode
def test_a_task_whose_work_was_cut_short_fails_although_it_skipped(stage):
    flow = stage.flow()
    flow.add("untidy", tasks.skip_while_working, grace=1)
    result = stage.run(flow)["untidy"]
    assert result.status == "failed"
    assert "still working" in result.error.message


def test_a_condition_reads_params_values_and_items(stage):
    flow = stage.flow({"env": "staging"})
    flow.add("diff", tasks.give, args={"value": ["a"]})
    flow.add("migrate", tasks.step, only_if="size(tasks.diff.value) > 0")
    flow.add("announce", tasks.step, only_if='params.env == "prod"')
    flow.add("some", tasks.skip_if_odd, for_each=[0, 2, 4], only_if="item != 2")
    flow.add("deploy", tasks.step, needs=["migrate", "announce"], when="no_failure")
    flow.add("broken", tasks.fail_with, for_each=["other"])
    flow.add("held", tasks.step, needs=["announce", "broken"], when="no_failure")
    result = stage.run(flow)
    assert stage.trace.calls == ["migrate", "deploy"]
    assert (result["announce"].status, result["announce"].attempts) == ("skipped", 0)
    assert "prod" in result["announce"].skip_reason
    assert result["some"].value == [0, None, 4]
    assert result["held"].skipped_because == "broken"
