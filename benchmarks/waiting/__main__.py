"""Time tasks that wait, sharing 2 slots.

waits: 20,000 async waits of 100 ms, 2,000 at once, beside streaQ and Celery with gevent. Each peer
  has 2 worker processes, and is tried with several settings on a tenth of the tasks first.
  dagexec is timed until it holds every value, and the peers only until their results are stored.
urls: examples/fetch, which gets 5,000 pages from a site that allows 200 requests a second.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from benchmarks.engines import installed_peers
from benchmarks.figures import Figure, Sheet, add_row_options, chosen_rows, new_parser, scaled
from benchmarks.job import require
from benchmarks.rig import ROOT, clean_up_on_sigterm, rig
from benchmarks.waiting import tasks
from dagexec import Workflow

SLOTS, AT_ONCE, WAITS, URLS = 2, 2000, 20_000, 5000
PEERS = {"streaQ": ("with_streaq", "streaq"), "Celery with gevent": ("with_celery", "gevent")}
"""Each with its module here, and the package that it needs."""
SETTINGS = ((AT_ONCE, 1), (AT_ONCE, 4), (AT_ONCE // 5, 1))
"""Tasks at once, and how many times as many to prefetch. A peer may do better with fewer."""


def waits(scale: float, peers: list[str]) -> Iterator[Figure]:
    size, best = scaled(WAITS, scale), 0.0
    with _fleet("benchmarks.waiting.tasks") as client:
        _wait_on(client, min(size, AT_ONCE))
        ours = size / min(_wait_on(client, size) for _ in range(3))
    yield Figure("dagexec fleet", ours, "tasks/s")
    for name in peers:
        workers = import_module(f"benchmarks.waiting.{PEERS[name][0]}").workers
        setting = min(SETTINGS, key=lambda it: _time_peer(workers, it, max(1, size // 10)))
        rate = size / _time_peer(workers, setting, size)
        best = max(best, rate)
        yield Figure(f"{name}, {setting[0]:,} at once, prefetch {setting[1]}", rate, "tasks/s")
    if peers:
        yield Figure("against the better peer", ours / best, "x", at_least=8)


def urls(scale: float, _: list[str]) -> Iterator[Figure]:
    from examples.fetch.fetch import flow

    size, command = scaled(URLS, scale), [sys.executable, "examples/fetch/site_server.py", "0"]
    with (
        _fleet("examples.fetch.fetch") as client,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as site,
    ):
        try:
            params = {"site": site.stdout.readline().strip(), "pages": size}
            began = time.monotonic()
            result = client.run(flow, params=params).raise_for_status()
            seconds = time.monotonic() - began
        finally:
            site.terminate()
    pages = [result[f"fetch[{number}]"] for number in range(size)]
    require(all(it.value == len(f"This is /pages/{n}") for n, it in enumerate(pages)), "wrong size")
    yield Figure(f"{size:,} URLs, each with its outcome", seconds, "s", at_most=28)
    yield Figure("requests", sum(it.attempts for it in pages), "")


@contextmanager
def _fleet(module: str):
    with rig(0) as it:
        it.fleet.start_worker(slots=SLOTS, imports=[module])
        yield it.fleet.client


def _wait_on(client, size: int) -> float:
    began = time.perf_counter()
    flow = Workflow("waits", concurrency=AT_ONCE)
    flow.add("wait", tasks.wait, for_each=range(size), per_slot=AT_ONCE // SLOTS)
    require(client.run(flow)["wait"].value == list(range(size)), "dagexec gave a wrong value")
    return time.perf_counter() - began


def _time_peer(workers, setting: tuple[int, int], size: int) -> float:
    with workers(SLOTS, *setting) as run:
        run(min(size, 500))  # So that its workers have started.
        return run(size)


ROWS = {"waits": waits, "urls": urls}


def main() -> None:
    parser = new_parser(__doc__)
    add_row_options(parser, ROWS)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    rows = chosen_rows(options.rows)
    packages = {name: package for name, (_, package) in PEERS.items()}
    peers = [] if options.alone or "waits" not in rows else installed_peers(packages)
    clean_up_on_sigterm()
    sheet = Sheet(options.json)
    for row in rows:
        for figure in ROWS[row](options.scale, peers):
            sheet.add(row, figure)


if __name__ == "__main__":
    main()
