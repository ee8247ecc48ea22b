"""Commands that read a workflow and run nothing: `check`, `plan` and `schema`."""

import json
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from dagexec.cli import options
from dagexec.cli.options import Broker, File, Json, Only, Params
from dagexec.cli.output import print_json, show
from dagexec.errors import Fault
from dagexec.model.wording import plural

if TYPE_CHECKING:
    from dagexec.model.graph import Graph


def check(file: File, params: Params = None, broker: Broker = None, as_json: Json = False) -> None:
    """Validate a workflow, and report every fault."""
    from dagexec.cli.diagrams import param_lines
    from dagexec.service.plans import describe_params, nested_tasks

    graph, warnings = _inspect(file, params, None)
    described = describe_params(graph.settings)
    tasks, waves = len(graph.tasks), max(graph.waves, default=0)
    nested = nested_tasks(graph.tasks)
    if as_json:
        counts = {"name": graph.settings.name, "tasks": tasks, "waves": waves}
        counts |= {"sub_workflow_tasks": nested} if nested else {}
        findings = {"params": described, "faults": [], "warnings": warnings}
        print_json({"ok": True, **counts, **_operation_as_json(graph), **findings})
    else:
        more = f", and {plural(nested, 'task')} in sub-workflows" if nested else ""
        show(f"{file} is valid: {plural(tasks, 'task')} in {plural(waves, 'wave')}{more}")
        for line in param_lines(described):
            show(line)
        _show_operation(graph)


def plan(
    file: File,
    form: Annotated[
        Literal["text", "mermaid", "dot"], Option("--format", help="A summary or a diagram.")
    ] = "text",
    slots: Annotated[
        int | None, Option(metavar="N", min=1, help="Forecast both modes on this many slots.")
    ] = None,
    params: Params = None,
    only: Only = None,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Show a workflow's waves, critical path and forecast."""
    from msgspec.structs import asdict

    from dagexec.cli import diagrams
    from dagexec.service.plans import make_plan

    graph, _ = _inspect(file, params, only)
    if form != "text" and not as_json:
        show(diagrams.mermaid(graph) if form == "mermaid" else diagrams.dot(graph))
        return
    made = make_plan(graph, options.service().store.durations(graph.settings.name), slots)
    if as_json:
        print_json(asdict(made) | _operation_as_json(graph))
    else:
        show(diagrams.text(made))
        _show_operation(graph)
        if graph.code.snapshot:
            show(f"on a fleet it ships {graph.code.folder}: {graph.code.size:,} bytes, compressed")


def schema() -> None:
    """Print a JSON Schema of workflow files, for editors."""
    from dagexec.authoring.schema import json_schema

    show(json.dumps(json_schema(), indent=2))


def _show_operation(graph: "Graph") -> None:
    """Say when a workflow starts by itself, and whom it notifies."""
    from dagexec.cli.schedules import describe_schedule, describe_subscription, upcoming

    if schedule := graph.settings.schedule:
        show(describe_schedule(schedule, upcoming(schedule)))
    for subscription in graph.settings.notify:
        show(describe_subscription(subscription))


def _operation_as_json(graph: "Graph") -> dict[str, object]:
    from dagexec.cli.schedules import as_json

    schedule, notify = graph.settings.schedule, graph.settings.notify
    return (as_json(schedule) if schedule else {}) | ({"notify": notify} if notify else {})


def _inspect(
    file: str, params: list[str] | None, only: list[str] | None
) -> tuple["Graph", list[str]]:
    from dagexec.cli.loading import read_graph
    from dagexec.service.preparation import Choices

    choices = Choices.typed(params, only)
    unchecked: list[Fault] = []
    return read_graph(file, lambda builder: choices.for_inspection(builder, unchecked), unchecked)
