"""A plan as text, and a graph as Mermaid or Graphviz source. Ids appear only as quoted labels."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from dagexec.model.durations import format_duration
from dagexec.model.graph import Graph, link
from dagexec.model.refs import Held, as_text
from dagexec.model.resources import format_amounts
from dagexec.model.wording import plural, some, truncated
from dagexec.service.plans import Plan, controls_of, nested_tasks

_WAVES_SHOWN = 200
_INNER_WAVES_SHOWN = 20
_CONTROLS_SHOWN = 50
_NESTED_TASKS_DRAWN = 10_000


def text(plan: Plan) -> str:
    """Describe a plan in a few lines."""
    tasks = sum(map(len, plan.waves))
    lines = [f"{plan.name}: {plural(tasks, 'task')} in {plural(len(plan.waves), 'wave')}"]
    lines += param_lines(plan.params)
    lines += [f"  wave {n}: {some(wave)}" for n, wave in enumerate(plan.waves[:_WAVES_SHOWN], 1)]
    if len(plan.waves) > _WAVES_SHOWN:
        lines.append(f"  and {len(plan.waves) - _WAVES_SHOWN:,} more; --json lists them all")
    lines += _control_lines(plan)
    path = plan.critical_path
    if path:
        shown = path if len(path) <= 30 else [*path[:20], "...", *path[-5:]]
        length = f" ({format_duration(plan.critical_seconds)})" if plan.critical_seconds else ""
        lines.append(f"critical path{length}: {' -> '.join(shown)}")
    if plan.may_be_cached:
        lines.append(f"may be cached: {some(plan.may_be_cached)}")
    if plan.forecast and plan.slots:
        unit = format_duration if plan.measured else lambda steps: plural(round(steps), "step")
        both = f"{unit(plan.forecast['waves'])} in waves, {unit(plan.forecast['eager'])} eager"
        lines.append(f"forecast on {plural(plan.slots, 'slot')}: {both}")
        lines.append(
            f"from earlier runs' durations of {plan.measured:,} of {plural(tasks, 'task')}"
            if plan.measured
            else "each task counts as one step until a run has timed it"
        )
    return "\n".join(lines)


def param_lines(params: dict[str, dict[str, Any]]) -> list[str]:
    """Return a line for each param: its value, what it takes, and its description."""
    lines = []
    for name, param in params.items():
        value = " is required" if param["value"] is None else f" = {_brief(param['value'])}"
        takes = some(list(map(_brief, param["choices"]))) if param["choices"] else param["type"]
        line = f"  param {name}{value}" + (f" ({takes})" if takes else "")
        lines.append(
            f"{line}: {_brief(param['description'], 200)}" if param["description"] else line
        )
    return lines


def _brief(value: Any, width: int = 60) -> str:
    return truncated(" ".join(as_text(Held(value)).split()) or '""', width)


def _control_lines(plan: Plan) -> list[str]:
    """Return a line for each sub-workflow, each task with a condition or a wait, and each rate."""
    lines = []
    for each in plan.sub_workflows:
        waves = [some(wave) for wave in each.waves[:_INNER_WAVES_SHOWN]]
        waves += ["..."] * (len(each.waves) > _INNER_WAVES_SHOWN)
        lines.append(f"sub-workflow {some(each.tasks)}: {' -> '.join(waves)}")
    lines += [f"{task}: {'; '.join(_phrases(it))}" for task, it in plan.controls.items()]
    for name, pool in plan.rates.items():
        at_once = f", {pool.capacity:,} at once" if pool.capacity else ""
        period = format_duration(pool.seconds)
        lines.append(f"pool {name}: {plural(pool.starts, 'start')} in {period}{at_once}")
    if len(lines) > _CONTROLS_SHOWN:
        lines[_CONTROLS_SHOWN:] = [
            f"and {len(lines) - _CONTROLS_SHOWN:,} more; --json has them all"
        ]
    return lines


def _phrases(controls: dict[str, Any]) -> Iterator[str]:
    if "only_if" in controls:
        yield f"only if {_brief(controls['only_if'], 100)}"
    if "serial" in controls:
        yield f"in batches of {controls['serial']:,}"
    if "delay" in controls:
        yield f"after a delay of {format_duration(controls['delay'])}"
    if poll := controls.get("poll"):
        limit = f" for up to {format_duration(poll.timeout)}" if poll.timeout else ""
        yield f"polls every {format_duration(poll.every)}{limit}"
    if "resources" in controls:
        yield f"needs {format_amounts(controls['resources'])}"
    if "approval" in controls:
        yield f"waits for approval: {_brief(controls['approval'], 100)}"


class _Box(NamedTuple):
    """A task in a diagram."""

    name: str
    label: list[str]
    needs: list["_Box"]
    inside: list["_Box"]


def _boxes(graph: Graph, prefix: str = "t") -> list[_Box]:
    """Lay out a graph. If its sub-workflows have very many tasks, each is one box."""
    opens = nested_tasks(graph.tasks) <= _NESTED_TASKS_DRAWN
    boxes = []
    for index, task in enumerate(graph.tasks):
        body, name = task.spec.workflow, f"{prefix}{index}"
        inside = _boxes(link(body.settings, body.tasks)[0], f"{name}_") if body and opens else []
        boxes.append(_Box(name, [task.id, *_phrases(controls_of(task.spec))], [], inside))
    for box, parents in zip(boxes, graph.parents, strict=True):
        box.needs.extend(boxes[parent] for parent in parents)
    return boxes


def mermaid(graph: Graph) -> str:
    """Return a graph as Mermaid source."""

    def escaped(line: str) -> str:
        return re.sub(r"[^\w .-]", lambda found: f"#{ord(found[0])};", line)

    def lines(boxes: list[_Box], indent: str) -> Iterator[str]:
        for box in boxes:
            node = f'{box.name}["{"<br>".join(map(escaped, box.label))}"]'
            if box.inside:
                yield f"{indent}subgraph {node}"
                yield from lines(box.inside, indent + "  ")
            yield indent + ("end" if box.inside else node)
        yield from (f"{indent}{need.name} --> {box.name}" for box in boxes for need in box.needs)

    return "\n".join(["flowchart LR", *lines(_boxes(graph), "  ")])


def dot(graph: Graph) -> str:
    """Return a graph as Graphviz source."""

    def escaped(line: str) -> str:
        return line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    def lines(boxes: list[_Box], indent: str) -> Iterator[str]:
        for box in boxes:
            label = 'label="' + "\\n".join(map(escaped, box.label)) + '"'
            if box.inside:
                yield f"{indent}subgraph cluster_{box.name} {{"
                yield f"{indent}  {label}"
                yield from lines(box.inside, indent + "  ")
            yield indent + ("}" if box.inside else f"{box.name} [{label}]")
        yield from (indent + _dot_edge(need, box) for box in boxes for need in box.needs)

    boxes = _boxes(graph)
    style = ["  rankdir=LR", "  node [shape=box]"]
    style += ["  compound=true"] * any(box.inside for box in boxes)
    return "\n".join(["digraph {", *style, *lines(boxes, "  "), "}"])


def _dot_edge(tail: _Box, head: _Box) -> str:
    """Graphviz joins only nodes, so an edge ends inside a sub-workflow and is cut at its border."""
    ends = {"ltail": tail, "lhead": head}
    cuts = [f"{key}=cluster_{box.name}" for key, box in ends.items() if box.inside]
    while tail.inside:
        tail = tail.inside[-1]
    while head.inside:
        head = head.inside[0]
    return f"{tail.name} -> {head.name}" + (f" [{', '.join(cuts)}]" if cuts else "")
