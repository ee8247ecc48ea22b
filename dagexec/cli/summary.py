"""The closing summary of a run: what failed, its last output, and what that cost."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import TextIO

from dagexec.cli.folding import likeness
from dagexec.cli.output import reader_may_be_gone, tame
from dagexec.cli.progress import totals
from dagexec.errors import DagexecError, UnknownRun
from dagexec.model.code import PARTIAL, RunCode
from dagexec.model.durations import format_duration
from dagexec.model.wording import plural, some
from dagexec.records.store import ReadableStore
from dagexec.scheduler.ancestry import lineage
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.reopening import unexplained_cleanups
from dagexec.scheduler.rules import dooms_run, skipped_because
from dagexec.scheduler.state import RunState
from dagexec.service.items import item_label
from dagexec.service.per_slot_hints import sharing_hint
from dagexec.service.plans import eager_saving
from dagexec.service.results import RunResult, state_of

_FAILURES_SHOWN = 10
_RERUNS_SHOWN = 50
_LINES_SHOWN = 12
_LINE_LENGTH = 300


def print_summary(result: RunResult, stream: TextIO, at_most: float, store: ReadableStore) -> None:
    """Print how a run ended. `at_most` bounds its time: a retried one may have begun days ago."""
    state = state_of(result)
    took = format_duration(min(at_most, (state.finished or state.begun) - state.begun))
    ending = f"{result.status.replace('_', ' ')} {'in' if result.ok else 'after'} {took}"
    lines = [
        *_failures(result),
        *_reruns(state),
        "",
        f"{result.name} {ending}: {totals(state) or 'no tasks'}",
    ]
    if result.reason:
        lines.append(result.reason)
    code = RunCode()
    if store.is_fleet and (state.versions or not result.ok):
        with suppress(DagexecError):
            code = store.code(result.id)
    lines += version_notes(state, code)
    if saving := eager_saving(state):
        lines.append(f"hint: --mode eager would have saved about {format_duration(saving)}")
    lines += filter(None, [sharing_hint(state)])
    if not result.ok and _is_deleted(store, result.id):
        lines.append(f"run {result.id} has been deleted")
    elif not result.ok:
        lines += _ways_on(result.id, state, code)
    with reader_may_be_gone(stream):
        print(tame("\n".join(lines)), file=stream, flush=True)


def _is_deleted(store: ReadableStore, run: str) -> bool:
    """Whether a run is gone, or will be as soon as this process has let go of it."""
    try:
        return store.info(run).actions[-1].action == "deleted"
    except DagexecError as error:
        return isinstance(error, UnknownRun)


def _ways_on(run: str, state: RunState, code: RunCode) -> Iterator[str]:
    yield f"see all output with: dagexec logs {run}"
    if cleanups := unexplained_cleanups(state):
        yield f"redo from a task:    dagexec retry {run} --from TASK"
        yield f"  or with --keep, if {some(cleanups, 3)} undid nothing that had succeeded"
    else:
        yield f"run the rest with:   dagexec retry {run}"
    edits = "; workers load changed functions when restarted" if code.packages else ""
    edits = "; add --ship to send edited code" if code.snapshot else edits
    yield f"  retry does not see edits to the workflow itself{edits}"


def version_notes(state: RunState, code: RunCode) -> Iterator[str]:
    """Yield a line if tasks ran several versions, and one if any is not the caller's."""
    versions = {it: worker for it, worker in state.versions.items() if not it.startswith(PARTIAL)}
    if len(versions) > 1:
        listed = ", ".join(f"{version} on {worker}" for version, worker in versions.items())
        yield f"note: versions of the code were mixed: {listed}"
    if code.fingerprint and (others := [it for it in versions if it != code.fingerprint]):
        yield (
            f"note: the code on {versions[others[0]]} ({others[0]}) differs from the caller's"
            f" ({code.fingerprint}); update and restart the workers, or use --ship"
        )


def _reruns(state: RunState) -> Iterator[str]:
    """Yield a line for each task that started again after a loss, since it may have run twice."""
    lines = []
    for node in state.in_order() if state.losses else ():
        lost = [it for it, _ in node.history.earlier if it.ending == "lost"] if node.history else []
        if lost:
            losses = plural(len(lost), "lost attempt")
            lines.append(f"{_named(state, node)} was rerun after {losses}: {lost[-1].error}")
    yield from lines[:_RERUNS_SHOWN]
    if more := len(lines[_RERUNS_SHOWN:]):
        yield f"and {plural(more, 'more task')} ran again after a loss"


def _failures(result: RunResult) -> Iterator[str]:
    state = state_of(result)
    if not state.counts["failed"]:
        return
    skipped: dict[str | None, list[str]] = defaultdict(list)
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in state.in_order():
        if node.phase == "skipped":
            skipped[skipped_because(state, node)].append(node.task.id)
        elif node.phase == "failed" and not (node.expansion and node.member_of is not None):
            alike[likeness(node) if state.counts["failed"] > 3 else node.index].append(node)
    groups = sorted(alike.values(), key=lambda nodes: not dooms_run(state, nodes[0]))
    for nodes in groups[:_FAILURES_SHOWN]:
        yield from _failure(state, nodes)
        # An item's own failure is not listed beside that of a task within it, but its cost is.
        owners = (it for node in nodes for it in lineage(state, node) if it.member_of is not None)
        causes = [*nodes, *owners]
        if cost := [task for node in causes for task in skipped.pop(node.task.id, ())]:
            yield f"  skipped because of {'them' if nodes[1:] else 'it'}: {some(cost)}"
    if more := sum(it.expansion is None for nodes in groups[_FAILURES_SHOWN:] for it in nodes):
        yield f"\nand {plural(more, 'more failure')}: dagexec status {result.id} --status failed"


def _failure(state: RunState, nodes: list[Node]) -> Iterator[str]:
    node, error = nodes[0], nodes[0].error
    assert error is not None
    attempts = f" after {node.attempts} attempts" if node.attempts > 1 else ""
    allowed = "" if dooms_run(state, node) else " (allowed)"
    yield f"\n{_named(state, node)} failed{attempts}{allowed}: {str(error)[:1000]}"
    for text in (error.output, error.traceback):
        for line in tame(text or "").rstrip().splitlines()[-_LINES_SHOWN:]:
            yield f"  | {line[:_LINE_LENGTH]}{'...' * (len(line) > _LINE_LENGTH)}".rstrip()
    if nodes[1:]:
        yield f"  failed in the same way: {some([_named(state, it) for it in nodes[1:]], 3)}"


def _named(state: RunState, node: Node) -> str:
    """Return a task's id, with the value of the item that it is or that it is within."""
    item = item_label(state, node)
    return node.task.id if item is None else f"{node.task.id} ({item})"
