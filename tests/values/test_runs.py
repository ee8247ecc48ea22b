"""Data passed between tasks: on threads, locally, and on fleets with and without storage."""

import json
import shutil
from contextlib import ExitStack
from datetime import date

import numpy as np
import pytest

from dagexec import Client, File, InvalidWorkflow, Workflow
from dagexec.testing.fleet import LocalFleet
from tests.behaviour.stage import values
from tests.conftest import ROOT
from tests.values import jobs
from tests.values.jobs import MANY


@pytest.fixture(scope="module")
def fleet_client(dagexec_redis, tmp_path_factory):
    """Gives the client of a fleet with storage or without, which is started on first use."""
    clients = {}

    def client(has_storage):
        if has_storage not in clients:
            folder = tmp_path_factory.mktemp("fleet")
            env = {"DAGEXEC_STORAGE": str(folder / "storage") if has_storage else ""}
            fleet = stack.enter_context(LocalFleet(dagexec_redis, env=env, cwd=ROOT, logs=folder))
            fleet.start_worker("--allow-shell", imports=[jobs.__name__])
            clients[has_storage] = fleet.client
        return clients[has_storage]

    with ExitStack() as stack:
        yield client


@pytest.fixture(params=["threads", "local", "fleet", "fleet without storage"])
def run(request, fleet_client):
    if request.param == "threads":
        yield Workflow.run
    elif request.param == "local":
        with Client() as client:
            yield client.run
    else:
        yield fleet_client(request.param == "fleet").run


def only(*places):
    return pytest.mark.parametrize("run", places, indirect=True)


def test_data_is_an_input_an_item_a_result_and_a_description(run):
    flow = Workflow("data", concurrency=2)
    flow.add("arrays", jobs.arrays)
    flow.add("doubled", jobs.doubled, for_each="arrays")
    flow.add("totals", jobs.totals, inputs={"arrays": "doubled"})
    flow.add("bundle", jobs.bundle)
    flow.add("spoil", jobs.spoil, inputs={"bundle": "bundle"})
    flow.add("look back", jobs.look_back, needs="spoil")
    flow.add("slope", jobs.slope, inputs={"model": "bundle.model"}, needs="spoil")
    flow.add("oddities", jobs.oddities)
    flow.add("spelled", jobs.spelled, inputs={"item": "oddities"})
    flow.add("literals", jobs.spelled, for_each=np.arange(2.0))
    flow.add("dated", jobs.dated)
    flow.add("spawn", jobs.spawn_with_fields, needs="dated")

    result = run(flow)

    found = values(result)
    assert found["totals"] == [2 * MANY, 4 * MANY]
    assert [each.sum() for each in found["arrays"]] == [MANY, 2 * MANY]
    assert result["doubled[1]"].item.sum() == 2 * MANY
    assert (found["spoil"], found["look back"], found["slope"]) == (-MANY, [MANY, 3], 3)
    assert (found["bundle"].model.slope, found["bundle"].day) == (3, date(2024, 2, 29))
    assert found["spelled"] == repr(found["oddities"]) == repr(jobs.oddities())
    assert found["literals"] == list(map(repr, np.arange(2.0)))
    assert found["spawn/both"] == repr([np.arange(2), date(2024, 2, 29)])
    report, array = json.loads(result.to_json())["tasks"], "<array of 40,000 float64, 312.5 KiB>"
    assert report["bundle"]["value"] == {"array": array, "model": "<Model>", "day": "2024-02-29"}
    assert (report["doubled"]["value"], report["doubled[0]"]["item"]) == ([array] * 2, array)
    assert report["oddities"]["value"] == {
        "bytes": "_w==",
        "nan": "NaN",
        "zoned": "2024-10-27T02:30:00+01:00",
        "count": 2,
    }


def test_files_are_taken_when_returned_and_each_reader_has_its_own(run, tmp_path):
    long = "long" * 2000
    flow = Workflow("files", concurrency=1, params={"folder": str(tmp_path)})
    flow.add("write", jobs.write_file, for_each=["short", long])
    flow.add("first", jobs.overwrite, for_each="write")
    flow.add("second", jobs.overwrite, for_each="write", needs="first")
    flow.add("folder", jobs.write_folder)
    flow.add("listing", jobs.listing, inputs={"site": "folder.site"})
    flow.add(
        "run", run='"$DAGEXEC_INPUT_SITE/link"', inputs={"site": "folder.site"}, value="stdout"
    )
    flow.add("cat", run='cat "$DAGEXEC_ITEM"', for_each="write", value="stdout")

    result = run(flow)
    shutil.rmtree(tmp_path / "site")

    found = values(result)
    assert found["first"] == found["second"] == [["same name.txt", it] for it in ("short", long)]
    assert [file.read_text() for file in found["write"]] == found["cat"] == ["short", long]
    assert (found["listing"], found["run"]) == (["empty", "link", "run.sh"], "ran")
    assert (found["folder"]["site"] / "link").is_symlink()


def test_an_output_may_be_a_pattern_and_a_command_gets_files_as_lines(run, tmp_path):
    (tmp_path / "[x]-0.whl").write_text("of an earlier build")
    flow = Workflow("patterns", concurrency=2, defaults={"cwd": tmp_path})
    flow.add("pause", run="sleep 0.02")  # Files' times are no finer.
    flow.add(
        "build",
        run='echo "$DAGEXEC_ITEM" >"$DAGEXEC_ITEM-1.whl"',
        for_each=["[x]", "left-out", "y"],
        only_if='item != "left-out"',
        outputs={"wheel": "{item}-*.whl"},
        needs="pause",
    )
    flow.add("all", run="cat $DAGEXEC_INPUT_IT", inputs={"it": "build.wheel"}, value="stdout")
    flow.add("several", run="touch a.log b.log", outputs={"it": "*.log"})
    flow.add("none", run="true", outputs={"it": "*.txt"})

    result = run(flow)

    assert (result["all"].value, result["build[2]"].value["wheel"].name) == ("[x]\ny", "y-1.whl")
    assert "*.log matches 2 files, such as a.log and b.log" in result["several"].error.message
    assert "the command made no *.txt" in result["none"].error.message


def test_only_cleanups_get_the_outputs_that_a_failed_command_wrote(run, tmp_path):
    (tmp_path / "stale").write_text("of an earlier run")
    flow = Workflow("reports", concurrency=2, defaults={"cwd": tmp_path})
    flow.add("pause", run="sleep 0.02")
    script = "test $DAGEXEC_ITEM != stale; seq 9999 >$DAGEXEC_ITEM; test $DAGEXEC_ITEM = good"
    items = ["good", "bad", "stale"]
    flow.add("test", run=script, for_each=items, outputs={"log": "{item}"}, needs="pause")
    count = 'for it in $DAGEXEC_INPUT_IT; do echo "${it##*/}" $(wc -l <"$it"); done'
    flow.add("report", run=count, inputs={"it": "test.log"}, value="stdout", when="always")
    flow.add("build", run="touch half; false", outputs={"app": "half"}, allow_failure=True)
    flow.add("use", jobs.echo, inputs={"item": "build.app"})

    result = run(flow)

    assert result["report"].value == "good 9999\nbad 9999"
    assert (result["test[1]"].error.message, result["test[1]"].value) == ("exit status 1", None)
    assert (result["use"].status, result["use"].value) == ("succeeded", None)


def test_commands_give_outputs_and_take_fields_as_variables(run, tmp_path):
    flow = Workflow("commands", concurrency=2, defaults={"cwd": tmp_path})
    flow.add(
        "build",
        run='mkdir "$DAGEXEC_ITEM"; echo "$DAGEXEC_ITEM" >"$DAGEXEC_ITEM/app"',
        for_each=["x", "y"],
        outputs={"app": "{item}/app"},
    )
    flow.add("names", jobs.echo, inputs={"item": "build.app"})
    flow.add("facts", run="""echo '{"n": [1], "t": "a b", "log": 1}' >"$DAGEXEC_OUTPUT" """)
    flow.add("facts.log", run="echo whole; echo id >/dev/stdout; echo", value="stdout")
    flow.add("long", run="head -c 140000 /dev/zero | tr '\\0' x", value="stdout")
    flow.add("nothing", run="true")
    inputs = {"n": "facts.n", "a-text": "facts.t", "log": "facts.log", "none": "nothing.x"}
    variables = [
        f'"${{DAGEXEC_INPUT_{it}-unset}}"' for it in ("N", "A_TEXT", "LOG", "NONE", "LONG")
    ]
    show = f'printf "%s|" {" ".join(variables)}'
    flow.add("show", run=show, inputs=inputs | {"long": "long"}, value="stdout")

    found = values(run(flow))
    flow.add("careless", run='echo "/data/$DAGEXEC_INPUT_LONG"', inputs={"long": "long"})

    assert "INPUT_LONG cannot be set" in run(flow, only=["careless"])["careless"].error.message
    assert [file.read_text() for file in found["names"]] == ["x\n", "y\n"]
    assert all(type(each["app"]) is File for each in found["build"])
    assert (found["show"], len(found["long"])) == ("[1]|a b|whole\nid\n|null|unset|", 140_000)


@only("local", "fleet")
def test_a_part_of_a_value_in_storage_is_filled_into_env(run):
    flow = Workflow("filled")
    plan = """printf '{"day": "monday", "rows": "%070000d"}' 0 >"$DAGEXEC_OUTPUT\""""
    flow.add("plan", run=plan)
    flow.add("show", run="echo $DAY", env={"DAY": "{tasks.plan.value.day}"}, value="stdout")

    assert values(run(flow))["show"] == "monday"


@only("threads", "local")
def test_a_condition_does_not_take_a_description_for_the_value(run):
    flow = Workflow("conditions")
    flow.add("arrays", jobs.arrays)
    flow.add("there", run="true", only_if="tasks.arrays.value[0] != null")
    flow.add("size", run="true", only_if="size(tasks.arrays.value[0]) > 0")

    result = run(flow)

    assert result["there"].ok
    assert "which a condition cannot read" in result["size"].error.message


@only("fleet")
def test_an_output_that_is_missing_or_leaves_its_folder_fails_its_task(run, tmp_path):
    (tmp_path / "private").write_text("not for others")
    (folder := tmp_path / "work").mkdir()
    flow = Workflow("escapes", defaults={"cwd": folder})
    flow.add("missing", run="true", outputs={"it": "nothing"})
    flow.add("link", run="ln -s ../private link", outputs={"it": "link"})
    flow.add("through", run="ln -s .. up", outputs={"it": "up/private"})
    flow.add("inside", run="mkdir d; ln -s ../../private d/link", outputs={"it": "d"})
    flow.add("item", run="true", for_each=["../private"], outputs={"it": "{item}"})
    trick = "mkdir -p a/b; touch a/c; ln -s a/b deep; ln -s ../private c"
    flow.add("back", run=trick, for_each=["deep/../c"], outputs={"it": "{item}"})
    flow.add("pipe", run="mkfifo pipe", outputs={"it": "pipe"})
    flow.add("binary", run="printf '\\377'", value="stdout")
    flow.add("facts", jobs.echo, args={"item": {"count": 1}})
    flow.add("typo", jobs.echo, inputs={"item": "facts.cuont"})

    errors = {task.id: task.error.message for task in run(flow).failures}

    causes = {
        "missing": "output 'it': the command made no nothing",
        "link": "link leads outside the task's folder",
        "through": "up/private leads outside",
        "inside": "link is a link to ../../private, outside its folder",
        "item[0]": "../private leads outside",
        "back[0]": "deep/../c leads outside",
        "pipe": "no file or folder",
        "binary": "not UTF-8",
        "typo": "no field 'cuont'; did you mean 'count'?",
    }
    assert {task: errors[task] for task in causes if causes[task] not in errors[task]} == {}


@only("fleet")
def test_a_codec_reads_only_what_it_wrote(run, tmp_path):
    flow = Workflow("forged")
    lookalike = ["Leaf", "codec", '"<Model>"', f"{jobs.__name__}:Model", "3"]
    sources = {"description": "<Model>", "lookalike": lookalike, "bytes": b"3"}
    for name, value in sources.items():
        flow.add(name, jobs.echo, args={"item": value})
        flow.add(f"from {name}", jobs.slope, inputs={"model": name})
        flow.add(f"given {name}", jobs.slope, args={"model": value})
    flow.add("file", run="echo 3 >model", outputs={"it": "model"}, cwd=tmp_path)
    flow.add("from file", jobs.slope, inputs={"model": "file.it"})
    flow.add("tree", run="printf '\\301\\221' >\"$DAGEXEC_OUTPUT\"")

    errors = {task.id: task.error.message for task in run(flow).failures}

    assert "must hold JSON" in errors.pop("tree")
    assert len(errors) == 7
    assert all("does not fit Model" in message for message in errors.values()), errors


@only("local")
def test_a_codecs_type_is_refused_as_an_argument_and_as_a_param(run):
    given = Workflow("given")
    given.add("slope", jobs.slope, args={"model": jobs.Model(1)})
    as_param = Workflow("param", params={"model": "3"})
    as_param.add("slope", jobs.slope)

    with pytest.raises(InvalidWorkflow, match="reads only what a task returned"):
        run(given)
    with pytest.raises(InvalidWorkflow, match="does not fit Model"):
        run(as_param)


@only("fleet")
def test_a_type_that_cannot_travel_is_refused_with_the_remedy_but_not_on_threads(run):
    annotated, bare = Workflow("never").then("it", jobs.never), Workflow("bare")
    bare.add("it", jobs.unannotated)

    with pytest.raises(InvalidWorkflow, match=r"Unknown.*dagexec\.codec\(Unknown, write="):
        run(annotated)
    assert "dagexec.codec(Unknown, write=" in run(bare)["it"].error.message
    assert type(annotated.run()["it"].value["a"]) is jobs.Unknown


@only("fleet without storage")
def test_without_storage_too_much_says_what_to_set(run):
    flow = Workflow("much")
    flow.add("bytes", jobs.zeros, args={"size": 2**24 + 1})

    assert "set DAGEXEC_STORAGE" in run(flow)["bytes"].error.message
