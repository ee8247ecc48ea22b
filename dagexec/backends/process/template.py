"""A template: the process that imports the user's code once, and from which runners are forked.

It may be told to stop part of the way through its imports, before they read a variable that tasks
set or open something that forks cannot share. Each runner then finishes the imports by itself.
"""

import atexit
import faulthandler
import os
import pwd
import signal
import socket
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from dagexec.backends.process import processes, source_files, streams, task_logging, wire
from dagexec.backends.process.fork_server import ForkServer
from dagexec.backends.process.import_watch import ImportWatch
from dagexec.backends.process.launch import READ_BY_THE_INTERPRETER, interpreter_command
from dagexec.backends.process.process_state import watch_for_changes
from dagexec.backends.process.runner import Runner
from dagexec.runtime.functions import import_task_module
from dagexec.runtime.origins import note_imports_begin
from dagexec.runtime.problems import Interrupted, describe
from dagexec.runtime.signatures import signature_of

_EXIT_HANDLER_SECONDS = 0.25
_USED_BY_COMMANDS = (
    "dagexec.runtime.cache.attempts",
    *("psutil", "dagexec.storage.areas", "dagexec.storage.bucket"),
    *(f"dagexec.runtime.data.{name}" for name in ("exporting", "files", "writing")),
)
"""Imported before changing to an account, which may be unable to read them."""


def main(control: socket.socket) -> NoReturn:
    """Take on the account and the environment that the owner asks for, and serve."""
    identity = wire.receive_setup(control, wire.Identity)
    if identity.account is not None:
        _become(pwd.getpwnam(identity.account))
    processes.die_with_parent()  # After changing account, which would clear it.
    os.environ.update(identity.env)
    if any(name.startswith(READ_BY_THE_INTERPRETER) for name in identity.env):
        control.set_inheritable(True)
        command = interpreter_command(__name__, "main_after_exec", str(control.fileno()))
        os.execv(command[0], command)
    _Template(control).run()


def main_after_exec() -> NoReturn:
    """Carry on in a new interpreter. The argument is the control socket."""
    control = socket.socket(fileno=int(sys.argv.pop()))
    control.set_inheritable(False)
    faulthandler.enable(2)
    _Template(control).run()


class _Template:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._setup = wire.receive_setup(control, wire.TemplateSetup)
        self._keeper = os.getppid()
        if self._setup.folder is not None:
            os.chdir(self._setup.folder)
        self._folder, self._environment = os.getcwd(), dict(os.environb)
        self._problems: list[str] = []
        self._runner: Runner | None = None
        """Set in a fork."""

    def run(self) -> NoReturn:
        """Import and serve. In each fork, finish the imports and become a runner."""
        setup = self._setup
        # The interpreter's own entries differ from the owner's only by a task's PYTHONPATH.
        own = [it for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it]
        sys.path[:] = [*(it for it in own if it not in setup.path), *setup.path]
        note_imports_begin()
        source_files.pin(setup.sources)
        streams.install()
        task_logging.install(setup.log_level)
        watch_for_changes()
        with ImportWatch(setup.stop, self._fork_runners):
            self._problems = _import_all(setup.modules)
            if setup.permits.imports and self._runner is None:
                with suppress(ImportError, OSError):
                    _import_what_runners_need()
        assert self._runner is not None
        self._runner.run()

    def _fork_runners(self, profile: wire.Profile) -> None:
        """Tell the owner what was imported, then fork on request. Returns only in a runner."""
        profile.problems = self._problems
        self._control.sendall(wire.frame(profile))
        with open(os.devnull, "wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)
        if profile.shareable_until is not None:
            self._run_exit_handlers()
            os._exit(0)
        server = ForkServer(self._control, self._run_exit_handlers, _fill_caches)
        descriptors = server.serve(self._keeper)
        try:
            self._runner = Runner(
                wire.Descriptors(*descriptors), self._setup, self._folder, self._environment
            )
        except BaseException:  # It must not unwind into the module that is being imported.
            traceback.print_exc()
            os._exit(1)

    def _run_exit_handlers(self) -> None:
        """Part of the way through an import, a handler may wait for a lock that the import has."""
        if self._setup.stop:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, _EXIT_HANDLER_SECONDS, _EXIT_HANDLER_SECONDS)
        atexit._run_exitfuncs()
        signal.setitimer(signal.ITIMER_REAL, 0)


def _become(account: pwd.struct_passwd) -> None:
    for module in _USED_BY_COMMANDS:
        import_module(module)
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)


def _import_all(modules: tuple[str, ...]) -> list[str]:
    """Import modules, and return why any could not be.

    A failure gets a second try after the others, one of which may configure Django for it.
    """
    problems = {name: problem for name in modules if (problem := _import_problem(name))}
    if len(problems) == len(modules):
        return list(problems.values())
    return [problem for name in problems if (problem := _import_problem(name))]


def _import_what_runners_need() -> None:
    """Spare each of a worker's runners the time and memory of these. A local run may never pay."""
    import asyncio  # noqa: F401
    from pathlib import Path

    import psutil  # noqa: F401
    from pydantic import TypeAdapter

    TypeAdapter(Path)


def _fill_caches() -> None:
    """Do once what would otherwise take each runner milliseconds the first time."""
    try:
        raise Interrupted
    except Interrupted as error:
        describe(error)
    signature_of(_import_problem)


def _import_problem(module: str) -> str | None:
    try:
        import_task_module(module)
    except BaseException as error:
        return f"cannot import {module}: {type(error).__name__}: {describe(error).message}"
    return None
