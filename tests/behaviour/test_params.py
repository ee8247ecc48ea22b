"""Params, and what they and items are filled into, on every backend."""

from datetime import date
from pathlib import Path

from dagexec import Param
from tests.behaviour.stage import in_one_mode, on, values
from tests.behaviour.tasks import params as tasks


@in_one_mode
def test_functions_get_objects_and_commands_get_text(stage):
    declared = {"day": Param(date), "at": Param("datetime"), "count": Param(default=1)}
    flow = stage.flow({**declared, "hosts": Param(default=["a"])})
    flow.add("given", tasks.given)
    flow.add("weekday", tasks.weekday)
    flow.add("command", run='echo "$DAGEXEC_PARAM_DAY $DAGEXEC_PARAM_AT"', value="stdout")
    params = {"day": date(2025, 1, 31), "at": "2025-01-31 09:30Z", "count": "3"}
    if stage.client is None:
        stage.trace.mark("mended")
    result = stage.run(flow, params=params)
    if stage.client is not None:
        assert result["given"].status == "failed"
        stage.trace.mark("mended")
        result = stage.client.get(result.id).retry().wait(60)
    day, at = date(2025, 1, 31), "2025-01-31T09:30:00+00:00"
    assert values(result) == {
        "given": repr([day, at, 3, ["a"], day, 9]),
        "weekday": 5,
        "command": f"2025-01-31 {at}",
    }
    assert result.params["day"] == day


@in_one_mode
def test_a_task_that_changes_a_param_changes_nobody_elses(stage):
    flow = stage.flow({"hosts": ["a"]})
    flow.add("extend", tasks.extend, for_each=["b", "c"], concurrency=1)
    assert values(stage.run(flow))["extend"] == [[["a", "b"]] * 2, [["a", "c"]] * 2]


@in_one_mode
def test_a_tasks_value_is_filled_into_env_and_args(stage):
    flow = stage.flow()
    flow.add("facts", tasks.keep, args={"value": {"host": "a", "ports": [80]}})
    flow.add("next", run="echo $A", env={"A": "{tasks.facts.value.host}+"}, value="stdout")
    flow.add("each", tasks.surroundings, for_each=[1, 2], env={"HOST": "{tasks.next.value}{item}"})
    flow.add("typed", tasks.keep, args={"value": "{tasks.facts.value.ports}"})
    flow.add("wrong", run="true", env={"A": "{tasks.facts.value.hots}"})
    result = stage.run(flow)
    assert [host for host, *_ in result["each"].value] == ["a+1", "a+2"]
    assert result["typed"].value == [80]
    assert "tasks.facts.value has no 'hots'; did you mean 'host'" in result["wrong"].error.message


def test_params_and_items_are_filled_into_env_cwd_args_and_names(stage):
    for name in ("a", "b"):
        (stage.folder / name).mkdir()
    flow = stage.load(
        r"""
        tasks:
          command:
            run: echo "$A $(basename "$PWD") $DAGEXEC_INPUT_B"
            for_each: {host: [a, b], text: ["{params.day}; $(false)"]}
            env: {A: '{item.text} \{item} {"a": 1}'}
            cwd: "{params.folder}/{item.host}"
            args: {b: "on {params.day}"}
            locks: ["hosts/{item.host}"]
            value: stdout
          function:
            call: tests.behaviour.tasks.params:connect
            for_each: [{port: "80", version: 3.10}]
            args:
              port: "{item.port}"
              version: "{item.version}"
              day: "{params.day}"
              options: {at: ["{params.day}"]}
              note: "{name}"
          process:
            call: tests.behaviour.tasks.params:surroundings
            for_each: [a, b, a]
            env: {HOST: "{item}"}
            cwd: "{params.folder}/{item}"
        """,
        day={"type": "date", "default": "2025-01-31"},
    )
    got = values(stage.run(flow))
    line = '{params.day}; $(false) {item} {"a": 1} %s on 2025-01-31'
    assert got["command"] == [line % "a", line % "b"]
    assert got["function"] == [
        repr([80, "3.10", date(2025, 1, 31), {"at": ["2025-01-31"]}, "{name}"])
    ]
    assert [it[:2] for it in got["process"]] == [["a", "a"], ["b", "b"], ["a", "a"]]


@on("local")
@in_one_mode
def test_items_with_their_own_env_share_a_template_process(stage):
    flow = stage.flow()
    flow.add("a", tasks.surroundings, for_each=range(12), env={"HOST": "h{item}"})
    hosts, _, parents = zip(*values(stage.run(flow))["a"], strict=True)
    assert hosts == tuple(f"h{it}" for it in range(12))
    assert len(set(parents)) == 1


@in_one_mode
def test_an_item_that_cannot_be_filled_in_fails_alone(stage):
    items = [{"a": "."}, {}, {"a": ""}, {"a": "\0"}, {"a": "."}]
    flow = stage.flow(concurrency=1)
    flow.add("command", run="true", for_each=items, cwd="{item.a}")
    flow.add("function", tasks.keep, for_each=items[:2], args={"value": "{item.a}"})
    result = stage.run(flow)
    errors = {task: it.error.message for task, it in result.items() if "[" in task and it.error}
    assert errors == {
        "command[1]": "cwd: {item.a}: item has no 'a'; it is {}",
        "command[2]": "cwd: '{item.a}' is empty once it is filled in",
        "command[3]": "cwd: what is filled in holds a NUL character",
        "function[1]": "args 'value': {item.a}: item has no 'a'; it is {}",
    }


@in_one_mode
def test_a_file_is_not_filled_in_but_what_is_beside_it_is(stage):
    flow = stage.flow().then("reports", tasks.reports)
    flow.add("name", tasks.keep, for_each="reports", args={"value": "{item.name}"})
    flow.add("file", tasks.keep, for_each="reports", args={"value": "{item.file}"})
    result = stage.run(flow)
    assert result["name"].value == ["a"]
    assert "{item.file} is or holds a file" in result["file[0]"].error.message


@in_one_mode
def test_item_as_names_the_parameter(stage):
    flow = stage.flow()
    flow.add("names", tasks.names)
    flow.add("given", tasks.keep, for_each={"a": [1], "b": ["xy"]}, item_as="value")
    flow.add("made", tasks.keep, for_each="names", item_as="value")
    flow.add("typed", tasks.size, for_each=[Path("a/bc")], item_as="path")
    got = values(stage.run(flow))
    assert (got["given"], got["made"], got["typed"]) == (
        [{"a": 1, "b": "xy"}],
        ["a/bc", "def"],
        [2],
    )


@in_one_mode
def test_a_spawned_tasks_args_are_data_unless_it_fans_out(stage):
    got = values(stage.run(stage.flow().then("parent", tasks.spawn_with_braces)))
    assert (got["parent/data"], got["parent/each"]) == ("{item} {params.x}", ["<a>"])


@on("threads", "local")
@in_one_mode
def test_a_cached_task_runs_again_when_what_is_filled_in_changes(stage):
    flow = stage.flow({"n": "1"})
    flow.add("function", tasks.keep, args={"value": "n={params.n}"}, cache=True)
    flow.add("command", run="echo $N", env={"N": "{params.n}"}, value="stdout", cache={"files": []})
    results = [stage.run(flow, params={"n": n}) for n in "121"]
    assert [values(it) for it in results] == [{"function": f"n={n}", "command": n} for n in "121"]
    assert [it["function"].cached for it in results] == [False, False, True]


@in_one_mode
def test_a_fan_out_takes_its_items_from_a_param_or_the_outer_item(stage):
    flow = stage.load(
        """
        tasks:
          hosts:
            for_each: "{params.hosts}"
            args: {name: "{item.name}"}
            workflow:
              tasks:
                port:
                  run: echo "$DAGEXEC_PARAM_NAME:$DAGEXEC_ITEM"
                  for_each: "{item.ports}"
                  value: stdout
          roll: {run: test $DAGEXEC_ITEM != 3.10, for_each: "{params.versions}", serial: 1}
          undo:
            run: echo $DAGEXEC_ITEM
            value: stdout
            for_each: "{params.versions}"
            needs: roll
            when: incomplete
        """,
        hosts={"type": "json"},
        versions="[]",
    )
    hosts = [{"name": "a", "ports": [80, 443]}, {"name": "b", "ports": []}]
    result = stage.run(flow, params={"hosts": hosts, "versions": "[3.9, 3.10, 3.11]"})
    assert result["hosts"].value == [{"port": ["a:80", "a:443"]}, {"port": []}]
    assert result["undo"].value == ["3.9", "3.10", None]
