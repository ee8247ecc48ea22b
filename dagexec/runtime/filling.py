"""Filling params, the item and tasks' values into an attempt's `env`, `cwd` and `args`.

This is done where the attempt runs, so that a fan-out's items still share one spec on their way.
"""

from functools import partial

from msgspec.structs import replace

from dagexec.errors import DagexecError, StorageUnavailable
from dagexec.model import limits
from dagexec.model.refs import Fetch, Ref, is_in_storage, size_of
from dagexec.model.specs import Settings
from dagexec.model.templates import Filler, implied_input
from dagexec.runtime import values
from dagexec.runtime.host import RunContext
from dagexec.runtime.problems import Problem, blaming
from dagexec.runtime.scope import item_of, params_to_fill
from dagexec.scheduler.assignments import Assignment
from dagexec.storage.objects import RunObjects, open_storage


def fill_outside_runner(assignment: Assignment, run_context: RunContext, fetch: Fetch) -> None:
    """Do `fill_environment` in a process that serves other tasks, given a `fetch` of the store."""

    def read(keys: list[str]) -> list[bytes]:
        if sum(map(size_of, filter(is_in_storage, keys))) > limits.VALUE_BYTES:
            most = limits.VALUE_BYTES >> 20
            raise ValueError(f"it reads a value of over {most} MiB; take that with 'inputs'")
        return RunObjects(fetch, run_context.run, partial(open_storage, run_context.storage))(keys)

    fill_environment(assignment, run_context.settings, read)


def fill_environment(assignment: Assignment, settings: Settings, fetch: Fetch) -> None:
    """Give an assignment its own `env` and `cwd`, once. Raises `Problem`."""
    spec = assignment.spec
    if not (spec.fills and spec.fills.environment):
        return
    try:
        filler = _filler(assignment, settings, fetch)
    except (ValueError, DagexecError) as error:
        raise _problem("its item cannot be filled into env or cwd", error) from None

    def filled(place: str, template: str) -> str:
        try:
            text = filler.text(template)
        except (ValueError, DagexecError) as error:
            raise _problem(place, error) from None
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


def _problem(place: str, error: Exception) -> Problem:
    may_pass = isinstance(error, StorageUnavailable)
    return Problem("value", f"{place}: {error}", "done" if may_pass else "final")


def _filler(assignment: Assignment, settings: Settings, fetch: Fetch) -> Filler:
    fills, params = assignment.spec.fills, params_to_fill(assignment, settings, fetch)

    def load(task: str) -> Ref:
        return values.load((assignment.inputs or {})[implied_input(task)], fetch)

    return Filler(params, item_of(assignment, fetch) if fills and fills.item else None, load)
