"""Whole programs: functions of `__main__`, Ctrl-C, exiting, and what gets imported."""

import signal
import subprocess
import sys
from textwrap import dedent

import pytest

PRELUDE = "import sys, threading, time\nfrom dagexec import *\n"


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(code):
        script = tmp_path / "program.py"
        script.write_text(PRELUDE + dedent(code))
        process = subprocess.Popen(
            [sys.executable, "-u", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_a_scripts_own_functions_and_types_work_in_other_processes(start):
    program = start("""
        from dataclasses import dataclass

        @dataclass
        class Point:
            x: int

        def make() -> Point:
            return Point(1)

        if __name__ == "__main__":
            print(Client().run(Workflow().then("a", make))["a"].value == Point(1))
    """)

    assert program.communicate()[0] == "True\n"


def test_a_script_that_would_start_itself_again_in_every_task_is_told_so(start):
    program = start("""
        import os

        os.environ["DEPTH"] = os.environ.get("DEPTH", "") + "+"
        assert len(os.environ["DEPTH"]) < 4

        def work():
            pass

        print(Client().run(Workflow().then("a", work))["a"].error)
    """)

    assert 'put that under: if __name__ == "__main__":' in program.communicate()[0]


def test_ctrl_c_cancels_runs_the_cleanups_and_then_raises(start):
    program = start("""
        def work(ctx: Context):
            print("working")
            while not ctx.cancelled:
                time.sleep(0.01)

        flow = Workflow().then("work", work).then("next", lambda: print("next"))
        try:
            flow.then("teardown", lambda: print("teardown"), when="always").run()
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert program.stdout.readline() == "working\n"

    program.send_signal(signal.SIGINT)

    assert program.communicate()[0] == "teardown\ninterrupted\n"


def test_a_cancel_is_read_after_a_signal_handler_that_outlasts_the_runs_wait(start):
    program = start("""
        import signal

        def slowly(*_):
            time.sleep(0.1)
            cancel.set()

        def work(ctx: Context):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            while not ctx.cancelled:
                time.sleep(0.01)

        cancel = threading.Event()
        signal.signal(signal.SIGALRM, slowly)
        print(Workflow().then("work", work).run(cancel=cancel).status)
    """)

    assert program.communicate(timeout=60)[0] == "cancelled\n"


def test_a_second_ctrl_c_stops_the_cleanups_and_a_deaf_thread_does_not_delay_the_exit(start):
    program = start("""
        def deaf(ctx: Context):
            print(ctx.task_id)
            threading.Event().wait()

        flow = Workflow(defaults={"grace": 0}).then("work", deaf)
        flow.then("teardown", deaf, when="always").run()
    """)

    for task in "work", "teardown":
        assert f"{task}\n" in iter(program.stdout.readline, "")
        program.send_signal(signal.SIGINT)

    assert program.communicate()[0].endswith("KeyboardInterrupt\n")


def test_runs_on_this_machine_import_neither_celery_nor_redis(start):
    program = start("""
        flow = Workflow().then("a", "os:getpid").then("b", run="true")
        print(flow.run().ok, Client().run(flow).ok, {"celery", "kombu", "redis"} & set(sys.modules))
    """)

    assert program.communicate()[0] == "True True set()\n"


def test_what_providers_made_is_closed_at_exit_latest_first(start):
    program = start("""
        from collections.abc import Iterator

        class Pool:
            def close(self):
                print("pool closed")

        class Session: ...

        @provider
        def pool() -> Pool:
            return Pool()

        @provider
        def session(pool: Pool) -> Iterator[Session]:
            yield Session()
            print("session closed")

        def use(session: Session):
            print("used")

        flow = Workflow().then("a", use)
        flow.run(), flow.run()
    """)

    assert program.communicate()[0] == "used\nused\nsession closed\npool closed\n"
