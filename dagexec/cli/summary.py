"""The closing summary of a run: what failed, its last output, and what that cost."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import indent
from typing import TextIO

from dagexec.api.plans import eager_saving
from dagexec.api.results import RunResult
from dagexec.attempt.result import skipped_because
from dagexec.cli.output import plural, reader_may_be_gone, some, tame
from dagexec.cli.progress import totals
from dagexec.graph.durations import format_duration
from dagexec.schedule.families import dooms_run
from dagexec.schedule.state import Node, RunState

_FAILURES_SHOWN = 10
_LINES_SHOWN = 12


def print_summary(result: RunResult, stream: TextIO) -> None:
    state = result._state
    took = format_duration((state.finished or state.begun) - state.begun)
    verdict = f"{result.name} {result.status.replace('_', ' ')} in {took}"
    lines = [*_failures(state), "", f"{verdict}: {totals(state) or 'no tasks'}"]
    if result.reason:
        lines.append(result.reason)
    if saving := eager_saving(state):
        lines.append(
            f"waiting for whole waves cost about {format_duration(saving)}; try --mode eager"
        )
    if not result.ok:
        lines.append(f"see all output with: dagexec logs {result.id}")
        lines.append(f"run the rest with:   dagexec retry {result.id}")
    with reader_may_be_gone(stream):
        print(tame("\n".join(lines)), file=stream, flush=True)


def _failures(state: RunState) -> Iterator[str]:
    if not state.counts["failed"]:
        return
    skipped: dict[str | None, list[str]] = defaultdict(list)
    failed = []
    for node in state.in_order():
        if node.phase == "skipped":
            skipped[skipped_because(state, node)].append(node.task.id)
        elif node.phase == "failed":
            failed.append(node)
    failed.sort(key=lambda node: not dooms_run(state, node))
    for node in failed[:_FAILURES_SHOWN]:
        yield from _failure(state, node, skipped[node.task.id])
    if len(failed) > _FAILURES_SHOWN:
        yield f"\nand {plural(len(failed) - _FAILURES_SHOWN, 'more failure')}; see dagexec status"


def _failure(state: RunState, node: Node, skipped: list[str]) -> Iterator[str]:
    error = node.error
    assert error is not None
    attempts = f" after {node.attempts} attempts" if node.attempts > 1 else ""
    allowed = "" if dooms_run(state, node) else " (allowed)"
    yield f"\n{node.task.id} failed{attempts}{allowed}: {str(error)[:1000]}"
    for text in (error.output, error.traceback):
        if text and text.strip():
            yield indent("\n".join(tame(text).rstrip().splitlines()[-_LINES_SHOWN:]), "  | ", bool)
    if skipped:
        yield f"  skipped because of it: {some(skipped)}"
