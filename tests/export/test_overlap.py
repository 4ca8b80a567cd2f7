"""Sources and outputs that lie in each other, links, and parts that cannot be reached."""

import os
import shutil
import unicodedata
import zipfile

import pytest

import labelmill
from tests.formats.reading import read, zipped
from tests.support.datasets import make_kitti, make_voc, numbered, put
from tests.support.outputs import findings, published, read_records


@pytest.fixture
def source(tmp_path):
    return make_voc(tmp_path / "s", numbered(10))


@pytest.mark.parametrize(
    "way",
    ["itself", "linked output", "linked source", "part", "images", "linked folder", "linked file"],
)
def test_an_export_is_never_converted_over_itself(source, tmp_path, way):
    export, link, options = tmp_path / "e", tmp_path / "link", {}
    labelmill.convert(source, export, to="kitti")
    link.symlink_to(export)
    given, output = {"linked output": (export, link), "linked source": (link, export)}.get(
        way, (export, export)
    )
    if way == "part":
        given = export / "default"
    elif way == "images":
        given, options = source, {"images": export / "default/image_2"}
    elif way == "linked folder":
        shutil.rmtree(source / "JPEGImages")
        (source / "JPEGImages").symlink_to(export / "default/image_2")
        given = source
    elif way == "linked file":
        (source / "JPEGImages/0000.jpg").unlink()
        (source / "JPEGImages/0000.jpg").symlink_to(export / "default/image_2/0000.jpg")
        given = source
    before = published(export)
    with pytest.raises(labelmill.UsageError, match="name another folder"):
        labelmill.convert(given, output, trainer="tao-detectnet", **options)
    assert published(export) == before


def test_a_version_is_not_converted_into_its_own_folder(source, tmp_path):
    labelmill.convert(source, tmp_path / "e", keep=1)
    with pytest.raises(labelmill.UsageError, match="belongs to the export"):
        labelmill.convert(tmp_path / "e", tmp_path / "e", keep=1, resize="8x8")


def test_a_source_may_lie_inside_the_output(source, tmp_path):
    for count in (10, 12):
        summary = labelmill.convert(make_voc(source, numbered(count)), tmp_path, to="voc")
        assert summary.counts.written.images == count


@pytest.mark.parametrize("options", [{}, {"to": "kitti"}, {"to": "kitti", "keep": 2}])
def test_an_output_does_not_hide_the_source_folder_that_it_is_in(tmp_path, options):
    make_kitti(tmp_path / "s/val", {"v.jpg": [("cat", (2, 4, 30, 40))]})
    for count in (4, 5, 6):
        make_kitti(tmp_path / "s/train", numbered(count))
        summary = labelmill.convert(tmp_path / "s", tmp_path / "s/train", **options)
        assert (summary.counts.read.images, summary.counts.splits["train"].images) == (
            count + 1,
            count,
        )


def test_a_nested_export_is_not_more_data(source, tmp_path):
    labelmill.convert(source, source / "old/voc", to="voc")
    for given in (source, zipped(source)):
        got = read(given)
        assert (len(got.samples), got.codes) == (10, ["export-nested"])
    alone = read(source / "old")
    assert (len(alone.samples), alone.codes) == (10, [])


@pytest.mark.parametrize(
    ("link", "target"), [("b", "set"), ("set/imgs", "JPEGImages"), ("set/xml", "Annotations")]
)
def test_a_link_to_a_sibling_is_read_once(tmp_path, link, target):
    make_voc(tmp_path / "set", numbered(10))
    (tmp_path / link).symlink_to(target)
    got = read(tmp_path)
    assert (len(got.samples), got.failed) == (10, False)
    assert set(got.codes) <= {"image-repeated"}


@pytest.mark.parametrize("name", ["val", "day2"])
def test_a_dangling_link_removes_nothing(tmp_path, name):
    source, output = tmp_path / "s", tmp_path / "out"
    make_voc(source / "train", numbered(4))
    (source / name).symlink_to(make_voc(tmp_path / "disk", {"x.jpg": [("cat", (2, 4, 30, 40))]}))
    labelmill.convert(source, output)
    shutil.rmtree(tmp_path / "disk")
    with pytest.raises(labelmill.DataError, match=f"{name}: it .*leads nowhere"):
        labelmill.convert(source, output)
    assert len(read_records(output)) == 5
    assert labelmill.convert(source, output, max_errors=0).changes.removed == 1
    assert findings(output, "link-broken")


def test_dangling_files(source, tmp_path):
    for name in ("Annotations/gone.xml", "weights.pt"):
        (source / name).symlink_to(tmp_path / "nowhere")
    assert read(source).codes == ["file-invalid", "link-broken"]


def test_an_unreadable_folder_is_a_finding(source, monkeypatch):
    def scandir(path):
        if "locked" in str(path):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    real = os.scandir
    (source / "locked").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)
    got = read(source)
    assert (got.failed, [(f.code, f.where) for f in got.findings]) == (
        True,
        [("source-incomplete", "locked")],
    )


def test_an_image_from_a_damaged_zip_returns_with_the_sound_one(source, tmp_path):
    archive = zipped(source, compression=zipfile.ZIP_STORED)
    sound, image = archive.read_bytes(), (source / "JPEGImages/0003.jpg").read_bytes()
    put(archive, sound.replace(image, image[:-9] + bytes(9)))
    assert labelmill.convert(archive, tmp_path / "out", max_errors=1).counts.written.images == 9
    put(archive, sound)
    summary = labelmill.convert(archive, tmp_path / "out")
    assert (summary.status, len(read_records(tmp_path / "out"))) == ("written", 10)


def test_records_that_name_a_path_follow_its_unicode_form(tmp_path):
    forms = [unicodedata.normalize(form, "café") for form in ("NFD", "NFC", "NFD")]
    source = make_kitti(tmp_path / "s", {f"{forms[0]}.jpg": [("cat", (2, 4, 30, 40))]})
    for form in forms:
        for path in list(source.glob("*/*")):
            path.rename(path.with_stem(form))
        labelmill.convert(source, tmp_path / "out", trainer="tao-detectnet")
        [record] = read_records(tmp_path / "out", "data-fold-*")
        assert record["frame/id"] == [f"image_2/{form}".encode()]
