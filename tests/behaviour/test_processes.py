"""What tasks may count on from the process that they run in."""

from collections import Counter

from tests.behaviour.stage import in_one_mode, in_processes, values
from tests.behaviour.tasks import processes, step


def test_a_provider_makes_one_object_in_each_process(stage):
    flow = stage.flow(concurrency=2)
    flow.add("query", processes.query, for_each=range(20), args={"a": 1, "b": 2})
    flow.add("in vain", processes.query_in_vain, allow_failure=True)

    result = stage.run(flow)

    identities = set(values(result)["query"])
    assert len({identity.split()[0] for identity in identities}) == len(identities) <= 4
    assert str(result["in vain"].error) == "ConnectionError: no route to the warehouse"
    if stage.backend == "local":
        assert set(stage.trace.of_kind("closed")) == identities


@in_processes
@in_one_mode
def test_a_task_may_use_multiprocessing(stage):
    flow = stage.flow(concurrency=1)
    flow.add("squares", processes.squares_in_parallel, for_each=["fork", "spawn", "spawn"])

    assert values(stage.run(flow))["squares"] == [[4, 9]] * 3


def test_a_function_that_turns_slow_after_a_thousand_quick_calls_strands_nothing(stage):
    waits_for_the_rest = {"slow": 1000, "last": 1299}
    flow = stage.flow(concurrency=2)
    flow.add("work", processes.quick_but_once, for_each=range(1300), args=waits_for_the_rest)

    result = stage.run(flow).raise_for_status()

    assert sorted(map(int, stage.trace.calls)) == list(range(1300))
    assert {result[f"work[{number}]"].attempts for number in range(1300)} == {1}


@in_processes
def test_a_task_that_always_kills_its_process_runs_four_times_and_harms_no_other(stage):
    flow = stage.flow(concurrency=2)
    flow.add("work", processes.quick_or_fatal, for_each=range(300), args={"fatal": 200})
    flow.add(
        "once", processes.quick_or_fatal, args={"item": -1, "fatal": -1}, on_worker_lost="fail"
    )
    flow.add("later", step, needs=["work", "once"], when="always")

    result = stage.run(flow)

    assert Counter(map(int, stage.trace.calls[:-1])) == Counter([*range(-1, 300), 200, 200, 200])
    assert [task.id for task in result.failures] == ["work", "work[200]", "once"]
    assert (result["work[200]"].error.kind, result["work[200]"].attempts) == ("worker_lost", 4)
    assert result["later"].ok
