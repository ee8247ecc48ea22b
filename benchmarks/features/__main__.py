"""Time each feature at one size and at ten times that, on a fleet of 2 slots with storage.

Each goes through Python, through the command line, and through the command line with
DAGEXEC_SERVER. Interfaces are compared less what each takes for a run of one task.
"""

import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.features import tasks
from benchmarks.features.interfaces import CommandLine, Python
from benchmarks.features.table import ECHO, FEATURES, Trial
from benchmarks.figures import Figure, Sheet, add_row_options, chosen_rows, new_parser, scaled
from benchmarks.job import timed
from benchmarks.rig import Rig, clean_up_on_sigterm, rig, scratch_folder
from dagexec.testing.redis_server import free_port
from dagexec.testing.waiting import wait_until

_LINEAR, _FAR_SLOWER = 15, 3
_UNNOTICED_SECONDS = 0.3
"""Times are compared as if no larger trial took less, since below that they are mostly noise."""


def measure(it: Rig, users: dict, fixed: dict, feature: str, scale: float) -> Iterator[Figure]:
    size, unit, set_up = FEATURES[feature]
    small, growth, beyond = scaled(size, scale), [], []
    for name, user in users.items():
        seconds = [timed(set_up(_trial(it, user, each))) for each in (small, 10 * small)]
        growth.append(seconds[1] / max(seconds[0], _UNNOTICED_SECONDS / 10))
        beyond.append(max(seconds[1] - fixed[name], _UNNOTICED_SECONDS))
        for each, taken in zip((small, 10 * small), seconds, strict=True):
            yield Figure(f"{name}, {each:,} {unit}", taken, "s")
    yield Figure("the larger over the smaller, at worst", max(growth), "x", at_most=_LINEAR)
    yield Figure(
        "the slowest interface over Python", max(beyond) / beyond[0], "x", at_most=_FAR_SLOWER
    )


def _trial(it: Rig, user: Python | CommandLine, size: int) -> Trial:
    return Trial(size, Path(tempfile.mkdtemp(prefix="t", dir=it.folder)), user, it.fleet.client)


def _start(it: Rig) -> dict[str, Python | CommandLine]:
    """Start a worker, a coordinator and a server, and return a user of each interface."""
    fleet, port, token = it.fleet, free_port(), secrets.token_hex(24)
    server = fleet.start(
        "server", "--port", str(port), env={"DAGEXEC_TOKENS": f"{token}:ada:admin"}
    )
    fleet.start_worker("--allow-shell", imports=[tasks.__name__])
    fleet.start_coordinator()
    wait_until(lambda: fleet.expect_alive(server) or f":{port}" in fleet.log(server), "the server")
    remote = {"DAGEXEC_SERVER": f"http://127.0.0.1:{port}", "DAGEXEC_TOKEN": token}
    return {
        "Python": Python(fleet.client),
        "command line": CommandLine(fleet.env),
        "HTTP": CommandLine(remote),
    }


def main() -> None:
    parser = new_parser(__doc__)
    add_row_options(parser, FEATURES)
    options = parser.parse_args()
    clean_up_on_sigterm()
    sheet = Sheet(options.json)
    with scratch_folder() as storage, rig(0, {"DAGEXEC_STORAGE": str(storage)}) as it:
        users, fixed = _start(it), {}
        for name, user in users.items():
            run = _trial(it, user, 1).run({"echo": ECHO}, 1)
            fixed[name] = min(timed(run) for _ in range(2))
            sheet.add("one task", Figure(name, fixed[name], "s"))
        for feature in chosen_rows(options.rows):
            for figure in measure(it, users, fixed, feature, options.scale):
                sheet.add(feature, figure)


if __name__ == "__main__":
    main()
