"""Run graphs of dependent tasks: in this process, on this machine, or on a Celery fleet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dagexec.errors import (
    DagexecError,
    Fail,
    InvalidWorkflow,
    NotAllowed,
    RetryAfter,
    RunFailed,
    Skip,
    StoreUnavailable,
    UnknownRun,
    UnknownWorkflow,
    UsageError,
    WorkflowPaused,
)

if TYPE_CHECKING:
    from dagexec.api.client import Client
    from dagexec.api.workflow import Workflow
    from dagexec.engine.observer import Event
    from dagexec.model.events import TaskError
    from dagexec.model.params import Param
    from dagexec.model.policies import Retry
    from dagexec.model.specs import Handle
    from dagexec.runtime.context import Context
    from dagexec.runtime.data.codecs import codec
    from dagexec.runtime.data.file import File
    from dagexec.runtime.providers import provider
    from dagexec.runtime.result import TaskResult
    from dagexec.service.results import RunResult
    from dagexec.service.run_handle import Run

__all__ = [
    "Client",
    "Context",
    "DagexecError",
    "Event",
    "Fail",
    "File",
    "Handle",
    "InvalidWorkflow",
    "NotAllowed",
    "Param",
    "Retry",
    "RetryAfter",
    "Run",
    "RunFailed",
    "RunResult",
    "Skip",
    "StoreUnavailable",
    "TaskError",
    "TaskResult",
    "UnknownRun",
    "UnknownWorkflow",
    "UsageError",
    "Workflow",
    "WorkflowPaused",
    "codec",
    "provider",
]

# Loaded on first use: every task process imports this package, and most need only `Context`.
_HOMES = {
    "Client": "api.client",
    "Context": "runtime.context",
    "Event": "engine.observer",
    "File": "runtime.data.file",
    "Handle": "model.specs",
    "Param": "model.params",
    "Retry": "model.policies",
    "Run": "service.run_handle",
    "RunResult": "service.results",
    "TaskError": "model.events",
    "TaskResult": "runtime.result",
    "Workflow": "api.workflow",
    "codec": "runtime.data.codecs",
    "provider": "runtime.providers",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'dagexec' has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"dagexec.{_HOMES[name]}"), name)
        return found
