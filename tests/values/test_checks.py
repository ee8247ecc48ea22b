"""What is refused before a run."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import numpy as np
import numpy.typing as npt
import pandas as pd
import pytest
from pydantic import BaseModel, PlainSerializer, PlainValidator

import dagexec
from dagexec import File, InvalidWorkflow, UsageError, Workflow
from dagexec.authoring.warnings import find_warnings
from dagexec.runtime.data.travel import obstacle
from dagexec.service.preparation import Choices
from tests.graph.reading import task_of
from tests.values.jobs import Bundle, Model, Unknown


class Base:
    pass


@dataclass
class Derived(Base):
    files: list[File]


class Shaped(Protocol):
    shape: int


class Spelled(BaseModel):
    it: Annotated[Unknown, PlainValidator(lambda _: Unknown()), PlainSerializer(str)]


@dataclass
class Holder:
    more: "list[Holder]"
    it: Unknown


@pytest.mark.parametrize(
    "annotation",
    [
        *(Any, object, None, bytes, date, Path, enum.IntEnum("E", "a"), Literal[1], Iterator[int]),
        *(npt.NDArray[np.int8], np.floating, pd.DataFrame | None, dict[str, pd.Series], File),
        *(Model, type("Tuned", (Model,), {}), Bundle, Base, Derived, Shaped, Spelled),
    ],
)
def test_a_type_that_may_travel_is_accepted(annotation):
    assert obstacle(annotation) is None


@pytest.mark.parametrize(
    "annotation", [Unknown, Unknown | None, Sequence[Unknown], tuple[np.ndarray, Unknown], Holder]
)
def test_a_type_that_cannot_travel_is_found(annotation):
    assert obstacle(annotation) is Unknown


@pytest.mark.parametrize(
    ("task", "fault"),
    [
        ("{call: 'tests.values.jobs:never'}", r"give it a codec, as in dagexec\.codec\(Unknown"),
        ("{run: x, outputs: {a: ../a}}", "inside the task's folder"),
        ("{run: x, outputs: {a: /etc/hostname}}", "inside the task's folder"),
        ("{run: x, outputs: {a: '{item}'}}", "needs 'for_each'"),
        ("{run: x, outputs: {a: a}, value: stdout}", "cannot have 'value: stdout' too"),
        ("{run: x, for_each: build, outputs: {a: a}}", "overwrite each other's a"),
        ("{run: x, for_each: {o: [a], p: [b, c]}, outputs: {a: '{item.o}'}}", "overwrite each"),
        ("{for_each: [a, b], workflow: {tasks: {b: {run: x, outputs: {a: a}}}}}", "overwrite each"),
        ("{run: x, value: stderr}", "stdout"),
        ("{call: 'tests.values.jobs:arrays', outputs: {a: a}}", "is for commands"),
        ("{run: x, inputs: {a: biuld.wheel}}", "there is no task 'biuld.wheel'"),
        ("{run: x, inputs: {a: build.weel}}", "has no output 'weel'; did you mean 'wheel'"),
        ("{run: x, inputs: {a-b: build, a_b: build}}", "would share DAGEXEC_INPUT_A_B"),
    ],
)
def test_check_refuses(task, fault):
    with pytest.raises(InvalidWorkflow, match=fault):  # noqa: PT012
        flow = Workflow.loads(f"tasks: {{build: {{run: x, outputs: {{wheel: w}}}}, it: {task}}}")
        Choices().for_inspection(flow._builder, [])


@pytest.mark.parametrize("apart", ["cwd: '{item}'", "concurrency: 1", "locks: a"])
def test_items_that_cannot_meet_may_have_the_same_output(apart):
    task = task_of(f"run: x, for_each: [a, b], outputs: {{a: a}}, {apart}")
    assert task.spec.outputs == {"a": "a"}


@pytest.mark.parametrize(
    ("keys", "is_warned"),
    [
        ("needs: build, queue: other", True),
        ("needs: build", False),
        ("inputs: {wheel: build.wheel}, queue: other", False),
    ],
)
def test_looking_for_an_output_in_place_on_another_machine_is_warned_of(keys, is_warned):
    build = "build: {run: x, outputs: {wheel: dist/*.whl}}"
    builder = Workflow.loads(f"tasks: {{{build}, it: {{run: ls dist, {keys}}}}}")._builder
    found = [
        "inputs: {wheel: build.wheel}" in it.message
        for it in find_warnings(builder, builder.compile())
    ]
    assert found == [True] * is_warned


def test_a_codec_is_for_a_class_that_json_lacks():
    for kind in (dict, Model(1)):
        with pytest.raises(UsageError, match="a codec is for a class"):
            dagexec.codec(kind, write=print, read=print)
