import gzip
import io
import os
import pickle
import shutil
import tarfile
import zipfile
import zlib
from types import SimpleNamespace

import pytest

from labelmill.model import limits
from labelmill.model.errors import BadInputError
from labelmill.storage import unpacking
from labelmill.storage.folder import Entry, Gap
from labelmill.storage.roots import ZIP_PREFIX, Storage
from labelmill.storage.tables import rows_of

TEXT = b"0123456789" * 150
LONG = "d" * 120 + "/caf\u00e9" + "n" * 120


def packed(members, mode="w", format=tarfile.PAX_FORMAT):
    """A member is a name with its bytes, or with its type and the target of its link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, format=format) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = content
                archive.addfile(info)
    return file.getvalue()


@pytest.fixture(params=["in a job", "in this process"])
def opened(request, tmp_path):
    def open_bytes(data, name="a.tar"):
        (tmp_path / name).write_bytes(data)
        scratch = str(tmp_path / "scratch") if request.param == "in a job" else None
        return Storage(scratch=scratch).root(f"{ZIP_PREFIX}{tmp_path / name}")

    return open_bytes


def contents(folder):
    return {path: folder.read(path) for path in folder.files()["path"].to_pylist()}


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_members_are_read_whole_and_in_part(opened, mode, format):
    members = {"BZh": TEXT, "empty": b"", LONG: TEXT[::-1]}
    folder = opened(packed(members.items(), mode, format))
    assert contents(folder) == members
    assert folder.read("BZh", 3, 7) == b"3456" and folder.read("BZh", 1498, 9999) == b"89"
    assert next(rows_of(Entry, folder.files())).checksum == f"crc32:{zlib.crc32(TEXT):08x}"
    with folder.open(LONG) as file:
        assert file.read(4) + file.read() == TEXT[::-1]
        file.seek(-2, os.SEEK_END)
        assert file.read() == b"10"


def test_no_name_leads_out_and_clutter_is_not_listed(opened, tmp_path):
    names = ["./a", "b\\c", f"{tmp_path}/d", "../e", "f/../../g", "__MACOSX/a", "b/._c"]
    devices = [("pipe", (tarfile.FIFOTYPE, "")), ("disk", (tarfile.BLKTYPE, ""))]
    folder = opened(packed([*((name, b"x") for name in names), *devices, ("a", b"y")], "w:gz"))
    inside = dict.fromkeys(["b/c", f"{tmp_path}/d"[1:], "e", "g"], b"x")
    assert contents(folder) == {"a": b"y"} | inside
    assert {path.name for path in tmp_path.iterdir()} <= {"a.tar", "scratch"}


def test_links_are_followed_inside_the_archive_only(opened, tmp_path):
    (tmp_path / "secret").write_text("secret")
    links = {
        "b/early": "../linked/x",
        "linked": "a",
        "a/up": "..",
        "out": "../secret",
        "absolute": str(tmp_path / "secret"),
        "loop": "loop",
    }
    members = [(name, (tarfile.SYMTYPE, target)) for name, target in links.items()]
    members += [("./a/x", TEXT), ("hard", (tarfile.LNKTYPE, "./a/x"))]
    members += [("lost", (tarfile.LNKTYPE, str(tmp_path / "secret"))), ("caf\udce9", b"")]
    folder = opened(packed(members, format=tarfile.GNU_FORMAT))
    assert contents(folder) == dict.fromkeys(["a/x", "b/early", "hard", "linked/x"], TEXT)
    assert [entry.path for entry in rows_of(Entry, folder.files()) if entry.is_alias] == [
        "linked/x"
    ]
    broken = {Gap(name, is_link=True) for name in ("out", "absolute", "loop", "lost")}
    assert set(folder.tree().gaps) == {*broken, Gap("caf?", False, is_misnamed=True)}


PLAIN = packed([("a", TEXT), ("b", TEXT)], format=tarfile.USTAR_FORMAT)
GZIPPED = gzip.compress(PLAIN)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (PLAIN[:1000], "is cut short"),
        (PLAIN[:2048], "is cut short"),
        (PLAIN[:2100], "is cut short"),
        (GZIPPED[:-4], "is cut short"),
        (GZIPPED[:20], "is cut short"),
        (GZIPPED[:-8] + bytes(8), "is damaged .CRC"),
        (PLAIN[:2048] + b"?" + PLAIN[2049:], "is damaged .a header is broken"),
        (PLAIN + PLAIN, "more data follows its end"),
        (gzip.compress(PLAIN[:1024] + bytes(10 << 20), 1), "a long run of zeros"),
        (gzip.compress(TEXT), "is damaged"),
        (TEXT, "is not a tar archive"),
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"Rar!\x1a\x07\x00", "is a RAR archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_told_with_the_archives_name(opened, data, words):
    with pytest.raises(BadInputError, match=f"^a.tgz .*{words}"):
        opened(data, "a.tgz")


def test_the_content_counts_and_not_the_suffix(opened):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a", TEXT)
    for name, data in {"a.tar": file.getvalue(), "b.zip": GZIPPED, "c.TGZ": PLAIN}.items():
        assert opened(data, name).read("a") == TEXT


def test_a_member_past_the_limit_is_refused_by_its_header(opened):
    info = tarfile.TarInfo("zeros")
    info.size = 1 << 40
    with pytest.raises(BadInputError, match=r"^a\.tar expands past the limit of 200 times"):
        opened(gzip.compress(info.tobuf()))
    info.type = tarfile.GNUTYPE_LONGNAME
    with pytest.raises(BadInputError, match="a header claims"):
        opened(info.tobuf(tarfile.GNU_FORMAT), "b.tar")


def test_too_many_members(opened, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TAR_MEMBERS", 1)
    with pytest.raises(BadInputError, match=r"^a\.tar holds more than the limit of 1 members"):
        opened(PLAIN)


def test_only_a_compressed_tar_needs_room(opened, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    assert opened(PLAIN).read("b") == TEXT
    with pytest.raises(OSError, match=r"unpacking b\.tgz takes at least"):
        opened(GZIPPED, "b.tgz")


@pytest.mark.parametrize("is_job", [True, False])
def test_a_tar_is_unpacked_once(tmp_path, monkeypatch, is_job):
    passes, index_tar = [], unpacking.index_tar
    monkeypatch.setattr(unpacking, "index_tar", lambda *a: passes.append(a) or index_tar(*a))
    (tmp_path / "a.tgz").write_bytes(GZIPPED)
    storage = Storage(scratch=str(tmp_path / "scratch") if is_job else None)
    for each in (storage, pickle.loads(pickle.dumps(storage))):
        assert each.root(f"{ZIP_PREFIX}{tmp_path}/a.tgz").read("b") == TEXT
    assert len(passes) == 1


def test_a_replaced_tar_is_read_anew(tmp_path):
    for text in (TEXT, b"new"):
        (tmp_path / "a.tgz").write_bytes(packed([("a", text)], "w:gz"))
        assert Storage().root(f"{ZIP_PREFIX}{tmp_path}/a.tgz").read("a") == text
