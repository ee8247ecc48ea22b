"""The last release and this checkout, each built and installed in an environment of its own."""

import os
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.conftest import ROOT
from tests.store.test_upgrade import RELEASE

PIP = [sys.executable, "-m", "pip", "--quiet"]


class Installed(NamedTuple):
    source: Path
    """Its sdist, unpacked."""
    wheel: Path
    venv: Path

    @property
    def version(self):
        return self.wheel.name.split("-")[1]

    @property
    def env(self):
        """Nothing in it leads to the checkout."""
        hidden = ("DAGEXEC_", "PYTHON")
        inherited = {name: it for name, it in os.environ.items() if not name.startswith(hidden)}
        return inherited | {"PATH": f"{self.venv}/bin{os.pathsep}{os.environ['PATH']}"}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(project, folder, tools):
    """Build an sdist, and from that a wheel, as a package index's users would get them."""
    build = [sys.executable, "-m", "hatchling", "build", "--directory", folder, "--target"]
    env = os.environ | {"PYTHONPATH": str(tools)}
    call(*build, "sdist", cwd=project, env=env)
    with tarfile.open(sdist := next(folder.glob("*.tar.gz"))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    source = folder / sdist.name.removesuffix(".tar.gz")
    call(*build, "wheel", cwd=source, env=env)
    built = Installed(source, next(folder.glob("*.whl")), folder / "venv")
    install_wheel(built, built.venv)
    return built


def install_wheel(built, venv):
    if not venv.exists():
        call(sys.executable, "-m", "venv", "--without-pip", venv)
    options = ["--no-compile", "--constraint", built.source / "constraints.txt"]
    call(
        *PIP,
        "--python",
        venv / "bin/python",
        "install",
        *options,
        f"{built.wheel}[server]",
        "pytest",
    )


@pytest.fixture(scope="session")
def versions(tmp_path_factory):
    tools, released, *folders = map(tmp_path_factory.mktemp, ("tools", "released", "old", "new"))
    call(*PIP, "install", "--target", tools, "--constraint", ROOT / "constraints.txt", "hatchling")
    call("bash", "-o", "pipefail", "-c", f"git archive {RELEASE} | tar -xC {released}", cwd=ROOT)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(install, (released, ROOT), folders, (tools, tools)))


@pytest.fixture(scope="session")
def old(versions):
    return versions[0]


@pytest.fixture(scope="session")
def new(versions):
    return versions[1]
