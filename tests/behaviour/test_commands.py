"""Commands, and the surroundings and output of every kind of task."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

from dagexec.testing.waiting import wait_until
from tests.behaviour.stage import SECRET, in_one_mode, in_processes, values
from tests.behaviour.tasks import broken, echo
from tests.behaviour.tasks.plain import Word, spawn_by_word
from tests.behaviour.tasks.printing import chatter, leak
from tests.conftest import ROOT


def printed(stage, result, task, capsys):
    if stage.client is None:
        return capsys.readouterr().out
    return stage.client.get(result.id).logs(task)


@in_one_mode
def test_a_member_of_an_enum_of_strings_stands_for_its_value(stage):
    flow = stage.flow({"env": Word.PROD}, pools={Word.PROD: 1})
    hosts = flow.add(Word.HOSTS, echo, args={"value": ["a"]})
    flow.add("words", run=[Word.ECHO, Word.PROD], value="stdout", uses=Word.PROD, needs=hosts)
    flow.add("each", run=Word.ECHO, value="stdout", for_each=Word.HOSTS)
    flow.add("takes", echo, inputs={"value": [Word.HOSTS]})
    flow.add("spawns", spawn_by_word, needs=[Word.HOSTS])
    flow.add(
        "told",
        run="echo $A $B $C $DAGEXEC_ITEM $DAGEXEC_PARAM_ENV",
        env={"A": Word.PROD, "B": "{params.env}", "C": "{item}"},
        for_each=[Word.PROD],
        value="stdout",
    )

    assert values(stage.run(flow)) == {
        "hosts": ["a"],
        "words": "prod",
        "each": [""],
        "each[0]": "",
        "takes": [["a"]],
        "spawns": [["a"], "prod", "prod"],
        "spawns/prod": None,
        "told": ["prod prod prod prod prod"],
        "told[0]": "prod prod prod prod prod",
    }


def test_a_command_is_told_of_its_run_and_can_give_a_value(stage):
    flow = stage.load(
        r"""
        concurrency: 2
        tasks:
          variables:
            run: >-
              printf '["%s", "%s", %s, "%s", "%s", "%s"]' "$DAGEXEC_RUN" "$DAGEXEC_TASK"
              "$DAGEXEC_ATTEMPT" "$DAGEXEC_USER" "$DAGEXEC_PARAM_RELEASE_NOTE" "$(cat)"
              >"$DAGEXEC_OUTPUT"
          silent: {run: echo hello}
          marked:
            run: printf '\xef\xbb\xbf[1]\r\n' >"$DAGEXEC_OUTPUT"
          items:
            for_each: [1.10, no, "$(two words)", {a: [1]}]
            run: echo "$DAGEXEC_ITEM" >"$DAGEXEC_PARAM_FOLDER/$DAGEXEC_TASK"
          number: {call: tasks:echo, args: {value: 5}}
          inputs:
            run: cp "$DAGEXEC_INPUTS" "$DAGEXEC_OUTPUT"
            args: {literal: [1, a]}
            inputs: {one: number, both: [number, silent]}
          function: {call: tasks:echo, inputs: {value: inputs}}
          argv:
            run: [sh, -c, 'echo "\"$0 $1\"" >$DAGEXEC_OUTPUT', $HOME;, "{params.folder}"]
        """,
        **{"release-note": "$(exit 1); `x`"},
    )

    result = stage.run(flow)

    found = values(result)
    assert found["variables"] == [result.id, "variables", 1, result.user, "$(exit 1); `x`", ""]
    assert (found["silent"], found["marked"]) == (None, [1])
    items = [(stage.folder / f"items[{number}]").read_text() for number in range(4)]
    assert items == ["1.10\n", "no\n", "$(two words)\n", '{"a":[1]}\n']
    assert found["function"] == {"literal": [1, "a"], "one": 5, "both": [5, None]}
    assert found["argv"] == "$HOME; {params.folder}"


@in_one_mode
def test_a_command_that_goes_wrong_says_how(stage):
    flow = stage.flow(concurrency=2)
    commands = {
        "status": "echo last words; exit 3",
        "first line": "false\ntrue",
        "pipe": "false | true",
        "signal": "kill -9 $$",
        "missing": ["no-such-program"],
        "not json": 'echo hello >"$DAGEXEC_OUTPUT"',
    }
    for task, command in commands.items():
        flow.add(task, run=command)
    flow.add("function", broken)
    report = 'cp "$DAGEXEC_FAILURES" "$DAGEXEC_OUTPUT"'
    flow.add("report", run=report, needs=["status", "function"], when="failure")

    result = stage.run(flow)

    errors = {task.id: f"{task.error.kind}: {task.error.message}" for task in result.failures}
    assert errors["status"] == "exit: exit status 3"
    assert result["status"].error.output == "last words\n"
    assert errors["first line"] == errors["pipe"] == "exit: exit status 1"
    assert errors["signal"].startswith("exit: killed by signal 9")
    assert errors["missing"].startswith("exit: cannot start 'no-such-program'")
    assert errors["not json"].startswith("value: DAGEXEC_OUTPUT must hold JSON")
    assert {task: error["message"] for task, error in result["report"].value.items()} == {
        "status": "exit status 3",
        "function": "attempt 1 broke",
    }


def test_env_and_cwd_apply_to_one_task_and_the_broker_is_not_inherited(stage, monkeypatch):
    monkeypatch.setenv("DAGEXEC_BROKER", "redis://:password@127.0.0.1:1")
    inner = stage.folder / "inner"
    inner.mkdir()
    show = 'echo "[\\"$PWD\\", \\"${COLOUR-}\\", \\"${DAGEXEC_BROKER-}\\"]" >"$DAGEXEC_OUTPUT"'
    own = json.dumps({"env": {"COLOUR": "red"}, "cwd": str(inner)})[1:-1]
    flow = stage.load(
        f"""
        concurrency: 1
        tasks:
          function: {{call: tests.behaviour.tasks.printing:surroundings, {own}}}
          command: {{run: &show {json.dumps(show)}, {own}}}
          later: {{run: *show, needs: [function, command]}}
          nowhere: {{run: *show, cwd: no/such/folder, allow_failure: true}}
        """
    )

    result = stage.run(flow)

    found, start = values(result), ROOT if stage.backend == "fleet" else stage.folder
    assert found["function"] == [str(inner), "red", False]
    assert found["command"] == [str(inner), "red", ""]
    assert found["later"] == [str(start), "", ""]
    assert "no/such/folder" in result["nowhere"].error.message
    assert "COLOUR" not in os.environ


@in_one_mode
def test_a_secret_is_required_and_never_shown(stage, capsys):
    in_two_writes = 'printf "key ${API_KEY:0:5}"; sleep 0.05; echo "${API_KEY:5}" >&2; exit 1'
    flow = stage.flow(concurrency=1, defaults={"secrets": "API_KEY"})
    flow.add("command", run=in_two_writes)
    flow.add("function", leak)
    flow.add("unset", echo, secrets=["NO_SUCH_SECRET"])

    result = stage.run(flow)

    assert "key ***\n" in printed(stage, result, "command", capsys)
    assert result["function"].error.message == "*** was refused"
    assert SECRET not in result.to_json() + repr([task.error for task in result.values()])
    assert result["unset"].error.kind == "refused"
    assert "NO_SUCH_SECRET" in result["unset"].error.message
    if stage.client:
        trace = result["function"].error.traceback
        assert trace.endswith("PermissionError: *** was refused\n")
        assert printed(stage, result, "function", capsys) == "out ***\n" + trace


@in_one_mode
def test_output_is_kept_whole_up_to_a_limit_and_beyond_it_the_cut_is_marked(stage, capsys):
    flow = stage.flow().then("pipe and a byte", run="head -c 65537 /dev/zero | tr '\\0' a")
    flood = "head -c 50000000 /dev/zero"
    # Two pipes have no common order, so each has the last word, and either may end the log.
    flow.then("flood", run=f"echo first; {flood} & {flood} >&2; wait; echo last; echo last >&2")

    logs = printed(stage, stage.run(flow).raise_for_status(), None, capsys)

    assert logs.startswith("a" * 65537 + "first\n")
    assert logs.endswith("last\n")
    parts = re.split(r"\n\[\.\.\. ([\d,]+) bytes cut \.\.\.\]\n", logs[65537:])
    kept, cuts = "".join(parts[::2]), [int(it.replace(",", "")) for it in parts[1::2]]
    assert len(logs) < 2_000_000
    assert len(kept) + sum(cuts) == 10**8 + len("first\nlast\nlast\n")


@in_processes
def test_each_item_has_its_own_logs_even_in_a_batch(stage):
    flow = stage.flow(concurrency=2).then("talk", chatter, for_each=range(200))

    run = stage.client.get(stage.run(flow).id)

    logs = dict.fromkeys([f"talk[{number}]" for number in range(200)], b"")
    for output in run.output():
        logs[output.task] += output.data
    assert list(logs.values()) == [b"item %d\nwarning\n" % number for number in range(200)]
    assert run.logs("talk[150]") == "item 150\nwarning\n"


@in_one_mode
def test_a_command_that_misuses_its_files_harms_no_later_one(stage):
    flow = stage.flow(concurrency=1, defaults={"allow_failure": True})
    flow.then("folder", run='mkdir "$DAGEXEC_OUTPUT"; touch "$DAGEXEC_OUTPUT/file"')
    flow.then("pipe", run='mkfifo "$DAGEXEC_OUTPUT"')
    flow.then("sweep", run='rm -r "$(dirname "$DAGEXEC_OUTPUT")"')
    flow.then("swap", run='echo 1 >"$DAGEXEC_INPUTS.new"; mv "$DAGEXEC_INPUTS"{.new,}')
    flow.then("huge", run="true", for_each=["x" * 200_000])
    flow.then("later", run='cp "$DAGEXEC_INPUTS" "$DAGEXEC_OUTPUT"')

    result = stage.run(flow)

    for task in ("folder", "pipe"):
        assert result[task].error.message.startswith("DAGEXEC_OUTPUT is the path of one file")
    assert "its item or a variable is too long" in result["huge[0]"].error.message
    assert (result["sweep"].ok, result["later"].value) == (True, {})


@in_processes
@in_one_mode
def test_a_live_log_keeps_following_after_a_flood(stage):
    script = """
        cd "$DAGEXEC_PARAM_FOLDER"
        head -c 2000000 /dev/zero
        for word in one two; do
            echo $word
            until test -e $word; do sleep 0.02; done
        done
        echo last
    """
    flow = stage.flow().then("flood", run=script, timeout=60)
    earlier = {info.id for info in stage.client.runs()}
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(stage.run, flow)
        (new,) = wait_until(lambda: {info.id for info in stage.client.runs()} - earlier)
        for word in ("one", "two"):
            wait_until(lambda end=f"{word}\n": stage.client.get(new).logs().endswith(end))
            (stage.folder / word).touch()
    logs = stage.client.get(running.result().id).logs()
    assert logs.endswith("one\ntwo\nlast\n")
    assert "bytes cut" in logs
