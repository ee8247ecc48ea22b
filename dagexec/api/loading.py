"""Finding the workflow that a user names."""

import os
import sys
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from dagexec.authoring.kinds import SUFFIXES
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model.suggest import did_you_mean
from dagexec.runtime.import_path import make_importable, package_root

W = TypeVar("W")


def is_workflow_file(source: str) -> bool:
    """Return whether a source names a YAML or JSON file, and not Python code."""
    return source.lower().endswith(SUFFIXES)


def import_workflow(source: str, workflow_class: type[W]) -> tuple[W, Path]:
    """Import `path.py:name` or `package.module:name`, and return the workflow and its folder."""
    from dagexec.runtime.django_support import set_up_django
    from dagexec.runtime.problems import describe

    place, _, name = source.rpartition(":") if ":" in Path(source).name else (source, "", "")

    def refusal(message: str) -> InvalidWorkflow:
        return InvalidWorkflow([Fault(message, file=place)])

    if not place.endswith(".py") and not (name and all(map(str.isidentifier, place.split(".")))):
        raise refusal(
            "a workflow is a .yaml, .yml or .json file, path.py:name or package.module:name"
        )
    file = Path(place).absolute() if place.endswith(".py") else None
    if file and not os.path.isfile(file):
        raise refusal("no such file")
    if file and "." in file.stem:
        raise refusal("Python cannot import a file with a second '.' in its name; rename it")
    folder = file.parent if file else Path.cwd()
    make_importable(folder)
    module_name = (
        ".".join([*folder.relative_to(package_root(folder)).parts, file.stem]) if file else place
    )
    try:
        for each in accumulate(module_name.split("."), "{}.{}".format):
            set_up_django()  # The environment may name its settings, or a package on the way.
            # Unlike `import_module`, this keeps the import system's own frames out of a traceback.
            __import__(each)
    except InvalidWorkflow:
        raise
    except (Exception, SystemExit) as error:
        raise refusal(f"importing it failed:\n{describe(error).traceback}".rstrip()) from None
    module = sys.modules[module_name]
    if file and not file.samefile(getattr(module, "__file__", None) or os.devnull):
        raise refusal(f"another module is called {file.stem!r} already; rename the file")
    flows = {key: each for key, each in vars(module).items() if isinstance(each, workflow_class)}
    if not name and len(flows) != 1:
        raise refusal(f"it defines {len(flows)} workflows; name one, as in {place}:flow")
    if name and name not in flows:
        raise refusal(f"it has no Workflow called {name!r}{did_you_mean(name, flows)}")
    return flows[name or next(iter(flows))], folder
