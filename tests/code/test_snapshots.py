"""What a snapshot holds, and that unpacking one stays in its folder."""

import os
import subprocess
import zlib

import pytest

from dagexec import InvalidWorkflow, UsageError, Workflow
from dagexec.model import limits
from dagexec.runtime import snapshot_archive
from dagexec.runtime.snapshot_archive import Archive, Entry
from dagexec.service.code import describe
from dagexec.service.preparation import Choices
from tests.code.conftest import write

KEY = "-----BEGIN {0}-----\n" + "A" * 64 + "\n-----END {0}-----\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def shipped(folder, ship=True):
    data = describe([], folder, ship).archive
    return sorted(os.fsdecode(entry.path) for entry in snapshot_archive._decode(data).entries)


@pytest.mark.parametrize("is_repository", [True, False])
def test_it_leaves_out_what_git_ignores_and_credentials(project, is_repository):
    kept = {
        ".gitignore": "*.log\n!keep.log\nbuild/\n",
        "keep.log": "",
        "jobs.py": "HEADER = '-----BEGIN PRIVATE KEY-----'",
        "ca.pem": KEY.format("CERTIFICATE"),
        "sub/.gitignore": "local.txt",
        "sub/a b.txt": "",
    }
    others = ["a.log", "sub/b.log", "sub/local.txt", "build/x", ".env", "sub/.env.prod", "id_rsa"]
    others += [".ssh/config", "venv/pyvenv.cfg", "venv/lib/x.py", "__pycache__/jobs.pyc"]
    keys = {
        "deploy": KEY.format("OPENSSH PRIVATE KEY"),
        "account.json": KEY.format("PRIVATE KEY").replace("\n", "\\n"),
        "old.pem": KEY.format("RSA PRIVATE KEY").replace("\n", "\nProc-Type: 4,ENCRYPTED\n\n", 1),
    }
    write(project, kept | keys | dict.fromkeys(others, ""))
    if is_repository:
        git(project, "init")
        write(project, {"deleted.py": ""})
        git(project, "add", "deleted.py", ".env")
        (project / "deleted.py").unlink()

    assert shipped(project) == sorted(kept)


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_folder_heeds_the_rules_above_it_unless_they_ignore_it(project, is_repository):
    write(project, {".gitignore": "*.log\nmade/", "a/x.py": "", "a/x.log": "", "made/y.py": ""})
    if is_repository:
        git(project, "init")
        assert shipped(project / "a") == ["x.py"]

    assert shipped(project / "made") == ["y.py"]
    assert shipped(project, ("a",)) == ["a/x.py"]
    assert shipped(project, ("a", "made/", "a/x.log")) == ["a/x.log", "a/x.py", "made/y.py"]


def test_its_name_depends_only_on_what_it_holds(project, tmp_path):
    files = {"a.py": "1", "b/c.sh": "2"}
    first, copy = write(project, files), write(tmp_path / "copy", dict(reversed(files.items())))
    names = [describe([], folder, True).snapshot for folder in (first, copy)]
    (copy / "b/c.sh").chmod(0o755)

    assert names[0] == names[1] != describe([], copy, True).snapshot


@pytest.mark.parametrize(
    ("ship", "said"),
    [
        (True, "out is a link to"),
        (("../outside",), "outside the folder"),
        (("out/file",), "below a link"),
        (("missing",), "there is no missing"),
        ((".env",), ".env is never shipped"),
        (("key",), "holds a private key"),
        (("tokens",), "holds a server's tokens"),
        (("large",), r"over the limit of 64 MiB.*large \(64.0 MiB\)"),
    ],
)
def test_what_cannot_be_shipped_is_refused(project, tmp_path, ship, said):
    write(tmp_path, {"outside/file": ""})
    write(project, {".env": "", "key": KEY.format("EC PRIVATE KEY")})
    write(project, {"tokens": f"# Ada's\n{'0a1b2c3d' * 3}:ada:admin"})
    (project / "out").symlink_to(tmp_path / "outside")
    if ship == ("large",):
        (project / "large").touch()
        os.truncate(project / "large", limits.SNAPSHOT_BYTES + 1)

    with pytest.raises(UsageError, match=said):
        shipped(project, ship)


def test_a_home_folder_is_not_shipped_whole(project, monkeypatch):
    monkeypatch.setenv("HOME", str(write(project, {"a.py": ""})))

    with pytest.raises(UsageError, match="home folder"):
        shipped(project)
    assert shipped(project, ("a.py",)) == ["a.py"]


def test_a_function_that_would_be_left_behind_is_refused(project):
    flow = "{ship: [scripts], tasks: {a: {call: 'left_behind:f'}}}"
    write(project, {"flow.yaml": flow, "left_behind.py": "def f(): ...", "scripts/a": ""})

    with pytest.raises(UsageError, match=r"left_behind.py, which would not be sent"):
        Choices().for_fleet(Workflow.load(project / "flow.yaml")._builder)


@pytest.mark.parametrize("ship", [[], "/etc", ["~/x"], {"a": 1}, [None]])
def test_the_key_is_checked(ship):
    with pytest.raises(InvalidWorkflow, match="ship: "):
        Workflow(ship=ship).check()


def test_check_finds_what_shipping_would_refuse(project):
    write(project, {"flow.yaml": "tasks: {a: {run: ls}}\nship: [scripts]"})

    with pytest.raises(InvalidWorkflow, match=r"flow.yaml:2: ship: .* there is no scripts"):
        Choices().for_inspection(Workflow.load(project / "flow.yaml")._builder, [])


def test_a_workflow_that_the_server_reads_cannot_ship():
    builder = Workflow.loads("{ship: true, tasks: {a: {run: ls}}}")._builder

    with pytest.raises(InvalidWorkflow, match="ship: the server has none of your files"):
        Choices().for_fleet(builder, imports=False)


def link(path, target):
    return Entry(path.encode(), "link", target.encode())


@pytest.mark.parametrize(
    "archive",
    [
        Archive(".", [], [Entry(b"../x", "file")]),
        Archive(".", [], [Entry(b"{outside}/x", "file")]),
        Archive(".", [], [link("a", ".."), Entry(b"a/x", "file")]),
        Archive(".", [], [link("a", ".."), link("a/x", "y")]),
        Archive(".", [], [link("a", "b/.."), link("b", ".")]),
        Archive("..", [], []),
        Archive(".", [".."], []),
    ],
)
def test_an_archive_cannot_lead_out_of_its_folder(tmp_path, project, archive):
    for entry in archive.entries:
        entry.path = entry.path.replace(b"{outside}", bytes(tmp_path))

    with pytest.raises((ValueError, FileExistsError)):
        snapshot_archive.unpack(snapshot_archive.pack(archive), project)
    assert os.listdir(tmp_path) == ["project"]


def test_an_archive_that_unpacks_to_too_much_is_refused(project, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 1000)
    monkeypatch.setattr(limits, "SNAPSHOT_FILES", 1)
    large = snapshot_archive.pack(Archive(".", [], [Entry(b"x", "file", bytes(10_000))]))

    for data in (large, zlib.compress(b"other"), b"cut"):
        with pytest.raises(ValueError, match="damaged or too large"):
            snapshot_archive.unpack(data, project)
