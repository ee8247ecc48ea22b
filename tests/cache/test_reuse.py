"""When a cached task is reused, and when it runs."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from dagexec import Client, InvalidWorkflow, Workflow
from dagexec.testing.fleet import LocalFleet
from dagexec.testing.waiting import wait_until
from tests.cache import jobs
from tests.cli.user import User

FRESH = 'echo "\\"$RANDOM$RANDOM\\"" > "$DAGEXEC_OUTPUT"'


def on(*backends):
    return pytest.mark.parametrize("backend", backends)


def ran(result):
    return {task for task, each in result.items() if not each.cached}


def values(result):
    return {task: each.value for task, each in result.items()}


@on("fleet")
def test_only_what_depends_on_a_change_runs_again(place):
    def run(name="ada", unused=1, source=1, items=(1, 2), level="a", **keys):
        flow = place.flow(params={"name": name, "unused": unused})
        flow.add("source", jobs.same, args={"value": source}, cache=False)
        flow.add("taker", jobs.fresh, inputs={"value": "source"})
        flow.add("follower", jobs.fresh, needs="source")
        flow.add("greet", jobs.greet)
        flow.add("context", jobs.from_context)
        flow.add("each", jobs.fresh, for_each=items)
        flow.add("command", run=FRESH, env={"LEVEL": level}, cache={"files": []})
        return place.run(flow, **keys)

    first, second = run(), run()
    assert ran(first) == set(first)
    assert ran(second) == {"source"}
    assert values(second) == values(first)
    report = json.loads(second.to_json())["tasks"]
    assert (report["greet"]["status"], report["greet"]["cached"]) == ("succeeded", True)
    assert report["source"]["cached"] is False

    changed = run(source=2, items=(3, 1, 2), level="b")
    assert ran(changed) == {"source", "taker", "each", "each[0]", "command"}
    assert ran(run(unused=2)) == {"source", "context", "command"}
    assert ran(run(name="bob")) == {"source", "greet", "context", "command"}

    forced = run(no_cache=True)
    assert ran(forced) == set(first)
    assert values(run()) == values(forced) != values(first)


@on("fleet")
def test_listed_files_count_by_their_names_and_contents(place):
    data = place.folder / "data"
    (data / "deep").mkdir(parents=True)
    for name in ("a", "b", "deep/.c"):
        (data / name).write_text("1")
    flow = place.flow(defaults={"cwd": place.folder})
    flow.add("all", run=FRESH, cache={"files": "data"})
    flow.add("each", run=FRESH, for_each=["a", "b"], cache={"files": "d*/{item}"})
    place.run(flow)

    (data / "a").write_text("1")
    (data / "deep/.c").rename(data / "deep/.d")
    assert ran(place.run(flow)) == {"all"}
    (data / "b").write_text("2")
    assert ran(place.run(flow)) == {"all", "each", "each[1]"}


@on("fleet")
def test_a_process_that_has_kept_a_listed_file_is_not_used_once_that_changes(place):
    file = place.folder / "model"
    flow = place.flow()
    flow.add("read", jobs.reads_once, args={"path": str(file)}, cache={"files": str(file)})
    for text in ("old", "new"):
        file.write_text(text)
        result = place.run(flow)["read"]
        assert (result.value, result.attempts) == (text, 1)
    assert place.run(flow)["read"].cached


@on("threads", "fleet")
def test_in_doubt_a_task_runs_and_says_why(place, caplog):
    file = str(place.folder / "file")
    for number in (1, 2):
        Path(file).write_text("as it was")
        flow = place.flow()
        flow.add("source", jobs.same, args={"value": number})
        flow.add("looks back", jobs.looks_back, needs="source")
        flow.add("spawns", jobs.spawns)
        flow.add("rewrites", jobs.rewrites, args={"path": file}, cache={"files": file})
        flow.add("cleanup", jobs.fresh, needs="source", when="always")
        flow.add("misspelt", jobs.fresh, cache={"files": f"{file}s"})
        result = place.run(flow)
        assert result["looks back"].value == number
        assert ran(result) == {*result, "spawns/child"}
    said = place.client.get(result.id).logs() if place.client else caplog.text
    for reason in ("it used ctx.result", "it used ctx.spawn", "its listed files", "a cleanup"):
        assert f"not cached: {reason}" in said
    assert "not cached: no file matches" in said


@on("threads", "fleet")
def test_what_a_stopped_task_returns_is_not_kept(place):
    flow = place.flow()
    flow.add("slow", jobs.outlasts_its_timeout, timeout=0.1, allow_failure=True)
    assert [place.run(flow)["slow"].status for _ in range(2)] == ["failed", "failed"]


@on("fleet")
def test_a_retry_from_a_task_runs_it_anyway(place):
    flow = place.flow().then("a", jobs.fresh).then("b", jobs.fresh).then("c", jobs.fresh)
    first = place.run(flow)
    again = place.client.get(place.run(flow).id).retry("b").wait()
    assert ran(again) == {"b", "c"}
    assert values(place.run(flow)) == values(again) != values(first)


@pytest.mark.parametrize(("option", "runs"), [("", 1), ("--no-cache", 2)])
def test_a_retry_uses_the_cache_unless_told_not_to(tmp_path, option, runs):
    text = """
        tasks:
          gate: {run: test -e open}
          log: {run: echo ran >> log, needs: gate, cache: {files: []}}
    """
    with User(tmp_path) as user:
        user.write("flow.yaml", text)
        failed = user.json("run flow.yaml", status=1)["run"]
        (tmp_path / "open").touch()
        with Client() as client:
            user.run("run flow.yaml")
            user.run(f"retry {failed} {option}")
            assert client.get(failed).result()["log"].cached == (not option)
    assert (tmp_path / "log").read_text() == "ran\n" * runs


@on("fleet")
def test_a_retry_runs_what_a_cleanup_undid(place):
    flow = place.flow()
    flow.add("deploy", jobs.fresh)
    flow.add("check", run="false", needs="deploy", cache=False)
    flow.add("undo", jobs.fresh, needs="check", when="failure", undoes="deploy")
    first = place.client.run(flow)
    again = place.client.get(first.id).retry().wait()
    assert (again["deploy"].ok, again["deploy"].cached) == (True, False)


@on("fleet")
def test_a_commands_outputs_come_back_and_each_counts_by_itself(place):
    def run(docs):
        flow = place.flow(defaults={"cwd": place.folder, "cache": {"files": []}})
        command = f"seq 9999 > wheel; echo {docs} > docs"
        flow.add("build", run=command, outputs={"wheel": "wh*", "docs": "docs"})
        flow.add(
            "test", run='wc -l < "$DAGEXEC_INPUT_W"', inputs={"w": "build.wheel"}, value="stdout"
        )
        return place.run(flow)

    run("old")
    (place.folder / "wheel").unlink()
    again = run("old")
    assert (ran(again), again["test"].value) == (set(), "9999")
    assert again["build"].value["wheel"].read_text().endswith("\n9999\n")
    assert (place.folder / "wheel").read_text().endswith("\n9999\n")
    assert ran(run("new")) == {"build"}
    assert (ran(run("old")), (place.folder / "docs").read_text()) == (set(), "old\n")


@on("local")
def test_a_task_depends_on_the_outputs_of_its_needs_and_on_values_filled_in(place):
    def run(text):
        flow = place.flow(defaults={"cwd": place.folder, "cache": {"files": []}})
        flow.add("build", run=f"echo {text} > app", outputs={"app": "app"})
        flow.add("test", run="cat app", needs="build", value="stdout")
        flow.add("tell", run="printenv A", env={"A": "{tasks.test.value}"}, value="stdout")
        return place.run(flow)["tell"]

    found = [(it.value, it.cached) for it in map(run, "abb")]
    assert found == [("a", False), ("b", False), ("b", True)]


@on("fleet")
def test_a_command_that_lists_its_params_gets_and_depends_on_no_other(place):
    def flow(command, listed):
        flow = place.flow(params={"commit": None, "target": None})
        flow.add("a", run=command, value="stdout", cache={"files": [], "params": listed})
        return flow

    def run(commit, target):
        params = {"commit": commit, "target": target}
        result = place.run(flow("env | grep ^DAGEXEC_PARAM", ["target"]), params)["a"]
        return result.value.removeprefix("DAGEXEC_PARAM_TARGET="), result.cached

    assert [run(*it) for it in ("1x", "2x", "2y")] == [("x", False), ("x", True), ("y", False)]
    with pytest.raises(InvalidWorkflow, match=r"(?s)mean 'target'.*must list 'commit'"):
        flow("echo $DAGEXEC_PARAM_COMMIT", ["targt"]).check({"commit": "1", "target": "x"})


@on("local")
def test_a_command_depends_on_a_param_that_names_its_output(place, tmp_path):
    flow = place.flow(params={"commit": None})
    keys = {"outputs": {"app": "app-{params.commit}"}, "cache": {"files": [], "params": []}}
    flow.add("a", run="touch app-x app-y", cwd=tmp_path, **keys)

    results = [place.run(flow, {"commit": it})["a"] for it in "xyy"]

    assert [it.value["app"].name for it in results] == ["app-x", "app-y", "app-y"]
    assert results[-1].cached


@pytest.mark.parametrize("storage", ["storage", ""])
def test_a_hit_puts_back_what_differs_and_nothing_outside_its_folder(fleet, tmp_path, storage):
    (work := tmp_path / "work").mkdir()
    env = {"DAGEXEC_STORAGE": storage and str(tmp_path / storage)}
    fleet.start_worker("--allow-shell", slots=1, env=env)
    flow = Workflow(defaults={"cwd": work, "cache": {"files": []}})
    command = "mkdir -p a/bin; cd a; seq 9999 > same; echo 1 > bin/x; chmod +x bin/x; ln -sf same l"
    flow.add("build", run=command, for_each=["a"], outputs={"site": "{item}/"})
    fleet.client.run(flow).raise_for_status()
    site, untouched = work / "a", (work / "a/same").stat().st_ino
    shutil.rmtree(site / "bin")
    (site / "l").unlink()
    (site / "mine").touch()

    assert fleet.client.run(flow)["build[0]"].cached
    assert sorted(os.listdir(site)) == ["bin", "l", "mine", "same"]
    assert (os.access(site / "bin/x", os.X_OK), os.readlink(site / "l")) == (True, "same")
    assert (site / "same").stat().st_ino == untouched

    (tmp_path / "outside").mkdir()
    shutil.rmtree(site / "bin")
    (site / "bin").symlink_to(tmp_path / "outside")
    assert "outside its folder" in fleet.client.run(flow)["build[0]"].error.message


@on("local")
def test_a_command_depends_on_variables_that_only_its_programs_read(place, monkeypatch):
    def run(name, value):
        monkeypatch.setenv(name, value)
        flow = place.flow(defaults={"cache": {"files": []}, "env": {"BUILD_ID": ""}})
        flow.add("flags", run="printenv CFLAGS", value="stdout")
        with Client() as client:
            result = client.run(flow)["flags"]
        return result.value, result.cached

    assert [run("CFLAGS", it) for it in ("-O1", "-O2")] == [("-O1", False), ("-O2", False)]
    assert [run(it, "7") for it in ("TMUX_PANE", "BUILD_ID")] == [("-O2", True)] * 2


@on("local")
def test_a_function_depends_on_variables_that_only_a_library_reads(place, monkeypatch):
    def run(name, value):
        monkeypatch.setenv(name, value)
        flow = place.flow()
        flow.add("proxy", jobs.proxy, cache=True)
        with Client() as client:
            result = client.run(flow)["proxy"]
        return result.value, result.cached

    assert [run("gopher_proxy", it) for it in "ab"] == [("a", False), ("b", False)]
    assert run("TMUX_PANE", "7") == ("b", True)


def test_a_fleet_without_storage_keeps_files_in_redis(fleet, tmp_path):
    fleet.start_worker(slots=1, imports=["tests.cache.jobs"], env={"DAGEXEC_STORAGE": ""})
    flow = Workflow(defaults={"cache": True})
    flow.add("make", jobs.makes_a_file, args={"path": str(tmp_path / "file"), "text": "ash"})
    flow.add("measure", jobs.measures, inputs={"file": "make"}, cache=False)
    fleet.client.get(fleet.client.run(flow).id).delete()
    again = fleet.client.run(flow).raise_for_status()
    assert (ran(again), again["measure"].value[:3]) == ({"measure"}, "ash")


@on("fleet")
def test_a_value_that_names_its_snapshots_folder_is_not_reused(place, monkeypatch):
    monkeypatch.chdir(place.folder)
    flow = place.flow(ship=True, defaults={"cache": {"files": []}})
    flow.add("where", run="pwd", value="stdout")
    flow.add("anywhere", run=FRESH)
    place.run(flow)
    assert ran(place.run(flow)) == {"where"}


@on("threads", "fleet")
def test_a_result_expires(place):
    flow = place.flow()
    flow.add("brief", jobs.fresh, cache={"ttl": 0.1})
    flow.add("lasting", jobs.fresh)
    place.run(flow)
    wait_until(lambda: ran(place.run(flow)) == {"brief"}, "the entry to expire")


@on("fleet")
def test_users_do_not_share_results(place, shared_fleet):
    flow = place.flow().then("secret", jobs.fresh)
    place.run(flow)
    with Client(shared_fleet.broker, namespace=shared_fleet.namespace, user="other") as other:
        assert [other.run(flow)["secret"].cached for _ in range(2)] == [False, True]


def test_stored_data_counts_by_content_and_outlasts_its_run(place):
    def run(text, name):
        (place.folder / name).mkdir(exist_ok=True)
        flow = place.flow().then("large", jobs.large)
        path = str(place.folder / name / "file")
        flow.add("make", jobs.makes_a_file, args={"path": path, "text": text})
        flow.add("measure", jobs.measures, inputs={"file": "make"})
        return place.run(flow)

    first = run("ash", "here")
    large = first["large"].value
    if place.client:
        place.client.get(first.id).delete()
    shutil.rmtree(place.folder / "here")
    second = run("ash", "here")
    assert ran(second) == set()
    assert (second["make"].value.read_text(), second["large"].value) == ("ash" * 10_000, large)
    assert ran(run("ash", "there")) == {"make"}
    assert ran(run("elm", "here")) == {"make", "measure"}


@on("fleet")
def test_an_entry_whose_object_is_missing_or_short_is_a_miss(place, shared_fleet):
    storage = Path(shared_fleet.env["DAGEXEC_STORAGE"])
    flow = place.flow().then("large", jobs.large)
    place.run(flow)
    for is_short in (False, True):
        for file in list(storage.glob("**/cache-*/*")):
            file.unlink()
            if is_short:
                file.write_text("1")
        result = place.run(flow)["large"]
        assert (result.cached, len(result.value)) == (False, 160_000)
    assert place.run(flow)["large"].cached


def test_the_command_line_shows_it_and_can_do_without(tmp_path):
    with User(tmp_path) as user:
        user.write("flow.yaml", "tasks: {log: {run: echo ran >> log, cache: {files: []}}}")
        assert "may be cached: log" in user.run("plan flow.yaml").stdout
        user.run("run flow.yaml")
        printed = user.run("run flow.yaml").stdout
        assert "succeeded  log (cached)" in printed
        assert "1 succeeded (1 cached)" in printed
        assert user.run("status last").stdout.splitlines()[-1].endswith("cached")
        assert "cached" not in user.run("run flow.yaml --no-cache").stdout
    assert (tmp_path / "log").read_text() == "ran\nran\n"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("run: make, cache: true", "a command must list the files that it reads"),
        ("call: 'os:getpid', cache: 7d", "must be true, false, or a mapping"),
        ("call: 'os:getpid', cache: {ttl: 0}", "must be more than 0"),
        ("call: 'os:getpid', cache: {file: a}", "did you mean 'files'"),
        ("call: 'os:getpid', cache: {files: '{item}.csv'}", "needs 'for_each'"),
    ],
)
def test_a_mistake_is_refused(keys, message):
    with pytest.raises(InvalidWorkflow, match=message):
        Workflow.loads(f"tasks: {{one: {{{keys}}}}}").check()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change accounts")
def test_each_account_has_its_own_results(dagexec_redis):
    flow = Workflow(defaults={"cache": {"files": "*.txt"}})
    flow.add("who", run="id -un; seq 99999", value="stdout")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Pytest's are for one account.
        Path(folder, "listed.txt").touch()
        os.chmod(folder, 0o1777)
        env = {"DAGEXEC_STORAGE": folder, "DAGEXEC_DISK_CACHE": folder}
        with LocalFleet(dagexec_redis, env=env, cwd=Path(folder)) as fleet:
            fleet.start_worker("--allow-shell", "--run-as-submitter", "--allow-root", slots=1)
            for user in ("nobody", "root"):
                with Client(fleet.broker, namespace=fleet.namespace, user=user) as client:
                    assert [client.run(flow)["who"].cached for _ in range(2)] == [False, True]
