import pytest

from dagexec.testing.fleet import LocalFleet
from tests.cli.user import RELEASE, User


@pytest.fixture
def user(tmp_path):
    """Someone in an empty folder, with no broker."""
    with User(tmp_path) as user:
        yield user


@pytest.fixture(scope="module")
def failed_release(tmp_path_factory):
    """Someone whose one run so far is a release that failed, and what that printed."""
    with User(tmp_path_factory.mktemp("release")) as user:
        user.write("release.yaml", RELEASE)
        yield user, user.run("run release.yaml", status=1)


@pytest.fixture(scope="module")
def shared_fleet(dagexec_redis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with LocalFleet(dagexec_redis, cwd=folder, logs=folder / "logs") as fleet:
        fleet.start_worker("--allow-shell", "--label", "v7")
        fleet.start_coordinator()
        yield fleet, folder


@pytest.fixture
def fleet_user(shared_fleet):
    """Someone in the worker's folder, with the fleet's variables set."""
    fleet, folder = shared_fleet
    with User(folder, fleet.env) as user:
        yield user
