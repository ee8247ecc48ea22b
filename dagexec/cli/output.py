"""Printing: JSON, tables, errors and logs."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import zip_longest
from typing import TextIO

import msgspec

from dagexec.errors import DagexecError, InvalidWorkflow, StoreUnavailable, UsageError
from dagexec.model.wording import plural

_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_reserved: TextIO | None = None


def reserve_stdout() -> None:
    """Keep stdout for `results`. What users' modules print, by any means, goes to stderr."""
    global _reserved
    if _reserved is None:
        kept = os.dup(sys.stdout.fileno())
        _reserved = os.fdopen(kept, "w", encoding=sys.stdout.encoding, errors="backslashreplace")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def results() -> TextIO:
    """Return the stream that the command's caller reads as stdout."""
    return _reserved or sys.stdout


@contextmanager
def reader_may_be_gone(stream: TextIO) -> Iterator[None]:
    """Ignore a closed pipe or terminal, which must change neither a run nor its exit status."""
    try:
        yield
    except OSError:
        with open(os.devnull, "w") as nowhere:  # Or what is buffered would fail again at exit.
            os.dup2(nowhere.fileno(), stream.fileno())


def write(data: bytes) -> None:
    """Write a part of the command's result."""
    stream = results()
    try:
        stream.flush()
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[os.write(stream.fileno(), unwritten) :]
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DagexecError(f"cannot write to stdout: {error.strerror}") from None


def show(text: str) -> None:
    """Print the command's result."""
    write(f"{tame(text)}\n".encode(results().encoding, "backslashreplace"))


def tame(text: str) -> str:
    """Remove anything that would act on a terminal from a task's or a user's text."""
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def say(message: str) -> None:
    """Tell the user something that is not the command's result."""
    with reader_may_be_gone(sys.stderr):
        print(tame(message), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    """Print a document in UTF-8, whatever the locale."""
    write(msgspec.json.encode(document) + b"\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, as plain text that is quick at any length and easy to grep."""
    cells = [header, *(["-" if it is None else str(it) for it in row] for row in rows)]
    widths = [min(60, max(map(len, column))) for column in zip_longest(*cells, fillvalue="")]
    layout = "  ".join([*(f"{{:{width}}}" for width in widths[:-1]), "{}"])
    show("\n".join(layout.format(*row).rstrip() for row in cells))


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")


def report_error(error: DagexecError, *, as_json: bool) -> int:
    """Print an error, and return the exit status for it."""
    faults = error.faults if isinstance(error, InvalidWorkflow) else ()
    say(f"{error}\n{plural(len(faults), 'fault')}; nothing ran" if faults else f"error: {error}")
    if as_json:
        # Escaped, since a file name or an argument that is quoted may not be valid Unicode.
        report = {"ok": False, "error": str(error), "faults": [it._asdict() for it in faults]}
        with suppress(BrokenPipeError, DagexecError):
            show(json.dumps(report))
    return 2 if isinstance(error, UsageError) else 3 if isinstance(error, StoreUnavailable) else 1


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
        }
        entry |= getattr(record, "fields", {})
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry).decode()


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = [f"{name}={value}" for name, value in getattr(record, "fields", {}).items()]
        if fields:  # A task's line, which must stay one line.
            record.message = tame(" ".join([*fields, record.message])).replace("\n", " ")
        return super().formatMessage(record)


def log_as_a_service(log_format: str | None, level: int = logging.INFO) -> None:
    """Send logs to stderr, as text or as JSON lines."""
    handler = logging.StreamHandler()
    if log_format == "json" or (log_format is None and not sys.stderr.isatty()):
        handler.setFormatter(_JsonFormatter())
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)-7s %(message)s", "%X"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("dagexec").setLevel(level)
    logging.captureWarnings(True)
