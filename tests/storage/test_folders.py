import os

import pytest

from labelmill.storage.folder import Entry, ahead
from labelmill.storage.roots import Storage
from labelmill.storage.tables import rows_of
from tests.support.datasets import put


@pytest.fixture(params=["", "memory://"])
def folder(request, tmp_path):
    return Storage().folder(f"{request.param}{tmp_path}")


def test_names_are_not_globs(folder):
    folder.write("i[1].xml", b"brackets")
    folder.write("i1.xml", b"plain")
    assert folder.read("i[1].xml", 1, 4) == b"rac"
    folder.move("i[1].xml", "sub/i*.xml")
    folder.remove("sub/i*.xml")
    assert folder.files()["path"].to_pylist() == ["i1.xml"]


def test_a_failed_write_shows_nothing(folder):
    with pytest.raises(ZeroDivisionError), folder.create("file") as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert folder.size("file") is None


def test_only_one_claim_succeeds(folder):
    assert [folder.claim("a/b", data) for data in (b"1", b"2")] == [True, False]
    assert folder.read("a/b") == b"1"


def test_links_are_followed_but_loops_and_pipes_are_not(tmp_path):
    put(tmp_path / "elsewhere/a.jpg", "x")
    put(tmp_path / "root/.DS_Store", "x")
    (tmp_path / "root/images").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    (tmp_path / "root/up").symlink_to(tmp_path)
    (tmp_path / "root/broken").symlink_to(tmp_path / "nothing")
    os.mkfifo(tmp_path / "root/pipe.xml")
    listed = rows_of(Entry, Storage().folder(str(tmp_path / "root")).files())
    assert [entry.path for entry in listed] == ["images/a.jpg"]


def test_reading_ahead_keeps_the_order():
    assert list(ahead(str, range(200))) == list(map(str, range(200)))
