"""What the last release's manual shows gives the same results under both versions.

Left out are the commands of Compose, Kubernetes and systemd, the benchmarks and `make`.
"""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.release.site import TOKEN, Site

BLOCK = re.compile(r"^```(python|yaml)\n(.*?)^```", re.M | re.S)
# What the fragment in docs/python.md leaves to its reader.
JOBS = """
from dagexec import Workflow

def extract(limit: int) -> list[int]:
    return list(range(limit))

def reindex(repo: int) -> int:
    return repo

flow = Workflow("etl", params={"limit": 10})
flow.add("extract", extract)
"""
LOCAL = """
python examples/etl/etl.py
dagexec run examples/etl/etl.py -p since=2024-03-02 --json
dagexec run examples/files/archive.yaml --json
dagexec run examples/files/archive.yaml -p folder=../release -p "pattern=*.yaml" --json
python examples/from_celery/before.py
python examples/from_celery/after.py
cd examples/from_celery && dagexec run after.py:flow --json
dagexec run examples/release/release.yaml --json
dagexec run examples/release/release.yaml -p max_line=40 --json  # 1
dagexec logs last lint --json
dagexec retry last --json  # 1
dagexec check release.yaml --json
dagexec plan release.yaml --slots 2 --json
dagexec plan release.yaml --format mermaid
dagexec plan release.yaml --format dot
dagexec run release.yaml -p env=prod --only test --mode eager -j 2 --timeout 1m --json
dagexec run release.yaml --on-failure fail_fast --json
dagexec retry last --from deploy --json
dagexec status --name release --status succeeded --limit 1 --json
dagexec run release.yaml -p unknown=1 --json  # 2
python -m dagexec schema > schema.json
"""
ON_A_FLEET = """
dagexec run workers/primes.yaml -p pause=0 --json
run=$(dagexec submit jobs:flow --key "nightly-$(date +%F)") && dagexec wait "$run" --json
dagexec submit release.yaml --json && dagexec wait last
dagexec retry last --from deploy --detach --json && dagexec wait last
dagexec status last --json
dagexec workers --json
dagexec doctor --json
dagexec submit stuck.yaml --json
until dagexec why last | grep -q "none serves queue 'gpu'"; do :; done; dagexec why last --json
dagexec locks --json
api locks
api runs/last/cancel -X POST && ! dagexec wait last
dagexec submit stuck.yaml >&2 && dagexec cancel last --force --json
dagexec wait last --json  # 130
api 'runs?param=env=prod&key=release-42' --data-binary @release.yaml && dagexec wait last
api runs/last
api 'runs/last/logs?task=build'
api runs/last/retry --json '{"start_from": ["build"]}' && dagexec wait last
api 'runs?name=release&status=succeeded&user=ada&search=rel&offset=0&limit=1'
api runs/last/summary
api runs/last/report
api 'runs/last/tasks?status=succeeded&search=b'
api 'runs/last/task?task=build'
api 'runs/last/value?task=build'
api runs/last/graph
api 'runs/last/timeline?since=0&until=600'
api fleet
api me
api runs/unknown  # 22
api runs --data-binary 'tasks: 1'  # 22
curl -sf --noproxy '*' "$URL/healthz"
"""
API = """api() {
  curl -s --noproxy '*' --fail-with-body -H "Authorization: Bearer $TOKEN" "$URL/api/$1" "${@:2}"
}
"""
SAME = {"status", "ok", "kind", "wave", "mode", "skipped_because", "params", "item", "new", "role"}
"""The keys whose values do not vary from run to run."""


@pytest.fixture
def sites(old, new, tmp_path, dagexec_redis):
    """Make a folder for each version, with the release's examples and what they refer to."""

    def make(version, broker):
        folder = tmp_path / version.version
        for name in ("examples", "workers"):
            shutil.copytree(old.source / name, folder / name)
        release = BLOCK.search((old.source / "README.md").read_text())[2]
        files = {"release.yaml": f"params: {{env: staging}}\n{release}", "jobs.py": JOBS}
        files["stuck.yaml"] = "tasks: {a: {run: 'true', queue: gpu, locks: db}}"
        files["Makefile"] = "build test lint package:\n\t@echo $@\n"
        for script in re.findall(r"\./([\w-]+\.sh)", "".join(it[1] for it in blocks(old))):
            files[script] = "#!/bin/sh\n"
        for name, text in files.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)
        site = stack.enter_context(Site(folder, broker))
        site.env |= {"API_KEY": "an-example-key", "TEST_REDIS_URL": dagexec_redis}
        site.env["DAGEXEC_REDIS_SERVER"] = shutil.which("redis-server") or "valkey-server"
        if broker:
            site.start(version, "dagexec worker --import jobs --import workers.tasks --allow-shell")
            site.start(version, "dagexec coordinator")
            server = site.start(version, "dagexec server --port 0")
            site.env |= {"URL": site.url(server), "TOKEN": TOKEN}
        return site, version

    with ExitStack() as stack:
        yield lambda broker=None: [make(version, broker) for version in (old, new)]


def blocks(version):
    pages = [version.source / "README.md", *sorted(version.source.glob("docs/*.md"))]
    return [found for page in pages for found in BLOCK.findall(page.read_text())]


def differences(before, after, path=""):
    """Yield what the new version's JSON lacks, and where it tells another story."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            if key not in after or (key in SAME and value != after[key]):
                yield f"{path}.{key}: {value!r:.200} became {after.get(key, 'missing')!r:.200}"
            else:
                yield from differences(value, after[key], f"{path}.{key}")
    elif isinstance(before, list) and before and isinstance(after, list) and after:
        yield from differences(before[0], after[0], f"{path}[0]")
    elif before and type(before) is not type(after) and {type(before), type(after)} != {int, float}:
        yield f"{path}: {before!r:.200} became {after!r:.200}"


def first_document(done, site):
    """Read a command's JSON, without what depends on its folder or on the moment."""
    document = json.JSONDecoder().raw_decode(done.stdout.replace(str(site.folder), ""))[0]
    if re.search(r"[ /]cancel |/retry ", done.args[-1]):  # The run may not have acted on it yet.
        document["status"] = bool(document["status"])
    return document


def assert_alike(sites, commands):
    """Each command exits as its comment says, or else with 0, and its JSON has lost nothing."""

    def play(site, version):
        return [site.shell(version, API + command) for command in commands]

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda it: play(*it), sites))
    faults = []
    for command, before, after in zip(commands, *results, strict=True):
        status = int(command.partition("  # ")[2] or 0)
        assert before.returncode == status, f"{command}\n{before.stdout}{before.stderr}"
        if after.returncode != status:
            faults.append(f"{command}\n{after.stdout}{after.stderr}")
        elif before.stdout.startswith("{"):
            documents = map(first_document, (before, after), (site for site, _ in sites))
            faults += (f"{command}: {it}" for it in differences(*documents))
    assert not faults, "\n".join(faults)


def commands_for_blocks(sites, on_a_fleet):
    """Save the manual's workflows and programs, and return the commands that run them."""
    commands = []
    for number, (language, text) in enumerate(blocks(sites[0][1])):
        name = f"example_{number}.{'py' if language == 'python' else 'yaml'}"
        if "scrape_configs" in text or (language == "python" and on_a_fleet != ("Client(" in text)):
            continue
        if "client.submit(flow, params" in text:
            text = "from jobs import flow, reindex\n" + text.replace('"redis://localhost:6379"', "")
        if "import pytest" in text:
            text += "\ndef test_it(client):\n    assert client.runs() == []\n" * ("client" in text)
            text += "\ndef test_it(dagexec_fleet):\n    dagexec_fleet()\n" * ("environ" in text)
            text = text.replace("etl.jobs", "jobs")
        for site, _ in sites:
            (site.folder / name).write_text(text)
        program = "python -m pytest -q" if "def test_" in text else "python"
        commands.append(f"dagexec run {name} --json" if language == "yaml" else f"{program} {name}")
    return commands


def test_on_one_machine(sites):
    both = sites()
    blocks = commands_for_blocks(both, on_a_fleet=False)
    assert len(blocks) > 15
    assert_alike(both, [*blocks, *LOCAL.strip().splitlines()])


def test_on_a_fleet(sites, dagexec_redis):
    both = sites(dagexec_redis)
    blocks = commands_for_blocks(both, on_a_fleet=True)
    assert_alike(both, [*blocks, *ON_A_FLEET.strip().splitlines()])

    before, after = (site.ask(list(site.logs)[-1], "/metrics")[1] for site, _ in both)
    assert set(re.findall(r"^\w+", before, re.M)) <= set(re.findall(r"^\w+", after, re.M))


def test_the_commands_that_start_fleets(sites, dagexec_redis):
    site, new = sites()[1]
    dev = site.start(new, "dagexec dev --import workers.tasks --no-shell --port 0")
    site.await_line(dev, "Logs: ")
    pasted = site.await_line(dev, "export DAGEXEC_BROKER=.*\n")[0]
    done = site.shell(new, pasted + "dagexec run workers/primes.yaml -p pause=0")
    assert done.returncode == 0, done.stdout + done.stderr
    site.stop(dev)

    site.env |= {"DAGEXEC_BROKER": dagexec_redis, "DAGEXEC_NAMESPACE": "release"}
    options = "--concurrency 2 -Q default,warehouse --label v41 --log-format json"
    site.await_line(site.start(new, f"python -m workers {options}"), " serves ")
    site.says(new, "run workers/primes.yaml -p pause=0")
    site.says(new, "drill --only worker --only coordinator")
