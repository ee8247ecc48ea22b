"""What one task does to its process harms neither the run nor the next task."""

from tests.behaviour.stage import in_one_mode, in_processes, values
from tests.behaviour.tasks import untidy


@in_processes
@in_one_mode
def test_a_tasks_forked_child_does_not_carry_on_as_the_runner(stage):
    assert values(stage.run(stage.flow().then("fork", untidy.fork_and_wait))) == {"fork": 0}


@in_processes
@in_one_mode
def test_each_task_gets_the_folder_and_the_signal_handler_afresh(stage):
    flow = stage.flow(concurrency=1, defaults={"on_worker_lost": "fail"})
    flow.add("folders", untidy.wander, for_each=range(6))
    flow.add("handlers", untidy.reset_sigterm, for_each=range(6))
    got = values(stage.run(flow))
    assert "/" not in got["folders"]
    assert got["handlers"] == [True] * 6


@in_processes
@in_one_mode
def test_a_thread_left_holding_the_gil_does_not_hang_the_run(stage):
    flow = stage.flow(defaults={"timeout": 5, "grace": 0.1})
    result = stage.run(flow.then("hog", untidy.leave_a_thread_that_takes_the_gil))
    # The thread takes the GIL just after the outcome is written, or on a busy machine just before.
    assert result["hog"].value == "done" or result["hog"].error.kind == "timeout"
