"""Making tasks independent of the objects that their author still holds."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from dagexec.attempt import values
from dagexec.attempt.functions import name_of
from dagexec.attempt.signatures import signature_of
from dagexec.errors import Fault
from dagexec.graph.refs import Held, Ref
from dagexec.graph.tasks import Recipe, Settings, Task
from dagexec.schedule.commands import Order


def seal(tasks: list[Task], faults: list[Fault]) -> list[Task]:
    """Return the tasks in a form that can be stored and sent: functions by name, values as JSON."""
    recipes: dict[int, Recipe] = {}
    sealed = []
    for task in tasks:
        recipe = recipes.get(id(task.recipe))
        if recipe is None:
            recipe = recipes[id(task.recipe)] = _named(task, faults)
        if task.args or type(task.for_each) is list:
            task = _with_literals(task, _encoder(task, faults))
        sealed.append(Task(task.id, recipe, task.needs, task.args, task.inputs, task.for_each))
    return sealed


def seal_order(order: Order) -> Order:
    """Return an order of a run in process in a form that can be sent, or raise ValueError."""
    call = order.recipe.call
    annotations = signature_of(call).parameters if callable(call) else {}

    def sealed(name: str, ref: Ref) -> Ref:
        if isinstance(ref, list):
            return [sealed("", each) for each in ref]
        try:
            return _as_json(ref.value, annotations.get(name, Any)) if isinstance(ref, Held) else ref
        except ValueError as error:
            raise ValueError(
                f"{name or 'an input'} cannot be sent to its process: {error}"
            ) from None

    return replace(
        order,
        recipe=replace(order.recipe, call=name_of(call) if callable(call) else call),
        args=order.args and {name: sealed(name, ref) for name, ref in order.args.items()},
        inputs=order.inputs and {name: sealed(name, ref) for name, ref in order.inputs.items()},
    )


def seal_params(settings: Settings, faults: list[Fault]) -> Settings:
    """Return settings whose params are plain JSON data."""
    params = {}
    for name, value in settings.params.items():
        try:
            params[name] = values.as_object(_as_json(value, Any) or b"null")
        except ValueError as error:
            faults.append(Fault(f"cannot be recorded: {error}", ("params", name)))
    return replace(settings, params=params) if params else settings


def snapshot(tasks: list[Task]) -> list[Task]:
    """Return the tasks with their own copies of lists, dicts and sets, for a run in process."""
    return [
        _with_literals(task, lambda _, value: Held(copied(value)))
        if task.args or type(task.for_each) is list
        else task
        for task in tasks
    ]


def copied(value: Any) -> Any:
    """Copy plain containers at every depth. Any other object is shared."""
    if type(value) is dict:
        return {key: copied(each) for key, each in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, set, tuple) else value


def _as_json(value: Any, annotation: Any) -> bytes | None:
    """For a reader that expects JSON data, so the value's own type may guide the conversion."""
    return values.encode(value, type(value) if annotation is Any else annotation)


def _named(task: Task, faults: list[Fault]) -> Recipe:
    recipe = task.recipe
    try:
        return replace(recipe, call=name_of(recipe.call)) if callable(recipe.call) else recipe
    except ValueError as error:
        faults.append(Fault(str(error), ("tasks", task.id, "call")))
        return recipe


def _encoder(task: Task, faults: list[Fault]) -> Callable[[str, Any], Ref]:
    call = task.recipe.call
    annotations = signature_of(call).parameters if callable(call) else {}

    def encode(name: str, value: Any) -> Ref:
        try:
            return values.encode(
                value, annotations.get(name, Any if callable(call) else type(value))
            )
        except ValueError as error:
            key = ("args", name) if name in (task.args or ()) else ("for_each",)
            faults.append(Fault(f"cannot be sent: {error}", ("tasks", task.id, *key)))
            return None

    return encode


def _with_literals(task: Task, convert: Callable[[str, Any], Ref]) -> Task:
    def converted(name: str, ref: Ref) -> Ref:
        return convert(name, ref.value) if isinstance(ref, Held) else ref

    args = task.args and {name: converted(name, ref) for name, ref in task.args.items()}
    items = task.for_each
    items = [converted("item", ref) for ref in items] if isinstance(items, list) else items
    return Task(task.id, task.recipe, task.needs, args, task.inputs, items)
