"""A generator's work belongs to its attempt, and its value is the list of what it yields."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from datetime import date

from tests.behaviour.stage import in_one_mode, in_processes, on, values
from tests.behaviour.tasks import echo, yielding

pytestmark = in_one_mode


def test_every_reader_gets_all_that_was_yielded(stage):
    flow = stage.flow(concurrency=1)
    for source in (yielding.days, yielding.numbers, yielding.lazily):
        flow.add(source.__name__, source)
    flow.add("weekdays", yielding.weekday, for_each="days")
    flow.add("first", echo, for_each="lazily")
    flow.add("second", echo, for_each="lazily")

    found = values(stage.run(flow))

    assert (found["days"], found["weekdays"]) == ([date(2024, 3, 1), date(2024, 3, 2)], [4, 5])
    assert found["numbers"] == [0, 1]
    assert found["first"] == found["second"] == ["A", "B"]


def test_a_generator_fails_and_times_out_like_any_function(stage):
    flow = stage.flow(concurrency=1)
    flow.add("broken", yielding.broken_halfway)
    flow.add("endless", yielding.endless, timeout="100ms")

    result = stage.run(flow)

    assert result["broken"].error.message == "halfway"
    assert result["endless"].error.kind == "timeout"
    assert result.abandoned == ()


@in_processes
def test_a_generator_that_blocks_is_interrupted(stage):
    flow = stage.flow().then("blocked", yielding.blocked, timeout="100ms", grace="10m")

    assert stage.run(flow)["blocked"].error.kind == "timeout"


@on("threads")
def test_a_generator_runs_on_the_callers_executor(stage):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = stage.run(stage.flow().then("days", yielding.days), executor=pool)

    assert len(result["days"].value) == 2


def test_one_that_feeds_a_fan_out_without_end_fails_at_max_tasks(stage):
    flow = stage.flow(max_tasks=50, concurrency=1)
    for source in (yielding.counting, yielding.counting_async):
        flow.add(f"each {source.__name__}", echo, for_each=flow.add(source.__name__, source))

    failures = stage.run(flow).failures

    assert [task.id for task in failures] == ["counting", "counting_async"]
    assert all("fit in max_tasks, 50" in task.error.message for task in failures)
