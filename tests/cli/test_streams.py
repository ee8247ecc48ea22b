"""What reaches stdout, whatever tasks print and whoever reads it."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.cli.user import until

NOISY = """
    import atexit, os, sys

    print("noise from print")
    print("noise from __stdout__", file=sys.__stdout__)
    os.system("echo noise from a child")
    atexit.register(print, "noise at exit")

    def work():
        print("noise from a task")
        return "é"
"""


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("command", ["check", "plan", "run"])
def test_json_is_alone_on_stdout_whatever_modules_print(user, command):
    user.write("noisy.py", NOISY)
    user.write("flow.yaml", "name: né\ntasks: {a: {call: 'noisy:work'}}")
    done = user.run(f"{command} flow.yaml --json", env={"PYTHONIOENCODING": "ascii"})
    assert json.loads(done.stdout)["name"] == "né"
    assert "noise from a child" in done.stderr


def test_output_that_is_not_text_is_kept_in_logs_and_tamed_in_the_summary(user):
    user.write("flow.yaml", r"""tasks: {a: {run: "printf 'caf\\xe9 \\033[2J\\0end'; exit 1"}}""")
    assert "  | caf\ufffd end\n" in user.run("run flow.yaml", status=1).stdout
    assert os.fsencode(user.run("logs last a").stdout) == b"caf\xe9 \x1b[2J\0end"


def test_a_character_that_is_printed_in_two_parts_is_whole_in_json(user):
    command = rf"printf 'a\xc3'; touch began; {until('go')}; printf '\xa9\xc3'"
    user.write("flow.json", json.dumps({"tasks": {"a": {"run": command}}}))
    running = user.start("run flow.json")
    user.wait_for("began")
    assert user.start("logs last a -f").stdout.buffer.read(2) == b"a\xc3"
    user.write("go")
    user.finish(running)
    assert "".join(it["text"] for it in user.json("logs last")["logs"]) == "aé\ufffd"


def test_a_closed_pipe_changes_neither_a_run_nor_its_exit_status(user, closed_pipe):
    user.write("flow.yaml", "tasks: {a: {run: echo a}, b: {run: touch ended, needs: a}}")
    assert user.run("run flow.yaml", stdout=closed_pipe).stderr == ""
    assert user.has("ended")
    user.run("run flow.yaml --json", stdout=closed_pipe, stderr=closed_pipe)
    assert user.run("logs last", status=1, stdout=closed_pipe).stderr == ""


def test_a_run_needs_no_stdout(user):
    user.write("flow.yaml", "tasks: {a: {run: touch ran}}")
    line = f"{shlex.quote(sys.executable)} -m dagexec run flow.yaml >&-"
    subprocess.run(line, shell=True, cwd=user.folder, check=True)
    assert user.has("ran")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_result_that_cannot_be_written_is_an_error(user):
    with open("/dev/full", "w") as full:
        assert "No space left" in user.run("status --json", status=1, stdout=full).stderr


def on_a_terminal(user, line):
    screen, terminal = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"}
    process = user.start(line, env, stdout=terminal, stderr=terminal)
    os.close(terminal)
    return process, screen


def read_until(screen, text):
    shown = b""
    with suppress(OSError):
        while text.encode() not in shown and (more := os.read(screen, 65536)):
            shown += more
    assert text.encode() in shown
    return shown.decode(errors="replace")


def test_a_terminal_shows_what_is_running_and_gets_its_cursor_back(user):
    tasks = {"first": {"run": "true"}, "[red]slow": {"run": until("go"), "needs": "first"}}
    user.write("flow.json", json.dumps({"tasks": tasks}))
    running, screen = on_a_terminal(user, "run flow.json")
    assert re.search(r"1/2 .*wave 2/2", read_until(screen, "  [red]slow ("))
    user.write("go")
    assert "\x1b[?25h" in read_until(screen, "2 succeeded")
    user.finish(running)
    os.close(screen)


def test_the_items_of_a_cancelled_fan_out_are_not_shown_as_done(user):
    tasks = {
        "first": {"run": "true"},
        "load": {"run": "sleep 600", "needs": "first", "for_each": list(range(7))},
        "tidy": {"run": until("go"), "needs": "load", "when": "always"},
    }
    user.write("flow.json", json.dumps({"tasks": tasks}))
    running, screen = on_a_terminal(user, "run flow.json")
    read_until(screen, "  load[0] (")
    running.send_signal(signal.SIGINT)
    assert re.search(r" 1/10 .* 8 cancelled", read_until(screen, "  tidy ("))
    user.write("go")
    read_until(screen, "2 succeeded, 8 cancelled")
    user.finish(running, status=130)
    os.close(screen)
    assert "cancelled; 2 succeeded, 8 cancelled\n" in user.run("status last").stdout


def test_closing_the_terminal_cancels_the_run_and_its_cleanup_runs(user):
    tidy = "tidy: {run: touch tidied, needs: a, when: always}"
    user.write("flow.yaml", f"tasks: {{a: {{run: sleep 600}}, {tidy}}}")
    running, screen = on_a_terminal(user, "run flow.yaml")
    read_until(screen, "  a (")
    os.close(screen)
    running.send_signal(signal.SIGHUP)
    user.finish(running, status=130)
    assert user.has("tidied")
