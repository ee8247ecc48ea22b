"""A runner's stdout and stderr: two pipes, with marks that let the reader put them in order.

A boundary in both pipes separates the attempts of a batch. When Python code turns from one stream
to the other, a numbered mark goes before what it writes. Other programs write no marks, so lines
that they write to both streams within the same instant may be grouped by stream.
"""

import fcntl
import io
import os
import select
import selectors
import sys
import termios
from array import array
from collections.abc import Callable
from itertools import count
from operator import itemgetter
from typing import Any, Literal, TypeAlias

Stream: TypeAlias = Literal["stdout", "stderr"]
Piece: TypeAlias = tuple[int, int, Stream, bytes]
"""The position of its attempt in the batch, the number of the mark before it, and the output."""

NOTE_MARK = "[dagexec] "
_NUMBER_BYTES = 6
_BOUNDARY = bytes(_NUMBER_BYTES)
_MOST_ROUNDS = 4
_place = itemgetter(0, 1)


def new_token() -> bytes:
    """Make the bytes that start each mark."""
    return b"\xff" + os.urandom(11).replace(b"\xff", b"\0")


class StreamWriter:
    """The runner's ends of the pipes."""

    current: "StreamWriter | None" = None
    route: Callable[[Stream, bytes], bool] | None = None
    """While attempts share the process, takes what Python code writes, if it knows whose it is."""

    def __init__(self, stdout: int, stderr: int, token: bytes) -> None:
        self._stdout, self._stderr = stdout, stderr
        self._token, self._boundary = token, token + _BOUNDARY
        self._numbers = count(1)
        self.last_used = 1
        StreamWriter.current = self
        self.attach()

    def attach(self) -> None:
        """Make the pipes this process's stdout and stderr, whatever a task has done to those."""
        os.dup2(self._stdout, 1)
        os.dup2(self._stderr, 2)

    def make_blocking(self) -> None:
        """Undo what some programs do to the pipes that they inherit."""
        os.set_blocking(self._stdout, True)
        os.set_blocking(self._stderr, True)

    def end_attempt(self) -> None:
        """Write a boundary."""
        os.write(self._stdout, self._boundary)
        os.write(self._stderr, self._boundary)

    def turn_to(self, descriptor: int) -> None:
        """Mark that what follows on descriptor 1 or 2 comes after all that was written so far."""
        self.last_used = descriptor
        mark = self._token + next(self._numbers).to_bytes(_NUMBER_BYTES)
        os.write(self._stdout if descriptor == 1 else self._stderr, mark)

    def note(self, text: str) -> None:
        """Add a line of dagexec's own to the attempt's log."""
        self.turn_to(2)
        os.write(self._stderr, f"{NOTE_MARK}{text}\n".encode(errors="replace"))


class _MarkingFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        writer, descriptor = StreamWriter.current, self.fileno()
        if writer is not None:
            if route := writer.route:
                data = bytes(memoryview(data))
                if route("stdout" if descriptor == 1 else "stderr", data):
                    return len(data)
            if writer.last_used != descriptor:
                writer.turn_to(descriptor)
        return super().write(data)


def install() -> None:
    """Replace `sys.stdout` and `sys.stderr` by unbuffered streams that write marks."""
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        file = _MarkingFile(descriptor, "w", closefd=False)
        file.name = f"<{name}>"
        old = getattr(sys, name)
        new = io.TextIOWrapper(file, old.encoding, old.errors, write_through=True)
        new.mode = "w"  # type: ignore[misc]
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.register_at_fork(after_in_child=_stop_marking)


def _stop_marking() -> None:
    """Write no more marks.

    A task's child may have closed the descriptors that marks are written to.
    """
    StreamWriter.current = None


class _Pipe:
    def __init__(self, descriptor: int, stream: Stream, token: bytes) -> None:
        self.descriptor, self.position = descriptor, 0
        self._stream, self._token = stream, token
        self.number = 0

    def read_into(self, pieces: list[Piece]) -> bool:
        """Read all that the pipe holds, which splits no mark. Returns whether it held anything."""
        if not (data := read_available(self.descriptor)):
            return False
        boundary = self._token + _BOUNDARY
        if (boundaries := data.count(boundary)) * len(boundary) == len(data):
            self.position, self.number = self.position + boundaries, 0
            return True
        for index, part in enumerate(data.split(self._token)):
            if index:
                number, part = int.from_bytes(part[:_NUMBER_BYTES]), part[_NUMBER_BYTES:]
                self.position += not number
                self.number = number
            if part:
                pieces.append((self.position, self.number, self._stream, part))
        return True


class StreamReader:
    """The supervisor's ends of the pipes."""

    def __init__(self, stdout: int, stderr: int, token: bytes) -> None:
        self._stdout, self._stderr = _Pipe(stdout, "stdout", token), _Pipe(stderr, "stderr", token)
        self.held: list[Piece] = []
        """Read, but perhaps later than something that is still in the other pipe."""
        # Unlike `poll`, it lists descriptors in the order in which they became ready.
        self._selector = selectors.DefaultSelector()
        self._any_ready = select.poll()
        for pipe in (self._stdout, self._stderr):
            self._any_ready.register(pipe.descriptor, select.POLLIN)
            self._selector.register(pipe.descriptor, selectors.EVENT_READ, pipe)

    def close(self) -> None:
        """Close the selector. The pipes are the caller's."""
        self._selector.close()

    def begin_batch(self) -> None:
        """Count attempts from the start again."""
        self.held = []
        self._stdout.position = self._stderr.position = self._stdout.number = (
            self._stderr.number
        ) = 0

    def read(self) -> list[Piece]:
        """Return what has been written, in order."""
        pieces, self.held = self.held, []
        if not (pieces or self._any_ready.poll(0)):
            return pieces
        for _ in range(_MOST_ROUNDS):  # Something earlier may have reached the other pipe since.
            earlier = len(pieces)
            ready = self._selector.select(0)
            if not ready or not sum(key.data.read_into(pieces) for key, _ in ready):
                break
        else:
            last = max(map(_place, pieces[:earlier]), default=(0, 0))
            self.held = [it for it in pieces if _place(it) > last]
            pieces = [it for it in pieces if _place(it) <= last]
        if len(pieces) > 1:
            pieces.sort(key=_place)
        return pieces


def read_available(descriptor: int) -> bytes:
    """Read what a pipe or a socket holds now, without waiting."""
    size = array("i", [0])
    fcntl.ioctl(descriptor, termios.FIONREAD, size)
    return os.read(descriptor, size[0]) if size[0] else b""
