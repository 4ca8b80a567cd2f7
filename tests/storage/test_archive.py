import struct
import zipfile

import pytest

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.storage.archive import ZipFolder
from labelmill.storage.folder import Entry
from labelmill.storage.local import LocalFolder
from labelmill.storage.tables import rows_of

TEXT = b"0123456789" * 50
# Offsets of fields in a central directory entry.
FLAGS, METHOD, CRC, SIZE, OFFSET = 8, 10, 16, 24, 42


@pytest.fixture
def pack(tmp_path):
    def make(members, method=zipfile.ZIP_DEFLATED, edit=bytes):
        path = tmp_path / "a.zip"
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        path.write_bytes(edit(path.read_bytes()))
        return ZipFolder("a.zip", LocalFolder(str(tmp_path)), "a.zip")

    return make


def setting(offset, format, value):
    def edit(data):
        data = bytearray(data)
        struct.pack_into(format, data, data.rindex(b"PK\1\2") + offset, value)
        return data

    return edit


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_members_are_read_whole_and_in_part(pack, method):
    folder = pack({"a": TEXT, "empty": b"", "b/c": TEXT[::-1]}, method)
    assert [folder.read(name) for name in ("a", "empty", "b/c")] == [TEXT, b"", TEXT[::-1]]
    assert folder.read("a", 3, 7) == b"3456"
    assert [(entry.path, entry.size) for entry in rows_of(Entry, folder.files("b"))] == [
        ("b/c", 500)
    ]
    with folder.open("b/c") as file:
        assert file.read() == TEXT[::-1]


def test_clutter_and_paths_that_leave_the_root_are_not_listed(pack):
    names = ["./a", "b\\c", "/d", "e/", "../f", "g/../../h", "..\\i", "__MACOSX/a", "b/._c"]
    folder = pack(dict.fromkeys(names, b""))
    assert folder.files()["path"].to_pylist() == ["a", "b/c", "d"]
    with pytest.raises(FileNotFoundError):
        folder.read("../f")


def test_utf8_names_that_are_not_marked_as_such(pack):
    assert pack({"café": TEXT}, edit=setting(FLAGS, "<H", 0)).read("café") == TEXT


def test_a_zip_that_is_cut_short(pack):
    with pytest.raises(BadInputError, match="not a whole zip archive"):
        pack({"a": TEXT}, edit=lambda data: data[:-30])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (setting(CRC, "<I", 1), "damaged"),
        (setting(OFFSET, "<I", 3), "damaged"),
        (setting(OFFSET, "<I", 1 << 30), "damaged"),
        (setting(FLAGS, "<H", 1), "encrypted"),
        (setting(METHOD, "<H", 9), "compression is not supported"),
        (setting(SIZE, "<I", 3000 * MB), "3,000 MB, over the limit of 200 times"),
    ],
)
def test_a_member_that_cannot_be_read(pack, edit, message):
    with pytest.raises(BadInputError, match=message):
        pack({"a": TEXT}, edit=edit).read("a")


@pytest.mark.parametrize(
    ("method", "message"),
    [(zipfile.ZIP_DEFLATED, "Bad CRC"), (zipfile.ZIP_BZIP2, "more than its stated size")],
)
def test_a_bomb_that_understates_its_size(pack, method, message):
    with pytest.raises(BadInputError, match=message):
        pack({"a": bytes(4 * MB)}, method, setting(SIZE, "<I", 100)).read("a")
