"""Commands that answer a task which waits for approval: `approve` and `reject`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dagexec.cli import options
from dagexec.cli.options import Broker, RunId
from dagexec.cli.output import say
from dagexec.errors import UnknownRun, UsageError

if TYPE_CHECKING:
    from dagexec.records.codec import RunInfo
    from dagexec.service.protocol import Service

_LISTED = 20

Task = Annotated[
    str | None, Argument(metavar="TASK", help="It may be left out if only one task waits.")
]
Note = Annotated[str | None, Option("--note", metavar="TEXT", help="Keep this with the answer.")]


def approve(
    run: RunId,
    task: Task = None,
    note: Note = None,
    params: options.Params = None,
    broker: Broker = None,
) -> None:
    """Let a task that waits for approval succeed."""
    _answer(run, task, note, params, approves=True)


def reject(run: RunId, task: Task = None, note: Note = None, broker: Broker = None) -> None:
    """Fail a task that waits for approval."""
    _answer(run, task, note, None, approves=False)


def waiting_lines(service: "Service", runs: "list[RunInfo]") -> list[str]:
    """Say which of some runs wait for approval, and how to give it."""
    from dagexec.service.approvals import open_questions
    from dagexec.service.report import in_a_line

    return [
        f"awaits approval: {in_a_line(question)} ({command})"
        for question, command in open_questions(service.store, runs).values()
    ]


def _answer(
    run: str, task: str | None, note: str | None, pairs: list[str] | None, *, approves: bool
) -> None:
    from dagexec.records.selection import Selection
    from dagexec.service.preparation import Choices

    service = options.service()
    params = dict(Choices.typed(pairs, None).params or {})
    is_own = run == "last"
    try:
        run = service.find(run)
        answer = service.answer(run, task, approves=approves, note=note, params=params)
    except (UnknownRun, UsageError) as error:
        # An approver is seldom the one who started the run.
        unfinished = service.select_all(Selection(status="unfinished"), _LISTED) if is_own else []
        if not (others := waiting_lines(service, [it for it in unfinished if it.id != run])):
            raise
        raise UsageError("\n".join([f"{error}; `last` is your own newest run", *others])) from None
    done = f"{'approved' if approves else 'rejected'} {answer.task}"
    if answer.has_taken_effect:
        say(done)
    elif service.store.is_fleet:
        say(f"{done}; it takes effect when a coordinator takes the run up")
    else:
        say(f"{done}; it takes effect when the run goes on: dagexec retry {run}")
