import os
import subprocess

import pytest

from tests.launcher import dagexec_command


@pytest.fixture
def dagexec(tmp_path):
    """Runs the command line in an empty folder."""

    def run(*arguments, **env):
        return subprocess.run(
            dagexec_command(*arguments, env={**os.environ, **env}),
            cwd=tmp_path,
            env={**os.environ, **env},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run
