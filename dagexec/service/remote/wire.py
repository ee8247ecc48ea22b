"""What a server and its clients agree on: how operations, and errors, are sent."""

import re
from collections.abc import Sequence

from dagexec import errors
from dagexec.errors import DagexecError, Fault, InvalidWorkflow

OPERATIONS = "/api/client/"
"""An operation is a POST to this and its name, with its arguments by name in MessagePack."""
MEDIA_TYPE = "application/vnd.msgpack"
ERROR_HEADER = "Dagexec-Error"
"""Names the class of an error. A proxy's refusals lack it."""
OPERATION_BYTES = 128 * 2**20
"""The most that a user who may submit can send: a prepared workflow, with its shipped code."""
PART_BYTES = 8 * 2**20
"""Values and files are fetched about so much at a time."""
PAGE_OF_WORKFLOWS = 1000
RUNS_AT_ONCE = 100
"""So many are cancelled or deleted in one request."""


def is_token(text: str) -> bool:
    """Return whether a text has only the characters that a token may."""
    return re.fullmatch(r"[\w.~+/=-]+", text, re.ASCII) is not None


def error_from(name: str, message: str, faults: Sequence[Fault]) -> DagexecError:
    """Return the error that a server raised."""
    kind = getattr(errors, name, None)
    if not (isinstance(kind, type) and issubclass(kind, DagexecError)):
        return DagexecError(message)
    if kind is InvalidWorkflow:
        return InvalidWorkflow(faults)
    error: DagexecError = kind(message)
    error.args = (message,)  # Some classes add words of their own.
    return error
