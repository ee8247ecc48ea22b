"""Run graphs of dependent tasks: in this process, on this machine, or on a Celery fleet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dagexec.errors import (
    DagexecError,
    Fail,
    InvalidWorkflow,
    RunFailed,
    StoreUnavailable,
    UnknownRun,
    UsageError,
)

if TYPE_CHECKING:
    from dagexec.api.client import Client
    from dagexec.api.results import RunResult
    from dagexec.api.run import Run
    from dagexec.api.workflow import Workflow
    from dagexec.attempt.context import Context
    from dagexec.attempt.providers import provider
    from dagexec.attempt.result import TaskResult
    from dagexec.coordinator.observer import Event
    from dagexec.graph.tasks import Handle, Retry
    from dagexec.schedule.events import TaskError

__all__ = [
    "Client",
    "Context",
    "DagexecError",
    "Event",
    "Fail",
    "Handle",
    "InvalidWorkflow",
    "Retry",
    "Run",
    "RunFailed",
    "RunResult",
    "StoreUnavailable",
    "TaskError",
    "TaskResult",
    "UnknownRun",
    "UsageError",
    "Workflow",
    "provider",
]

# Loaded on first use: every task process imports this package, and most need only `Context`.
_HOMES = {
    "Client": "api.client",
    "Context": "attempt.context",
    "Event": "coordinator.observer",
    "Handle": "graph.tasks",
    "Retry": "graph.tasks",
    "Run": "api.run",
    "RunResult": "api.results",
    "TaskError": "schedule.events",
    "TaskResult": "attempt.result",
    "Workflow": "api.workflow",
    "provider": "attempt.providers",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'dagexec' has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"dagexec.{_HOMES[name]}"), name)
        return found
