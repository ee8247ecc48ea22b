"""What a sub-workflow takes from the workflow around it, and what it may not set itself."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from msgspec.structs import replace

from dagexec.authoring.definition import WorkflowDefinition
from dagexec.authoring.fills import environment_texts, with_environment
from dagexec.authoring.options import merge
from dagexec.errors import Fault
from dagexec.model.nesting import KeyPath, given_params
from dagexec.model.params import Param, resolve
from dagexec.model.refs import Held, Ref, as_text
from dagexec.model.specs import Settings, Task, TaskSpec
from dagexec.model.suggest import did_you_mean
from dagexec.model.templates import is_item, keys_in

Places: TypeAlias = frozenset[KeyPath]
"""Options that were passed down and name the item, such as `("env", "HOST")`."""

_FOR_A_RUN = {
    "concurrency": "limit the items of its task with 'concurrency', or its tasks with a pool",
    "timeout": "set it beside 'workflow', on the task that runs it",
}
_IGNORED_IN_A_FILE = (
    "mode",
    "ship",
    "schedule",
    "notify",
    "max_tasks",
    "stall_timeout",
    "priority",
)


def own_settings(inner: Settings, outer: Settings, task: Task, faults: list[Fault]) -> Settings:
    """Return the settings that a task's sub-workflow keeps."""
    params = resolve(inner.declared_params(), {}, faults, required=False)
    return Settings(
        params=params or dict.fromkeys(given_params(task)),
        param_specs=inner.param_specs,
        locks=inner.locks,
        shared_locks=inner.shared_locks,
        uses=inner.uses,
        pools=outer.pools | inner.pools,
        defaults=inner.defaults,
    )


def run_key_faults(inner: Settings, run: Settings, is_inline: bool) -> Iterator[Fault]:
    """Refuse the keys that only a whole run can honour. A file may also be run by itself."""
    advice = dict(_FOR_A_RUN)
    if run.on_failure != "fail_fast":
        advice["on_failure"] = "set it in the outermost workflow"
    if is_inline:
        advice |= dict.fromkeys(_IGNORED_IN_A_FILE, "set it in the outermost workflow")
    unset = Settings()
    for key, instead in advice.items():
        if getattr(inner, key) != getattr(unset, key):
            yield Fault(f"is for a whole run, and this is a sub-workflow; {instead}", (key,))


def param_faults(task: Task, own: Settings, outer: Settings) -> Iterator[Fault]:
    """Check what a task gives its sub-workflow's params, as far as it is known before the run."""
    path, given, declared = ("tasks", task.id), given_params(task), own.declared_params()
    for name, place in given.items():
        if name not in declared:
            message = f"its workflow declares no param {name!r:.80}{did_you_mean(name, declared)}"
            yield Fault(message, (*path, *place))
        elif fault := _misfit(declared[name], _literals(task, name)):
            yield Fault(fault, (*path, *(("for_each",) if place == ("item_as",) else place)))
    for name, param in declared.items():
        if name in given or not param.required:
            continue
        if name not in outer.params:
            message = f"its param {name!r} is required; set it with args, inputs or item_as"
            yield Fault(message, (*path, "workflow"))
        elif fault := _misfit(param, [Held(outer.params[name])]):
            message = f"its param {name!r} is taken from this workflow's, and {fault}"
            yield Fault(message, (*path, "workflow"))


def _literals(task: Task, name: str) -> list[Ref]:
    if name == task.spec.item_as:
        return task.for_each if isinstance(task.for_each, list) else []
    is_filled = task.spec.fills and name in task.spec.fills.args
    return [task.args[name]] if task.args and name in task.args and not is_filled else []


def _misfit(param: Param, literals: list[Ref]) -> str | None:
    try:
        for ref in literals if param.type else ():
            value = ref.value if isinstance(ref, Held) else None if ref == b"null" else as_text(ref)
            if value is not None:
                param.convert(value)
    except ValueError as error:
        return str(error)
    return None


def passed_spec(passed_down: Mapping[str, Any]) -> TaskSpec:
    """Return the options that a `workflow` task hands down, as a spec of their own."""
    spec = merge(TaskSpec(), passed_down)
    return replace(spec, fills=with_environment(None, spec))


def naming_the_item(above: Places, passed_down: Mapping[str, Any]) -> Places:
    """Add the options of one more `workflow` task to those that name the item."""
    spec = passed_spec(passed_down)
    texts = [*environment_texts(spec), (("queue",), spec.queue)]
    own = {place for place, text in texts if any(map(is_item, keys_in(text)))}
    return still_inherited(above, passed_down) | own


def still_inherited(places: Places, options: Mapping[str, Any]) -> Places:
    """Return the places that some options do not set anew."""
    return frozenset(
        place
        for place in places
        if place[0] not in options
        or (place[0] == "env" and options["env"] and place[1] not in options["env"])
    )


def shadowed_item_faults(inner: WorkflowDefinition, places: Places) -> Iterator[Fault]:
    """Find fan-outs whose own item would take the place of the one that was passed down."""
    options = inner.own_options() if places else {}
    for task in inner.tasks if places else ():
        if task.for_each is not None and not task.spec.approval:
            for place in sorted(still_inherited(places, options[id(task.spec)])):
                message = (
                    f"hides the {{item}} that it inherits in {'.'.join(place)}; give the outer "
                    "fan-out 'item_as: NAME', and write {params.NAME} there"
                )
                yield Fault(message, ("tasks", task.id, "for_each"))
