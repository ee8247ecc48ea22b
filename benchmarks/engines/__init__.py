"""Things that can run a `Job`: dagexec in each of its settings, and its peers.

An engine is a context manager that takes a number of slots. It gives a function that runs a job,
checks the values and returns the seconds taken.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import NamedTuple

import psutil


class Engine(NamedTuple):
    home: str
    """Its `module:function` in this package."""
    package: str | None = None
    program: str | None = None
    is_networked_peer: bool = False

    @property
    def is_installed(self) -> bool:
        has_package = self.package is None or find_spec(self.package) is not None
        return has_package and (self.program is None or shutil.which(self.program) is not None)


ENGINES = {
    "dagexec fleet": Engine("own:fleet"),
    "dagexec threads": Engine("own:threads"),
    "dagexec local": Engine("own:local"),
    "dagexec run": Engine("own:command_line"),
    "Ray": Engine("with_ray:cluster", "ray", is_networked_peer=True),
    "Dask": Engine("with_dask:cluster", "distributed", is_networked_peer=True),
    "Dask, no queuing": Engine("with_dask:unqueued_cluster", "distributed", is_networked_peer=True),
    "dask.threaded": Engine("with_dask:threaded", "dask"),
    "Celery": Engine("with_celery:worker", is_networked_peer=True),
    "make": Engine("with_make:make", program="make"),
}
RAY_AND_DASK = ("Ray", "Dask", "Dask, no queuing")


def ready(names: Iterable[str]) -> list[str]:
    """Those that are installed. If one needs a network, this program starts again without one."""
    wanted = list(dict.fromkeys(names))
    found = [name for name in wanted if ENGINES[name].is_installed]
    if any(ENGINES[name].is_networked_peer for name in found):
        keep_to_loopback()
    for name in wanted:
        if name not in found:
            print(f"{name} is not installed, and is left out", file=sys.stderr)
    return found


def installed_peers(packages: Mapping[str, str]) -> list[str]:
    """Those whose packages are installed. With any, this program starts again without a network."""
    if found := [name for name, package in packages.items() if find_spec(package)]:
        keep_to_loopback()
    for name in packages.keys() - set(found):
        print(f"{name} is not installed, and is left out", file=sys.stderr)
    return found


def keep_to_loopback() -> None:
    """Ray and Dask open ports that run anyone's code, and probe for cloud metadata services."""
    if {name for name, stats in psutil.net_if_stats().items() if stats.isup} == {"lo"}:
        return
    if not (shutil.which("unshare") and shutil.which("ip")):
        sys.exit("peers run in a network namespace, which needs Linux's unshare and ip commands")
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable]
    os.execvp("unshare", ["unshare", "--net", "--map-root-user", *inside, *sys.orig_argv[1:]])
