"""dagexec beside Ray, Dask, stock Celery and make, on the same graphs and slots.

Each engine is warm, and paused while another is timed. They take turns on a graph until each has
had its rounds or spent its seconds, so a slow one may be timed only once. A ratio above 1 means
that dagexec is faster than the best of the peers named.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from benchmarks import engines, figures
from benchmarks.engines import RAY_AND_DASK
from benchmarks.engines.host import Host
from benchmarks.figures import Figure, Sheet
from benchmarks.job import Job
from benchmarks.rig import clean_up_on_sigterm
from benchmarks.shapes import Shape, chain, diamond, layered, tree, wide

_SMALL = 10


class Work(NamedTuple):
    """Rows with the same work share their peers' timings."""

    shape: Callable[[int], Shape]
    size: int
    is_commands: bool = False


class Row(NamedTuple):
    work: Work
    engine: str
    peers: tuple[str, ...]
    target: float
    mode: str = "eager"
    is_batched: bool = True
    takes_values: bool = False


_FLEET, _THREADS = "dagexec fleet", "dagexec threads"
_CELERY, _THREADED, _MAKE = ("Celery",), ("dask.threaded",), ("make",)
_LARGE = {shape.__name__: Work(shape, 20_000) for shape in (wide, layered, tree)}
_COMMANDS = Work(wide, 2_000, is_commands=True)

ROWS = {
    **{f"eager-{name}": Row(work, _FLEET, RAY_AND_DASK, 20) for name, work in _LARGE.items()},
    "eager-values": Row(_LARGE["layered"], _FLEET, RAY_AND_DASK, 20, takes_values=True),
    "eager-chain": Row(Work(chain, 1_000), _FLEET, RAY_AND_DASK, 5),
    "eager-diamond": Row(Work(diamond, 4), _FLEET, RAY_AND_DASK, 1),
    "unbatched-wide": Row(_LARGE["wide"], _FLEET, RAY_AND_DASK, 5, is_batched=False),
    "unbatched-layered": Row(_LARGE["layered"], _FLEET, RAY_AND_DASK, 5, is_batched=False),
    "waves-wide": Row(_LARGE["wide"], _FLEET, RAY_AND_DASK, 5, "waves"),
    "waves-layered": Row(_LARGE["layered"], _FLEET, RAY_AND_DASK, 5, "waves"),
    "celery-wide": Row(Work(wide, 5_000), _FLEET, _CELERY, 20, "waves"),
    "celery-layered": Row(Work(layered, 5_000), _FLEET, _CELERY, 20, "waves"),
    "celery-chain": Row(Work(chain, 300), _FLEET, _CELERY, 1, "waves"),
    **{f"threads-{name}": Row(work, _THREADS, _THREADED, 2) for name, work in _LARGE.items()},
    "commands-threads": Row(_COMMANDS, _THREADS, _MAKE, 0.7),
    "commands-local": Row(_COMMANDS, "dagexec local", _MAKE, 0.7),
    "commands-cli": Row(_COMMANDS, "dagexec run", _MAKE, 0.7),
    "commands-fleet": Row(_COMMANDS, _FLEET, _MAKE, 0.7),
}


def main() -> None:
    options = _parse()
    clean_up_on_sigterm()
    rows = {name: ROWS[name] for name in figures.chosen_rows(options.rows)}
    peers = [] if options.alone else [peer for row in rows.values() for peer in row.peers]
    names = engines.ready([*(row.engine for row in rows.values()), *peers])
    by_work: dict[Work, dict[str, Row]] = defaultdict(dict)
    for name, row in rows.items():
        by_work[row.work][name] = row
    sheet = Sheet(options.json)
    with ExitStack() as stack:
        hosts = {name: stack.enter_context(closing(Host(name, options.slots))) for name in names}
        for work, group in by_work.items():
            shape = work.shape(figures.scaled(work.size, options.scale))
            entrants = _entrants(group, shape, hosts)
            repeats = options.repeats if work.size <= _SMALL else 1
            samples = _take_turns(entrants, options.rounds, options.seconds, repeats)
            for name, row in group.items():
                for figure in _figures(name, row, len(shape), samples):
                    sheet.add(name, figure)
    if options.chart:
        from benchmarks.chart import draw

        draw(sheet.rows, options.chart)


def _parse():
    parser = figures.new_parser(__doc__)
    figures.add_row_options(parser, ROWS)
    add = parser.add_argument
    add("--slots", type=figures.at_least_one, default=2, help="default: 2")
    add("--rounds", type=figures.at_least_one, default=5, help="default: 5")
    add("--seconds", type=figures.positive, default=4, help="for an engine on a graph; default: 4")
    add("--repeats", type=figures.at_least_one, default=51, help="of a tiny graph; default: 51")
    add("--alone", action="store_true", help="leave out the peers")
    add("--chart", type=Path, metavar="FILE", help="draw the rates as an SVG, with matplotlib")
    return parser.parse_args()


def _entrants(
    rows: dict[str, Row], shape: Shape, hosts: dict[str, Host]
) -> dict[str, tuple[Host, Job]]:
    """Who runs what: dagexec under each row's name, and each peer under its own."""
    entrants = {}
    for name, row in rows.items():
        options = {} if row.is_batched else {"on_worker_lost": "fail"}
        job = Job(
            name, shape, row.mode, options, row.work.is_commands, takes_values=row.takes_values
        )
        entrants[name] = hosts[row.engine], job
        entrants |= {peer: (hosts[peer], job) for peer in row.peers if peer in hosts}
    return entrants


def _take_turns(
    entrants: dict[str, tuple[Host, Job]], rounds: int, seconds: float, repeats: int
) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, (host, job) in entrants.items():
            if sum(samples[name]) * repeats < seconds:
                samples[name].append(host.time(job, repeats))
    return samples


def _figures(name: str, row: Row, size: int, samples: dict[str, list[float]]) -> Iterator[Figure]:
    rates = {}
    for entrant in filter(samples.__contains__, (name, *row.peers)):
        times = samples[entrant]
        median = statistics.median(times)
        rates[entrant] = size / median
        who = "dagexec" if entrant == name else entrant
        spread = f"median of {len(times)}, spread {(max(times) - min(times)) / median:.0%}"
        yield Figure(
            f"{who}: {size:,} in {median * 1e3:,.2f} ms, {spread}", size / median, "tasks/s"
        )
    ours = rates.pop(name)
    if rates:
        best = max(rates, key=rates.__getitem__)
        # Without one of the peers, the best of the rest proves nothing about the target.
        target = row.target if len(rates) == len(row.peers) else None
        yield Figure(f"against {best}", ours / rates[best], "x", at_least=target)


if __name__ == "__main__":
    main()
