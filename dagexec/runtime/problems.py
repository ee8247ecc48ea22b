"""How an exception becomes a `TaskError`."""

import os
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from dagexec.model import limits
from dagexec.model.events import Ending, ErrorKind, TaskError
from dagexec.runtime.masking import Masker
from dagexec.runtime.origins import origin_of


class Problem(Exception):
    """An attempt failed for a reason that dagexec found, not one that its function raised."""

    def __init__(self, kind: ErrorKind, message: str, ending: Ending = "final") -> None:
        super().__init__(kind, message, ending)
        self.kind, self.message, self.ending = kind, message, ending

    def __str__(self) -> str:
        return self.message


class Exited(Problem):
    """A command ended with a status other than 0, or by a signal."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__("exit", message, "done")
        self.status = status if status > 0 else 128 - status
        """As a shell gives it."""


class RetryRequested(Exception):
    """An attempt failed with an error, and its Celery task asks for another after a delay."""

    def __init__(self, error: BaseException, delay: float) -> None:
        super().__init__(error, delay)
        self.error, self.delay = error, delay


class Interrupted(BaseException):
    """Raised inside a function that was told to stop and has no `Context` to notice it by."""


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn a ValueError into a `Problem` about a value."""
    try:
        yield
    except ValueError as error:
        raise Problem("value", f"{what}: {error}") from None


def describe(error: BaseException, secrets: Collection[str] = ()) -> TaskError:
    """Put an exception into words that are safe to store."""
    masker = Masker(os.environ, secrets)

    def safe(text: str) -> str:
        text = masker.mask_text(text)
        half = limits.ERROR_CHARACTERS // 2
        if len(text) > 2 * half:
            text = f"{text[:half]} [... {len(text) - 2 * half:,} characters cut ...] {text[-half:]}"
        return text

    if isinstance(error, Problem):
        return TaskError(error.kind, safe(error.message))
    frames = error.__traceback__
    while frames and origin_of(frames.tb_frame) == "dagexec":
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))
    return TaskError("exception", safe(message_of(error)), type(error).__name__, safe(trace))


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ raised too)"
