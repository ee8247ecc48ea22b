"""An attempt's questions about its run, which only the supervisor can put to the store."""

import os
import socket
import threading
from collections.abc import Callable
from typing import TypeVar

import msgspec

from dagexec.backends.process import wire
from dagexec.model.policies import Pools
from dagexec.model.specs import TaskSpec
from dagexec.records.cache import CacheStore
from dagexec.runtime.host import RunContext
from dagexec.runtime.queries import RunQueries
from dagexec.runtime.task_view import TaskView
from dagexec.storage.objects import RunObjects

T = TypeVar("T")


class SupervisorQueries:
    """The runner's `RunQueries`."""

    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._lock = threading.Lock()
        self._sending = threading.RLock()
        self._pid = os.getpid()
        self.objects = RunObjects(self._from_store)

    def begin_run(self, run_context: RunContext) -> RunObjects:
        """Read another run's objects from now on. The runner does that itself, unlike the rest."""
        run, storage = run_context.run, run_context.storage
        self.objects = RunObjects.for_attempts(self._from_store, run, storage)
        return self.objects

    def values(self, keys: list[str]) -> list[bytes]:
        return self.objects(keys)

    def _from_store(self, keys: list[str]) -> list[bytes]:
        return self._ask(list[bytes], "values", keys)

    def ancestor(self, task: int, name: str) -> TaskView:
        return self._ask(TaskView, "ancestor", task, name)

    def failures(self, task: int) -> list[TaskView]:
        return self._ask(list[TaskView], "failures", task)

    def defaults(self, task: int) -> tuple[TaskSpec, Pools]:
        return self._ask(tuple[TaskSpec, Pools], "defaults", task)

    def tell(self, message: object) -> None:
        """Send a message, from any thread. A task's own child process sends nothing."""
        if os.getpid() == self._pid:
            with self._sending:
                self._control.sendall(wire.frame(message))

    def look_up(self, keys: list[bytes]) -> list[bytes | None]:
        return self._ask(list[bytes | None], "look_up", keys)

    def _ask(self, answer_type: type[T], method: str, *arguments: object) -> T:
        if os.getpid() != self._pid:  # It would share the socket, and get others' answers.
            raise RuntimeError("a Context works in its task's process only; pass values to a child")
        with self._lock:
            self.tell(wire.Question(method, list(arguments)))
            answer = msgspec.msgpack.decode(wire.receive(self._control), type=wire.Answer)
        if answer.refusal is not None:
            raise LookupError(answer.refusal)
        return msgspec.msgpack.decode(answer.value, type=answer_type)


def answer(
    question: wire.Question, queries: RunQueries, cache: Callable[[], CacheStore]
) -> wire.Answer:
    """Answer a runner's question. This may wait for the store."""
    asked = (queries.values, queries.ancestor, queries.failures, queries.defaults)
    methods: dict[str, Callable[..., object]] = {each.__name__: each for each in asked}
    methods["look_up"] = lambda keys: cache().look_up(keys)
    try:
        value, refusal = methods[question.method](*question.arguments), None
    except Exception as error:
        value, refusal = None, str(error)
    return wire.Answer(msgspec.Raw(msgspec.msgpack.encode(value)), refusal)
