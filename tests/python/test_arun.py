"""`await flow.arun()`."""

import asyncio
import threading

import pytest

from dagexec import Context, InvalidWorkflow, UsageError, Workflow
from dagexec.testing.waiting import wait_until


def test_many_runs_go_on_at_once_beside_the_event_loop():
    everyone = threading.Barrier(41, timeout=60)

    def meet(number):
        everyone.wait()
        return number

    async def main():
        flow = Workflow(params={"number": None}).then("meet", meet)
        runs = asyncio.gather(*(flow.arun({"number": number}) for number in range(40)))
        await asyncio.to_thread(everyone.wait)
        return await runs

    assert [result["meet"].value for result in asyncio.run(main())] == list(range(40))


def test_cancelling_it_cancels_the_run_and_waits_for_the_cleanups():
    started, marks = threading.Event(), []

    def work(ctx: Context):
        started.set()
        wait_until(lambda: ctx.cancelled)

    flow = Workflow().then("work", work).then("next", lambda: marks.append("next"))
    flow.then("teardown", lambda: marks.append("teardown"), when="always")

    async def main():
        running = asyncio.create_task(flow.arun())
        await asyncio.to_thread(started.wait)
        running.cancel()
        await asyncio.wait([running])
        return running.cancelled(), list(marks)

    assert asyncio.run(main()) == (True, ["teardown"])


def test_it_takes_the_keywords_of_run_and_raises_as_run_does():
    progress = []
    flow = Workflow().then("a", int).then("b", int)

    result = asyncio.run(flow.arun(only=["a"], on_progress=lambda *it: progress.append(it)))

    assert (list(result), progress) == (["a"], [(1, 1)])
    with pytest.raises(InvalidWorkflow, match="nope"):
        asyncio.run(flow.arun(params={"nope": 1}))


def test_the_plain_run_works_inside_an_event_loop_too():
    async def answer():
        return await asyncio.sleep(0, 42)

    async def main():
        return Workflow().then("a", answer).run()

    assert asyncio.run(main())["a"].value == 42


@pytest.mark.parametrize("hook", ["on_progress", "on_event", "on_error"])
def test_an_async_callback_is_refused_before_anything_runs(hook):
    async def callback(*_):
        pass

    calls = []
    with pytest.raises(UsageError, match="must not be async"):
        asyncio.run(Workflow().then("a", lambda: calls.append(1)).arun(**{hook: callback}))
    assert calls == []
