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


@in_processes
@in_one_mode
def test_a_task_that_replaces_or_closes_stdout_leaves_the_next_able_to_print(stage):
    flow = stage.flow(concurrency=1).then("wrap", untidy.rewrap_stdout, for_each=range(3))
    result = stage.run(flow.then("close", untidy.close_stdout, for_each=range(2)))
    logs = stage.client.get(result.raise_for_status().id).logs()
    assert logs == "wrapped\n" * 3 + "closing\n" * 2


@in_processes
@in_one_mode
def test_the_umask_alarms_and_the_handling_of_children_do_not_carry_over(stage):
    flow = stage.flow(concurrency=1)
    for number in range(6):
        flow.then(str(number), untidy.change_settings)
    found = values(stage.run(flow)).values()
    assert {(umask == 0o777, *rest) for umask, *rest in found} == {(False, True, 0)}


@in_one_mode
def test_what_a_failed_async_task_had_started_does_not_go_on_in_the_next(stage):
    flow = stage.flow(concurrency=1).then("fail", untidy.fail_beside_another, allow_failure=True)
    for number in range(6):
        flow.then(str(number), untidy.let_others_run)
    assert stage.run(flow).ok
    assert not (stage.folder / "lingered").exists()


@in_processes
@in_one_mode
def test_a_forked_child_is_refused_rather_than_given_anothers_answer(stage):
    flow = stage.flow().then("first", run="true").then("ask", untidy.ask_from_a_child)
    assert values(stage.run(flow))["ask"] == 7
