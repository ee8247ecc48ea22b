"""One attempt of a `run` task."""

import os
import shutil
import signal
from pathlib import Path

import msgspec

from dagexec.attempt import values
from dagexec.attempt.context import Context
from dagexec.attempt.host import Host
from dagexec.attempt.problems import Problem
from dagexec.graph import limits
from dagexec.graph.names import param_variable
from dagexec.graph.refs import Held, Ref, as_text
from dagexec.schedule.commands import Order

_DEFAULT_SIGNALS = (signal.SIGINT, signal.SIGPIPE, signal.SIGTERM, signal.SIGXFSZ)


class Shell:
    """Runs commands, with this process's standard streams and a scratch folder for their files."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._output = str(scratch / "output.json")
        self._environment = dict(os.environb)
        self._bash = shutil.which("bash") or "bash"
        self._nothing = self._write("nothing.json", b"{}", 0o400)

    def run(self, order: Order, host: Host) -> Ref:
        """Return the command's value, or raise `Problem`."""
        command = order.recipe.run
        assert command is not None
        words = (
            [self._bash, "-eo", "pipefail", "-c", command] if isinstance(command, str) else command
        )
        try:
            pid = os.posix_spawnp(
                words[0],
                list(words),
                self._variables(order, host),
                setpgroup=0,  # So that a script's `kill 0` reaches only the script.
                setsigdef=_DEFAULT_SIGNALS,
            )
        except OSError as error:
            raise Problem("exit", f"cannot start {words[0]!r}: {error.strerror}", "done") from None
        except ValueError as error:
            raise Problem("value", f"its item or a param cannot be passed: {error}") from None
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        written = self._take_output()
        if status:
            raise Problem("exit", describe_exit(status), "done")
        return _as_value(written) if written.strip() else None

    def _variables(self, order: Order, host: Host) -> dict[bytes, bytes]:
        brief = host.brief
        given = {
            name: values.load(ref, host.inquiry.values)
            for name, ref in ((order.args or {}) | (order.inputs or {})).items()
        }
        own = {
            param_variable(name): as_text(Held(it)) for name, it in brief.settings.params.items()
        }
        if order.is_item:
            own["DAGEXEC_ITEM"] = as_text(given.pop("item"))
        if order.fence is not None:
            own["DAGEXEC_FENCE"] = str(order.fence)
        failures = Context(order, host).failures if order.alarmed else {}
        own |= {
            "DAGEXEC_RUN": brief.run,
            "DAGEXEC_TASK": order.id,
            "DAGEXEC_ATTEMPT": str(order.attempt),
            "DAGEXEC_USER": brief.user,
            "DAGEXEC_INPUTS": self._json_file(
                "inputs.json",
                {name: msgspec.Raw(it) for name, it in given.items()},  # type: ignore[arg-type]
            ),
            "DAGEXEC_FAILURES": self._json_file(
                "failures.json", {task: msgspec.structs.asdict(it) for task, it in failures.items()}
            ),
            "DAGEXEC_OUTPUT": self._output,
        }
        added = order.recipe.env | own
        return self._environment | {name.encode(): os.fsencode(added[name]) for name in added}

    def _json_file(self, name: str, content: dict[str, object]) -> str:
        return self._write(name, msgspec.json.encode(content), 0o600) if content else self._nothing

    def _write(self, name: str, content: bytes, mode: int) -> str:
        path = self._scratch / name
        path.write_bytes(content)
        path.chmod(mode)
        return str(path)

    def _take_output(self) -> bytes:
        if not os.access(self._output, os.F_OK):
            return b""
        try:
            with open(self._output, "rb") as file:
                return file.read(limits.VALUE_BYTES + 1)
        finally:
            os.unlink(self._output)


def describe_exit(status: int) -> str:
    """Words for an exit code, which is negative for a signal."""
    if status >= 0:
        return f"exit status {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"


def _as_value(written: bytes) -> Ref:
    if len(written) > limits.VALUE_BYTES:
        raise Problem("value", f"DAGEXEC_OUTPUT is over {limits.VALUE_BYTES >> 20} MiB")
    try:
        value = msgspec.json.decode(written)
    except (ValueError, RecursionError) as error:
        message = f"DAGEXEC_OUTPUT must hold JSON, with text in double quotes: {error}"
        raise Problem("value", message) from None
    return None if value is None else written.strip()
