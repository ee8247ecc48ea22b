"""What Celery's worker does for a Django project: set it up, and close its connections."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def set_up_django() -> None:
    """Load the project's apps, if `DJANGO_SETTINGS_MODULE` names one and they are not loaded."""
    if os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django"):
        apps = import_module("django.apps").apps
        if not (apps.ready or apps.loading):
            import_module("django").setup()


def with_fresh_connections(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call a function, and close the connections that are broken or past `CONN_MAX_AGE`."""
    _close_old_connections()
    try:
        return function(**arguments)
    finally:
        _close_old_connections()


def _close_old_connections() -> None:
    if database := sys.modules.get("django.db"):
        for connection in database.connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close_if_unusable_or_obsolete()
