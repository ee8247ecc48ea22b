"""What a slot does with a batch whose tasks differ."""

import os
import sys
import time
from contextlib import closing
from types import SimpleNamespace

from dagexec.backends.process.launch import Launch
from dagexec.backends.process.pool import RunnerPool
from dagexec.engine.stopping import stop_by_run
from dagexec.model.specs import Task, TaskSpec
from dagexec.runtime.host import RunContext
from tests.scheduler.driver import Driver, no_values


def test_a_task_whose_sub_workflow_has_timed_out_does_not_start_behind_another(tmp_path):
    spec = TaskSpec(run="touch $DAGEXEC_TASK")
    run = Driver(Task("timely", spec), Task("overdue", spec))
    timely, overdue = batch = list(map(run.scheduler.assignment, run.commands.offers))
    timely.deadline, overdue.deadline = time.time() + 3600, time.time() - 1
    source = SimpleNamespace(
        queries=SimpleNamespace(values=no_values), reason_to_stop=lambda it: stop_by_run(it, 0)
    )

    with closing(RunnerPool(Launch(dict(os.environ), sys.path, tmp_path))) as pool:
        report = pool.slot().perform(RunContext("run", "ada", run.state.settings), batch, source)

    assert ([it.error for it in report.outcomes], report.returned) == ([None], [overdue.task])
    assert (tmp_path / "timely").exists()
    assert not (tmp_path / "overdue").exists()
