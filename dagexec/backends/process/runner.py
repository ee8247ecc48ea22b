"""The runner: the process in which task functions run and from which commands start."""

import atexit
import gc
import io
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from dagexec.backends.machine import raise_open_file_limit
from dagexec.backends.process import processes, wire
from dagexec.backends.process.fork_safety import become_independent
from dagexec.backends.process.fork_server import NOTHING_LEFT
from dagexec.backends.process.free_memory import FreeMemory
from dagexec.backends.process.import_hook import wrap_imports
from dagexec.backends.process.interpreter_state import InterpreterState
from dagexec.backends.process.leaks import LeakCheck
from dagexec.backends.process.leftovers import Leftovers
from dagexec.backends.process.process_state import ProcessState
from dagexec.backends.process.queries import SupervisorQueries
from dagexec.backends.process.streams import StreamWriter
from dagexec.backends.process.variables import report_variables
from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model.events import Outcome, Progress
from dagexec.model.refs import Ref
from dagexec.model.specs import Function, Task
from dagexec.runtime import providers
from dagexec.runtime.data import writing
from dagexec.runtime.endings import end_with
from dagexec.runtime.functions import find_function, home_module
from dagexec.runtime.host import Host, is_clean_exit
from dagexec.runtime.perform import perform
from dagexec.runtime.problems import Interrupted, Problem
from dagexec.runtime.progress import ProgressFilter
from dagexec.runtime.serialization import serialize_tasks
from dagexec.runtime.shell import Shell
from dagexec.scheduler.assignments import Assignment
from dagexec.storage.objects import RunObjects

if TYPE_CHECKING:
    from dagexec.runtime.cache.attempts import CachedAttempts

_FILLS_A_PIPE = 16_000
_ATTEMPTS_LIKE_A_SLOT = 4
"""So many that share a slot are allowed as many open files as a worker takes for one slot."""
_batches = msgspec.msgpack.Decoder(wire.Batch)


class Runner(Host):
    """Made just after the fork, when the template's imports may be unfinished."""

    def __init__(
        self,
        descriptors: wire.Descriptors,
        template: wire.TemplateSetup,
        folder: str,
        environment: dict[bytes, bytes],
    ) -> None:
        """`folder` and `environment` are as they were before any import."""
        processes.die_with_parent()
        self._control = socket.socket(fileno=descriptors.control)
        self.queries = self._supervisor = SupervisorQueries(self._control)
        self._descriptors, self._template, self._folder = descriptors, template, folder
        self._setup = setup = wire.receive_setup(self._control, wire.RunnerSetup)
        self._streams = StreamWriter(descriptors.stdout, descriptors.stderr, setup.token)
        self._leftovers = Leftovers(self._streams.note, lambda: self._is_told)
        self._shell = Shell(Path(setup.scratch), environment, setup.env)
        self._functions: dict[str, Function] = {}
        self._pid = os.getpid()
        self._tasks_left = template.max_tasks or -1
        self._is_told = self._is_keeping = self._has_raised = False
        self._extension, self._most_shared = 0.0, 1
        self._progress_filter = ProgressFilter()
        os.environ.update(setup.env)
        become_independent()
        report_variables(environment, self._supervisor.tell)

    def run(self) -> NoReturn:
        """Run batches until the owner has no more, then close providers and exit."""
        try:
            self._prepare()
            with suppress(EOFError, ConnectionError):
                self._serve()
            self._interpreter.context.run(self._shut_down)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(NOTHING_LEFT)

    def _prepare(self) -> None:
        os.environ.update(self._setup.env)  # An import may have overwritten some of it.
        signal.signal(signal.SIGTERM, self._on_sigterm)
        os.register_at_fork(after_in_child=_forget_runner)
        self._state = ProcessState(self._folder, self._streams.attach)
        self._interpreter = InterpreterState()
        self._leaks = LeakCheck(self._template, self._descriptors.turns)
        self._leftovers.keep_all()
        wrap_imports(self._import)
        providers.around_making(self._keeping_changes)

    def _serve(self) -> None:
        self._supervisor.tell(wire.Ready(self._pid))
        free_memory = FreeMemory()
        while True:
            free_memory.release_if_idle(self._control)
            batch = _batches.decode(wire.receive(self._control))
            self.run_context, self._extension = batch.run_context or self.run_context, 0.0
            if batch.run_context:
                self.objects = self._supervisor.begin_run(batch.run_context)
                self.objects.on_wait = self._report_wait
            outcome = None
            if batch.assignments[0].per_slot > 1:
                self._share(batch.assignments[0])
            else:
                outcome = self._run_batch(batch.assignments)
            # What made a function raise may be a module's broken connection.
            self.is_spent |= self._is_told or self._has_raised or self._leaks.has_leaked()
            self._supervisor.tell(wire.Done(self.is_spent, self.has_awaited, outcome))
            self.has_awaited = False
            self._state.restore_folder()

    def _run_batch(self, assignments: list[Assignment]) -> Outcome | None:
        """Write each outcome to the pipe, or return it if there is only one assignment."""
        turns, outcomes = self._descriptors.turns, self._descriptors.outcomes
        cached = None
        for assignment in assignments:
            if assignment.spec.cache and cached is None:
                cached = self._cached_attempts
                self.is_spent |= not cached.begin(assignments)
            try:
                if self._is_told or self.is_spent or not os.read(turns, 1):
                    break
            except BlockingIOError:
                break
            self._running = assignment
            if cached and assignment.spec.cache:
                outcome = self._interpreter.context.run(cached.perform, assignment)
            else:
                outcome = self._interpreter.context.run(
                    perform, assignment, self, self._run_command
                )
            if os.getpid() != self._pid:  # The task forked, and this is its child.
                os._exit(int(outcome.error is not None))
            self._clear_up(assignment, outcome)
            if len(assignments) == 1:
                return outcome
            if assignment is not assignments[-1]:
                self._streams.end_attempt()
            data = wire.frame(outcome)
            if len(data) > _FILLS_A_PIPE:
                self._supervisor.tell(wire.Look())
            while (written := os.write(outcomes, data)) < len(data):
                data = data[written:]
        return None

    def _share(self, first: Assignment) -> None:
        """Run attempts of one task together, then put the process right as after one."""
        from dagexec.backends.process.shared_runner import SharedRunner

        if first.spec.cache:
            self.is_spent |= not self._cached_attempts.begin([first])
        if self._is_told or self.is_spent:
            return
        os.read(self._descriptors.turns, 1)
        if first.per_slot > self._most_shared:
            self._most_shared = first.per_slot
            with self._keeping_changes():
                raise_open_file_limit(first.per_slot // _ATTEMPTS_LIKE_A_SLOT)
        shared = SharedRunner(
            self, self._supervisor, self._descriptors, self._folder, self._leaks.is_over_limit
        )
        most = self._tasks_left if self._tasks_left > 0 else sys.maxsize
        self._interpreter.context.run(shared.run, first, self._streams, most - 1)
        self._tasks_left -= shared.ended
        self._has_raised |= shared.has_raised
        self._interpreter.restore()
        # A function may have kept a listed file, which only its own attempt has looked at.
        has_read_files = bool(first.spec.cache and first.spec.cache.files)
        self.is_spent |= not self._state.restore() or shared.ended >= most or has_read_files
        if self._leftovers.exist():
            self._leftovers.end(first.spec.grace)
            self.is_spent = True

    @cached_property
    def _cached_attempts(self) -> "CachedAttempts":
        from dagexec.runtime.cache.attempts import CachedAttempts

        run = partial(perform, host=self, run_command=self._run_command)
        return CachedAttempts(self, self._folder, run, self._supervisor.look_up, self._streams.note)

    def _clear_up(self, assignment: Assignment, outcome: Outcome) -> None:
        """Put the process right after an attempt, or mark it as spent."""
        self._tasks_left -= 1
        self._interpreter.restore()
        if not self._state.restore() or not self._tasks_left:
            self.is_spent = True
        is_selective = assignment.spec.retry and assignment.spec.retry.on
        if outcome.error and outcome.error.type and (outcome.ending == "done" or is_selective):
            self._has_raised = True
            self.is_spent |= providers.any_made()
        if not self._is_told and self._leftovers.exist():
            self._end_leftovers(assignment, outcome)
        if self._is_told:
            outcome.ending = "stopped"
            with suppress(ChildProcessError):
                while True:  # They were told too, and have until the supervisor kills everything.
                    os.wait()

    def _end_leftovers(self, assignment: Assignment, outcome: Outcome) -> None:
        self._supervisor.tell(wire.Lingering(outcome))
        cut_short = self._leftovers.end(assignment.spec.grace)
        if cut_short and outcome.error is None:
            end_with(Problem("exit", cut_short, "done"), outcome, assignment.spec)
        outcome.finished = time.time()
        # A module may still refer to what was stopped, as to a pool that it started.
        self.is_spent |= assignment.spec.run is None

    def _shut_down(self) -> None:
        """Do what matters of an interpreter's exit. All of it would take ten times as long."""
        wrap_imports(None)
        with suppress(Exception):
            self.close_loop(providers.of_process())
        with suppress(Exception):
            providers.of_process().close()
        atexit._run_exitfuncs()
        for each in gc.get_objects():  # Those made since the fork.
            if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(OSError, ValueError):
                    each.flush()
        self._leftovers.kill_all()

    def _run_command(self, assignment: Assignment, host: Host) -> Ref:
        try:
            return self._shell.run(assignment, host)
        finally:
            self._streams.make_blocking()

    def function(self, call: Any) -> Function:
        if function := self._functions.get(call):
            return function
        permits = self._template.permits
        permits.check_function(call, call.partition(":")[0])
        try:
            with self._outside_timeout(), self._keeping_changes():
                function = find_function(call)
        except ImportError as error:
            raise Problem("refused", f"cannot import {call}: {error}", "unable") from None
        permits.check_function(call, home_module(function))
        self._functions[call] = function
        return function

    def invoke(self, function: Function, arguments: dict[str, Any], watches: bool) -> Any:
        self.interrupt = None if watches else _interrupt
        try:
            if self._is_told:
                raise Interrupted
            return function(**arguments)
        except SystemExit as error:
            if os.getpid() != self._pid:
                os._exit(error.code if isinstance(error.code, int) else int(bool(error.code)))
            if not is_clean_exit(error):
                raise
            return None
        finally:
            self.interrupt = None

    def pack(self, value: Any, annotation: Any) -> Ref:
        return self.pack_into(self.objects, value, annotation)

    def pack_into(self, objects: RunObjects, value: Any, annotation: Any) -> Ref:
        packed = writing.pack(value, annotation, objects)
        return writing.with_classes(value, packed) if self.run_context.is_on_threads else packed

    def pack_tasks(self, spawned: list[Task]) -> list[Task]:
        faults: list[Fault] = []
        serialized = serialize_tasks(spawned, faults)
        if faults:
            raise InvalidWorkflow(faults)
        return serialized

    def command_environment(self) -> dict[str, str]:
        return self._shell.inherited()

    def is_told(self, assignment: Assignment) -> bool:
        return self._is_told

    def report_progress(self, assignment: Assignment, progress: Progress) -> None:
        if self._progress_filter.admits(assignment, progress):
            self._supervisor.tell(wire.Progressed(assignment.task, assignment.attempt, progress))

    def _report_wait(self, what: str) -> None:
        self._supervisor.tell(wire.Progressed(self._running.task, self._running.attempt, what))

    def _import(self, name: str, load: Callable[[], Any]) -> Any:
        with self._keeping_changes():
            return load()

    @contextmanager
    def _keeping_changes(self) -> Iterator[None]:
        """Keep what an import or a provider does to the process, since it does that only once."""
        if self._is_keeping or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._is_keeping = True
        try:
            with (
                self._state.keeping_changes(),
                self._interpreter.keeping_changes(),
                self._leftovers.keeping_new(),
            ):
                yield
            self._leaks.allow_descriptors()
            self._leaks.allow_memory()
        finally:
            self._is_keeping = False

    @contextmanager
    def _outside_timeout(self) -> Iterator[None]:
        """Keep a block from counting against the attempt's timeout.

        A slow import would time out on every retry, since each gets a new process.
        """
        began, longest = time.monotonic(), wire.LONGEST_IMPORT_SECONDS
        self._supervisor.tell(wire.Extension(self._extension + longest))
        try:
            yield
        finally:
            self._extension += min(time.monotonic() - began, longest)
            self._supervisor.tell(wire.Extension(self._extension))

    def _on_sigterm(self, *_: object) -> None:
        self._is_told = True
        interrupt, self.interrupt = self.interrupt, None
        if interrupt:
            interrupt()


def _forget_runner() -> None:
    """Make a task's own fork an ordinary process."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    wrap_imports(None)


def _interrupt() -> None:
    raise Interrupted
