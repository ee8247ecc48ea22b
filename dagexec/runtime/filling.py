"""Filling params, the item and tasks' values into an attempt's `env`, `cwd` and `args`.

This is done where the attempt runs, so that a fan-out's items still share one spec on their way.
"""

from msgspec.structs import replace

from dagexec.errors import DagexecError
from dagexec.model.refs import Fetch, Ref
from dagexec.model.specs import Settings
from dagexec.model.templates import Filler, implied_input
from dagexec.runtime import values
from dagexec.runtime.problems import Problem, blaming
from dagexec.runtime.scope import item_of, params_to_fill
from dagexec.scheduler.assignments import Assignment


def fill_environment(assignment: Assignment, settings: Settings, fetch: Fetch) -> None:
    """Give an assignment its own `env` and `cwd`, once. Raises `Problem`."""
    spec = assignment.spec
    if not (spec.fills and spec.fills.environment):
        return
    try:
        filler = _filler(assignment, settings, fetch)
    except (ValueError, DagexecError) as error:  # Outside a runner, storage is out of reach.
        raise Problem("value", f"its item cannot be filled into env or cwd: {error}") from None

    def filled(place: str, template: str) -> str:
        try:
            text = filler.text(template)
        except (ValueError, DagexecError) as error:  # A sub-workflow's param may be in storage too.
            raise Problem("value", f"{place}: {error}") from None
        if "\0" in text:
            raise Problem("value", f"{place}: what is filled in holds a NUL character")
        return text

    env = {name: filled(f"env {name}", template) for name, template in spec.env.items()}
    cwd = spec.cwd and filled("cwd", spec.cwd)
    if spec.cwd and not cwd:  # It would run in the default folder.
        raise Problem("value", f"cwd: {spec.cwd!r} is empty once it is filled in")
    assignment.spec = replace(spec, env=env, cwd=cwd, fills=replace(spec.fills, environment=False))


def filled_args(assignment: Assignment, settings: Settings, fetch: Fetch) -> dict[str, Ref]:
    """Return an attempt's `args`, those with placeholders as filled JSON. Raises `Problem`."""
    args, fills = assignment.args or {}, assignment.spec.fills
    if not (fills and fills.args):
        return args
    filler, args = _filler(assignment, settings, fetch), dict(args)
    for name in fills.args:
        with blaming(f"args {name!r}"):
            template = values.load(args[name], fetch)
            assert isinstance(template, bytes)
            args[name] = filler.json(template)
    return args


def _filler(assignment: Assignment, settings: Settings, fetch: Fetch) -> Filler:
    fills, params = assignment.spec.fills, params_to_fill(assignment, settings, fetch)

    def load(task: str) -> Ref:
        return values.load((assignment.inputs or {})[implied_input(task)], fetch)

    return Filler(params, item_of(assignment, fetch) if fills and fills.item else None, load)
