"""Reading annotations that may name what only type checkers import.

From Python 3.14 those need no quotes, and asking for them in the usual way raises NameError.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def inspect_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return a signature, with a forward reference for each name that is not defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def annotations_of(holder: object) -> dict[str, Any]:
    """Return a function's or a class's annotations; all as text, if any cannot be evaluated."""
    try:
        return getattr(holder, "__annotations__", {})
    except NameError:
        if sys.version_info >= (3, 14):
            from annotationlib import Format, get_annotations

            return get_annotations(holder, format=Format.STRING)
        raise
