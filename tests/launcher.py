"""Starts `dagexec` commands as forks of one process that has imported dagexec already.

The tests have a thousand short commands, and importing would take most of their time. `CLIENT` is
the program that they start instead. It hands over its arguments, environment, folder and streams,
and exits as the command does. If it is killed, the command is stopped.

A test that is about a command's process, such as its signals or its limits, starts a real one.
"""

import atexit
import gc
import marshal
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

CLIENT = """#!{python} -IS
import _socket, marshal, posix, sys
link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
link.connect({address!r})
streams = b"".join(it.to_bytes(4, sys.byteorder) for it in range(3))
request = marshal.dumps((sys.argv, posix.environ, posix.getcwd()))
link.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
sys.exit(link.recv(1)[0])
"""

# Some of these import libraries whose mere presence in a process changes what dagexec does.
_ON_DEMAND = tuple(
    f"dagexec.{it}" for it in ("__main__", "engine.tracing.", "runtime.", "testing.")
)
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "TMPDIR", "OTEL_")


def _interpreter_variables(env):
    named = (it for it in env if it.startswith(_READ_AT_START) and it != "PYTHONUNBUFFERED")
    return {name: env[name] for name in named}


_ENVIRONMENT = {"PATH": os.environ["PATH"], **_interpreter_variables(os.environ)}


def dagexec_command(*arguments, env=os.environ):
    """The words that run a command: in a fork, unless `env` calls for a new interpreter."""
    if _interpreter_variables(env) != _interpreter_variables(_ENVIRONMENT):
        return [sys.executable, "-P", "-m", "dagexec", *arguments]
    return [client(), *arguments]


@cache
def client():
    """Start a launcher that lasts as long as this process, and return the path of its `dagexec`."""
    folder = TemporaryDirectory()  # Not one of pytest's: a socket's path must be short.
    atexit.register(folder.cleanup)
    address, program = f"{folder.name}/socket", Path(folder.name, "dagexec")
    program.write_text(CLIENT.format(python=sys.executable, address=address))
    program.chmod(0o755)
    command, pipe = [sys.executable, "-P", __file__, address], subprocess.PIPE
    process = subprocess.Popen(command, env=_ENVIRONMENT, cwd="/", stdin=pipe, stdout=pipe)
    atexit.register(process.stdin.close)
    assert process.stdout.readline() == b"ready\n"
    return str(program)


def import_ahead():
    import dagexec

    for module in pkgutil.walk_packages(dagexec.__path__, "dagexec."):
        if not module.name.startswith(_ON_DEMAND):
            import_module(module.name)
    gc.freeze()


def accept_in_a_fork(listener):
    """Return each connection in a process of its own. The listener exits when its stdin closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        link, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return link
        link.close()
    with suppress(ChildProcessError):
        os.wait()  # With SIGCHLD ignored, this waits for every child.
    sys.exit()


def watch(pid, link):
    ended, writer = os.pipe()  # conda's Python has no `pidfd_open`.

    def close_at_its_end():
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        os.close(writer)

    (waiting := Thread(target=close_at_its_end)).start()
    if ended not in select.select([ended, link], [], [])[0]:
        os.kill(pid, signal.SIGTERM)
        if not select.select([ended], [], [], 5)[0]:
            os.killpg(pid, signal.SIGKILL)
    waiting.join()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        link.send(bytes([status % 256]))
    os._exit(0)


def serve(address):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    import_ahead()
    print("ready", flush=True)
    link = accept_in_a_fork(listener)
    request, streams, _, _ = socket.recv_fds(link, 1 << 20, 3)
    if pid := os.fork():
        watch(pid, link)
    link.close()
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The old objects remember what kind of file each was.
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, closefd=False)
    sys.argv, environment, folder = marshal.loads(request)
    os.environb.clear()
    os.environb.update(environment)
    os.chdir(folder)
    sys.modules["dagexec.cli"].main()


if __name__ == "__main__":
    serve(sys.argv[1])
