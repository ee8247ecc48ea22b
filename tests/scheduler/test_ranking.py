"""Which ready task goes first, and how long a run is expected to take."""

import pytest

from dagexec.scheduler.forecast import forecast
from dagexec.scheduler.ranking import Ranking
from tests.scheduler.driver import Driver, task
from tests.scheduler.workflows import graph_of


def in_rank_order(run, durations):
    ranked = sorted(run.commands.offers, key=Ranking(run.state, durations).score)
    return [node.task.id for node in ranked]


def test_priority_comes_first_and_then_the_order_of_arrival():
    run = Driver(task("low", priority=-1), task("a"), task("b"), task("high", priority=5))
    assert in_rank_order(run, {}) == ["high", "a", "b", "low"]


def test_known_durations_put_the_longest_remaining_path_first_but_not_before_priority():
    tasks = task("long"), task("short"), task("tail", "short"), task("urgent", priority=1)
    durations = {"long": 5, "short": 1, "tail": 10, "urgent": 0.1}
    run = Driver(*tasks, durations=durations)
    assert in_rank_order(run, durations) == ["urgent", "short", "long"]


@pytest.mark.parametrize(
    ("mode", "slots", "cap", "seconds"),
    [("eager", 2, None, 6), ("waves", 2, None, 10), ("eager", 1, None, 11), ("eager", 9, 1, 11)],
)
def test_the_forecast_follows_the_mode_the_slots_and_the_cap(mode, slots, cap, seconds):
    graph = graph_of([task("slow"), task("quick"), task("next", "quick")], concurrency=cap)
    durations = {"slow": 5, "quick": 1, "next": 5}
    assert forecast(graph, durations, mode, slots) == pytest.approx(seconds)


def test_the_forecast_gives_a_fan_out_the_items_it_last_had_and_ignores_locks():
    load = task("load", for_each="list", concurrency=2, locks=("db",))
    graph = graph_of([task("list"), load, task("undo", "load", when="failure")], locks=("x",))
    durations = {"list": 1, "undo": 100} | {f"load[{item}]": 3 for item in range(4)}
    assert forecast(graph, durations, "eager", 8) == pytest.approx(7)


@pytest.mark.parametrize(("slots", "seconds"), [(4, 1), (3, 2), (1, 2)])
def test_the_forecast_counts_the_slots_that_tasks_need(slots, seconds):
    graph = graph_of([task(it, resources={"slots": 2}) for it in "ab"])
    assert forecast(graph, {}, "eager", slots, unknown=1) == pytest.approx(seconds)


def test_an_empty_workflow_takes_no_time():
    assert forecast(graph_of([]), {}, "waves", 1) == 0
