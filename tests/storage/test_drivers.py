"""What a folder and an object store must both do, and how each fails."""

import json
import mmap
import os
import select
import shutil
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from dagexec.errors import MissingObject, StorageUnavailable, UsageError
from dagexec.model.refs import name_of_key, size_of, storage_key
from dagexec.service.remote.store import RemoteStore
from dagexec.storage import bucket, checksums
from dagexec.storage.areas import Storage
from dagexec.storage.config import StorageConfig
from dagexec.storage.objects import RunObjects
from dagexec.storage.sweeping import remove_unused, sweep
from tests.storage.support import SECRET, files_in, objects, overwrite, s3_variables


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "storage").mkdir()
    return Storage(StorageConfig(str(tmp_path / "storage"), "scope", cache_folder=str(tmp_path)))


@pytest.fixture
def in_s3(s3, tmp_path):
    url = f"s3://bucket/{os.urandom(4).hex()}"
    return Storage(StorageConfig(url, "scope", cache_folder=str(tmp_path), variables=s3))


@pytest.fixture(params=["folder", "in_s3"])
def storage(request):
    return request.getfixturevalue(request.param)


def elsewhere(storage, tmp_path, **changes):
    """The same storage, as another machine has it."""
    return Storage(replace(storage.config, cache_folder=str(tmp_path / "other"), **changes))


@pytest.mark.parametrize("size", [0, 5, 2500])
def test_what_is_written_is_read_elsewhere_as_a_read_only_file(
    storage, tmp_path, size, monkeypatch
):
    data, area = os.urandom(size), storage.run("run")
    (tmp_path / "file").write_bytes(data)
    written = area.write(lambda path: path.write_bytes(data), ".bin")
    keys = {written, area.add_bytes(data), area.add_file(tmp_path / "file")}

    monkeypatch.setattr(bucket, "_PART_BYTES", 1000)
    theirs = elsewhere(storage, tmp_path).run("run")
    assert [size_of(key) for key in keys] == [size] * 3
    for key in keys:
        assert theirs.read(key) == theirs.path(key).read_bytes() == data
        assert theirs.path(key).stat().st_mode & 0o222 == 0
        assert b"".join(theirs.read_part(key, it, 900) for it in range(0, size, 900)) == data


def test_two_buckets_that_share_a_disk_cache_do_not_share_an_object(in_s3):
    other = Storage(replace(in_s3.config, url=f"{in_s3.config.url}-other"))

    for storage, data in ((in_s3, b"first"), (other, b"later")):
        area = storage.run("run")
        assert area.path(area.add_bytes(data, "name")).read_bytes() == data


def test_what_comes_through_a_server_is_compared_with_its_checksum(in_s3):
    key = in_s3.run("run").add_bytes(b"right")

    def served(data):
        server = SimpleNamespace(read=lambda *_, **__: data)
        return RemoteStore(server).objects("run")

    assert served(b"right")([key]) == [b"right"]
    for read in (lambda it: it([key]), lambda it: it.path(key)):
        with pytest.raises(MissingObject, match="is damaged"):
            read(served(b"wrong"))


class SlowWithLarge(BaseHTTPRequestHandler):
    """Answers a large upload only if its client is still waiting 10 s later."""

    def do_PUT(self):
        is_large = len(self.rfile.read(int(self.headers["Content-Length"]))) > 2**20
        if is_large:
            select.select([self.connection], [], [], 10)
        with suppress(OSError):
            self.send_response(200)
            self.send_header("ETag", "a")
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


def test_a_large_request_has_a_timeout_of_its_own(monkeypatch):
    monkeypatch.setattr(bucket, "_PART_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowWithLarge) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        variables = s3_variables(server.server_port)
        area = Storage(StorageConfig("s3://bucket", "scope", variables=variables)).run("run")

        area.add_bytes(bytes(100))
        with pytest.raises(StorageUnavailable):
            area.add_bytes(bytes(2**21))
        server.shutdown()


def test_a_file_of_several_parts_goes_up_and_comes_down_whole(in_s3, tmp_path):
    data = os.urandom(9 * 2**20)
    key = in_s3.run("run").write(lambda path: path.write_bytes(data))

    assert elsewhere(in_s3, tmp_path).run("run").path(key).read_bytes() == data


@pytest.mark.parametrize(("left", "words"), [(None, "is missing"), (b"12", "has 2 of its 5 bytes")])
def test_a_missing_or_short_object_is_never_read_or_copied(storage, left, words):
    area = storage.run("run")
    key = area.add_bytes(b"12345")
    area.delete([name_of_key(key)]) if left is None else overwrite(storage, "run", key, left)

    assert not area.has(key)
    for use in (area.read, area.path, lambda key: storage.run("next").copy_from(area, [key])):
        with pytest.raises(MissingObject, match=words):
            use(key)


def reboot(monkeypatch):
    monkeypatch.setattr(checksums, "boot", lambda: "another")


def zero_a_block(path):
    """Do what a power cut may do to a file that had not reached the disk."""
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))


def test_what_a_power_cut_has_damaged_is_never_read_and_the_rest_is(folder, monkeypatch):
    area, data = folder.run("run"), os.urandom(20_000)
    monkeypatch.setattr(checksums, "_WINDOW_BYTES", mmap.ALLOCATIONGRANULARITY)
    whole, *damaged = area.add_bytes(data), area.add_bytes(data), area.add_bytes(data)
    damaged.append(area.write(lambda path: path.write_bytes(data)))
    for key in damaged:
        zero_a_block(area.path(key))
    reboot(monkeypatch)

    assert area.read(whole) == area.path(whole).read_bytes() == data
    assert area.whole_objects() == {name_of_key(whole): len(data)}
    uses = (area.read, area.path, lambda key: folder.run("next").copy_from(area, [key]))
    for use, key in zip(uses, damaged, strict=True):
        with pytest.raises(MissingObject, match="is damaged"):
            use(key)


def test_a_download_from_before_a_power_cut_is_not_used(in_s3, tmp_path, monkeypatch):
    data = os.urandom(20_000)
    key = in_s3.run("run").add_bytes(data)
    zero_a_block(elsewhere(in_s3, tmp_path).run("run").path(key))
    reboot(monkeypatch)

    assert elsewhere(in_s3, tmp_path).run("run").path(key).read_bytes() == data


def test_wrong_bytes_from_an_object_store_are_never_read(in_s3, tmp_path):
    area = in_s3.run("run")
    for key in (area.add_bytes(b"12345"), area.write(lambda path: path.write_bytes(b"12345"))):
        overwrite(in_s3, "run", key, b"12045")
        theirs = elsewhere(in_s3, tmp_path).run("run")
        for use in (theirs.read, theirs.path):
            with pytest.raises(MissingObject, match="is damaged"):
                use(key)


def test_an_object_with_no_checksum_is_synced_before_it_has_its_name(folder, monkeypatch):
    area, synced = folder.run("run"), []
    monkeypatch.setattr(checksums, "sync", lambda path: synced.append((path, path.stat().st_ino)))
    monkeypatch.setattr(checksums, "_is_on_this_machine", lambda device: False)

    for key in (area.add_bytes(b"archive", "named"), area.add_bytes(b"on a network")):
        path = area.path(key)
        [then] = [it for it, inode in synced if inode == path.stat().st_ino]
        assert then != path
    assert path.parent in dict(synced)


def test_one_run_cannot_take_the_last_of_a_disk(folder, tmp_path, monkeypatch):
    def disk_usage(_):
        used = sum(it.stat().st_size for it in files_in(tmp_path))
        return SimpleNamespace(used=used, free=100_000 - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    for _ in range(9):
        folder.run("greedy").add_bytes(bytes(10_000))

    with pytest.raises(StorageUnavailable, match="nearly full") as refusal:
        folder.run("greedy").add_bytes(bytes(5000))
    assert (refusal.value.is_lasting, len(objects(folder, "greedy"))) == (True, 9)
    assert folder.run("other").has(folder.run("other").add_bytes(bytes(5000)))


def test_a_writer_that_fails_leaves_nothing_and_its_own_error(storage, tmp_path):
    def writer(path):
        path.write_bytes(b"half")
        raise FileNotFoundError("the model's own file")

    with pytest.raises(FileNotFoundError, match="own file"):
        storage.run("run").write(writer)
    with pytest.raises(ValueError, match="one plain file"):
        storage.run("run").write(lambda path: path.mkdir())

    assert objects(storage, "run") == []
    assert [it for it in files_in(tmp_path) if it.read_bytes() == b"half"] == []


def test_a_full_disk_is_waited_for_and_named(storage, capsys):
    tries = []

    def writer(path):
        tries.append(path)
        with open("/dev/full" if len(tries) < 3 else path, "wb", buffering=0) as file:
            file.write(b"data")

    def objects_waiting(seconds):
        return RunObjects(None, "run", lambda: storage, replace(storage.config, wait=seconds))

    with pytest.raises(StorageUnavailable, match="No space left on device"):
        objects_waiting(0).write(writer)
    key = objects_waiting(60).write(writer)

    assert storage.run("run").read(key) == b"data"
    assert "No space left on device; waiting up to 60 s" in capsys.readouterr().err


def test_a_copy_outlasts_its_original(storage):
    key = storage.run("run").add_bytes(b"kept")
    storage.shared("entry").copy_from(storage.run("run"), [key, "in-redis:3"])
    storage.shared("entry").copy_from(storage.run("run"), [key])
    storage.run("run").remove()

    assert not storage.run("run").has(key)
    assert storage.shared("entry").read(key) == b"kept"
    assert len(list(storage.shared("entry").entries())) == 1


@pytest.mark.parametrize("name", ["../../identity", "/etc/hostname", "..", "a/b", ""])
def test_no_key_leads_out_of_its_area(folder, name):
    with pytest.raises(ValueError, match="cannot be the name"):
        folder.run("run").path(storage_key(name, 16))


def test_every_process_finds_the_identity_that_the_first_set(storage, tmp_path):
    assert storage.identity() is None
    assert storage.probe() == elsewhere(storage, tmp_path).probe() == storage.identity()
    assert elsewhere(storage, tmp_path, scope="another").probe() != storage.identity()
    assert list(storage.driver.entries("shared")) == []


def test_a_sweep_removes_only_what_has_gone_or_expired(storage, tmp_path, monkeypatch):
    neighbour = elsewhere(storage, tmp_path, scope="scope-2")
    areas = {name: storage.run(name) for name in ("live", "gone")}
    areas |= {name: storage.shared(name) for name in ("kept", "expired", "renewed", "untimed")}
    areas["neighbour"] = neighbour.run("gone")
    keys = {name: area.add_bytes(b"x") for name, area in areas.items()}
    for name, seconds in (("kept", 9000), ("expired", -9), ("renewed", -9), ("renewed", 9000)):
        areas[name].keep_for(seconds)

    def after_a_sweep():
        sweep(storage, lambda runs: set(runs) - {"live"})
        return {name for name, area in areas.items() if not area.has(keys[name])}

    assert after_a_sweep() == {"expired"}  # The others may be about to get their run or time.
    later = time.time() + 3700
    monkeypatch.setattr("dagexec.storage.sweeping.time.time", lambda: later)
    assert after_a_sweep() == {"expired", "gone", "untimed"}
    assert len(list(areas["renewed"].entries())) == 2


def test_unused_objects_go_only_once_their_run_has_ended(storage):
    area = storage.run("run")
    used, lost, named = area.add_bytes(b"1"), area.add_bytes(b"2"), area.add_bytes(b"3", "code")
    retried = []

    remove_unused(area, lambda: None)
    assert area.has(lost)
    remove_unused(area, lambda: retried.append(area.add_bytes(b"4")) or [used])

    assert [area.has(key) for key in (used, lost, named, *retried)] == [True, False, True, True]


def test_a_folder_that_is_away_is_down_and_is_not_made_again(folder, tmp_path):
    area = folder.run("run")
    key = area.add_bytes(b"data")
    (tmp_path / "storage").rename(tmp_path / "away")

    for use in (lambda: area.read(key), lambda: area.add_bytes(b""), lambda: list(area.entries())):
        with pytest.raises(StorageUnavailable, match="No such file or directory"):
            use()
    assert not (tmp_path / "storage").exists()


def test_folders_get_the_storages_own_permissions(folder, tmp_path):
    (tmp_path / "storage").chmod(0o2770)
    path = folder.run("run").path(folder.run("run").add_bytes(b""))

    assert {it.stat().st_mode & 0o7777 for it in path.parents[:3]} == {0o2770}


def test_a_missing_bucket_is_not_a_missing_object(in_s3, tmp_path):
    area = elsewhere(in_s3, tmp_path, url="s3://no-such-bucket").run("run")

    for use in (lambda: area.read("@v-1:1"), lambda: area.add_bytes(b"")):
        with pytest.raises(StorageUnavailable, match="NoSuchBucket"):
            use()


def test_a_server_that_is_down_is_named_with_the_cause(in_s3, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = elsewhere(in_s3, tmp_path, variables=s3_variables(closed.getsockname()[1]))
        with pytest.raises(StorageUnavailable, match=r"s3://bucket.*Connection refused") as raised:
            down.run("run").read("@v-1:1")

    assert not raised.value.is_lasting


class Refusing(BaseHTTPRequestHandler):
    """Quotes the request in its refusal, as object stores do."""

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = f"denied: {self.path} {self.headers} {SECRET}".encode()
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_refusal_is_final_and_shows_no_credential(scheme):
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        account = dict.fromkeys(("private_key", "private_key_id", "client_email"), SECRET)
        account |= {"gcs_base_url": endpoint, "disable_oauth": True}
        variables = {
            "s3": s3_variables(server.server_port) | {"AWS_SESSION_TOKEN": "never-show-this-token"},
            "gs": {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account), "GOOGLE_ALLOW_HTTP": "true"},
            "az": {
                "AZURE_STORAGE_ENDPOINT": endpoint,
                "AZURE_ALLOW_HTTP": "true",
                "AZURE_STORAGE_ACCOUNT_NAME": "account",
                "AZURE_STORAGE_SAS_KEY": f"sv=2020&sig={SECRET}",
            },
        }[scheme]
        storage = Storage(StorageConfig(f"{scheme}://bucket/under", "scope", variables=variables))
        with pytest.raises(StorageUnavailable, match="403") as raised:
            storage.run("run").add_bytes(b"data")

    assert raised.value.is_lasting
    assert "never-show" not in f"{raised.value} {storage.config}"


@pytest.mark.parametrize(
    "url",
    [
        f"s3://id:{SECRET}@bucket",
        f"az://box?sig={SECRET}",
        "http://host/x",
        "s3://",
        "s3:/bucket",
        "nas:/export",
        "s3://bucket/../other",
    ],
)
def test_a_url_that_cannot_be_meant_is_refused_without_being_shown(url):
    with pytest.raises(UsageError, match="DAGEXEC_STORAGE must be") as raised:
        StorageConfig.from_environment(url=url)

    assert SECRET not in str(raised.value)
