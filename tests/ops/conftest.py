import os
import subprocess
import sys

import pytest


@pytest.fixture
def dagexec(tmp_path):
    """Runs the command line in an empty folder."""

    def run(*arguments, **env):
        return subprocess.run(
            [sys.executable, "-m", "dagexec", *arguments],
            cwd=tmp_path,
            env={**os.environ, **env},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run
