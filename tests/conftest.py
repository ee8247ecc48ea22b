import ast
import gc
import os
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dagexec.testing.fleet import LocalFleet

ROOT = Path(__file__).parent.parent

# Not in its own package, which tasks import and which would then cost them pytest.
pytest.register_assert_rewrite("tests.isolation.site")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# No test, and no process of one, may reach the collector or the chat rooms of whoever runs it.
for inherited in list(os.environ):
    if inherited.startswith(("OTEL_", "TRACEPARENT", "DAGEXEC_NOTIFY_", "DAGEXEC_DASHBOARD")):
        del os.environ[inherited]

if sys.version_info < (3, 12, 2):
    # These may raise SystemError if two threads parse at once, as when pytest rewrites the modules
    # of dagexec that tasks on threads import.
    parsing, parse = threading.RLock(), ast.parse

    def parse_alone(*arguments, **keywords):
        with parsing:
            return parse(*arguments, **keywords)

    ast.parse = parse_alone

# So that a parallel run ends on short groups. Those that are not named come last.
LONGEST_FIRST = ["containers", "behaviour", "faults", "benchmarks", "server", "isolation", "cli"]
LONGEST_FIRST += ["locks", "process", "control", "store", "scheduler", "ops", "installation"]
LONGEST_FIRST += ["worker", "docs", "cache"]


def group_of(item):
    """Tests of a folder run in one process, where they share its fleets."""
    top, *below = item.path.relative_to(ROOT / "tests").parts
    # Chromium drops its requests whenever a container adds a network interface.
    return "containers" if "browser" in below else top


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("loadgroup", False):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        rank = {group: place for place, group in enumerate(LONGEST_FIRST)}
        items.sort(key=lambda item: rank.get(group_of(item), len(rank)))


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the tests and all that they import.


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test sees the history or the fleet of whoever runs it."""
    monkeypatch.setenv("DAGEXEC_HOME", str(tmp_path / "home"))
    for variable in ("DAGEXEC_BROKER", "DAGEXEC_BROKER_FILE", "DAGEXEC_NAMESPACE"):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("DAGEXEC_STORAGE", "DAGEXEC_SERVER", "DAGEXEC_TOKEN"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def fleet(dagexec_redis, tmp_path, monkeypatch):
    """A fleet with no process yet. Its workers can import `tests`."""
    with LocalFleet(dagexec_redis, cwd=ROOT, logs=tmp_path / "logs") as fleet:
        monkeypatch.setenv("DAGEXEC_NAMESPACE", fleet.namespace)
        yield fleet
