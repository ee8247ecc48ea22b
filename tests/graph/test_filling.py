"""Placeholders, products and `only_if` as they are written, and the habits of other tools."""

import jsonschema
import pytest
import yaml

from dagexec import InvalidWorkflow, Workflow
from dagexec.authoring.schema import json_schema
from dagexec.authoring.warnings import find_warnings
from dagexec.model.templates import Filler
from dagexec.service.preparation import Choices
from tests.graph.reading import fault_of, faults_of, graph_of, task_of

PARAMS = "params: {env: prod, n: 3, db: {default: {host: h}}}"


def filler():
    params = {"env": "{item}", "n": 3, "db": {"hosts": ["a"]}}
    return Filler(params, b'{"v": 3.10, "name": "a\\"b"}')


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{params.env}-{params.n}", "{item}-3"),
        ("{item.v} {item.name} {params.db.hosts.0}", '3.10 a"b a'),
        ('{"a":{"n":{params.n}}}', '{"a":{"n":3}}'),
        (r"\{item} \{param.x} \{other}", r"{item} {param.x} \{other}"),
    ],
)
def test_text_is_filled_once(template, filled):
    assert filler().text(template) == filled


@pytest.mark.parametrize(
    "text",
    ['{"a": {}}', "{} {0} {name} {items}", "{item:>5}", "${item}", "{{item}}", "{{ params.x }}"],
)
def test_other_braces_are_plain_text(text):
    flow = Workflow()
    flow.add("a", run="true", env={"A": text}, cwd=text, args={"a": [text]})
    assert flow._builder.compile().tasks[0].spec.fills is None
    assert filler().text(text) == text


def test_a_placeholder_alone_keeps_its_type_in_json():
    template = b'{"{params.n}": ["{params.n}", "n={params.n}", "{item.name}!", 1.10]}'
    assert filler().json(template) == b'{"3": [3, "n=3", "a\\"b!", 1.10]}'


def test_what_is_filled_in_is_bounded():
    with pytest.raises(ValueError, match="over 16 MiB"):
        Filler({"a": "x" * 2**20}).text("{params.a}" * 1000)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('env: {A: "{param.env}"}', "env.A: {param.env} is neither a declared param nor item; did"),
        ('cwd: "{params.x}"', r"to keep it as text, write \{params.x}"),
        ('args: {a: [{b: "{item}"}]}', "args.a: {item} needs 'for_each'"),
        ('env: {A: "{params.db.port}"}', "params.db has no 'port'"),
        ('for_each: {os: [a]}, queue: "{item.oss}"', "item has no 'oss'; did you mean 'os'?"),
        ("for_each: {os: a}", "'os' must be a list"),
        ("for_each: {}", "is empty"),
        ("for_each: {matrix: {os: [a]}}", "with no 'matrix'"),
        ("for_each: {os: [a], exclude: [{os: a}]}", "write only_if"),
        ('for_each: "{params.env}"', "for_each: {params.env} is 'prod', not a list"),
        ('for_each: "{params.evn}"', "did you mean 'params.env'?"),
        ('for_each: "{item.parts}"', "only for a task in the sub-workflow of a fan-out"),
        ("for_each: params.env", 'write "{params.NAME}"'),
        ("for_each: {params.env}", 'put it in quotes: "{params.env}"'),
        ("for_each: [1], item_as: host", "is for functions"),
        ("only_if: params.evn == 'a'", "only_if: there is no param 'evn'; did you mean 'env'?"),
        ("only_if: item > 1", "'item' needs 'for_each'"),
        ("only_if: params.n > 1", "compares params.n, which is text, with int"),
        ("only_if: params.env ==", "only_if: is not a CEL expression"),
        ("only_if: tasks.a.value", "cycle"),
        ('env: {A: "{tasks.b.value}"}', "there is no task 'b'"),
        ('locks: "{tasks.a.value}"', "is filled only into a command's or a function's own"),
        ("inputs: {x: a.x | a.y}", "all with the same field"),
        ("if: x", "write 'only_if'"),
        ("strategy: {matrix: {os: [a]}}", "write 'for_each'"),
        ("withItems: [a]", "write 'for_each'"),
        ("uses: ./deploy.yaml", "write 'workflow: ./deploy.yaml'"),
        ("uses: actions/checkout@v4", "as a command under 'run'"),
        ("when: params.env == 'a'", "for a condition, write only_if"),
        ("when: all_done", "write 'always'"),
        ('queue: "${{ matrix.os }}"', "write {item.os}"),
    ],
)
def test_a_mistake_is_a_fault_that_says_what_to_write(keys, message):
    fault = fault_of(f"{PARAMS}\ntasks:\n  a: {{run: x, {keys}}}")
    assert fault.startswith("flow.yaml:3: tasks.a.")
    assert message in fault


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {run: x, env: {A: $HOME/bin}}", "$HOME is not expanded here; set it in the command"),
        ("a: {run: x, cwd: $HOME/app}", "write ~"),
        ('a: {run: x, env: {A: "${{ needs.b.outputs.v }}"}}', "write {tasks.b.value.v}"),
        ('a: {run: "echo {tasks.b.value}"}', 'set env: {NAME: "{tasks.b.value}"}'),
        ('a: {run: x, env: {A: "${{ inputs.env }}"}}', "write {params.env}"),
        ('a: {run: x, args: {a: "{{item}}"}}', "write {item}"),
        ("a: {run: 'echo ${{ matrix.os }}'}", 'set env: {NAME: "{item.os}"}'),
        ("a: {run: 'echo {item.os}'}", 'set env: {NAME: "{item.os}"}'),
        ("a: {run: [echo, '{item}']}", "a list has no shell"),
        ("a: {run: 'x $DAGEXEC_PARAM_EVN'}\nparams: {env: a}", "did you mean 'DAGEXEC_PARAM_ENV'"),
        ("a: {run: 'x ${DAGEXEC_PARAM_A:-b} ${DAGEXEC_PARAM_B}'}\nparams: {b: c}", None),
        ("a: {run: x, poll: 1s, timeout: 1m}", "limits each try"),
        ("a: {run: x, poll: 1m, timeout: 5s}", None),
        ("a: {run: x, poll: {timeout: 1h}, timeout: 1m}", None),
        ("a: {run: x}\nparams: {env: {enum: [a]}}", "write {choices: [...]}"),
        ("a: {run: 'docker ps --format {{.Names}}', env: {A: '{\"a\": 5}', B: 5$}}", None),
    ],
)
def test_a_habit_that_is_valid_text_gets_a_warning(text, message):
    builder = Workflow.loads(f"tasks:\n  {text}")._builder
    warnings = list(find_warnings(builder, Choices().for_inspection(builder, [])))
    assert [message in it.message for it in warnings] == ([True] if message else [])


def test_the_tasks_that_a_condition_names_become_needs():
    text = """
        tasks:
          diff: {run: x}
          sign-off: {run: x}
          a:
            run: x
            needs: diff
            only_if: tasks["sign-off"].status == "succeeded" && size(tasks.diff.value) > 0
    """
    task = graph_of(text).tasks[2]
    assert (task.needs, task.spec.named_needs) == (("diff", "sign-off"), 1)
    assert faults_of(text.replace("tasks.diff", "tasks.dif")) == [
        "flow.yaml:7: tasks.a.only_if: there is no task 'dif'; did you mean 'diff'?"
    ]


def test_a_product_varies_its_last_list_fastest():
    assert task_of("run: x, for_each: {a: [1, 2], b: [3.10, x]}").for_each == [
        b'{"a":1,"b":3.10}',
        b'{"a":1,"b":"x"}',
        b'{"a":2,"b":3.10}',
        b'{"a":2,"b":"x"}',
    ]
    assert task_of("run: x, for_each: {a: [1, 2], b: []}").for_each == []


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({str(it): range(10) for it in range(50)}, "do not fit in max_tasks"),
        ({"a" * 10_000: range(900), "b": range(900)}, "come to over"),
    ],
)
def test_a_product_is_refused_before_it_is_made(lists, message):
    flow = Workflow()
    flow.add("a", run="true", for_each=lists)
    with pytest.raises(InvalidWorkflow, match=message):
        flow.check()


def test_the_schema_knows_declarations_and_products():
    check = jsonschema.Draft202012Validator(json_schema()).is_valid
    tasks = "tasks: {a: {call: 'a:b', for_each: {os: [a]}, item_as: b, only_if: 'true'}}"
    assert check(yaml.safe_load(f"params: {{a: {{type: date}}, b: {{host: 1}}, c: 1}}\n{tasks}"))
    assert not check(yaml.safe_load(f"params: {{a: {{type: string}}}}\n{tasks}"))
    assert not check(yaml.safe_load("tasks: {a: {run: x, for_each: {os: a}}}"))


def test_a_run_with_no_broker_says_once_that_queues_are_ignored(caplog):
    flow = Workflow("queued")
    flow.add("a", dict, queue="gpu")
    flow.add("b", dict, queue="big")
    assert flow.run().ok
    assert flow.run().ok
    assert caplog.text.count("'queue' is ignored") == 1


@pytest.mark.parametrize(
    "text",
    [
        'defaults: {env: {A: "{tasks.a.value}"}}\ntasks: {a: {run: x}}',
        'tasks: {a: {run: x}, b: {approval: "{tasks.a.value}?"}}',
        'tasks: {a: {run: x}, b: {for_each: "{tasks.a.value}", run: x}}',
        'tasks: {a: {run: x}, b: {env: {A: "{tasks.a.value}"}, workflow: {tasks: {c: {run: x}}}}}',
        'tasks: {a: {run: x}, b: {args: {x: "{tasks.a.value}"}, workflow: {tasks: {c: {run: x}}}}}',
    ],
)
def test_a_tasks_value_is_refused_where_it_would_not_be_filled_in(text):
    assert "{tasks.a.value} is filled only into" in fault_of(text)


@pytest.mark.parametrize(
    ("default", "condition", "kind"),
    [
        ("[]", "size(params.it) > 0", "json"),
        ("[a]", "'a' in params.it", "json"),
        ("{replicas: 3}", "params.it.replicas > 1", "json"),
        ("false", "!params.it", "bool"),
    ],
)
def test_a_condition_cannot_take_an_untyped_param_for_what_it_spells(default, condition, kind):
    tasks = f'tasks: {{a: {{run: "true", only_if: "{condition}"}}}}'
    assert f"declare it as {{type: {kind}" in fault_of(f"params: {{it: {default}}}\n{tasks}")
    Workflow.loads(f"params: {{it: {{default: {default}}}}}\n{tasks}").check()


def test_a_condition_may_compare_an_untyped_param_with_text():
    tasks = """tasks: {a: {run: "true", only_if: 'params.it == "true"'}}"""
    assert Workflow.loads("params: {it: true}\n" + tasks).run()["a"].ok


def test_an_input_cannot_have_the_name_of_an_item_that_comes_from_a_field():
    tasks = "a: {run: x}, b: {run: x}, c: {run: x, for_each: a.hosts, inputs: {item: [a, b]}}"
    assert "sets 'item'" in fault_of(f"tasks: {{{tasks}}}")
