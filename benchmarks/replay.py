"""Replays recorded workflows (WfFormat files) on a fleet, with each task as a scaled sleep.

A figure is the time taken over the lower bound: the longer of the critical path and all the work
spread over the slots. The second run of a graph knows each task's duration from the first.
Each run of dagexec is checked, by the tasks' own timestamps, for order, waves, the cap and one
call per task. The exit status is 1 if a check fails or a wave was not settled by its chord.
"""

import statistics
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks import audit, engines, figures, tasks, wfformat
from benchmarks.engines.host import Host
from benchmarks.figures import Figure, Sheet
from benchmarks.job import Job, task_ids, timed_afresh
from benchmarks.rig import Rig, clean_up_on_sigterm, rig
from dagexec import Workflow

_TARGETS = {"dagexec, eager, run 2": 1.08}
_PEERS = {"ray": "Ray", "dask": "Dask", "dask-unqueued": "Dask, no queuing"}


def main() -> None:
    options = _parse()
    clean_up_on_sigterm()
    cap = min(options.cap or options.slots, options.slots)
    jobs = [_stretched(file, cap, options.seconds) for file in options.files]
    peers = engines.ready(_PEERS[peer] for peer in options.peer)
    sheet, faults = Sheet(options.json), []

    def add(row: str, seconds: Iterator[float]) -> None:
        ratios = []
        for job, taken in zip(jobs, seconds, strict=True):
            ratios.append(taken / options.seconds)
            sheet.add(row, Figure(f"{job.name}, {len(job.shape):,} tasks", ratios[-1], "x"))
        mean = statistics.geometric_mean(ratios)
        sheet.add(row, Figure("geometric mean", mean, "x", at_most=_TARGETS.get(row)))

    for mode in options.mode or ["eager"]:
        with rig(options.slots) as it:  # A new one, so that the first run has no history.
            for run in range(1, options.runs + 1):
                seconds = (_replay(it, replace(job, mode=mode), cap, faults) for job in jobs)
                add(f"dagexec, {mode}, run {run}", seconds)
    for peer in peers:
        with closing(Host(peer, cap)) as host:
            add(peer, map(host.time, jobs))
    if faults:
        sys.exit("\n".join(faults))
    print("every run of dagexec passed its checks")


def _parse():
    parser = figures.new_parser(__doc__)
    add, count = parser.add_argument, figures.at_least_one
    add("files", nargs="+", type=Path, metavar="FILE")
    add("--mode", action="append", choices=["eager", "waves"], help="repeatable; default: eager")
    add("--slots", type=count, default=16, help="the worker's; default: 16")
    add("--cap", type=count, help="the run's concurrency; default: the slots")
    add("--runs", type=count, default=2, help="of each graph in each mode; default: 2")
    add("--seconds", type=figures.positive, default=4, help="each graph's lower bound; default: 4")
    add("--peer", action="append", choices=_PEERS, default=[], help="repeatable; default: none")
    return parser.parse_args()


def _stretched(file: Path, slots: int, seconds: float) -> Job:
    try:
        job = wfformat.read(file)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        sys.exit(f"{file}: cannot be read as WfFormat: {type(error).__name__}: {error}")
    factor = seconds / wfformat.lower_bound(job, slots)
    return replace(job, sleeps=[each * factor for each in job.sleeps])


def _replay(it: Rig, job: Job, cap: int, faults: list[str]) -> float:
    record, ids = it.folder / "record", task_ids(len(job.shape))
    record.write_text("")

    def run() -> None:
        flow = Workflow(job.name, mode=job.mode, concurrency=cap)
        for task, parents in enumerate(job.shape):
            args = {"task": task, "seconds": job.sleeps[task], "record": str(record)}
            flow.add(ids[task], tasks.sleep_on_record, args=args, needs=[ids[it] for it in parents])
        result = it.run(flow)
        job.read(result)
        if missed := sum(wave.settled_by != "chord" for wave in result.waves):
            faults.append(f"{job.name}: {missed} waves were not settled by their chord")

    seconds = timed_afresh(run)
    faults += [f"{job.name}: {fault}" for fault in audit.violations(job, record.read_text(), cap)]
    return seconds


if __name__ == "__main__":
    main()
