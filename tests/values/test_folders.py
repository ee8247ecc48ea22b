"""Folders as archives."""

import io
import os
import tarfile
from typing import Any

import pytest

from dagexec import File
from dagexec.model import trees
from dagexec.runtime.data import archives, reading, writing
from dagexec.storage.objects import RunObjects


def archive_of(*members):
    """Each member is a name, a type, and a link's target."""
    data = io.BytesIO()
    with tarfile.TarFile(fileobj=data, mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return io.BytesIO(data.getvalue())


FILE, LINK = tarfile.REGTYPE, tarfile.SYMTYPE


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", FILE, "")],
        [("{outside}/escaped", FILE, "")],
        [("up", LINK, "..")],
        [("up", LINK, "{outside}")],
        [("up", LINK, ".."), ("up/escaped", FILE, "")],
        [("up", LINK, ".."), ("up/escaped", LINK, "anywhere")],
        [("here", LINK, "."), ("up", LINK, "here/..")],
        [("hard", tarfile.LNKTYPE, "../kept")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_no_archive_reaches_outside_its_folder(members, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    filled = [(n.format(outside=outside), k, t.format(outside=outside)) for n, k, t in members]

    with pytest.raises((ValueError, FileNotFoundError)):
        archives.unpack(archive_of(*filled), outside / "folder")

    assert set(os.listdir(outside)) <= {"kept", "folder"}


@pytest.mark.parametrize(("mode", "copied"), [(0o600, 0o600), (0o700, 0o700), (0o664, 0o644)])
def test_a_private_file_stays_private(mode, copied, objects, tmp_path):
    (folder := tmp_path / "keys").mkdir()
    (folder / "key").touch()
    (folder / "key").chmod(mode)

    sent = writing.pack([File(folder / "key"), File(folder)], Any, objects)
    alone, holder = reading.read(sent, Any, objects)

    assert [os.stat(it).st_mode & 0o777 for it in (alone, holder / "key")] == [copied] * 2


def test_without_storage_a_huge_folder_is_refused_before_it_is_all_read(tmp_path):
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 2**30)

    with pytest.raises(ValueError, match=r"at least 1\d,\d+,\d+ bytes.*set DAGEXEC_STORAGE"):
        writing.pack(File(tmp_path), Any, RunObjects(None))


def test_a_files_name_cannot_be_a_path(objects):
    leaf = trees.Leaf("file", b'"<file>"', "../escaped", b"text", extra=b"420")

    with pytest.raises(ValueError, match="not the name of a file"):
        reading.read(trees.dump(leaf), Any, objects)


def test_an_argument_cannot_name_a_stored_object(objects, tmp_path):
    (tmp_path / "large").write_bytes(bytes(10_000))
    returned = writing.pack(File(tmp_path / "large"), Any, objects)

    assert len(reading.read(returned, Any, objects).read_bytes()) == 10_000
    with pytest.raises(ValueError, match="an argument cannot"):
        reading.read_argument(returned, Any, objects)


def test_equal_folders_are_equal_bytes_and_their_links_hold_anywhere(tmp_path):
    packed = []
    for name, order in (("one", "ab"), ("two", "ba")):
        (folder := tmp_path / name).mkdir()
        for each in order:
            (folder / each).write_text(each)
        os.utime(folder / order[0], (1, 1))
        (folder / "link").symlink_to(folder / "a")
        archives.pack(folder, data := io.BytesIO())
        packed.append(data.getvalue())

    archives.unpack(io.BytesIO(packed[0]), tmp_path / "copy")

    assert packed[0] == packed[1]
    assert os.readlink(tmp_path / "copy" / "link") == "a"
