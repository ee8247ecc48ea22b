"""dagexec alone: large graphs, CPU and memory, locks, queues, values and operations."""

import sys
import traceback

from benchmarks import figures
from benchmarks.rig import clean_up_on_sigterm
from benchmarks.scale import control_flow, features, isolation, latency, operations, sharing, size

ROWS = {
    # These two come first: a child's peak memory is never reported below this process's own.
    "million": size.million,
    "check": size.check,
    "cpu": size.cpu,
    "sleeps": size.sleeps,
    "cpu-tasks": latency.cpu_tasks,
    "round-trips": latency.round_trips,
    "for-each": features.for_each,
    "values": features.values,
    "ship": features.ship,
    "join": features.join,
    "retries": features.retries,
    "timeouts": features.timeouts,
    "skips": features.skips,
    "cache": features.cache,
    "sub-workflows": control_flow.sub_workflows,
    "approvals": control_flow.approvals,
    "rate": control_flow.rate,
    "lock-one": sharing.one_lock,
    "lock-distinct": sharing.distinct_locks,
    "queue": sharing.queue,
    "fairness": sharing.fairness,
    "history": operations.history,
    "hand-over": operations.hand_over,
    "large-run": isolation.large_run,
    "hostile-runs": isolation.hostile_runs,
}


def main() -> None:
    parser = figures.new_parser(__doc__)
    figures.add_row_options(parser, ROWS)
    options = parser.parse_args()
    clean_up_on_sigterm()
    sheet, broken = figures.Sheet(options.json), []
    for row in figures.chosen_rows(options.rows):
        try:
            for figure in ROWS[row](options.scale):
                sheet.add(row, figure)
        except Exception:
            traceback.print_exc()
            broken.append(row)
    if broken:
        sys.exit(f"these rows broke: {', '.join(broken)}")


if __name__ == "__main__":
    main()
