"""A user's mistake, or a broker that is not there, gets a message and an exit status."""

import json
import socket

import pytest

PASSWORD = "s3cr3t-word"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.yaml", "missing.yaml: No such file"),
        ("check caf\udce9.yaml --json", "No such file"),
        ("run flow.yaml -p env", "NAME=VALUE"),
        ("run flow.yaml -p enw=prod", "did you mean 'env'"),
        ("run flow.yaml -p env=caf\udce9", "env"),
        ("run flow.yaml --only biuld", "did you mean 'build'"),
        ("run flow.yaml --timeout soon", "'soon' is not a duration"),
        ("run flow.yaml -j 0", "-j"),
        ("run flow.yaml --broker localhost:6379", "the broker URL must be redis://"),
        ("run flow.yaml --broker ''", "--broker is empty"),
        ("submit flow.yaml", "needs a fleet"),
        ("status caf\udce9", "caf"),
        ("logs last", "no runs yet"),
    ],
)
def test_a_mistake_exits_with_2_and_runs_nothing(user, line, message):
    user.write("flow.yaml", "params: {env: test}\ntasks: {build: {run: touch ran}}")
    assert message in user.run(line, status=2).stderr
    assert not user.has("ran")


def test_an_empty_broker_variable_does_not_mean_this_machine(user):
    user.write("flow.yaml", "tasks: {build: {run: touch ran}}")
    report = user.json("run flow.yaml", status=2, env={"DAGEXEC_BROKER": ""})
    assert "DAGEXEC_BROKER is set but empty" in report["error"]
    assert not user.has("ran")


def test_a_history_that_cannot_be_opened_exits_with_3(user):
    user.write("home", "a file where the folder belongs")
    user.write("flow.yaml", "tasks: {build: {run: touch ran}}")
    assert "home" in user.run("run flow.yaml", status=3).stderr
    assert not user.has("ran")


@pytest.mark.parametrize(
    ("is_listening", "lines"),
    [
        (False, ["run flow.yaml", "submit flow.yaml", "wait last"]),
        (True, ["run flow.yaml", "status"]),
    ],
    ids=["refuses", "never answers"],
)
def test_an_unreachable_broker_exits_with_3_and_keeps_its_password(user, is_listening, lines):
    user.write("flow.yaml", "tasks: {build: {run: touch ran}}")
    with socket.socket() as broker:
        broker.bind(("127.0.0.1", 0))
        if is_listening:
            broker.listen()
        place = f"127.0.0.1:{broker.getsockname()[1]}"
        env = {"DAGEXEC_BROKER": f"redis://:{PASSWORD}@{place}/0"}
        for process in [user.start(f"{line} --json", env) for line in lines]:
            done = user.finish(process, status=3)
            assert place in json.loads(done.stdout)["error"]
            assert PASSWORD not in done.stdout + done.stderr
    assert not user.has("ran")


def test_a_folder_whose_name_is_not_utf8_is_named(user):
    (user.folder / "d\udce9").mkdir()
    user.write("d\udce9/flow.yaml", "tasks: {a: {run: 'true'}}")
    assert "is not UTF-8" in user.run("run d\udce9/flow.yaml", status=2).stderr


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("DAGEXEC_BROKER_FILE", f"redis://:{PASSWORD}@127.0.0.1:1/0"),
        ("DAGEXEC_HOME", "~no-such-user/state"),
    ],
)
def test_a_bad_variable_is_named_and_no_password_is_shown(user, variable, value):
    complaint = user.run("status", status=2, env={variable: value}).stderr
    assert variable in complaint
    assert PASSWORD not in complaint
