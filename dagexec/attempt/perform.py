"""One attempt, from its order to its outcome."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from time import time
from typing import TypeAlias

from dagexec.attempt.calling import call
from dagexec.attempt.host import Host
from dagexec.attempt.problems import Problem, describe
from dagexec.attempt.signatures import signature_of
from dagexec.errors import Fail
from dagexec.graph.refs import Ref
from dagexec.graph.tasks import Recipe, Task
from dagexec.schedule.commands import Order
from dagexec.schedule.events import Outcome

RunCommand: TypeAlias = Callable[[Order, Host], Ref]


def perform(order: Order, host: Host, run_command: RunCommand | None = None) -> Outcome:
    """Run an attempt. Whatever goes wrong is in the outcome; nothing is raised."""
    recipe = order.recipe
    outcome = Outcome(order.task, order.attempt, time(), 0.0)
    try:
        if recipe.secrets:
            _require(recipe.secrets)
        if run_command is not None and recipe.run is not None:
            with _surroundings(recipe) if recipe.cwd or recipe.env else nullcontext():
                outcome.value = run_command(order, host)
        else:
            outcome.value, outcome.spawned = _call(order, host)
    except BaseException as error:  # `SystemExit` too fails only the task that raised it.
        outcome.error = describe(error, recipe.secrets)
        if isinstance(error, Problem):
            outcome.ending = error.ending
        elif isinstance(error, Fail):
            outcome.ending = "final"
    outcome.finished = time()
    return outcome


def _call(order: Order, host: Host) -> tuple[Ref, list[Task] | None]:
    recipe = order.recipe
    function = host.function(recipe.call)
    if not (recipe.env or recipe.cwd):
        return call(order, host, function, signature_of(function))
    with _surroundings(recipe):
        return call(order, host, function, signature_of(function))


def _require(secrets: tuple[str, ...]) -> None:
    if missing := [name for name in secrets if not os.environ.get(name)]:
        message = f"the secret {', '.join(missing)} is not set in the worker's environment"
        raise Problem("refused", message, "unable")


@contextmanager
def _surroundings(recipe: Recipe) -> Iterator[None]:
    """Apply `env` and `cwd` to this whole process, which has nothing else to do meanwhile."""
    before = {name: os.environ.get(name) for name in recipe.env}
    folder = os.getcwd() if recipe.cwd else None
    if recipe.cwd:
        try:
            os.chdir(os.path.expanduser(recipe.cwd))
        except OSError as error:
            raise Problem("refused", f"cwd {recipe.cwd!r}: {error.strerror}", "done") from None
    os.environ.update(recipe.env)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if folder:
            os.chdir(folder)
