"""What `status RUN` and `why` print."""

import sys
from collections.abc import Mapping, Sequence

from dagexec.cli import selecting
from dagexec.cli.folding import Folded, TaskFolding, fold_reasons
from dagexec.cli.output import print_table, say, show
from dagexec.cli.progress import totals
from dagexec.cli.summary import version_notes
from dagexec.model.code import RunCode
from dagexec.model.durations import format_duration
from dagexec.model.wording import plural
from dagexec.records.reader import RunReader
from dagexec.runtime.task_view import view_of
from dagexec.scheduler.commands import question_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState
from dagexec.service.items import item_label
from dagexec.service.listing import list_tasks
from dagexec.service.report import in_a_line, note_of
from dagexec.service.results import RunResult
from dagexec.service.why import not_ready

_ROWS_ON_A_TERMINAL = 200
_ITEM_LENGTH = 40


def print_run(
    reader: RunReader, code: RunCode, wanted: str | None, limit: int | None, show_all: bool
) -> None:
    """Print how a run stands, and its tasks. They are folded unless an option chooses them."""
    state, result = reader.state, RunResult(reader.info, reader.state)
    about = [f"run {result.id} of {result.name}: {result.status}", totals(state), result.reason]
    show("; ".join(filter(None, about)))
    show("\n".join(selecting.describe_run(reader.info)))
    if code.snapshot:
        source = code.folder and f" from {code.folder}"  # A registered workflow keeps none.
        show(f"shipped{source}: {code.snapshot[:12]}, {code.size:,} bytes")
    for note in version_notes(state, code):
        show(note)
    most = _ROWS_ON_A_TERMINAL if sys.stdout.isatty() and not show_all else None
    if wanted or limit or show_all:
        total, nodes = list_tasks(state, wanted, limit=limit or most)
        _print_tasks(state, nodes)
        if len(nodes) < total:
            say(f"and {total - len(nodes):,} more; choose with --status, --limit or --all")
        return
    folding = TaskFolding(state, most)
    _print_tasks(state, rows := list(folding.rows()))
    if folding.hidden_failures:
        more = plural(folding.hidden_failures, "more failure")
        show(f"{more}: dagexec status {result.id} --status failed --all")
    if any(isinstance(it, Folded) for it in rows):
        say(f"see every task with: dagexec status {result.id} --all")


def print_reasons(reader: RunReader, reasons: Mapping[str, str], show_all: bool) -> None:
    """Print what each unfinished task waits for."""
    state, rows = reader.state, list(reasons if show_all else fold_reasons(reasons))
    cells = [
        (it.label, "", it.text)
        if isinstance(it, Folded)
        else (it, _item(state, state.lookup(it)), reasons[it])
        for it in rows
    ]
    _print(("TASK", "ITEM", "WHY"), cells)
    if any(isinstance(it, Folded) for it in rows):
        say(f"see every task with: dagexec why {reader.run} --all")


def _print_tasks(state: RunState, rows: Sequence[Node | Folded]) -> None:
    def cells(row: Node | Folded) -> tuple[object, ...]:
        if isinstance(row, Folded):
            return row.label, *[""] * 5, row.text
        task = view_of(state, row, with_value=False)
        took = task.started and task.finished and format_duration(task.finished - task.started)
        note = _wait_note(state, row) or note_of(task)
        worker = f"{task.worker} ({task.label})" if task.label else task.worker
        return task.id, task.status, task.attempts, took, worker, _item(state, row), note

    _print(("TASK", "STATUS", "ATTEMPTS", "TIME", "WORKER", "ITEM", "NOTE"), list(map(cells, rows)))


def _print(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table, less its column of items, the last but one, if it has none."""
    if not any(row[-2] for row in rows):
        header, rows = [*header[:-2], header[-1]], [[*row[:-2], row[-1]] for row in rows]
    print_table(header, rows)


def _wait_note(state: RunState, node: Node) -> str | None:
    if node.phase == "awaiting":
        return in_a_line(f"awaits approval: {question_of(state, node)}")
    if node.phase == "delayed" and not (node.outcome or node.error):
        return f"waits for its delay of {format_duration(node.task.spec.delay)}"
    is_polling = node.phase == "delayed" and node.outcome and node.outcome.ending == "later"
    return in_a_line(not_ready(node)) if is_polling else None


def _item(state: RunState, node: Node | None) -> str | None:
    return item_label(state, node, _ITEM_LENGTH) if node else None
