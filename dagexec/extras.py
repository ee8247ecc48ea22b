"""How to install the libraries of an optional feature."""

import shlex


def install_command(extra: str) -> str:
    """Return a pip command that installs what one of dagexec's extras needs.

    It names the libraries and not dagexec, since a package of that name on an index is not this.
    """
    from importlib.metadata import requires

    declared = (it.partition(";") for it in requires("dagexec") or ())
    needed = [name for name, _, marker in declared if extra in shlex.split(marker)]
    return shlex.join(["pip", "install", *needed])
