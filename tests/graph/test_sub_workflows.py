"""How a `workflow` task's body is found, checked and stored, and what its tasks inherit."""

from pathlib import Path
from textwrap import dedent

import msgspec
import pytest
from msgspec.structs import replace

from dagexec import InvalidWorkflow, Workflow
from dagexec.authoring.warnings import find_warnings
from dagexec.cli import diagrams
from dagexec.model.policies import Poll, RatedPool
from dagexec.model.specs import Settings, SubWorkflow, Task, TaskSpec
from dagexec.records.codec import in_full, pack
from dagexec.records.graphs import decode_graph, encode_graph
from dagexec.records.redaction import redact
from dagexec.server.uploads import received_graph
from dagexec.service.plans import make_plan, nested_tasks
from dagexec.service.preparation import Choices
from tests.graph import functions
from tests.graph.reading import fault_of, graph_of

ONE = "tasks: {b: {run: x}}"
COUNT = "call: 'tests.graph.functions:count'"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write files, given by name, and return the builder of the first."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(dedent(text).lstrip("\n"))
        return Workflow.load(next(iter(files)))._builder

    return write


def faults_in(builder):
    with pytest.raises(InvalidWorkflow) as raised:
        Choices().for_fleet(builder)
    return list(map(str, raised.value.faults))


def inner(task):
    return {each.id: each.spec for each in task.spec.workflow.tasks}


def needs_item(item):
    return item


def test_options_are_laid_over_each_other_in_order():
    (task,) = graph_of("""
        defaults: {queue: a, priority: 1, timeout: 9, retry: 2, env: {A: 1}, secrets: S, grace: 1}
        tasks:
          a:
            for_each: [1]
            queue: b
            priority: 2
            env: {B: "{item}"}
            workflow:
              defaults: {priority: 3, secrets: T, retry: null}
              tasks:
                plain: {run: x}
                own: {run: x, queue: default, timeout: null, env: {A: 2}}
                bare: {run: x, env: null}
                ask: {approval: Go?}
                deeper: {workflow: {tasks: {b: {run: x}}}, grace: 5}
    """).tasks
    assert replace(task.spec, workflow=None) == TaskSpec(as_typed=True)
    specs = inner(task)
    plain, own = specs["plain"], specs["own"]
    assert (plain.queue, plain.priority, plain.timeout, plain.retry) == ("b", 3, 9, None)
    assert (plain.env, plain.secrets) == ({"A": "1", "B": "{item}"}, ("S", "T"))
    assert (own.queue, own.timeout, own.env) == ("default", None, {"A": "2", "B": "{item}"})
    assert (plain.fills.item, specs["bare"].fills) == (True, None)
    assert specs["ask"] == TaskSpec(approval="Go?", as_typed=True)
    assert specs["deeper"].workflow.tasks[0].spec == replace(plain, grace=5)


def test_it_keeps_only_its_own_params_and_locks():
    declares, takes = graph_of("""
        params: {env: prod}
        locks: run
        pools: {a: 1, b: 1}
        tasks:
          declares:
            workflow:
              params: {n: {type: int, default: 3}, env: null}
              locks: "db/{params.env}"
              pools: {b: 2}
              tasks: {b: {run: x}}
          takes: {workflow: {tasks: {b: {run: x}}}, args: {x: 1}, for_each: [1], item_as: y}
    """).tasks
    own = declares.spec.workflow.settings
    assert (own.params, own.locks) == ({"n": 3, "env": None}, ("db/{params.env}",))
    assert own.pools == {"a": 1, "b": 2}
    assert takes.spec.workflow.settings.params == {"x": None, "y": None}


@pytest.mark.parametrize(
    ("keys", "body", "message"),
    [
        ("retry: {attempts: 2, on: 75}", ONE, "a.retry: 'on' is not for a task with 'workflow'"),
        ("poll: true", ONE, "a.poll: is not for a task with 'workflow'; set it on its tasks"),
        ("run: x", ONE, "needs exactly one of"),
        ("", "tasks: {}", "a.workflow.tasks: a sub-workflow needs at least one task"),
        ("", f"timeout: 1m, {ONE}", "a.workflow.timeout: is for a whole run"),
        ("", f"concurrency: 2, {ONE}", "a.workflow.concurrency: is for a whole run"),
        ("", f"on_failure: fail_fast, {ONE}", "a.workflow.on_failure: is for a whole run"),
        ("", f"mode: eager, {ONE}", "a.workflow.mode: is for a whole run"),
        ("", "tasks: {b: {run: x, needs: other}}", "no task 'other' in this sub-workflow; pass it"),
        ("", "tasks: {b: {run: x, needs: b}}", "a.workflow.tasks.b.needs: cycle: b -> b"),
        ("", "tasks: {b: {run: x, cwd: '{item}'}}", "tasks.b.cwd: {item} needs 'for_each'"),
        ("cwd: '{item}'", "tasks: {b: {run: x}, c: {run: y}}", "tasks.a.cwd: {item} needs"),
        ("", "tasks: {b: {run: x, only_if: params.x}}", "b.only_if: there is no param 'x'"),
        ("args: {m: 1}", f"params: {{n: 1}}, {ONE}", "a.args.m: its workflow declares no param"),
        ("", f"params: {{n: null}}, {ONE}", "a.workflow: its param 'n' is required"),
        ("args: {n: x}", f"params: {{n: {{type: int}}}}, {ONE}", "a.args.n: must be a whole"),
        (
            "for_each: [1, x], item_as: n",
            f"params: {{n: {{type: int}}}}, {ONE}",
            "a.for_each: must be a whole",
        ),
        ("", f"params: {{env: {{type: int}}}}, {ONE}", "taken from this workflow's, and must be"),
        ("", f"tasks: {{b: {{{COUNT}}}}}", "b.call: nothing sets parameter 'table'"),
        ("", f"tasks: {{b: {{call: '{__name__}:needs_item'}}}}", "nothing sets parameter 'item'"),
        (
            "for_each: [1], env: {A: '{item}'}",
            "tasks: {b: {run: x, for_each: [2]}}",
            "b.for_each: hides the {item} that it inherits in env.A; give the outer",
        ),
        (
            "for_each: [1], queue: '{item}'",
            "tasks: {b: {workflow: {tasks: {c: {run: x, for_each: [2]}}}}}",
            "c.for_each: hides the {item} that it inherits in queue",
        ),
    ],
)
def test_faults(keys, body, message):
    assert message in fault_of(f"""
        params: {{env: prod}}
        tasks:
          other: {{run: x}}
          a: {{workflow: {{{body}}}, {keys}}}
    """)


@pytest.mark.parametrize(
    ("keys", "body"),
    [
        ("args: {table: t}", f"tasks: {{b: {{{COUNT}}}}}"),
        ("inputs: {table: other}", f"tasks: {{b: {{{COUNT}}}}}"),
        ("for_each: other, item_as: table", f"tasks: {{b: {{{COUNT}}}}}"),
        ("for_each: other", f"tasks: {{b: {{call: '{__name__}:needs_item'}}}}"),
        ("args: {n: '{params.env}'}", f"params: {{n: {{type: int}}}}, {ONE}"),
        ("args: {v: 1.10}", f"params: {{v: {{choices: [1.10]}}}}, {ONE}"),
        ("", "tasks: {b: {run: x, cwd: '{params.env}', only_if: 'params.env == \"a\"'}}"),
        (
            "for_each: [1], env: {A: '{item}'}",
            "tasks: {b: {run: x, for_each: [2], env: {A: '{item}'}}}",
        ),
    ],
)
def test_what_its_tasks_may_name(keys, body):
    text = (
        f"params: {{env: prod}}\ntasks: {{other: {{run: x}}, a: {{workflow: {{{body}}}, {keys}}}}}"
    )
    assert list(inner(graph_of(text).tasks[1])) == ["b"]


def test_an_inherited_cache_is_checked():
    text = f"defaults: {{cache: true}}\ntasks: {{a: {{workflow: {{{ONE}}}}}}}"
    assert "a.workflow.tasks.b.cache: a command must list the files" in fault_of(text)


def test_only_its_last_tasks_are_fields():
    text = """
        tasks:
          sub:
            workflow:
              tasks:
                first: {run: x}
                last: {run: x, needs: first}
                tidy: {run: x, needs: last, when: always}
          a: {run: x, inputs: {x: sub.%s}}
    """
    assert graph_of(text % "last").tasks[1].spec.fields == {"x": ["last"]}
    assert "'sub' has no last task 'tidy'; it has last" in fault_of(text % "tidy")


def test_faults_and_warnings_name_the_file_that_has_them(write):
    files = {
        "main.yaml": """
            tasks:
              a: {workflow: lib/sub.yaml}
              b: {workflow: lib/sub.yaml, queue: q}
              c:
                workflow:
                  tasks:
                    d: {run: x, timeuot: 1}
              e: {workflow: missing.yaml}
              f: {workflow: lib/broken.yaml}
        """,
        "lib/sub.yaml": """
            mode: eager
            tasks:
              g:
                workflow: {tasks: {h: {workflow: leaf.json}, i: {run: x, needs: j}}}
        """,
        "lib/leaf.json": '{"tasks": {\n"k": {"call": "tests.graph.functions:count"}}}',
        "lib/broken.yaml": "tasks:\n\ta: 1",
    }
    assert sorted(fault.partition(";")[0] for fault in faults_in(write(files))) == [
        "lib/broken.yaml:2: YAML does not allow tabs for indentation",
        "lib/leaf.json:2: tasks.k.call: nothing sets parameter 'table'",
        "lib/sub.yaml:4: tasks.g.workflow.tasks.i.needs: there is no task 'j'",
        "main.yaml:7: tasks.c.workflow.tasks.d.timeuot: unknown key",
        f"main.yaml:8: tasks.e.workflow: there is no file 'missing.yaml' in {Path.cwd()}",
    ]
    builder = write(
        {"a.yaml": "tasks: {a: {workflow: b.yaml}}", "b.yaml": "tasks:\n b: {run: 'x {item}'}"}
    )
    (warning,) = builder.locate(list(find_warnings(builder, builder.compile())))
    assert str(warning).startswith("b.yaml:2: tasks.b.run: {item} is not filled into commands")


def test_text_includes_no_file(write):
    write({"sub.yaml": ONE})
    task = f"a: {{workflow: {Path('sub.yaml').absolute()}}}"
    for text in (f"tasks: {{{task}}}", f"tasks: {{b: {{workflow: {{tasks: {{{task}}}}}}}}}"):
        (fault,) = faults_in(Workflow.loads(text)._builder)
        assert "cannot include files" in fault


def test_a_workflow_that_includes_itself_is_a_cycle(write):
    files = {
        "a.yaml": "tasks: {x: {workflow: b.yaml}}",
        "b.yaml": "tasks: {y: {workflow: ./a.yaml}}",
    }
    assert faults_in(write(files)) == [
        "b.yaml:1: tasks.y.workflow: cycle: a.yaml -> b.yaml -> a.yaml (each includes the next)"
    ]
    flow, mapping = Workflow("own"), {"tasks": {}}
    mapping["tasks"]["again"] = {"workflow": mapping}
    flow.add("a", workflow=flow)
    flow.add("b", workflow=mapping)
    assert ["cycle: " in fault for fault in faults_in(flow._builder)] == [True, True]


def chain_of_files(depth, task):
    tasks = [
        ", ".join(task.format(n=n, file=f"{level + 1}.yaml") for n in range(10))
        for level in range(depth)
    ]
    return {f"{level}.yaml": f"tasks: {{{it}}}" for level, it in enumerate(tasks)} | {
        f"{depth}.yaml": ONE
    }


def test_depth_is_limited(write):
    def nested(depth):
        files = {f"{n}.yaml": f"tasks: {{a: {{workflow: {n + 1}.yaml}}}}" for n in range(depth)}
        return write(files | {f"{depth}.yaml": ONE})

    assert nested_tasks(received_graph(encode_graph(nested(10).compile())).tasks) == 10
    assert faults_in(nested(11)) == [
        "10.yaml:1: tasks.a.workflow: sub-workflows nest more than 10 deep"
    ]


@pytest.mark.parametrize("more", ["", ", priority: {n}"])
def test_a_few_files_cannot_make_a_huge_workflow(write, monkeypatch, more):
    monkeypatch.setattr("dagexec.model.limits.SUB_WORKFLOW_TASKS", 2000)
    (fault,) = faults_in(write(chain_of_files(9, "t{n}: {{workflow: {file}" + more + "}}")))
    assert "its sub-workflows come to over 2,000 tasks" in fault


def test_nor_can_a_large_literal(write):
    files = chain_of_files(3, "t{n}: {{workflow: {file}}}")
    files["3.yaml"] = f"tasks: {{b: {{run: x, args: {{a: {'x' * 2**20}}}}}}}"
    assert "or 64 MiB" in faults_in(write(files))[0]


def test_tasks_that_name_the_same_body_share_it(write):
    text = f"""
        x-body: &body {{{ONE}}}
        tasks:
          a: {{workflow: sub.yaml, args: {{n: 1}}}}
          b: {{workflow: sub.yaml, args: {{n: 2}}}}
          c: {{workflow: *body}}
          d: {{workflow: *body}}
          e: {{workflow: *body, priority: 1}}
    """
    a, b, c, d, e = Choices().for_fleet(write({"main.yaml": text, "sub.yaml": ONE})).tasks
    assert a.spec is b.spec
    assert c.spec is d.spec
    assert (inner(d)["b"].priority, inner(e)["b"].priority) == (0, 1)


def test_python_takes_a_workflow_a_path_or_a_mapping(write):
    write({"sub.yaml": ONE})
    sub, flow = Workflow("sub"), Workflow(defaults={"queue": "q"})
    sub.add("b", functions.count, args={"table": "t"})
    flow.add("object", workflow=sub)
    flow.add("path", workflow=Path("sub.yaml"))
    mapping = {"tasks": {"b": {}}}
    for command in ("one", "two"):
        mapping["tasks"]["b"]["run"] = command
        flow.add(command, workflow=mapping)

    graph = Choices().for_fleet(flow._builder)

    specs = [inner(task)["b"] for task in graph.tasks]
    assert [it.call or it.run for it in specs] == ["tests.graph.functions:count", "x", "one", "two"]
    assert {it.queue for it in specs} == {"q"}
    assert graph.tasks[0].spec.workflow.tasks[0].args == {"table": b'"t"'}
    assert graph.code.packages == ("tests",)
    assert sub._builder.compile().tasks[0].spec.queue == "default"


def test_a_function_that_cannot_travel_is_found_inside():
    flow = Workflow()
    flow.add("a", workflow={"tasks": {"b": lambda: 1}})
    assert faults_in(flow._builder)[0].startswith("tasks.a.workflow.tasks.b.call: ")


ROLL = """
    pools: {env: {rate: 2/s}}
    tasks:
      ask: {approval: Go?}
      roll:
        needs: ask
        for_each: [a, b]
        serial: 1
        env: {TOKEN: hidden-value}
        workflow:
          tasks:
            drain: {run: x, args: {n: 1}}
            healthy: {run: x, needs: drain, poll: 2s}
"""


def test_it_is_stored_in_full_and_its_env_can_be_hidden():
    graph = graph_of(ROLL)
    assert decode_graph(encode_graph(graph)).tasks == graph.tasks
    stored = in_full(graph.tasks[1].spec)
    assert stored["workflow"]["tasks"][0][1]["grace"] == 10
    hidden = redact(pack(stored), list)
    assert b"hidden-value" not in hidden
    body = msgspec.msgpack.decode(hidden, type=TaskSpec).workflow
    assert body.settings.pools == {"env": RatedPool(2, 1)}


def deep(levels):
    spec = TaskSpec(run="x")
    for _ in range(levels):
        spec = TaskSpec(workflow=SubWorkflow(Settings(), [Task("b", spec)]))
    return spec


@pytest.mark.parametrize(
    ("spec", "pool", "message"),
    [
        (deep(10), 1, "nest more than 10 deep"),
        (TaskSpec(), 1, "a.workflow.tasks.b: needs exactly one of"),
        (TaskSpec(run="x", poll=Poll(0)), 1, "b.poll.every: must be more than 0"),
        (TaskSpec(run="x", uses={"none": 1}), 1, "b.uses: pool 'none' is not declared"),
        (TaskSpec(run="x"), RatedPool(0, 1), "a.workflow.pools.p: is not a capacity or a rate"),
    ],
)
def test_the_server_checks_what_a_client_has_nested(spec, pool, message):
    graph = graph_of("tasks: {a: {run: x}}")
    body = SubWorkflow(Settings(pools={"p": pool}), [Task("b", spec)])
    graph.tasks = [Task("a", TaskSpec(workflow=body))]
    with pytest.raises(InvalidWorkflow, match=message):
        received_graph(encode_graph(graph))


def test_a_plan_shows_what_is_inside():
    graph = graph_of(ROLL)
    timed = {"ask": 1.0, "roll[0]/drain": 2.0, "roll[1]/drain": 3.0, "roll[1]/healthy": 4.0}
    assert diagrams.text(make_plan(graph, timed, None)).splitlines()[3:] == [
        "sub-workflow roll: drain -> healthy",
        "ask: waits for approval: Go?",
        "roll: in batches of 1",
        "roll/healthy: polls every 2s for up to 24h",
        "pool env: 2 starts in 1s",
        "critical path (8s): ask -> roll",
    ]
    assert '  subgraph t1["roll<br>in batches of 1"]\n    t1_0["drain"]' in diagrams.mermaid(graph)
    assert "t0 -> t1_0 [lhead=cluster_t1]" in diagrams.dot(graph)


def test_a_forecast_runs_sub_workflows_and_their_batches():
    assert make_plan(graph_of(ROLL), {}, 9).forecast == {"waves": 5, "eager": 5}
    at_once = graph_of(ROLL.replace("serial: 1", ""))
    assert make_plan(at_once, {}, 9).forecast == {"waves": 3, "eager": 3}


def test_a_function_runs_with_its_sub_workflows_params():
    sub, flow, tables = Workflow(params={"table": None}), Workflow(), ["a", "b"]
    sub.add("echo", functions.echo, args={"text": "{params.table}", "anything": tables})
    flow.add("each", workflow=sub, for_each=tables, item_as="table")
    assert flow.run()["each"].value == [{"echo": [name, tables]} for name in tables]
