"""What the owner of a pool says to its templates and runners, and they to it.

A runner shares with its supervisor a socket for the messages below, and four pipes:

- `turns` holds a byte for each assignment of a batch. The runner takes one before each start, and
  the supervisor recalls the unstarted ones by taking the rest, so no assignment can go to both.
- `outcomes` gets each outcome as it happens. The supervisor reads it when the batch ends, sticks or
  dies, so a quick task costs no wake-up and a crash loses nothing that was done. The outcome of a
  batch of one goes in `Done` instead.
- `stdout` and `stderr`; see streams.py.

An assignment that may share its slot is a batch of its own. Once the runner has said `Sharing`,
`turns` carries `Start`, `Stop` and `Finish`, and outcomes come in any order.
"""

import socket
from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from dagexec.backends.process.launch import Permits
from dagexec.backends.process.source_files import Source
from dagexec.model.events import Outcome, Progress
from dagexec.runtime.host import RunContext
from dagexec.scheduler.assignments import Assignment

T = TypeVar("T")
Variables: TypeAlias = tuple[tuple[str, str], ...]

LONGEST_IMPORT_SECONDS = 60.0
"""How much importing counts towards no timeout."""
EVERY_VARIABLE = "="

_encode = msgspec.msgpack.Encoder().encode


class Descriptors(NamedTuple):
    """The runner's ends."""

    control: int
    turns: int
    outcomes: int
    stdout: int
    stderr: int


class _Message(Struct, tag=True, array_like=True):
    pass


class Identity(_Message):
    """Who a template is to be. It comes first, since it may call for a new interpreter."""

    account: str | None
    env: dict[str, str]


class TemplateSetup(_Message):
    """What a template is to import, and the rules for its runners."""

    path: list[str]
    modules: tuple[str, ...]
    stop: int | None
    """The step of its imports at which to start forking; see `ImportWatch`."""
    sources: dict[str, Source]
    permits: Permits
    log_level: int
    max_tasks: int | None
    max_memory: int | None
    folder: str | None = None
    """Where to start, if not where its owner says."""


class Profile(_Message):
    """What a template's imports did."""

    pid: int
    problems: list[str] = []
    modules: set[str] = set()
    reads: dict[str, int] = {}
    """The step after which each variable, or `EVERY_VARIABLE`, was first read."""
    shareable_until: int | None = None
    """If the template cannot be forked, the last step at which it could have been."""

    def stop_for(self, variables: Collection[str]) -> int | None:
        """The step to stop at for runners that set these variables, or None if all is usable."""
        names = [*variables, EVERY_VARIABLE] if variables else []
        steps = [self.shareable_until, *map(self.reads.get, names)]
        return min((step for step in steps if step is not None), default=None)


class RunnerSetup(_Message):
    """What sets one runner apart from its siblings."""

    env: dict[str, str]
    token: bytes
    scratch: str


class Exit(_Message):
    """How a template or a runner ended."""

    status: int
    peak_bytes: int
    cause: str | None = None


class Batch(_Message):
    """Assignments to run in turn."""

    assignments: list[Assignment]
    run_context: RunContext | None
    """Sent only when the run changes."""


class Answer(_Message):
    """The reply to a `Question`."""

    value: msgspec.Raw
    refusal: str | None = None


class Ready(_Message):
    """The runner has finished its imports."""

    pid: int


class Look(_Message):
    """A pipe is about to fill up."""


class Extension(_Message):
    """How much of the batch's time so far is for importing, which counts towards no timeout."""

    seconds: float


class Lingering(_Message):
    """An attempt has left something running. This is its outcome, should a thread hang the rest."""

    outcome: Outcome


class Variable(_Message):
    """The user's code has set a variable, which may be a secret to mask in what it prints next."""

    name: bytes
    value: bytes


class Question(_Message):
    """A call of a method of `RunQueries`, or a look-up in the cache."""

    method: str
    arguments: list[Any]


class Progressed(_Message):
    """An attempt has called `ctx.progress`, or says in words what it waits for."""

    task: int
    attempt: int
    progress: Progress | str


class Done(_Message):
    """The batch is over."""

    is_spent: bool
    """The runner should not be used again."""
    has_awaited: bool = False
    """A function of the batch was async."""
    outcome: Outcome | None = None
    """That of a batch of one."""


class Sharing(_Message):
    """The runner has the function, and will take so many attempts beside the first, in all."""

    starts_left: int


class Start(_Message):
    """Attempts to run beside those that are running."""

    assignments: list[Assignment]


class Stop(_Message):
    """Attempts to tell to stop. The runner sends it back when it has."""

    tasks: list[int]


class Finish(_Message):
    """Every attempt has ended, and no more will come."""


class Output(_Message):
    """What an attempt that shares its slot has written."""

    task: int
    attempt: int
    stream: str
    data: bytes


FromRunner: TypeAlias = (
    Ready
    | Look
    | Extension
    | Lingering
    | Variable
    | Question
    | Progressed
    | Done
    | Sharing
    | Stop
    | Output
)


def frame(message: object) -> bytes:
    """Encode a message, with its length in front."""
    body = _encode(message)
    return len(body).to_bytes(4) + body


def take_frames(buffer: bytearray) -> list[bytearray]:
    """Remove the whole frames from the front of a buffer, and return their bodies."""
    bodies, start, size = [], 0, len(buffer)
    while start + 4 <= size:
        end = start + 4 + int.from_bytes(buffer[start : start + 4])
        if end > size:
            break
        bodies.append(buffer[start + 4 : end])
        start = end
    del buffer[:start]
    return bodies


def receive(control: socket.socket) -> bytes:
    """Wait for one frame, of a peer that sends no other until it is answered."""
    first = control.recv(65536)
    if len(first) < 4:
        raise EOFError
    return first[4:] + _receive_exactly(control, int.from_bytes(first[:4]) + 4 - len(first))


def receive_setup(control: socket.socket, kind: type[T]) -> T:
    """Wait for one message, and read nothing of what follows it."""
    size = int.from_bytes(_receive_exactly(control, 4))
    return msgspec.msgpack.decode(_receive_exactly(control, size), type=kind)


def _receive_exactly(control: socket.socket, missing: int) -> bytes:
    parts = []
    while missing > 0:
        parts.append(control.recv(min(missing, 2**22)))
        if not parts[-1]:
            raise EOFError
        missing -= len(parts[-1])
    return b"".join(parts)
