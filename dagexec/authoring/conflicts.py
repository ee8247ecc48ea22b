"""The keys of one task that contradict each other, or that its kind of body does not take."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from dagexec.model.keys import key_fields
from dagexec.model.names import input_variable
from dagexec.model.resources import DEVICES_VARIABLE, GPU
from dagexec.model.specs import Task, TaskSpec

BODIES = ("run", "call", "workflow", "approval")
PASSED_DOWN = (
    *("env", "cwd", "secrets", "queue", "resources", "priority"),
    *("grace", "warn_after", "on_worker_lost", "run_as"),
)
"""The options that a `workflow` task hands to its tasks, and does not have itself."""

_LOCKS = ("locks", "shared_locks", "uses")
_FOR_ANY_TASK = (
    *(*BODIES, "needs", "when", "only_if", "undoes", "allow_failure", "timeout", "delay"),
    *("for_each", "concurrency", "serial", "params"),
)
_FOR_WORKFLOWS = (*_FOR_ANY_TASK, *PASSED_DOWN, *_LOCKS, "retry", "args", "inputs", "item_as")


def misplaced_keys(keys: Mapping[str, Any]) -> dict[str, str]:
    """Return the keys that an approval or a `workflow` task does not take, each with the reason.

    They take only the keys that are listed here, so that a new option is never silently ignored.
    """
    found = {}
    options = key_fields(TaskSpec) | key_fields(Task)
    given = [key for key, value in keys.items() if value is not None and key in options]
    if keys.get("workflow") is not None:
        for key in (it for it in given if it not in _FOR_WORKFLOWS):
            where = "its tasks or its defaults" if key == "cache" else "its tasks"
            found[key] = f"is not for a task with 'workflow'; set it on {where}"
    elif keys.get("approval") is not None:
        for key in (it for it in given if it not in _FOR_ANY_TASK):
            found[key] = (
                "an approval holds nothing; put it in a 'workflow' task that holds this"
                if key in _LOCKS
                else "means nothing to an approval, which runs nowhere"
            )
    return found


def conflicts(
    task: Task, named: tuple[str, ...], options: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Yield the keys of one task that contradict each other, each with the reason."""
    spec = task.spec
    if len(set(named)) < len(named):
        for need, count in Counter(named).items():
            if count > 1:
                yield "needs", f"{need!r} is listed twice"
    if message := cache_fault(spec):
        yield "cache", message
    if message := _sharing_fault(spec):
        yield "per_slot", message
    if spec.workflow and spec.retry and spec.retry.on:
        yield "retry", "'on' is not for a task with 'workflow'; give its tasks a 'retry' with that"
    if spec.params and spec.approval is None:
        yield "params", "are what an approver may choose; for arguments, write 'args'"
    if GPU in spec.resources and DEVICES_VARIABLE in spec.env:
        yield "resources", f"gpu sets {DEVICES_VARIABLE}, so 'env' must not"
    for name in task.inputs or ():
        if name in (task.args or ()):
            yield "inputs", f"{name!r} is also set by 'args'"
    if spec.run is None:
        for key in ("outputs", "value"):
            if options.get(key):
                yield key, "is for commands; a function returns its value, or a dagexec.File"
    elif spec.outputs and spec.value == "stdout":
        yield "outputs", "are the command's value, so it cannot have 'value: stdout' too"
    elif task.inputs:
        variables: dict[str, str] = {}
        for name in (*(task.args or ()), *task.inputs):
            if (twin := variables.setdefault(input_variable(name), name)) != name:
                yield "inputs", f"{name!r} would share {input_variable(name)} with {twin!r}"
    if task.for_each is not None:
        if (item := spec.item_name) in (task.args or ()) or item in (task.inputs or ()):
            yield "for_each", f"sets {item!r}, so 'args' and 'inputs' must not"
        if spec.item_as and spec.run:
            yield "item_as", 'is for functions; for a command, write env: {NAME: "{item}"}'
        return
    if spec.item_as:
        yield "item_as", "names the item of a fan-out, and this task has no 'for_each'"
    if spec.serial:
        yield "serial", "runs a fan-out in batches, and this task has no 'for_each'"
    if "concurrency" in options and spec.concurrency:
        yield "concurrency", "limits the items of a fan-out, and this task has no 'for_each'"
    if "allow_failure" in options and not isinstance(spec.allow_failure, bool):
        yield "allow_failure", "a count or share needs 'for_each'; write true or false"


def _sharing_fault(spec: TaskSpec) -> str | None:
    """Say why a task's attempts cannot share a slot as it asks, if they cannot."""
    if (spec.per_slot or 1) == 1:
        return None
    if spec.run:
        return "is for functions; to wait on more commands at once, use more slots"
    if spec.locks or spec.shared_locks:
        return "an attempt that holds locks needs a slot of its own; lock the workflow instead"
    if any("{item" in text for text in (*spec.env.values(), spec.cwd or "")) and spec.fills:
        return "attempts that share a slot share 'env' and 'cwd', so those cannot name the item"
    return None


def cache_fault(spec: TaskSpec) -> str | None:
    """Say why a task cannot be cached as it asks, if it cannot."""
    if spec.cache and spec.poll:
        return "a task that polls watches for a change, so it cannot be cached"
    if spec.run and spec.cache and spec.cache.files is None:
        return "a command must list the files that it reads, as {files: [src/]}, if only []"
    return None
