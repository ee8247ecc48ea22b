"""What notifications say, and when a run gives one."""

from collections.abc import Callable, Sequence
from itertools import islice
from shlex import quote

from msgspec.structs import replace

from dagexec.model.durations import format_duration
from dagexec.model.notify import Occasion, Subscription
from dagexec.model.schedules import MissedTime
from dagexec.model.timetable import format_time
from dagexec.model.wording import truncated
from dagexec.records.codec import RunInfo
from dagexec.records.signals import Notice
from dagexec.records.workflows import Registration
from dagexec.scheduler.commands import Commands, question_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.rules import dooms_run
from dagexec.scheduler.state import RunState

_LISTED = 5
_FAILURES_LOOKED_AT = 200
_LINE_LENGTH = 300


class RunNotices:
    """Posts the notices of one run as its scheduler decides."""

    def __init__(
        self, info: RunInfo, state: RunState, post: Callable[[list[Notice]], object]
    ) -> None:
        self._info, self._state, self._post = info, state, post
        self._announced = state.retries if state.ending else None
        """How often the run had been retried at the last ending that was posted."""

    def look_at(self, commands: Commands, now: float) -> None:
        """Post a notice for the approvals that have begun to wait, and one if the run has ended."""
        state = self._state
        waiting = [node for node in commands.awaiting if node.phase == "awaiting"]
        if waiting:  # One notice for a whole fan-out.
            title = f"{state.settings.name} waits for approval"
            self._tell("approval", title, lambda: self._questions(waiting), now, waiting[0].task.id)
        if state.ending and self._announced != state.retries:
            self._announced = state.retries
            title = f"{state.settings.name} {state.ending.replace('_', ' ')}"
            self._tell(state.ending, title, self._ending, now)

    def _tell(
        self,
        occasion: Occasion,
        title: str,
        lines: Callable[[], list[str]],
        now: float,
        task: str | None = None,
    ) -> None:
        settings = self._state.settings
        if any(occasion in it.on for it in settings.notify):
            draft = Notice("", occasion, settings.name, self._info.id, task, now, title, lines())
            self._post(_addressed(draft, settings.notify))

    def _questions(self, nodes: list[Node]) -> list[str]:
        run = self._info.id
        return [
            f"Run {run} of {self._info.user} waits for an answer.",
            *(f"{node.task.id}: {question_of(self._state, node)}" for node in nodes[:_LISTED]),
            *[f"and {len(nodes) - _LISTED:,} more"] * (len(nodes) > _LISTED),
            f"dagexec approve {run} {quote(nodes[0].task.id)}",
        ]

    def _ending(self) -> list[str]:
        state, run = self._state, self._info.id
        ended = state.counts | {"failed": state.count_failures()}
        counts = ", ".join(f"{count:,} {name}" for name, count in ended.items() if count)
        took = format_duration((state.finished or state.begun) - state.begun)
        when = f"on retry {state.retries}" if state.retries else f"after {took}"
        lines = [f"Run {run} of {self._info.user} ended {when}: {counts or 'no tasks'}."]
        if state.settings.scheduled_for:
            lines.append(f"Scheduled for: {state.settings.scheduled_for}")
        if state.halt == "timed_out":
            lines.append(f"Reason: {state.halt_cause}")
        elif state.halt == "fail_fast" and state.halt_cause:
            lines.append(f"Reason: it was stopped when {state.halt_cause} failed")
        return [*lines, *_failures(state), f"dagexec status {run}"]


def of_set_aside(
    notify: Sequence[Subscription], workflow: str, run: str, reason: str, now: float
) -> list[Notice]:
    """Return the notices for a run that was failed because it could not go on."""
    lines = [f"Run {run} was set aside.", f"Reason: {reason}", f"dagexec status {run}"]
    draft = Notice("", "failed", workflow, run, None, now, f"{workflow} failed", lines)
    return _addressed(draft, notify)


def of_missed(workflow: Registration, missed: Sequence[MissedTime], now: float) -> list[Notice]:
    """Return the notices for scheduled times that gave no run, which are given earliest first."""
    name, definition = workflow.name, workflow.definition
    what = f"{len(missed):,} scheduled times" if missed[1:] else "a scheduled time"
    lines = [
        *[f"{len(missed) - _LISTED:,} earlier times, and:"] * (len(missed) > _LISTED),
        *(f"{format_time(definition.schedule, it.time)}: {it.detail}" for it in missed[-_LISTED:]),
        f"dagexec workflows {quote(name)}",
    ]
    draft = Notice("", "missed", name, None, None, now, f"{name} missed {what}", lines)
    return _addressed(draft, definition.notify)


def _addressed(draft: Notice, notify: Sequence[Subscription]) -> list[Notice]:
    """Return a copy of a notice, with its lines cut short, for each destination that wants it."""
    destinations = dict.fromkeys(it.destination for it in notify if draft.occasion in it.on)
    lines = list(map(_shortened, draft.lines))
    return [replace(draft, destination=name, lines=lines) for name in destinations]


def _shortened(line: str) -> str:
    return truncated(line.encode(errors="backslashreplace").decode(), _LINE_LENGTH)


def _failures(state: RunState) -> list[str]:
    """List the tasks that failed by themselves, those that failed the run first."""
    failed = list(islice(state.having("failed"), _FAILURES_LOOKED_AT))
    own = [node for node in failed if node.expansion is None] or failed
    own.sort(key=lambda node: not dooms_run(state, node))
    more = state.counts["failed"] - len(failed) + len(own[_LISTED:])
    return [*map(_failure, own[:_LISTED]), *[f"and {more:,} more"] * (more > 0)]


def _failure(node: Node) -> str:
    """Describe a failure. Its error and output were masked before they were recorded."""
    error = node.error
    assert error is not None
    printed = error.output.strip().rpartition("\n")[2] if error.kind == "exit" else ""
    message = str(error).partition("\n")[0]
    return f"{node.task.id}: {message}" + (f" ({printed})" if printed else "")
