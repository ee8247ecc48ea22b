"""Commands that answer a task which waits for approval: `approve` and `reject`."""

from typing import Annotated

from typer import Argument, Option

from dagexec.cli import options
from dagexec.cli.options import Broker, RunId
from dagexec.cli.output import say

Task = Annotated[
    str | None, Argument(metavar="[TASK]", help="It may be left out if only one task waits.")
]
Note = Annotated[str | None, Option("--note", metavar="TEXT", help="Keep this with the answer.")]


def approve(run: RunId, task: Task = None, note: Note = None, broker: Broker = None) -> None:
    """Let a task that waits for approval succeed."""
    _answer(run, task, note, approves=True)


def reject(run: RunId, task: Task = None, note: Note = None, broker: Broker = None) -> None:
    """Fail a task that waits for approval."""
    _answer(run, task, note, approves=False)


def _answer(run: str, task: str | None, note: str | None, *, approves: bool) -> None:
    service = options.service()
    run = service.find(run)
    answer = service.answer(run, task, approves=approves, note=note)
    done = f"{'approved' if approves else 'rejected'} {answer.task}"
    if answer.has_taken_effect:
        say(done)
    elif service.store.is_fleet:
        say(f"{done}; it takes effect when a coordinator takes the run up")
    else:
        say(f"{done}; it takes effect when the run goes on: dagexec retry {run}")
