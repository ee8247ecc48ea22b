"""A param with no type is text, even if it is written as a list."""

import json

STEPS = """
def plain(hosts):
    return hosts

def typed(names: list[str]):
    return names
"""
FLOW = """
params: {hosts: [web1, 3.10]}
tasks:
  plain: {call: "steps:plain"}
  typed: {call: "steps:typed", args: {names: "{params.hosts}"}}
"""


def test_an_annotation_converts_it_and_a_function_with_none_is_warned_of(user):
    user.write("steps.py", STEPS)
    user.write("flow.yaml", FLOW)

    ran = user.run("run flow.yaml --json")

    assert json.loads(ran.stdout)["tasks"]["typed"]["value"] == ["web1", "3.10"]
    [warning] = [line for line in ran.stderr.splitlines() if line.startswith("warning")]
    assert "tasks.plain.call: params.hosts has no type" in warning
