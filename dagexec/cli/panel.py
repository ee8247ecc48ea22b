"""The live panel: a few lines, however many tasks there are."""

import time
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dagexec.cli.output import tame
from dagexec.cli.progress import Lines, totals
from dagexec.coordinator.observer import Event
from dagexec.graph.durations import format_duration
from dagexec.schedule.ranking import Ranking
from dagexec.schedule.state import RunState
from dagexec.store.base import Store

STYLES = {
    "succeeded": "green",
    "failed": "red",
    "timed_out": "red",
    "skipped": "yellow",
    "cancelled": "yellow",
    "retrying": "yellow",
    "warning": "yellow",
}
_RUNNING_SHOWN = 8
_REFRESH_SECONDS = 0.1


class Panel(Lines):
    """Drawn from the hooks alone, so it never reads a state that is being changed."""

    def __init__(self, stream: TextIO, store: Store) -> None:
        super().__init__(stream)
        self._store = store
        self._live = Live(
            console=Console(file=stream),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._ranking: tuple[RunState, Ranking] | None = None
        self._next_drawing = self._next_estimate = 0.0
        self._ends_at: float | None = None

    def write(self, line: str, kind: str) -> None:
        text = Text(tame(line))
        text.stylize(STYLES.get(kind, "bold"), 0, len(kind) or None)
        self._live.console.print(text, soft_wrap=True)

    def close(self) -> None:
        self._live.stop()
        super().close()

    def _write_task(self, state: RunState, event: Event) -> None:
        if event.kind != "started":  # The panel shows what is running.
            super()._write_task(state, event)

    def _refresh(self, state: RunState) -> None:
        now = time.monotonic()
        if now < self._next_drawing:
            return
        self._next_drawing = now + _REFRESH_SECONDS
        if now >= self._next_estimate:
            self._estimate(state, now)
        self._live.start()
        self._live.update(Group(self._bar(state, now), *self._running(state)), refresh=True)

    def _estimate(self, state: RunState, now: float) -> None:
        if self._ranking is None or self._ranking[0] is not state:
            self._ranking = state, Ranking(state, self._store.durations(state.settings.name))
        left = self._ranking[1].time_left(time.time())
        self._ends_at = None if left is None else now + left
        self._next_estimate = now + max(1.0, (time.monotonic() - now) * 50)

    def _bar(self, state: RunState, now: float) -> Table:
        done = state.total - state.unsettled
        facts = [f"{done:,}/{state.total:,}", format_duration(round(now - self._began) or 0.0)]
        if self._ends_at is not None and self._ends_at - now >= 1:
            facts.append(f"about {format_duration(round(self._ends_at - now))} left")
        if state.settings.mode == "waves" and state.wave:
            facts.append(f"wave {min(state.wave, len(state.settled_by))}/{len(state.settled_by)}")
        row = Table.grid(padding=(0, 2))
        text = Text("  ".join([*facts, totals(state)]), no_wrap=True, overflow="ellipsis")
        row.add_row(ProgressBar(max(state.total, 1), done, width=20), text)
        return row

    def _running(self, state: RunState) -> list[Text]:
        running = sorted(state.running(), key=lambda node: node.claimed_at)
        lines = [
            f"  {node.task.id}  {format_duration(max(0.0, time.time() - node.claimed_at))}"
            for node in running[:_RUNNING_SHOWN]
        ]
        if len(running) > _RUNNING_SHOWN:
            lines.append(f"  and {len(running) - _RUNNING_SHOWN:,} more running")
        if not running:
            lines.append("  nothing is running; `dagexec why last` says what it waits for")
        return [Text(tame(line), "dim", no_wrap=True, overflow="ellipsis") for line in lines]
