"""How `serial`, `poll`, `approval`, `retry.on`, rates and `for_each: task.field` are written."""

import json

import jsonschema
import pytest
import yaml

from dagexec import InvalidWorkflow, Retry, Workflow
from dagexec.authoring.schema import json_schema
from dagexec.model.policies import Poll, RatedPool
from dagexec.model.specs import TaskSpec
from tests.graph.reading import fault_of, graph_of, task_of


def spec_of(keys):
    return task_of(keys).spec


@pytest.mark.parametrize(
    ("written", "poll"),
    [
        ("true", Poll(10, 86400)),
        ("false", None),
        ("1", Poll(1, 86400)),
        ("{every: 2s, timeout: 1m}", Poll(2, 60)),
        ("{every: null, timeout: null}", Poll(10, None)),
    ],
)
def test_poll(written, poll):
    assert spec_of(f"run: x, poll: {written}").poll == poll


def test_a_task_that_polls_takes_no_cache_from_defaults():
    graph = graph_of(
        "defaults: {cache: {files: []}}\ntasks: {a: {run: x, poll: true}, b: {run: x}}"
    )
    assert [bool(task.spec.cache) for task in graph.tasks] == [False, True]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("run: x, params: {n: 1}", "for arguments, write 'args'"),
        ("approval: Go, params: {n: {type: int}}", "'n' needs a default"),
        ("approval: Go, params: {n: {type: int, default: x}}", "n.default: must be a whole number"),
        ("approval: Go, params: {note: x}", "has 'note' already"),
    ],
)
def test_only_an_approval_has_params_and_each_has_a_default(task, message):
    assert message in fault_of(f"tasks: {{a: {{{task}}}}}")


@pytest.mark.parametrize("key", ["sleep", "delay"])
def test_a_task_that_only_waits_is_told_where_a_delay_goes(key):
    assert "on the task that is to start later" in fault_of(f"tasks: {{bake: {{{key}: 10m}}}}")


def test_an_approval_takes_nothing_from_defaults():
    graph = graph_of("""
        params: {env: prod}
        defaults: {timeout: 1m, retry: 3, locks: db, queue: q, env: {A: "{params.env}"}}
        tasks:
          a: {approval: "Deploy to {params.env}?"}
          b: {approval: Sure?, timeout: 4h}
    """)
    assert [task.spec for task in graph.tasks] == [
        TaskSpec(approval="Deploy to {params.env}?", as_typed=True),
        TaskSpec(approval="Sure?", timeout=14400, as_typed=True),
    ]


def test_retry_on_in_a_file():
    retry = spec_of("run: x, retry: {attempts: 2, on: [75, timeout, OSError, a.B, 75]}").retry
    assert retry.on == (75, "timeout", "OSError", "a.B")
    assert spec_of("run: x, retry: {attempts: 2, on: 75}").retry.on == (75,)


def test_retry_on_takes_classes():
    class Local(Exception):
        pass

    causes = [json.JSONDecodeError, Local, type("Mine", (OSError,), {"__module__": "__main__"}), 1]
    flow = Workflow()
    flow.add("a", run="x", retry=Retry(3, on=causes))
    flow.add("b", run="x", retry=Retry.fixed(3, on=causes))
    flow.add("c", run="x", retry=Retry.exponential(3, on=causes))
    flow.add("d", run="x", retry={"attempts": 3, "on": causes})
    found = {task.spec.retry.on for task in flow._builder.compile().tasks}
    assert found == {("json.decoder.JSONDecodeError", "Local", "Mine", 1)}
    with pytest.raises(InvalidWorkflow, match="is not an exit status"):
        Retry.fixed(3, on=[int])


@pytest.mark.parametrize(
    ("written", "pool"),
    [
        ("5", 5),
        ("{capacity: 5, rate: null}", 5),
        ("{rate: 200/s, capacity: 50}", RatedPool(200, 1, 50)),
        ("{rate: 10/m}", RatedPool(10, 60)),
        ("{rate: 100/min}", RatedPool(100, 60)),
        ("{rate: 1000 / hour}", RatedPool(1000, 3600)),
        ("{rate: 5/10s}", RatedPool(5, 10)),
        ("{rate: 1/250ms}", RatedPool(1, 0.25)),
        ("{rate: 0.5/s}", RatedPool(1, 2)),
        ("{rate: 2.5/s}", RatedPool(2, 0.8)),
    ],
)
def test_pools(written, pool):
    assert graph_of(f"pools: {{api: {written}}}\ntasks:").settings.pools == {"api": pool}


def test_for_each_takes_a_field():
    graph = graph_of("""
        tasks:
          list: {run: x}
          a: {call: "builtins:dict", for_each: list.hosts, item_as: host, needs: list}
    """)
    task = graph.tasks[1]
    assert (task.for_each, task.needs, task.spec.fields) == ("list", ("list",), {"host": ["hosts"]})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("run: x, serial: 5", "a.serial: runs a fan-out in batches"),
        ("run: x, serial: 0, for_each: [1]", "a.serial: must be greater than or equal to 1"),
        ("run: x, poll: 0s", "must be more than 0"),
        ("run: x, poll: often", "a.poll: must be true, a duration"),
        ("run: x, poll: {evry: 1s}", "poll.evry: unknown key; did you mean 'every'?"),
        ("run: x, poll: true, cache: {files: []}", "a.cache: a task that polls"),
        ("run: x, approval: Go?", "needs exactly one of"),
        ("approval: true", "a.approval: must be the question"),
        ("approval: '{params.x}?'", "a.approval: {params.x} is neither a declared param"),
        ("approval: '{item}?'", "a.approval: {item} needs 'for_each'"),
        ("approval: Go?, locks: db", "a.locks: an approval holds nothing; put it in a 'workflow'"),
        ("approval: Go?, retry: 3", "a.retry: means nothing to an approval"),
        ("approval: Go?, args: {a: 1}", "a.args: means nothing to an approval"),
        ("run: x, retry: {attempts: 2, on: [0]}", "retry.on: 0 is not the exit status"),
        ("run: x, retry: {attempts: 2, on: [256]}", "1 to 255"),
        ("run: x, retry: {attempts: 2, on: [a b]}", "is not an exit status, 'timeout', or an"),
        ("run: x, retry: {attempts: 2, on: []}", "retry.on: is empty"),
        ("run: x, retry: {attempts: 2, exit_codes: [1]}", "write 'on'"),
        ("run: x, uses: {api: 3}", "asks for 3 of pool 'api', which allows 2 in 1s"),
        ("run: x, uses: {both: 3}", "asks for 3 of pool 'both', which holds 2"),
        ("workflow: {tasks: {b: {run: x}}}, uses: api", "put 'uses' on its tasks"),
        ("run: x, for_each: many.x", "a.for_each: 'many' is a fan-out"),
        ("run: x, for_each: made.y", "a.for_each: 'made' has no output 'y'"),
    ],
)
def test_faults_of_a_task(keys, message):
    assert message in fault_of(f"""
        pools: {{api: {{rate: 2/s}}, both: {{rate: 9/s, capacity: 2}}}}
        tasks:
          many: {{run: x, for_each: [1]}}
          made: {{run: x, outputs: {{x: x}}}}
          a: {{{keys}}}
    """)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("defaults: {serial: 2}", "defaults.serial: unknown key; set it on each task"),
        ("defaults: {poll: true}", "defaults.poll: unknown key; set it on each task"),
        ("pools: {api: 200/s}", "pools.api: for a rate, write {rate: 200/s}"),
        ("pools: {api: 0}", "pools.api: must be greater than or equal to 1"),
        ("pools: {api: {}}", "pools.api: needs a capacity, a rate or both"),
        ("pools: {api: {rate: 200}}", "pools.api.rate: 200 is not a rate"),
        ("pools: {api: {rate: 1.000/h}}", "1.000 may mean 1000"),
        ("pools: {api: {rate: 0/s}}", "is not a rate"),
        ("pools: {api: {rate: 1/0s}}", "is not a rate"),
        ("pools: {api: {rate: 1/s, capcity: 2}}", "did you mean 'capacity'?"),
        ("pools: {api: {rate: 1/s}}\nuses: api", "uses: pool 'api' has a rate"),
    ],
)
def test_faults_at_the_top(keys, message):
    assert message in fault_of(f"{keys}\ntasks:")


@pytest.mark.parametrize(
    ("keys", "is_valid"),
    [
        ("{approval: Go, timeout: 1h}", True),
        ("{run: x, poll: 2s, retry: {attempts: 2, 'on': [75, timeout]}}", True),
        ("{run: x, poll: {every: 2s, timeout: null}}", True),
        ("{workflow: sub.yaml, for_each: [1], serial: 2}", True),
        ("{workflow: {tasks: {b: {run: x}}}}", True),
        ("{workflow: {tasks: {b: {rn: x}}}}", False),
        ("{run: x, approval: Go}", False),
    ],
)
def test_the_schema_knows_them(keys, is_valid):
    document = yaml.safe_load(f"pools: {{a: 1, b: {{rate: 2/s}}}}\ntasks: {{a: {keys}}}")
    assert jsonschema.Draft202012Validator(json_schema()).is_valid(document) == is_valid


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("tasks: {a: {run: x}}", "waves"),
        ("tasks: {a: {run: x, poll: true}}", "eager"),
        ("tasks: {a: {run: x, delay: 1m}}", "eager"),
        ("tasks: {a: {workflow: {tasks: {b: {run: x, poll: true}}}}}", "eager"),
        ("{mode: waves, tasks: {a: {run: x, poll: true}}}", "waves"),
    ],
)
def test_a_workflow_that_polls_is_eager_unless_it_says_otherwise(text, mode):
    builder = Workflow.loads(text)._builder
    assert builder.compile().settings.mode == mode
    assert builder.compile(None, {"mode": "waves"}).settings.mode == "waves"
