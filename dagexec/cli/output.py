"""Printing: JSON, tables, errors and logs."""

import logging
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import zip_longest

import msgspec

from dagexec.errors import DagexecError, InvalidWorkflow, StoreUnavailable, UsageError

_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def tame(text: str) -> str:
    """Text from a task or a user, less anything that would act on a terminal."""
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def say(message: str) -> None:
    """Tell the user something that is not the command's result."""
    print(tame(message), file=sys.stderr, flush=True)


def print_json(document: object) -> None:
    print(msgspec.json.encode(document).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, as plain text that is quick at any length and easy to grep."""
    cells = [header, *(["-" if it is None else str(it) for it in row] for row in rows)]
    widths = [min(60, max(map(len, column))) for column in zip_longest(*cells, fillvalue="")]
    layout = "  ".join([*(f"{{:{width}}}" for width in widths[:-1]), "{}"])
    print(tame("\n".join(layout.format(*row).rstrip() for row in cells)))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")


def report_error(error: DagexecError, *, as_json: bool) -> int:
    """Print an error, and return the exit status for it."""
    faults = error.faults if isinstance(error, InvalidWorkflow) else ()
    say(f"{error}\n{plural(len(faults), 'fault')}; nothing ran" if faults else f"error: {error}")
    if as_json:
        print_json({"ok": False, "error": str(error), "faults": [it._asdict() for it in faults]})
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
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry).decode()


def log_as_a_service(log_format: str | None) -> None:
    handler = logging.StreamHandler()
    if log_format == "json" or (log_format is None and not sys.stderr.isatty()):
        handler.setFormatter(_JsonFormatter())
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%X"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("dagexec").setLevel(logging.INFO)
    logging.captureWarnings(True)
