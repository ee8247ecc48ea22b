"""Finding the workflow that a user names."""

import os
from importlib import import_module
from pathlib import Path

from dagexec.api.preparation import make_importable
from dagexec.api.workflow import Workflow
from dagexec.attempt.problems import describe
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.graph.files import SUFFIXES, read_file
from dagexec.graph.suggest import did_you_mean


def load(source: str | os.PathLike[str]) -> Workflow:
    text = os.fspath(source)
    path = Path(text)
    if path.suffix.lower() in SUFFIXES:
        return Workflow._of(read_file(path))
    place, _, name = text.rpartition(":") if ":" in path.name else (text, "", "")
    if not place.endswith(".py") and not name:
        message = "a workflow is a .yaml, .yml or .json file, path.py:name or package.module:name"
        raise InvalidWorkflow([Fault(message, file=text)])
    return _import(place, name)


def _import(place: str, name: str) -> Workflow:
    def refusal(message: str) -> InvalidWorkflow:
        return InvalidWorkflow([Fault(message, file=place)])

    file = Path(place).absolute() if place.endswith(".py") else None
    if file and not file.is_file():
        raise refusal("no such file")
    folder = file.parent if file else Path.cwd()
    make_importable(folder)
    try:
        module = import_module(file.stem if file else place)
    except InvalidWorkflow:
        raise
    except (Exception, SystemExit) as error:
        raise refusal(f"importing it failed:\n{describe(error).traceback}".rstrip()) from None
    if file and not file.samefile(getattr(module, "__file__", None) or os.devnull):
        raise refusal(f"another module is called {file.stem!r} already; rename the file")
    flows = {key: each for key, each in vars(module).items() if isinstance(each, Workflow)}
    if not name and len(flows) != 1:
        raise refusal(f"it defines {len(flows)} workflows; name one, as in {place}:flow")
    if name and name not in flows:
        raise refusal(f"it has no Workflow called {name!r}{did_you_mean(name, flows)}")
    flow = flows[name or next(iter(flows))]
    flow._draft.folder = flow._draft.folder or folder
    return flow
