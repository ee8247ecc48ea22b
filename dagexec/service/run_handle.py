"""`Run`: a handle on one recorded run."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dagexec.engine.controls import Controls
from dagexec.engine.observer import Hooks
from dagexec.model.durations import patience
from dagexec.model.params import as_texts
from dagexec.model.policies import Duration
from dagexec.records.codec import LogChunk, RunInfo
from dagexec.records.reader import RunReader
from dagexec.scheduler.ancestry import lineage
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState, RunStatus
from dagexec.service import execution
from dagexec.service.output import Output, split_chunk
from dagexec.service.results import RunResult
from dagexec.service.retries import RetryRequest
from dagexec.service.waiting import wait_for

if TYPE_CHECKING:
    from dagexec.service.protocol import Service

log = logging.getLogger("dagexec")

_QUIET_SECONDS = 2.0
_DELETION_WAITS = (
    "waiting for the tasks of run %s to be killed, since their locks cannot pass on before. If"
    " their worker is dead or cut off, that takes until its lease ends: a minute by default"
)


class Run:
    """A run that any process may have started. Get one from a `Client`."""

    def __init__(self, service: "Service", run: str, *, is_new: bool = False) -> None:
        self._service, self._store = service, service.store
        self.id = run
        self.is_new = is_new
        """Whether the call that returned this handle created the run."""
        self.superseded: tuple[str, ...] = ()
        """The ids of the runs that this call cancelled in its favour."""

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def info(self) -> RunInfo:
        """Return its summary, which costs the same however large it is, and outlasts it."""
        return self._service.summary(self.id)

    def status(self) -> RunStatus:
        """Return `pending`, `running` or `interrupted`; and later how it ended."""
        return self.info().status

    def result(self) -> RunResult:
        """Return how every task stands now, whether or not the run has ended."""
        reader = RunReader(self._store, self.id)
        return RunResult(reader.info, reader.snapshot())

    def wait(self, timeout: "Duration | None" = None) -> RunResult:
        """Return its result once it has ended. A `TimeoutError` leaves it running."""
        return wait_for(self._service, self.id, patience(timeout), Hooks())

    def cancel(self, *, force: bool = False) -> None:
        """Ask it to stop, and return at once. Its cleanups still run, unless forced."""
        self._service.cancel(self.id, force=force)

    def approve(
        self,
        task: str | None = None,
        *,
        note: str | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        """Let a task that waits for approval succeed. It may be left out if only one waits.

        Raises `UsageError` if it does not wait, as when somebody else has answered first.
        """
        self._service.answer(self.id, task, approves=True, note=note, params=as_texts(params or {}))

    def reject(self, task: str | None = None, *, note: str | None = None) -> None:
        """Fail a task that waits for approval. Otherwise as `approve`."""
        self._service.answer(self.id, task, approves=False, note=note)

    def delete(self, *, force: bool = False) -> None:
        """Remove it with its values, logs and summary, even when Redis is full.

        One that has not ended is refused, unless `force` kills its tasks. No cleanup runs then.
        """
        notice = threading.Timer(_QUIET_SECONDS, log.warning, [_DELETION_WAITS, self.id])
        if force:
            notice.start()
        try:
            self._service.delete(self.id, force=force)
        finally:
            notice.cancel()

    def retry(
        self,
        start_from: str | Collection[str] = (),
        *,
        keep: bool = False,
        concurrency: int | None = None,
        ship: bool | str | PathLike[str] = False,
        no_cache: bool = False,
    ) -> Self:
        """Run again every task that did not succeed or was undone, and their descendants.

        `start_from` names tasks to redo although they succeeded. After a cleanup with no `undoes`
        has run, either that or `keep` must be given. A coordinator service carries it out if one
        is alive, so then `wait`; otherwise this call does, before it returns.

        `ship` sends a fleet a new snapshot of the workflow's folder, or of the one that it names.
        """
        from dagexec.service.code import for_retry

        folder = None if isinstance(ship, bool) else Path(ship)
        code = for_retry(self._service, self.id, bool(ship), folder)
        service, request = self._service, RetryRequest(start_from, keep, concurrency, no_cache)
        if self._store.has_service() or not service.can_coordinate:
            service.retry(self.id, request, code)
        elif self.status() != "succeeded" or service.preview_retry(self.id, request).tasks:
            with execution.interruptible(controls := Controls()):
                service.retry_to_end(self.id, request, code, Hooks(), controls)
        return self

    def why(self, task: str | None = None) -> dict[str, str]:
        """Say what each unfinished task, or the given one and its members, is waiting for."""
        return self._service.why(self.id, task)

    def logs(self, task: str | None = None) -> str:
        """Return what a task and its members have printed so far; with None, every task."""
        return b"".join(output.data for output in self.output(task)).decode(errors="replace")

    def output(self, task: str | None = None, *, follow: bool = False) -> Iterator[Output]:
        """Yield `logs` piece by piece; with `follow`, until the task or the run has ended."""
        reader, start = RunReader(self._store, self.id), 0
        while True:
            info = reader.info
            is_stopped = info.finished is not None or info.needs_retry
            node = _awaited(reader.state, task, is_stopped or not follow)
            is_over = not follow or is_stopped or (node is not None and node.settled)
            only = node.index if node and node.expansion is None and is_over else None
            while task is None or node is not None:
                chunks, start = self._store.logs(self.id, only, start)
                if not chunks:
                    break
                yield from outputs(reader, chunks, node)
            if is_over:
                return
            time.sleep(self._service.poll_seconds)
            reader.refresh()


def _awaited(state: RunState, task: str | None, is_over: bool) -> Node | None:
    """Return the task to show; None for all of them, or for a member that is yet to be added."""
    if task is None:
        return None
    parent = state.lookup(task.rpartition("[" if task.endswith("]") else "/")[0])
    may_come = not is_over and parent is not None and not parent.settled
    return state.lookup(task) if may_come else state.find(task)


def outputs(reader: RunReader, chunks: list[LogChunk], owner: Node | None) -> Iterator[Output]:
    """Yield the output of a task and its members, or with None of every task."""
    is_behind = max(chunk.task for chunk in chunks) >= reader.state.size if chunks else False
    state = reader.refresh() if is_behind else reader.state
    for chunk in chunks:
        node = state.nodes[chunk.task] if chunk.task >= 0 else None
        if (
            node is None
            or owner is None
            or any(it.index == owner.index for it in lineage(state, node))
        ):
            yield from split_chunk(node.task.id if node else "", chunk)
