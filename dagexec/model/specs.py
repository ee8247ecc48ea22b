"""The plain objects that a validated workflow is made of. Their defaults are the product's.

Each key of a workflow is declared here and nowhere else, as a field marked with a `Key`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from dagexec.errors import Fault, InvalidWorkflow
from dagexec.model import limits
from dagexec.model.keys import Key
from dagexec.model.notify import Subscription
from dagexec.model.params import Param, resolve
from dagexec.model.policies import Cache, Poll, Pools, Retry
from dagexec.model.refs import Ref
from dagexec.model.schedules import Schedule

if TYPE_CHECKING:
    pass

T_co = TypeVar("T_co", covariant=True)

Function: TypeAlias = Callable[..., Any]
Mode: TypeAlias = Literal["waves", "eager"]
Policy: TypeAlias = Literal["continue", "fail_fast"]
When: TypeAlias = Literal["success", "no_failure", "always", "failure", "incomplete"]
Locks: TypeAlias = Annotated[tuple[str, ...], Key("Names", "Paths to hold alone, as db/orders.")]
SharedLocks: TypeAlias = Annotated[tuple[str, ...], Key("Names", "Paths to share with readers.")]
Uses: TypeAlias = Annotated[dict[str, int], Key("Weights", "Pools to draw on, or {pool: weight}.")]

EITHER = "\x1f"
"""Joins the ids of an input that was written as `a | b`. No id holds it."""


class Handle(str, Generic[T_co]):
    """A task's id that also tells a type checker the type of the task's value."""

    __slots__ = ()

    @property
    def id(self) -> str:
        """The id as plain text."""
        return str(self)

    def __or__(self, other: str) -> "Handle[T_co]":
        """Return the input that takes the value of whichever of two tasks has one."""
        return Handle(f"{self} | {other}")


class Fills(Struct, frozen=True):
    """Where a task has placeholders. Text anywhere else is taken as it is."""

    args: tuple[str, ...] = ()
    environment: bool = False
    """In `env` or `cwd`."""
    item: bool = False
    """One of them names the item."""
    for_each: str | None = None
    """What a `for_each` that is a placeholder names. The task's own list is then empty."""


class TaskSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a task runs and with which options. Tasks that agree on all of it share one."""

    call: Annotated[Any, Key("Function", "package.module:function", in_defaults=False)] = None
    """`module:function`, or in process the function itself."""
    run: Annotated[
        str | tuple[str, ...] | None,
        Key("Command", "A bash command, or words to run with no shell.", in_defaults=False),
    ] = None
    env: Annotated[dict[str, str], Key("Environment", "Variables to set.", adds_up=True)] = {}
    cwd: Annotated[str | None, Key("Folder", "The folder to start in.")] = None
    secrets: Annotated[
        tuple[str, ...], Key("Variables", "Variables to require and to mask.", adds_up=True)
    ] = ()
    queue: Annotated[str, Key("Name", "Only workers of this queue run it.")] = "default"
    priority: Annotated[int, Key("Priority", "Higher starts first.")] = 0
    retry: Annotated[Retry | None, Key("RetryPolicy", "Attempts in all, or a policy.")] = None
    timeout: Annotated[float | None, Key("Limit", "For each attempt, from its start.")] = None
    grace: Annotated[float, Key("Seconds", "From being told to stop until the kill.")] = 10.0
    warn_after: Annotated[float | None, Key("Limit", "Warn of a task this slow.")] = 300.0
    locks: Locks = ()
    shared_locks: SharedLocks = ()
    uses: Uses = {}
    concurrency: Annotated[int | None, Key("Count", "Items of a fan-out at once.")] = None
    allow_failure: Annotated[bool | int | float, Key("Tolerance")] = False
    """All or nothing; or on a fan-out a count (int) or a share (float) of its items."""
    on_worker_lost: Annotated[Literal["rerun", "fail"], Key()] = "rerun"
    run_as: Annotated[Literal["submitter", "admin"], Key()] = "submitter"
    when: Annotated[When, Key()] = "success"
    undoes: Annotated[
        tuple[str, ...] | None,
        Key("TaskIds", "Tasks whose work this cleanup reverses.", in_defaults=False),
    ] = None
    """None if it does not say; empty if it says that it reverses nothing."""
    cache: Annotated[Cache | None, Key("CachePolicy", "Reuse an earlier success.")] = None
    named_needs: int | None = None
    """How many of a task's prerequisites `needs` named, if it named some and others are implied.

    The implied ones come last.
    """
    as_typed: bool = False
    """Its literals come from a file, so a `str` parameter gets them as they were typed."""
    outputs: Annotated[
        dict[str, str], Key("Outputs", "name: a file that the command makes.", in_defaults=False)
    ] = {}
    value: Annotated[
        Literal["json", "stdout"], Key(None, "What a command's value is.", in_defaults=False)
    ] = "json"
    fields: dict[str, list[str | None]] = {}
    """For each input that was written as `task.field`, the field of each of its sources."""
    only_if: Annotated[
        str | None, Key("Condition", "A CEL expression; if false, skip it.", in_defaults=False)
    ] = None
    item_as: Annotated[
        str | None, Key("Parameter", "The parameter that takes the item.", in_defaults=False)
    ] = None
    fills: Fills | None = None
    serial: Annotated[int | None, Key("Count", "Items in each batch.", in_defaults=False)] = None
    poll: Annotated[
        Poll | None, Key("PollPolicy", "Repeat it until it is ready.", in_defaults=False)
    ] = None
    approval: Annotated[
        str | None, Key("Question", "What a person must agree to.", in_defaults=False)
    ] = None
    workflow: Annotated[
        "SubWorkflow | None", Key("Nested", "A workflow, or its file.", in_defaults=False)
    ] = None
    per_slot: Annotated[
        int | None, Key("Count", "Attempts that share one slot.", in_defaults=False)
    ] = None
    resources: Annotated[
        dict[str, int], Key("Resources", "What it needs of one worker: slots, memory, gpu...")
    ] = {}
    delay: Annotated[float, Key("Seconds", "How long to wait first.", in_defaults=False)] = 0.0
    params: Annotated[
        dict[str, Param], Key("Choices", "What an approver may choose.", in_defaults=False)
    ] = {}

    @property
    def item_name(self) -> str:
        """The argument that holds a fan-out's item."""
        return self.item_as or "item"


class Task(Struct, array_like=True, omit_defaults=True, gc=False):
    """One task of a graph."""

    id: str
    spec: TaskSpec
    needs: Annotated[tuple[str, ...], Key("TaskIds", "Tasks that must settle first.")] = ()
    """Every prerequisite, those that `inputs` and `for_each` imply included."""
    args: Annotated[dict[str, Ref] | None, Key("Arguments", "Literal keyword arguments.")] = None
    inputs: Annotated[
        dict[str, str | list[str]] | None, Key("Inputs", "parameter: task, or parameter: [tasks].")
    ] = None
    for_each: Annotated[
        str | list[Ref] | None,
        Key("Items", "A list, a task or {params.NAME} that is one, or a product of lists."),
    ] = None

    def input_choices(self) -> list[str]:
        """Return the source of each value in `inputs`: a task, or several joined by `EITHER`."""
        sources = (self.inputs or {}).values()
        return [name for each in sources for name in ([each] if isinstance(each, str) else each)]

    def input_sources(self) -> list[str]:
        """Return the tasks that `inputs` names."""
        return [name for choice in self.input_choices() for name in choice.split(EITHER)]

    def value_sources(self) -> list[str]:
        """Return the tasks that `inputs` and `for_each` name."""
        return self.input_sources() + ([self.for_each] if isinstance(self.for_each, str) else [])


class Settings(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Everything about a workflow but its tasks."""

    name: Annotated[str, Key("Name")] = "workflow"
    mode: Annotated[Mode, Key()] = "waves"
    concurrency: Annotated[int | None, Key("Count", "Tasks at once, over all machines.")] = None
    max_tasks: Annotated[int, Key("TaskCount", "Items and spawned tasks included.")] = 1_000_000
    on_failure: Annotated[Policy, Key()] = "continue"
    timeout: Annotated[float | None, Key("Limit", "For the whole run.")] = None
    stall_timeout: Annotated[float | None, Key("Limit")] = 3600.0
    params: Annotated[dict[str, Any], Key("Params", "Defaults or declarations, by name.")] = {}
    """The defaults, None for one that is required; in a run, the values."""
    locks: Locks = ()
    shared_locks: SharedLocks = ()
    uses: Uses = {}
    pools: Annotated[Pools, Key("Capacities", "Capacities and rates, by name.")] = {}
    defaults: Annotated[TaskSpec, Key("Defaults", "Options for every task.")] = TaskSpec()
    ship: Annotated[
        bool | tuple[str, ...], Key("Shipment", "Send this folder, or these paths, to the workers.")
    ] = False
    notify: Annotated[
        tuple[Subscription, ...], Key("Subscriptions", "Destinations to tell, and of what.")
    ] = ()
    folder: str | None = None
    """Where the tasks of a run on one machine start."""
    no_cache: bool = False
    """Cached tasks run anyway, and replace their entries."""
    param_specs: dict[str, Param] = {}
    """The params that were declared, rather than given a bare default."""
    schedule: Annotated[Schedule | None, Key("Timetable", "When it starts, once registered.")] = (
        None
    )
    scheduled_for: str | None = None
    """The scheduled time that a run is for, as ISO text with the schedule's offset."""
    priority: Annotated[int, Key("Priority", "A free slot goes to the highest run.")] = 0
    is_backfill: bool = False

    @property
    def lane_priority(self) -> int:
        """Its priority for a free slot. A backfill's is below that of every regular run."""
        return self.priority - self.is_backfill * (2 * limits.PRIORITY + 1)

    def declared_params(self) -> dict[str, Param]:
        """Return every param. One with a bare default has no type, and takes any value."""
        return {it: self.param_specs.get(it) or Param(None, self.params[it]) for it in self.params}

    def with_params(self, given: Mapping[str, Any], *, required: bool = True) -> Self:
        """Return the settings with these params checked and set, or raise `InvalidWorkflow`."""
        faults: list[Fault] = []
        values = resolve(
            self.declared_params(), {**self.params, **given}, faults, required=required
        )
        if faults:
            raise InvalidWorkflow(faults)
        return replace(self, params=values)


class SubWorkflow(Struct, frozen=True):
    """The graph that is a task's body. Its tasks have taken on the defaults around them."""

    settings: Settings
    """Its own params and locks, and its pools together with those of the workflows around it."""
    tasks: list[Task]


def all_specs(tasks: Iterable[Task]) -> Iterator[TaskSpec]:
    """Yield each distinct spec of some tasks, and of the tasks of their sub-workflows."""
    for spec in {id(task.spec): task.spec for task in tasks}.values():
        yield spec
        if spec.workflow:
            yield from all_specs(spec.workflow.tasks)


def is_cleanup(spec: TaskSpec) -> bool:
    """Return whether a task's `when` lets it run after a failure."""
    return spec.when not in ("success", "no_failure")


def awaits_failure(spec: TaskSpec) -> bool:
    """Return whether a task runs only after something went wrong."""
    return spec.when in ("failure", "incomplete")


def takes_locks(holder: TaskSpec | Settings) -> bool:
    """Return whether a task or a run asks for any lock or pool."""
    if holder.locks or holder.shared_locks or holder.uses:
        return True
    body = holder.workflow if type(holder) is TaskSpec else None
    return body is not None and takes_locks(body.settings)
