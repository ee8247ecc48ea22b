"""`flow.run()`: threads of this process, or the caller's executor."""

import gc
import multiprocessing
import os
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from dagexec import Context, InvalidWorkflow, Retry, UsageError, Workflow
from dagexec.testing.waiting import wait_until
from tests.behaviour.tasks import echo, list_failures


@pytest.fixture
def release():
    """Lets go of threads that a test has left waiting."""
    event = threading.Event()
    yield event
    event.set()


def test_any_object_is_passed_on_as_it_is():
    lock = threading.Lock()
    flow = Workflow(params={"handle": lock})
    flow.add("param", lambda handle: handle)
    flow.add(
        "pair", lambda left, right: (left, right), args={"left": lock}, inputs={"right": "param"}
    )
    flow.add("generator", lambda: (each for each in [lock, float("inf")]))
    flow.add("each", lambda item: item, for_each="generator")

    result = flow.run()

    assert (result["pair"].value, result["each"].value) == ((lock, lock), [lock, float("inf")])


def test_an_argument_may_contain_itself():
    ring = []
    ring.append(ring)

    assert Workflow().then("a", echo, args={"value": ring}).run()["a"].value is ring


def test_what_leaves_the_process_must_be_importable_and_json():
    with pytest.raises(InvalidWorkflow, match="a lambda cannot be sent"):
        Workflow().then("a", lambda: 1, env={"A": "1"}).run()

    flow = (
        Workflow().then("lock", threading.Lock).then("command", run="true", inputs={"it": "lock"})
    )
    error = flow.run()["command"].error

    assert (error.kind, "'it' cannot be sent" in error.message) == ("value", True)


def test_the_callers_thread_pool_runs_the_functions_and_stays_open():
    def where(ctx: Context, item):
        return ctx.task_id, threading.current_thread().name

    with ThreadPoolExecutor(1, "mine") as pool:
        result = Workflow().then("each", where, for_each=range(2)).run(executor=pool)

        assert result["each"].value == [("each[0]", "mine_0"), ("each[1]", "mine_0")]
        assert pool.submit(int).result() == 0


def test_the_callers_process_pool_takes_what_pickle_takes():
    flow = Workflow().then("pid", os.getpid).then("set", echo, args={"value": {1}})
    flow.add("unpicklable", lambda: 1)
    flow.add("context", list_failures)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = flow.run(executor=pool)

    assert result["pid"].value not in (None, os.getpid())
    assert result["set"].value == {1}
    assert "pickle" in result["unpicklable"].error.message
    assert "Context cannot be" in result["context"].error.message


def test_an_executor_that_refuses_work_fails_the_task_at_once():
    pool = ThreadPoolExecutor()
    pool.shutdown()

    result = Workflow().then("a", int, retry=Retry.fixed(2, "1h")).then("b", int).run(executor=pool)

    assert (result["a"].error.kind, result["b"].status) == ("refused", "skipped")
    assert "after shutdown" in result["a"].error.message


def test_a_task_that_is_still_queued_in_the_executor_is_cancelled_uncalled(release):
    calls, cancel = [], threading.Event()
    flow = Workflow().then("queued", lambda: calls.append(1), grace="1h")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(release.wait)
        result = flow.run(executor=pool, cancel=cancel, on_event=lambda _: cancel.set())
        release.set()

    assert (result["queued"].status, calls) == ("cancelled", [])


def test_a_broker_and_an_executor_exclude_each_other():
    with ThreadPoolExecutor() as pool, pytest.raises(UsageError, match="not both"):
        Workflow().run(executor=pool, broker="redis://127.0.0.1:1")


def test_a_thread_that_does_not_stop_is_named_and_left_behind(release):
    flow = (
        Workflow().then("deaf", release.wait, timeout=0.05, grace=0.05, retry=3).then("next", int)
    )
    flow.add("other", int)

    result = flow.run()

    assert (result.status, result.abandoned) == ("failed", ("deaf",))
    assert (result["deaf"].error.kind, result["deaf"].attempts) == ("timeout", 1)
    assert (result["next"].status, result["other"].status) == ("skipped", "succeeded")


def test_a_run_whose_only_slot_is_kept_by_an_abandoned_thread_still_returns(release):
    flow = Workflow(concurrency=1).then("deaf", release.wait, timeout=0.05, grace=0, priority=1)
    flow.add("starved", int)

    result = flow.run()

    assert (result.status, result.reason) == ("timed_out", "deaf did not stop")
    assert (result["starved"].status, result["starved"].attempts) == ("cancelled", 0)


def test_what_an_abandoned_thread_returns_later_changes_nothing(release):
    cancel = threading.Event()

    def deaf():
        cancel.set()
        release.wait()
        return "late"

    with ThreadPoolExecutor() as pool:
        result = Workflow().then("deaf", deaf, grace=0).run(cancel=cancel, executor=pool)
        before = result.to_json()
        release.set()

    assert (result["deaf"].status, result.abandoned) == ("cancelled", ("deaf",))
    assert result.to_json() == before


def test_a_retry_waits_for_the_thread_that_timed_out_to_return():
    marks = []

    def slow_to_notice(ctx: Context):
        marks.append(f"start {ctx.attempt}")
        while ctx.attempt == 1 and not ctx.cancelled:
            threading.Event().wait(0.1)
        marks.append(f"end {ctx.attempt}")

    Workflow().then("a", slow_to_notice, timeout=0.01, retry=Retry.fixed(2, 0)).run()

    assert marks == ["start 1", "end 1", "start 2", "end 2"]


def test_a_task_may_run_a_workflow_of_its_own():
    def inner(item):
        return Workflow().then("double", lambda: 2 * item).run()["double"].value

    result = Workflow(concurrency=2).then("each", inner, for_each=range(50)).run()

    assert result["each"].value == list(range(0, 100, 2))


def test_values_are_freed_with_their_result_and_need_no_garbage_collection():
    flow = Workflow()
    flow.add("large", threading.Event)
    gc.disable()
    try:
        value = weakref.ref(flow.run()["large"].value)
        wait_until(lambda: value() is None, "the value to be freed", timeout=10)
    finally:
        gc.enable()
