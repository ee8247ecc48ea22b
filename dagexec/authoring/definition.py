"""A workflow's tasks and settings, checked one by one but not yet against each other."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import msgpack
from msgspec.structs import replace

from dagexec.authoring.conditions import named_tasks
from dagexec.authoring.conflicts import BODIES, PASSED_DOWN, cache_fault, conflicts, misplaced_keys
from dagexec.authoring.fills import TemplateFinder, implied_inputs, with_environment
from dagexec.authoring.input_fields import FieldResolver, is_compound
from dagexec.authoring.kinds import is_function
from dagexec.authoring.options import cache_key, copied_mappings, merge, task_options
from dagexec.authoring.outputs import with_needed_outputs
from dagexec.authoring.params import read_params
from dagexec.authoring.products import literal_items
from dagexec.authoring.schema import (
    BODY,
    BODY_KEYS,
    DEFAULTS,
    OPTIONS,
    SETTINGS,
)
from dagexec.errors import Fault
from dagexec.model import limits
from dagexec.model.names import name_fault, plain_text
from dagexec.model.refs import Held, Ref
from dagexec.model.specs import Fills, Handle, Settings, SubWorkflow, Task, TaskSpec
from dagexec.model.templates import sole_key

_PLAIN_KEYS = frozenset({"needs", "args", "inputs"})
_LISTS = (list, tuple)
_ID_TYPES = frozenset({str, Handle})
_NO_DEFAULTS = TaskSpec()


class Body(NamedTuple):
    """A sub-workflow that has yet to be read."""

    source: "str | Mapping[str, Any] | WorkflowDefinition"
    passed_down: dict[str, Any]


class WorkflowDefinition:
    """It never refuses a task. It notes each fault, so that all can be reported together."""

    def __init__(self, keys: Mapping[str, Any], base: Settings | None = None) -> None:
        self.faults: list[Fault] = []
        self.tasks: list[Task] = []
        self.settings, self.own_defaults = with_keys(base or Settings(), keys, self.faults)
        self.has_mode = keys.get("mode") is not None
        self.folder: Path | None = None
        """Where the workflow's file is."""
        self.file: Path | None = None
        self.add_lines: Callable[[list[Fault]], list[Fault]] = list
        """Adds its file, and the line, to faults that have none."""
        self.read_file: Callable[[Path], WorkflowDefinition] | None = None
        """Reads a file that it includes. None if it may include no file."""
        self.read_mapping: Callable[[Mapping[str, Any]], WorkflowDefinition] = _from_python
        """Reads a sub-workflow that is written inline."""
        self.args_are_data = False
        """Placeholders in `args` are filled in only for a fan-out, which has no other way."""
        self.is_private = False
        """Its author cannot change the mappings that it is read from."""
        self.bodies: dict[int, Body] = {}
        """By the id of the empty `SubWorkflow` that stands for each."""
        self.included: dict[str, WorkflowDefinition] = {}
        """The sub-workflow of each task that has one, once it is read."""
        self.with_dots: list[int] = []
        """The tasks that may have a source written as `task.field` or `a | b`."""
        self.most_specs = limits.DEFAULTS_BYTES // len(msgpack.encode(self.settings.defaults))
        self._templates = TemplateFinder()
        self._specs: dict[object, TaskSpec] = {}
        self._options: dict[object, tuple[TaskSpec, Mapping[str, Any]]] = {
            None: (self.settings.defaults, {})
        }
        self._first_users: list[Task] = []
        self._own: list[tuple[Mapping[str, Any], Fills | None]] = []
        """For each spec, its options and the placeholders of its `args`, without `defaults`."""

    def add_from_python(self, task_id: str, call: object, keys: dict[str, Any]) -> None:
        """Add a task, by a short cut if it is a function with no options, as in large graphs."""
        task = self._plain_task(task_id, call, keys) if keys.keys() <= _PLAIN_KEYS else None
        if task is None:
            self.add(task_id, {"call": call, **keys})
        else:
            self.tasks.append(task)

    def _plain_task(self, task_id: str, call: object, keys: dict[str, Any]) -> Task | None:
        """Return what `add` would make of a task, or None unless it plainly has no fault."""
        needs, args, inputs = keys.get("needs", ()), keys.get("args"), keys.get("inputs")
        if not (
            type(task_id) is str
            and task_id.isprintable()
            and task_id.strip()
            and len(task_id) <= limits.NAME_LENGTH
            and type(needs) in _LISTS
            and (not needs or _ID_TYPES.issuperset(map(type, needs)))
            and (len(needs) < 2 or len(set(needs)) == len(needs))
        ):
            return None
        if args is not None:
            if type(args) is not dict or not all(type(name) is str for name in args):
                return None
            if any(map(self._templates.is_template, args.values())):
                return None
            args = {name: Held(value) for name, value in args.items()} or None
        if inputs is not None:
            if needs or not (found := _plain_inputs(inputs, args)):
                return None
            inputs, needs = found
        if (spec := self._specs.get(id(call))) is None:
            if not is_function(call):
                return None
            spec = self._spec({"call": call}, {}, task_id, as_typed=False)
        # A handle is not plain text, so it could not be encoded.
        return Task(task_id, spec, tuple(map(str, needs)) if needs else (), args, inputs)

    def add(
        self, task_id: str, keys: Mapping[str, Any], as_json: Callable[[Any], bytes] | None = None
    ) -> None:
        """Add a task, given its keys as a user wrote them. A file gives its literals `as_json`."""
        literal: Callable[[Any], Ref] = as_json or Held
        if fault := name_fault(task_id):
            self.faults.append(Fault(f"a task's id {fault}", ("tasks", str(task_id))))
        task_id = plain_text(task_id)
        path = ("tasks", task_id)
        known_faults = len(self.faults)
        if "workflow" in keys or "approval" in keys:
            misplaced = misplaced_keys(keys)
            self.faults += [Fault(reason, (*path, key)) for key, reason in misplaced.items()]
            keys = {key: keys[key] for key in keys if key not in misplaced}
        body = BODY.validate({k: keys[k] for k in keys if k in BODY_KEYS}, path, self.faults)
        options = {key: keys[key] for key in keys if key not in BODY_KEYS}
        named, items = body.get("needs") or (), body.get("for_each")
        if named_list := isinstance(items, str) and sole_key(items):
            items = []
        task = Task(task_id, self.settings.defaults, named, inputs=body.get("inputs") or None)
        task.for_each = items if isinstance(items, str) else None
        key = "args"
        try:
            if args := body.get("args"):
                task.args = {name: literal(value) for name, value in args.items()}
                if items is not None or not self.args_are_data:
                    body["fills"] = self._templates.take(task.args)
            key = "for_each"
            if named_list:
                body["fills"] = replace(body.get("fills") or Fills(), for_each=named_list)
            if isinstance(items, list | dict):
                task.for_each = []
                task.for_each = literal_items(items, literal, self.settings.max_tasks)
        except ValueError as error:
            self.faults.append(Fault(str(error), (*path, key)))
        may_fill = body.get("fills") or "env" in options or "cwd" in options
        if may_fill and body.get("workflow") is None:
            implied = implied_inputs(task, body.get("fills"), options)
            task.inputs = {**(task.inputs or {}), **implied} or None
        watched = named_tasks(options["only_if"]) if "only_if" in options else ()
        if task.inputs or task.for_each is not None or watched:
            task.needs = tuple(dict.fromkeys([*named, *task.value_sources(), *watched]))
            body["named_needs"] = len(named) if 0 < len(named) < len(task.needs) else None
        task.spec = self._spec(body, options, task_id, as_json is not None)
        if (
            len(self.faults) == known_faults
            and sum([body.get(it) is not None for it in BODIES]) != 1
        ):
            message = "needs exactly one of 'run', 'call', 'workflow' and 'approval'"
            if options.keys() == {"delay"}:
                message += "; for a pause, put 'delay' on the task that is to start later"
            self.faults.append(Fault(message, path))

        for key, message in conflicts(task, named, options):
            self.faults.append(Fault(message, (*path, key)))
        if (task.inputs or items) and is_compound("".join(task.value_sources())):
            self.with_dots.append(len(self.tasks))
        self.tasks.append(task)

    def resolved_tasks(self, is_outside: Callable[[str], bool] = lambda _: False) -> list[Task]:
        """Return the tasks, with each source that is written as `task.field` taken apart."""
        tasks = list(self.tasks)
        if self.with_dots:
            ids = {task.id for task in tasks}
            resolver = FieldResolver(lambda name: name in ids or is_outside(name))
            for position in self.with_dots:
                tasks[position] = resolver.resolved(tasks[position])
        if any(task.spec.outputs for task in self._first_users):
            return with_needed_outputs(tasks)
        return tasks

    def first_users(self) -> list[Task]:
        """Return, for each spec, the first task that has it."""
        return self._first_users

    def own_options(self) -> dict[int, Mapping[str, Any]]:
        """Return the options that were written for each spec, by its id."""
        return {id(it.spec): own for it, (own, _) in zip(self._first_users, self._own, strict=True)}

    def under(self, inherited: TaskSpec) -> Self:
        """Return a copy whose `defaults` are laid over those of an enclosing workflow."""
        defaults, specs = merge(inherited, self.own_defaults), {}
        other = copy(self)
        other.settings = replace(self.settings, defaults=defaults)
        other.faults, other.included = list(self.faults), {}
        for task, (options, fills) in zip(self._first_users, self._own, strict=True):
            old = new = task.spec
            if not (old.workflow or old.approval):
                shared = task_options(defaults, options)
                new = _with_body(shared, old.call, old.run, old.named_needs, old.as_typed, fills)
            if (message := cache_fault(new)) and not cache_fault(old):
                other.faults.append(Fault(message, ("tasks", task.id, "cache")))
            specs[id(old)] = new
        other.tasks = [replace(it, spec=specs[id(it.spec)]) for it in self.tasks]
        other._first_users = [replace(it, spec=specs[id(it.spec)]) for it in self._first_users]
        return other

    def locate(self, faults: list[Fault]) -> list[Fault]:
        """Add the file and line to faults, which may be those of a file that it includes."""
        own: list[Fault] = []
        nested: dict[str, list[Fault]] = {}
        for fault in faults:
            match fault.path:
                case ("tasks", str(task), "workflow", _, *_) if (
                    task in self.included and fault.file is None
                ):
                    nested.setdefault(task, []).append(fault._replace(path=fault.path[3:]))
                case _:
                    own.append(fault)
        for task, inner in nested.items():
            own += within(task, self.included[task].locate(inner))
        return self.add_lines(list(dict.fromkeys(own)) if self.included else own)

    def _spec(
        self, body: Mapping[str, Any], options: Mapping[str, Any], task_id: str, as_typed: bool
    ) -> TaskSpec:
        """Return a task's spec. Tasks that were written alike share one, which is checked once."""
        call, run, named = body.get("call"), body.get("run"), body.get("named_needs")
        fills, question, source = body.get("fills"), body.get("approval"), body.get("workflow")
        if isinstance(source, Mapping) and not (as_typed or self.is_private):
            source = copied_mappings(source)  # A loop may refill it for each task that it adds.
        spelling = cache_key(options) if options else None
        runs_nothing = question is not None or source is not None
        key: object = id(call)
        if not callable(call) or run or options or named or fills or runs_nothing:
            key = (id(call) if callable(call) else call, run, spelling, named, fills, as_typed)
            key = (key, question, source_key(source)) if runs_nothing else key
        if spec := self._specs.get(key):
            return spec
        known_faults = len(self.faults)
        if spelling in self._options:
            shared, own = self._options[spelling]
        else:
            own = OPTIONS.validate(options, ("tasks", task_id), self.faults)
            has_room = len(self._first_users) < self.most_specs  # Or `compile` will refuse.
            shared = task_options(self.settings.defaults if has_room else _NO_DEFAULTS, own)
        base = self._without_defaults(question, source, own) if runs_nothing else shared
        spec = _with_body(base, call, run, named, as_typed, fills)
        if len(self.faults) == known_faults:
            self._options[spelling] = shared, own
            self._specs[key] = spec
        self._first_users.append(Task(task_id, spec))
        self._own.append((own, fills))
        return spec

    def _without_defaults(
        self, question: str | None, source: Any, options: Mapping[str, Any]
    ) -> TaskSpec:
        """Return the options of an approval or a `workflow` task."""
        spec = merge(_NO_DEFAULTS, {key: options[key] for key in options if key not in PASSED_DOWN})
        if source is None:
            return replace(spec, approval=question)
        unread = SubWorkflow(Settings(), [])
        passed_down = {key: options[key] for key in PASSED_DOWN if key in options}
        self.bodies[id(unread)] = Body(source, passed_down)
        return replace(spec, workflow=unread)


def with_keys(
    settings: Settings, keys: Mapping[str, Any], faults: list[Fault]
) -> tuple[Settings, dict[str, Any]]:
    """Return settings with some top-level keys applied, and the options under their `defaults`."""
    fields, defaults = SETTINGS.validate(keys, (), faults), {}
    if fields.get("defaults") is not None:
        defaults = DEFAULTS.validate(fields["defaults"], ("defaults",), faults)
        fields["defaults"] = merge(_NO_DEFAULTS, defaults)
    if fields.get("params"):
        settings = replace(settings, **read_params(fields.pop("params"), faults))
    return merge(settings, fields), defaults


def within(task_id: str, faults: list[Fault]) -> list[Fault]:
    """Return a sub-workflow's faults as those of its task, unless they have a file of their own."""
    path = ("tasks", task_id, "workflow")
    return [it if it.file else it._replace(path=(*path, *it.path)) for it in faults]


def source_key(source: object) -> object:
    """Return what is equal for tasks that name the same sub-workflow."""
    return source if isinstance(source, str) else id(source)


def _plain_inputs(
    inputs: Any, args: Mapping[str, Ref] | None
) -> tuple[dict[str, str | list[str]], Iterable[str]] | None:
    """Return inputs as a task has them, and their sources; or None unless each is a whole task."""
    own: dict[str, str | list[str]] = {}
    sources: list[str] = []
    for name, given in inputs.items() if type(inputs) is dict else ():
        if type(name) is not str or (args and name in args):
            return None
        if type(given) in _ID_TYPES:
            own[name] = source = str(given)
            sources.append(source)
        elif type(given) in _LISTS and _ID_TYPES.issuperset(map(type, given)):
            own[name] = listed = list(map(str, given))
            sources += listed
        else:
            return None
    return (own, dict.fromkeys(sources)) if own and not is_compound("".join(sources)) else None


def _with_body(
    options: TaskSpec, call: Any, run: Any, named: int | None, as_typed: bool, fills: Fills | None
) -> TaskSpec:
    fills = with_environment(fills, options) if options.env or options.cwd else fills
    return replace(options, call=call, run=run, named_needs=named, as_typed=as_typed, fills=fills)


def _from_python(mapping: Mapping[str, Any]) -> WorkflowDefinition:
    keys = dict(mapping)
    tasks = keys.pop("tasks", None) or {}
    written = WorkflowDefinition(keys)
    written.is_private = True
    if not isinstance(tasks, Mapping):
        written.faults.append(Fault("must be a mapping of ids to tasks", ("tasks",)))
        return written
    for task_id, task in tasks.items():
        written.add(task_id, task if isinstance(task, Mapping) else {"call": task})
    return written
