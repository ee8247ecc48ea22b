"""`dagexec schema` agrees with the loader, as an editor would apply it."""

import json
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.graph.reading import faults_of, graph_of
from tests.graph.samples import EVERY_KEY


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(subprocess.check_output([sys.executable, "-m", "dagexec", "schema"]))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize(
    "text",
    [
        EVERY_KEY,
        "tasks: {}",
        "$schema: ./schema.json\ntasks:",
        "tasks: {'1': {run: true}, b: {run: x, needs: 1, locks: 7, for_each: [1, {a: b}]}}",
        "x-a: &a {retry: {attempts: 2, backoff: fixed}}\ntasks: {a: {<<: *a, run: x, env: }}",
        "tasks: {a: {run: x, env: {EMPTY: }, timeout: 1h 30m, grace: 0.5}}",
    ],
)
def test_it_accepts_what_the_loader_accepts(validator, text):
    graph_of(text)
    validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "name: no tasks",
        "tasks: [{run: x}]",
        "tasks: {}\nmdoe: eager",
        "tasks: {}\nmode: fast",
        "tasks: {}\nconcurrency: 0",
        "tasks: {}\nmax_tasks: 10000001",
        "tasks: {}\ndefaults: {run: x}",
        "tasks: {a: {needs: []}}",
        "tasks: {a: {run: x, call: 'm:f'}}",
        "tasks: {a: {call: m.f}}",
        "tasks: {a: {run: x, depends_on: []}}",
        "tasks: {a: {run: x, needs: [[b]]}}",
        "tasks: {a: {run: x, timeout: 5 minutes}}",
        "tasks: {a: {run: x, retry: 0}}",
        "tasks: {a: {run: x, retry: {attempts: 2, dealy: 1s}}}",
    ],
)
def test_it_rejects_what_the_loader_rejects(validator, text):
    assert faults_of(text)
    assert not validator.is_valid(yaml.safe_load(text))
