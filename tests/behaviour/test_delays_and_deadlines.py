"""A task's `delay`, and the `timeout` and `retry` of a sub-workflow, on every backend."""

from tests.behaviour.stage import in_one_mode, statuses


def test_a_delay_holds_no_slot(stage):
    flow = stage.flow(concurrency=1)
    flow.add("late", run="true", delay="300ms", priority=1)
    flow.add("other", run="true")
    result = stage.run(flow).raise_for_status()
    assert result["other"].started < result["late"].started
    assert (result["late"].started - result.started).total_seconds() > 0.25


@in_one_mode
def test_a_sub_workflow_that_times_out_is_stopped_cleaned_up_and_tried_again(stage):
    flow = stage.load(
        """
        tasks:
          host:
            timeout: 1.5s
            retry: {attempts: 2, delay: 0}
            cwd: "{params.folder}"
            workflow:
              tasks:
                install: {run: test -e undone || sleep 600}
                undo: {run: touch undone, needs: install, when: incomplete}
        """
    )
    events = []
    result = stage.run(flow, on_event=events.append)
    expected = {"host": "succeeded", "host/install": "succeeded", "host/undo": "skipped"}
    assert statuses(result) == expected
    (retrying,) = [it for it in events if it.kind == "retrying"]
    assert "host/install: its sub-workflow timed out" in retrying.error.message
