"""One attempt of a `run` task."""

import codecs
import errno
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from time import time

import msgspec

from dagexec.model.names import input_variable, param_variable
from dagexec.model.refs import Held, Ref, as_text
from dagexec.runtime import command_values, trace_context
from dagexec.runtime.context import Context
from dagexec.runtime.exits import describe_exit, peak_bytes
from dagexec.runtime.host import Host, RunContext
from dagexec.runtime.problems import Exited, Problem
from dagexec.runtime.scope import ITEM
from dagexec.scheduler.assignments import Assignment

_DEFAULT_SIGNALS = (signal.SIGINT, signal.SIGPIPE, signal.SIGTERM, signal.SIGXFSZ)
_UNTOUCHED = 1_000_000_000
"""A time of modification that any write would change."""
_TOO_LONG = (
    "its command, its item or a variable is too long to start a process with (Linux takes 128 KiB"
    " for each); pass a file's path instead"
)


class Shell:
    """Runs commands, with this process's standard streams and a scratch folder for their files."""

    def __init__(self, scratch: Path, inherited: dict[bytes, bytes], own: dict[str, str]) -> None:
        """Commands get the `inherited` variables, and this process's `own`."""
        self._scratch = scratch
        self._outputs = (f"{scratch}/output-{number}.json" for number in count())
        self._output = next(self._outputs)
        # A run that a command started must not take that command's inputs for its own.
        kept = {it: inherited[it] for it in inherited if not it.startswith(b"DAGEXEC_INPUT_")}
        self._environment = kept | _encoded(own)
        self._nothing = str(scratch / "nothing.json")
        self._run_context: RunContext | None = None
        self._of_the_run: dict[bytes, bytes] = {}

    @cached_property
    def _bash(self) -> str:
        return _which("bash", os.environ.get("PATH", os.defpath)) or "bash"

    def inherited(self) -> dict[str, str]:
        """Return the variables that every command gets."""
        return {os.fsdecode(name): os.fsdecode(it) for name, it in self._environment.items()}

    def run(self, assignment: Assignment, host: Host) -> Ref:
        """Return the command's value, or raise `Problem`."""
        command = assignment.spec.run
        assert command is not None
        words = (
            [self._bash, "-eo", "pipefail", "-c", command] if isinstance(command, str) else command
        )
        self._keep_nothing_intact()
        printed, started = None, time()
        if assignment.spec.value == "stdout":
            reading, writing = os.pipe()
            with open(reading, "rb"):
                with open(writing, "wb"):
                    pid = self._start(words, assignment, host, writing)
                printed = command_values.read_until_exit(reading, pid)
        else:
            pid = self._start(words, assignment, host)
        _, status, usage = os.wait4(pid, 0)
        written: bytes | None = b""
        if os.access(used := self._output, os.F_OK, follow_symlinks=False):
            self._output = next(self._outputs)  # What is there may be impossible to remove.
            written = _take(used)
        if printed:
            command_values.check_printed(printed)
        if status:
            code = os.waitstatus_to_exitcode(status)
            raise Exited(code, describe_exit(code, peak_bytes(usage)))
        if printed is not None:
            return command_values.printed_value(printed)
        if assignment.spec.outputs:
            return command_values.outputs(assignment, host, started)
        if written is None:
            raise Problem("value", "DAGEXEC_OUTPUT is the path of one file; write JSON to it")
        return _as_value(written) if written.strip() else None

    def _start(
        self, words: Sequence[str], assignment: Assignment, host: Host, stdout: int | None = None
    ) -> int:
        try:
            return os.posix_spawnp(
                _program(words[0], assignment.spec.env.get("PATH")),
                list(words),
                self._variables(assignment, host),
                file_actions=() if stdout is None else [(os.POSIX_SPAWN_DUP2, stdout, 1)],
                setpgroup=0,  # So that a script's `kill 0` reaches only the script.
                setsigdef=_DEFAULT_SIGNALS,
            )
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise Problem("value", _TOO_LONG) from None
            raise Problem("exit", f"cannot start {words[0]!r}: {error.strerror}", "done") from None
        except ValueError as error:
            raise Problem("value", f"its item or a param cannot be passed: {error}") from None

    def _keep_nothing_intact(self) -> None:
        """Commands share this file. One may have replaced it, or a sweep removed the folder."""
        with suppress(OSError):
            if os.lstat(self._nothing).st_mtime == _UNTOUCHED:
                return
            os.unlink(self._nothing)
        self._scratch.mkdir(0o700, exist_ok=True)
        self._write("nothing.json", b"{}", 0o400)
        os.utime(self._nothing, (_UNTOUCHED, _UNTOUCHED))

    def _variables(self, assignment: Assignment, host: Host) -> dict[bytes, bytes]:
        if host.run_context is not self._run_context:
            self._of_the_run, self._run_context = (
                self._run_variables(host.run_context),
                host.run_context,
            )
        own = {
            "DAGEXEC_TASK": assignment.id,
            "DAGEXEC_ATTEMPT": str(assignment.attempt),
            "DAGEXEC_OUTPUT": self._output,
            "DAGEXEC_RUN_STATUS": assignment.outlook or "running",
        }
        if traceparent := host.traceparent(assignment):
            own[trace_context.VARIABLE] = traceparent
        if assignment.fence is not None:
            own["DAGEXEC_FENCE"] = str(assignment.fence)
        if assignment.args or assignment.inputs or assignment.scope:
            own |= self._value_variables(assignment, host)
        if assignment.may_see_failures:
            failures = Context(assignment, host).failures
            errors = {task: msgspec.structs.asdict(error) for task, error in failures.items()}
            own["DAGEXEC_FAILURES"] = self._json_file("failures.json", errors)
        inherited = self._environment | _encoded(assignment.spec.env) | self._of_the_run
        for name in assignment.scope or ():  # One that is too large must not let the run's show.
            inherited.pop(_scoped_variable(name).encode(), None)
        if cache := assignment.spec.cache:
            for name in cache.withheld(host.run_context.settings.params):
                inherited.pop(param_variable(name).encode(), None)
        return inherited | _encoded(own)

    def _value_variables(self, assignment: Assignment, host: Host) -> dict[str, str]:
        """Pass inputs, and what a sub-workflow gives. What fits in no variable is in the file."""
        given, own = command_values.given(assignment, host), {}
        scoped = command_values.scoped(assignment, host)
        if assignment.is_item:
            own["DAGEXEC_ITEM"] = as_text(given.pop(assignment.spec.item_name))
        wanted = {input_variable(name): data for name, data in given.items()}
        wanted |= {_scoped_variable(name): data for name, data in scoped.items()}
        own |= command_values.fitting(wanted)
        for variable in sorted(wanted.keys() - own.keys()):
            command_values.leave_unset(variable, str(assignment.spec.run))
        large = {name: data for name, data in scoped.items() if _scoped_variable(name) not in own}
        inputs = {name: msgspec.Raw(data) for name, data in (large | given).items()}
        return own | {"DAGEXEC_INPUTS": self._json_file("inputs.json", inputs)}

    def _run_variables(self, run_context: RunContext) -> dict[bytes, bytes]:
        params = run_context.settings.params
        time = run_context.settings.scheduled_for
        return _encoded(
            {param_variable(name): as_text(Held(params[name])) for name in params}
            | ({"DAGEXEC_SCHEDULED_FOR": time} if time else {})
            | {
                "DAGEXEC_RUN": run_context.run,
                "DAGEXEC_WORKFLOW": run_context.settings.name,
                "DAGEXEC_USER": run_context.user,
                "DAGEXEC_INPUTS": self._nothing,
                "DAGEXEC_FAILURES": self._nothing,
            }
        )

    def _json_file(self, name: str, content: Mapping[str, object]) -> str:
        return self._write(name, msgspec.json.encode(content), 0o600) if content else self._nothing

    def _write(self, name: str, content: bytes, mode: int) -> str:
        path = self._scratch / name
        path.write_bytes(content)
        path.chmod(mode)
        return str(path)


def _scoped_variable(name: str) -> str:
    return "DAGEXEC_ITEM" if name == ITEM else param_variable(name)


def _program(name: str, own_path: str | None) -> str:
    """Find a program in a task's own `PATH`, if it has one."""
    if own_path is None or os.sep in name:
        return name
    if found := _which(name, own_path):
        return found
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))


def _which(name: str, path: str) -> str | None:
    """As `shutil.which`, whose import would take longer than a command."""
    files = (os.path.abspath(os.path.join(folder, name)) for folder in path.split(os.pathsep))
    return next((it for it in files if os.path.isfile(it) and os.access(it, os.X_OK)), None)


def _take(output: str) -> bytes | None:
    """Remove what a command left at a path. Returns its content, or None if it is no file."""
    try:
        if not os.path.isfile(output):
            return None
        with open(output, "rb") as file:
            return file.read().removeprefix(codecs.BOM_UTF8)
    finally:
        try:
            os.unlink(output)
        except OSError:
            import shutil

            shutil.rmtree(output, ignore_errors=True)


def _encoded(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {name.encode(): os.fsencode(value) for name, value in variables.items()}


def _as_value(written: bytes) -> Ref:
    try:
        value = msgspec.json.decode(written)
    except (ValueError, RecursionError) as error:
        message = f"DAGEXEC_OUTPUT must hold JSON, with text in double quotes: {error}"
        raise Problem("value", message) from None
    return None if value is None else written.strip()
