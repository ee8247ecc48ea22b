"""2,000 slots of one-second tasks on one Redis and one coordinator. The tasks are simulated.

Each of the 50 workers is the real one, with its Celery consumer, lanes, claims, leases and
heartbeats. But a slot sleeps on its lane's thread, and has no task process. Slot time is counted
from the first start to the last end, which includes 2,000 lanes starting on this machine's cores.
Redis's CPU covers the same span and the runs' submission.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import psutil

from benchmarks.figures import Figure, Sheet, add_row_options, chosen_rows, new_parser
from benchmarks.rig import Rig, clean_up_on_sigterm, rig
from dagexec import Workflow
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.backends.fleet.worker import consumer, worker  # noqa: F401  # Before the forks.
from dagexec.backends.fleet.worker.options import WorkerOptions
from dagexec.model.events import Outcome
from dagexec.records.report import Report
from dagexec.testing.waiting import wait_until

WORKERS, SLOTS_EACH, TASK_SECONDS = 50, 40, 1.0
ROWS = {"one-run": (1, 30), "ten-runs": (10, 10)}
"""How many runs share the tasks, each able to use every slot; and the tasks for each slot."""
_PATIENCE = 600


class SleepingSlot:
    def use_devices(self, devices: tuple[str, ...]) -> None:
        pass

    def perform(self, run_context, assignments, source) -> Report:
        report = Report()
        for it in assignments:
            began = time.time()
            time.sleep(TASK_SECONDS)
            report.add(Outcome(it.task, it.attempt, began, time.time(), b"null"), it)
        return report


def measure(runs: int, tasks_each: int, scale: float, mode: str) -> Iterator[Figure]:
    workers = max(1, round(WORKERS * scale))
    slots, tasks_each = workers * SLOTS_EACH, max(2, round(tasks_each * scale))
    flow = _sleeps(slots * tasks_each // runs, mode)
    with rig(0) as it, _simulated_workers(it, workers):
        pids = {"Redis": it.redis.process.pid, "coordinator": it.fleet.start_coordinator().pid}
        it.fleet.client.submit(_sleeps(slots, mode)).wait()  # Each slot gets its thread.
        before = {name: _cpu_seconds(pid) for name, pid in pids.items()}
        submitted = [it.fleet.client.submit(flow) for _ in range(runs)]
        for run in submitted:
            while run.info().finished is None:
                time.sleep(0.1)
        spent = {name: _cpu_seconds(pid) - before[name] for name, pid in pids.items()}
        results = [run.result().raise_for_status() for run in submitted]
        ran = [task for result in results for name, task in result.items() if name != "sleep"]
    spans = [(it.started.timestamp(), it.finished.timestamp()) for it in ran]
    first, last = min(spans)[0], max(end for _, end in spans)
    span = last - first

    def used(start: float, end: float) -> float:
        busy = sum(max(0, min(end, ended) - max(start, began)) for began, ended in spans)
        return 100 * busy / (slots * (end - start))

    what = f"slot time used, {len(ran):,} tasks on {slots:,} slots"
    yield Figure(what, used(first, last), "%", at_least=95)
    yield Figure("the same, in the middle third", used(first + span / 3, last - span / 3), "%")
    yield Figure("Redis", 100 * spent["Redis"] / span, "% CPU", at_most=50)
    yield Figure("coordinator", 100 * spent["coordinator"] / span, "% CPU")
    for name, seconds in spent.items():
        yield Figure(f"{name}, CPU for a task", seconds / len(ran) * 1e6, "us")


def _sleeps(count: int, mode: str) -> Workflow:
    flow = Workflow("slots", mode=mode)
    flow.add("sleep", run="simulated", for_each=range(count))
    return flow


@contextmanager
def _simulated_workers(it: Rig, count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(count):
            process = multiprocessing.get_context("fork").Process(target=_serve, args=[it])
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        members = it.fleet.store.presence.membership
        wait_until(lambda: len(members().workers) == count, "the workers", _PATIENCE)
        yield


def _serve(it: Rig) -> None:
    # A real worker has cores of its own. Here, threads that keep waking to ask for the GIL would
    # take all of the machine, and leave Redis none.
    sys.setswitchinterval(1)
    os.environ.update(it.fleet.env)
    runners = mock.Mock(slot=SleepingSlot, start=list, build="")
    with mock.patch.object(worker, "RunnerPool", return_value=runners):
        store = RedisStore(it.redis.url, it.fleet.namespace, "")
        worker.Worker(store, WorkerOptions(slots=SLOTS_EACH, allow_shell=True)).serve()


def _cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def main() -> None:
    parser = new_parser(__doc__)
    add_row_options(parser, ROWS)
    parser.add_argument("--mode", choices=["waves", "eager"], default="waves")
    options = parser.parse_args()
    clean_up_on_sigterm()
    sheet = Sheet(options.json)
    for row in chosen_rows(options.rows):
        for figure in measure(*ROWS[row], options.scale, options.mode):
            sheet.add(row, figure)


if __name__ == "__main__":
    main()
