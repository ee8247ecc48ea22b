"""What is valid in a workflow, but seldom what its author meant."""

import re
from collections.abc import Iterator, Mapping

from dagexec.authoring import hints, typos
from dagexec.authoring.builder import GraphBuilder
from dagexec.authoring.fills import environment_texts
from dagexec.authoring.outputs import unshared_outputs
from dagexec.errors import Fault
from dagexec.model.graph import Graph, link
from dagexec.model.names import param_variable
from dagexec.model.nesting import KeyPath, first_users, levels
from dagexec.model.planning import cleanups_left_out
from dagexec.model.policies import Poll
from dagexec.model.specs import Settings, Task, TaskSpec, awaits_failure
from dagexec.model.suggest import did_you_mean
from dagexec.model.templates import texts_in

_FOREIGN_DECLARATION = re.compile(r'\{"(enum|options|required)":')
_PARAM_VARIABLE = re.compile(r"(?<!\\)\$(?:\{(?=\w+\}))?(DAGEXEC_PARAM_\w+)")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(?:item(\.[\w.-]+)?|params\.([\w-]+))\}")


def find_warnings(builder: GraphBuilder, graph: Graph) -> Iterator[Fault]:
    """Yield the warnings about `graph`, which is all of the builder's tasks or a part of them."""
    for path, task in first_users(graph.tasks):
        yield from _about_spec(task.spec, path)
        if task.spec.timeout != builder.settings.defaults.timeout:
            yield from _about_poll(task.spec, path)
        if body := task.spec.workflow:
            yield from _about_params(body.settings, (*path, "workflow"))
    yield from _about_params(builder.settings)
    for level in levels(graph):
        yield from level.placed(_about_variables(level.graph))
        for task in level.graph.tasks:
            if task.args:
                yield from level.placed(_about_args(task))
            if task.spec.run and task.needs:
                is_shipped = bool(graph.settings.ship)
                yield from level.placed(unshared_outputs(task, level.graph, is_shipped=is_shipped))
            if awaits_failure(task.spec):
                yield from level.placed(_about_cleanup(task, level.graph))
    if len(graph.tasks) < len(builder.tasks):
        for task in cleanups_left_out(link(graph.settings, builder.resolved_tasks())[0], graph):
            yield Fault("this cleanup is left out; name it with --only too", ("tasks", task.id))


def unset_secrets(graph: Graph, environment: Mapping[str, str]) -> Iterator[Fault]:
    """Warn of each secret that is not set. It is no error, since its task may never be reached."""
    users = reversed(list(first_users(graph.tasks)))
    for name, path in {name: path for path, it in users for name in it.spec.secrets}.items():
        if not environment.get(name):
            message = f"{name} is not set, so the tasks that need it will fail"
            yield Fault(message, (*path, "secrets"))


def _about_spec(spec: TaskSpec, path: KeyPath) -> Iterator[Fault]:
    if spec.run and (message := _about_command(str(spec.run))):
        if not isinstance(spec.run, str) and "write $" in message:
            message += ", in a command that is one text: a list has no shell"
        yield Fault(message, (*path, "run"))
    for place, text in environment_texts(spec):
        is_folder = place == ("cwd",)
        if message := hints.about_expression(text) or hints.about_variable(
            text, is_folder=is_folder
        ):
            yield Fault(message, (*path, *place))
    if isinstance(spec.run, str) and (typo := typos.in_command(spec.run)):
        yield Fault(typo, (*path, "run"))
    if any("$DAGEXEC_" in name for name in (*spec.locks, *spec.shared_locks, spec.queue)):
        message = "variables are not filled into names; write {params.NAME} or {item}"
        yield Fault(message, path)
    if spec.approval and (message := hints.about_expression(spec.approval)):
        yield Fault(message, (*path, "approval"))


def _about_poll(spec: TaskSpec, path: KeyPath) -> Iterator[Fault]:
    poll = spec.poll
    if poll and poll.timeout == Poll().timeout and (spec.timeout or 0) > poll.every:
        message = "limits each try, and the poll goes on for a day; write poll: {timeout: ...}"
        yield Fault(message, (*path, "timeout"))


def _about_command(command: str) -> str | None:
    if message := hints.about_expression(command, in_command=True):
        return message
    if not (found := _PLACEHOLDER.search(command)):
        return None
    if found[1]:
        advice = f'set env: {{NAME: "{found[0]}"}} and write $NAME'
        return f"{found[0]} is not filled into commands; {advice}"
    variable = param_variable(found[2]) if found[2] else "DAGEXEC_ITEM"
    return f"{found[0]} is not filled into commands; write ${variable}"


def _about_variables(graph: Graph) -> Iterator[Fault]:
    """Find a param's variable that is never set, which a shell would expand to nothing."""
    known = set(map(param_variable, graph.settings.params))
    commands = {it.spec.run: it.id for it in reversed(graph.tasks) if type(it.spec.run) is str}
    for command, task in commands.items():
        for name in _PARAM_VARIABLE.findall(str(command)):
            if name not in known:
                message = f"${name:.80} is not one of the params, so it will be empty"
                yield Fault(message + did_you_mean(name, known), ("tasks", task, "run"))


def _about_args(task: Task) -> Iterator[Fault]:
    for name, literal in (task.args or {}).items():
        for text in texts_in(literal) if type(literal) is bytes and b"{{" in literal else ():
            if message := hints.about_expression(text):
                yield Fault(message, ("tasks", task.id, "args", name))


def _about_params(settings: Settings, path: KeyPath = ()) -> Iterator[Fault]:
    """Find another tool's declaration, which has none of the keys that would make it one here."""
    for name, default in settings.params.items():
        found = isinstance(default, str) and _FOREIGN_DECLARATION.match(default)
        if found and name not in settings.param_specs:
            advice = "null" if found[1] == "required" else "{choices: [...]}"
            message = f"this mapping is taken as its default; to declare it, write {advice}"
            yield Fault(message, (*path, "params", name))


def _about_cleanup(task: Task, graph: Graph) -> Iterator[Fault]:
    path, source = ("tasks", task.id), task.for_each
    if not task.needs:
        message = "it will never run; list the tasks that it is to watch under 'needs'"
        yield Fault(message, (*path, "when"))
    elif task.spec.when == "failure" and isinstance(source, str) and _is_fan_out(graph, source):
        message = (
            f"it will skip the items of {source!r} that fail; to run for every item that began, "
            "write when: incomplete"
        )
        yield Fault(message, (*path, "for_each"))


def _is_fan_out(graph: Graph, task: str) -> bool:
    return graph.tasks[graph.index[task]].for_each is not None
