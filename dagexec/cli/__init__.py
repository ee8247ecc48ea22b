"""The `dagexec` command. Each command imports what it needs as it runs, so all start fast."""

import gc
import os
import sys

import typer

from dagexec.cli.commands import CommandGroup
from dagexec.cli.options import Broker
from dagexec.cli.output import report_error
from dagexec.errors import DagexecError

app = typer.Typer(
    cls=CommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"dagexec {version('dagexec')}")
        raise typer.Exit


@app.callback()
def _options(
    broker: Broker = None,
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Run graphs of dependent tasks, on this machine or on a Celery and Redis fleet."""


def _put_off_the_first_collection() -> None:
    """Spare the imports the cycle collector: they make many objects and hardly any garbage."""
    usual = gc.get_threshold()

    def restore(*_: object) -> None:
        gc.set_threshold(*usual)
        gc.callbacks.remove(restore)

    gc.callbacks.append(restore)
    gc.set_threshold(150_000)


def main() -> None:
    """Run the command line, and turn errors into exit statuses."""
    _put_off_the_first_collection()
    if os.getpid() == 1:
        from dagexec.cli.init_process import continue_in_a_child

        continue_in_a_child()
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115  # None if closed.
        stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)
    try:
        app(prog_name="dagexec")
    except DagexecError as error:
        sys.exit(report_error(error, as_json="--json" in sys.argv))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        gc.freeze()  # Spares a last walk over every object, which takes longer than a small run.
