"""`on_progress` and `on_event`."""

from dagexec import Retry
from tests.behaviour.tasks import broken, nothing, step


def test_events_tell_each_tasks_story_and_progress_counts_every_outcome(stage):
    events, progress = [], []
    flow = stage.flow(concurrency=2).then("flaky", step, args={"fails": 1}, retry=Retry.fixed(2, 0))
    flow.then("each", step, for_each=[1, 2]).then("bad", broken).then("last", step)

    result = stage.run(flow, on_event=events.append, on_progress=lambda *it: progress.append(it))

    stories = {task: [(it.kind, it.attempt) for it in events if it.task == task] for task in result}
    assert stories == {
        "flaky": [("started", 1), ("retrying", 1), ("started", 2), ("succeeded", 2)],
        "each": [("succeeded", 0)],
        "each[0]": [("started", 1), ("succeeded", 1)],
        "each[1]": [("started", 1), ("succeeded", 1)],
        "bad": [("started", 1), ("failed", 1)],
        "last": [("skipped", 0)],
    }
    assert [(it.kind, it.error.message) for it in events if it.error] == [
        ("retrying", "attempt 1 broke"),
        ("failed", "attempt 1 broke"),
    ]
    assert {event.run for event in events} == {result.id}
    assert progress == sorted(set(progress))
    assert progress[-1] == (6, 6)


def test_each_of_many_quick_tasks_is_announced_once(stage):
    events = []
    flow = stage.flow(concurrency=2)
    for number in range(1000):
        flow.add(str(number), nothing)

    result = stage.run(flow, on_event=events.append)

    told = sorted((event.task, event.kind) for event in events)
    assert told == sorted((task, kind) for task in result for kind in ("started", "succeeded"))


def test_a_callback_that_raises_is_logged_and_harms_nothing(stage, caplog):
    def clumsy(*_):
        raise ZeroDivisionError("in a callback")

    flow = stage.flow(concurrency=1).then("bad", broken, priority=1)
    flow.add("good", step)

    result = stage.run(flow, on_event=clumsy, on_progress=clumsy, on_error=clumsy)

    assert (result["bad"].status, result["good"].status) == ("failed", "succeeded")
    assert "ZeroDivisionError: in a callback" in caplog.text
