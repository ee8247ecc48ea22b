"""Starts `dagexec` commands as forks of one process that has imported dagexec already.

The manual has hundreds of commands, and importing would take most of their time. `CLIENT` is the
program that a shell finds as `dagexec`. It hands over its arguments, environment, folder and
streams, and exits as the command does. If it is killed, the command is stopped.
"""

import gc
import marshal
import os
import pkgutil
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module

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
    ended = os.pidfd_open(pid)
    if ended not in select.select([ended, link], [], [])[0]:
        os.kill(pid, signal.SIGTERM)
        if not select.select([ended], [], [], 5)[0]:
            os.killpg(pid, signal.SIGKILL)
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
    sys.argv, environment, folder = marshal.loads(request)
    os.environb.clear()
    os.environb.update(environment)
    os.chdir(folder)
    sys.modules["dagexec.cli"].main()


if __name__ == "__main__":
    serve(sys.argv[1])
