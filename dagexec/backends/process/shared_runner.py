"""A runner while attempts share it: it starts and stops them as its supervisor orders."""

import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import time

import msgspec

from dagexec.backends.process import wire
from dagexec.backends.process.queries import SupervisorQueries
from dagexec.backends.process.streams import NOTE_MARK, Stream, StreamWriter, read_available
from dagexec.model.events import Outcome, Progress
from dagexec.runtime.attempt_group import AttemptGroup, current_attempt
from dagexec.runtime.endings import end_with
from dagexec.runtime.host import Host
from dagexec.runtime.perform import enter
from dagexec.scheduler.assignments import Assignment

_OUTPUT_BYTES = 2**16
_MEMORY_CHECK_SECONDS = 1.0
_orders = msgspec.msgpack.Decoder(wire.Start | wire.Stop | wire.Finish)


class SharedRunner:
    """Serves on the runner's event loop, so a stop is acknowledged only if that is not blocked."""

    def __init__(
        self,
        runner: Host,
        supervisor: SupervisorQueries,
        descriptors: wire.Descriptors,
        folder: str,
        is_too_large: Callable[[], bool],
    ) -> None:
        self.ended = 0
        self.has_raised = False
        self._runner, self._supervisor, self._descriptors = runner, supervisor, descriptors
        self.folder, self._is_too_large = folder, is_too_large
        self._loop = runner.event_loop()
        self._unread = bytearray()

    def run(self, first: Assignment, streams: StreamWriter, starts_left: int) -> None:
        """Return when the supervisor has no more attempts, and all have ended."""
        if not self._prepare(first):
            return
        self._runner.interrupt = _die  # Its supervisor never sends SIGTERM, so all are lost.
        with ThreadPoolExecutor(sys.maxsize, "dagexec-attempt") as threads:
            self._group = group = AttemptGroup(self._runner, first, threads.submit, self)
            self._supervisor.tell(wire.Sharing(starts_left))
            streams.route = self._route
            self._loop.add_reader(self._descriptors.turns, self._obey)
            self._memory_check = self._loop.call_later(_MEMORY_CHECK_SECONDS, self._check_memory)
            self._loop.call_soon(group.start, [first])
            group.run()
            self._memory_check.cancel()
            self._loop.remove_reader(self._descriptors.turns)
        streams.route = self._runner.interrupt = None

    def _prepare(self, first: Assignment) -> bool:
        """Import the function and enter its folder, or else end the first attempt."""
        outcome = Outcome(first.task, first.attempt, time(), 0.0)
        try:
            self._runner.function(first.spec.call)
            if first.spec.cwd:
                enter(first.spec.cwd)
        except BaseException as error:
            end_with(error, outcome, first.spec)
            outcome.finished = time()
            self.on_end(outcome)
            return False
        return True

    def look_up(self, keys: list[bytes]) -> list[bytes | None]:
        return self._supervisor.look_up(keys)

    def note(self, text: str) -> None:
        self._route("stderr", f"{NOTE_MARK}{text}\n".encode(errors="replace"))

    def on_progress(self, assignment: Assignment, progress: Progress | str) -> None:
        self._supervisor.tell(wire.Progressed(assignment.task, assignment.attempt, progress))

    def on_end(self, outcome: Outcome) -> None:
        """Write an outcome at once, so that a crash or a blocked loop loses no finished work."""
        self.ended += 1
        if outcome.error is not None:
            self.has_raised |= outcome.error.type is not None
        data = wire.frame(outcome)
        while (written := os.write(self._descriptors.outcomes, data)) < len(data):
            data = data[written:]

    def _obey(self) -> None:
        if not (data := read_available(self._descriptors.turns)):
            os._exit(1)  # The supervisor is gone.
        self._unread += data
        for order in map(_orders.decode, wire.take_frames(self._unread)):
            if isinstance(order, wire.Start):
                self._group.start(order.assignments)
            elif isinstance(order, wire.Stop):
                self._group.tell(order.tasks)
                self._supervisor.tell(order)
            else:
                self._group.finish()

    def _check_memory(self) -> None:
        if self._is_too_large():
            self._supervisor.tell(wire.Sharing(0))
        else:
            self._memory_check = self._loop.call_later(_MEMORY_CHECK_SECONDS, self._check_memory)

    def _route(self, stream: Stream, data: bytes) -> bool:
        """Send output to the log of the attempt that is writing it, if one is."""
        if (assignment := current_attempt.get()) is None:
            return False
        for start in range(0, len(data), _OUTPUT_BYTES):
            part = data[start : start + _OUTPUT_BYTES]
            self._supervisor.tell(wire.Output(assignment.task, assignment.attempt, stream, part))
        return True


def _die() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
