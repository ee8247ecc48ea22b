"""The keys of a workflow file as Python keywords, for type checkers.

`make keywords` writes this from `model/specs.py`. Do not edit it.
"""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict

from dagexec.model.policies import Duration, Retry


class AnyWorkflow(Protocol):
    """A `Workflow`, whose class this package cannot import."""

    def check(self) -> None: ...


class OptionKeys(TypedDict, total=False):
    env: Mapping[str, str | int | float | PathLike[str]] | None
    cwd: str | PathLike[str] | None
    secrets: str | Sequence[str] | None
    queue: str | None
    priority: int | None
    retry: int | Retry | Mapping[str, Any] | None
    timeout: "Duration | None"
    grace: "Duration | None"
    warn_after: "Duration | None"
    locks: str | Sequence[str] | None
    shared_locks: str | Sequence[str] | None
    uses: str | Sequence[str] | Mapping[str, int] | None
    concurrency: int | None
    allow_failure: bool | int | str | None
    on_worker_lost: Literal["rerun", "fail"] | None
    run_as: Literal["submitter", "admin"] | None
    when: Literal["success", "no_failure", "always", "failure", "incomplete"] | None
    cache: bool | Mapping[str, Any] | None
    resources: Mapping[str, int | str] | None


class SingleTaskKeys(OptionKeys, total=False):
    run: str | Sequence[str] | None
    undoes: str | Iterable[str] | None
    outputs: Mapping[str, str | PathLike[str]] | None
    value: Literal["json", "stdout"] | None
    only_if: str | bool | None
    item_as: str | None
    serial: int | None
    poll: "bool | Duration | Mapping[str, Any] | None"
    approval: str | None
    workflow: str | PathLike[str] | Mapping[str, Any] | AnyWorkflow | None
    per_slot: int | None
    delay: "Duration | None"
    params: Mapping[str, Any] | None
    needs: str | Iterable[str] | None
    args: Mapping[str, Any] | None
    inputs: Mapping[str, str | Sequence[str]] | None


class TaskKeys(SingleTaskKeys, total=False):
    for_each: str | Iterable[Any] | None


class WorkflowKeys(TypedDict, total=False):
    mode: Literal["waves", "eager"] | None
    concurrency: int | None
    max_tasks: int | None
    on_failure: Literal["continue", "fail_fast"] | None
    timeout: "Duration | None"
    stall_timeout: "Duration | None"
    params: Mapping[str, Any] | None
    locks: str | Sequence[str] | None
    shared_locks: str | Sequence[str] | None
    uses: str | Sequence[str] | Mapping[str, int] | None
    pools: Mapping[str, int | Mapping[str, Any]] | None
    defaults: OptionKeys | None
    ship: bool | str | Sequence[str | PathLike[str]] | None
    notify: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    schedule: str | Mapping[str, Any] | None
    priority: int | None
