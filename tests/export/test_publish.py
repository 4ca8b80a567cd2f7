import hashlib
import json

import pytest

import labelmill
from tests.support.checking import errors
from tests.support.datasets import make_coco, make_kitti, make_voc, numbered, put
from tests.support.outputs import findings, manifest, published, read_records


@pytest.fixture
def voc(tmp_path):
    return make_voc(tmp_path / "voc", numbered(10))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_manifest_lists_every_file_with_its_checksum(voc, out):
    labelmill.convert(voc, out)
    files = published(out)
    del files["manifest.json"]
    assert manifest(out)["files"] == [
        {"path": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in sorted(files.items())
    ]
    assert {"train-00007-of-00008.tfrecord", "annotations/instances_val.json"} < files.keys()


def test_an_export_does_not_depend_on_where_it_was_made(tmp_path):
    for place in ("here", "there"):
        source = make_coco(tmp_path / place / "coco", numbered(6))
        labelmill.convert(source, tmp_path / place / "out")
    here = published(tmp_path / "here" / "out")
    assert here == published(tmp_path / "there" / "out")
    assert not any(bytes(tmp_path) in data for data in here.values())


def test_a_failed_run_leaves_the_previous_export(voc, out):
    labelmill.convert(voc, out)
    before = published(out)
    put(voc / "Annotations/0001.xml", "<annotation><object>")
    put(voc / "JPEGImages/0002.jpg", (voc / "JPEGImages/0002.jpg").read_bytes()[:900])
    (voc / "JPEGImages/0003.jpg").unlink()
    with pytest.raises(labelmill.DataError) as raised:
        labelmill.convert(voc, out)
    assert published(out) == before
    assert {finding["code"] for finding in findings(out)} == {
        "file-invalid",
        "image-invalid",
        "image-missing",
        "too-many-errors",
    }
    assert all(
        word in str(raised.value) for word in ("0001.xml", "0002.jpg", "0003", "--max-errors")
    )
    assert not list(out.glob(".labelmill/s[ct]*/*"))

    summary = labelmill.convert(voc, out, max_errors=3)
    assert (summary.counts.written.images, summary.counts.left_out.images) == (7, 3)
    assert len(read_records(out)) == 7
    assert not (out / ".labelmill/findings.jsonl").exists()


def test_shards_that_rejections_leave_empty_are_dropped(tmp_path, out):
    source = make_voc(tmp_path / "voc", numbered(4))
    put(source / "JPEGImages/0002.jpg", b"not an image")
    labelmill.convert(source, out, val_split=0, max_errors=1)
    shards = sorted(out.glob("*.tfrecord"))
    assert [p.name for p in shards] == [f"train-0000{n}-of-00003.tfrecord" for n in range(3)]
    assert [len(read_records(out, p.name)) for p in shards] == [1, 1, 1]


def test_stale_files_go_and_other_files_stay(voc, out):
    put(out / "notes.txt", "mine")
    put(out / "old.tfrecord", "mine")
    labelmill.convert(voc, out)
    labelmill.convert(voc, out, shards=2, val_split=0, trainer="model-garden")
    assert sorted(published(out)) == [
        "findings.jsonl",
        "images.csv",
        "job.yaml",
        "label_map.pbtxt",
        "manifest.json",
        "notes.txt",
        "old.tfrecord",
        "train-00000-of-00002.tfrecord",
        "train-00001-of-00002.tfrecord",
    ]
    assert [path.name for path in out.glob("spec/*")] == ["model-garden.yaml"]
    assert len(read_records(out, "train-0*")) == 10


@pytest.mark.parametrize(
    "name", ["label_map.pbtxt", "manifest.json", "val-00000-of-00002.tfrecord", "annotations"]
)
def test_files_of_the_same_names_are_refused(voc, out, name):
    put(out / name, "{}")
    with pytest.raises(labelmill.UsageError, match=name):
        labelmill.convert(voc, out)
    assert published(out) == {name: b"{}"}


def test_an_output_inside_the_source_is_not_read_back(voc):
    labelmill.convert(voc, voc / "records")
    assert labelmill.convert(voc, voc / "records").status == "unchanged"


def test_a_manifest_cannot_have_outside_files_removed(voc, out, tmp_path):
    labelmill.convert(voc, out)
    precious, edited = put(tmp_path / "precious", "x"), manifest(out)
    edited["files"].append({"path": "../precious", "size": 1, "sha256": ""})
    put(out / "manifest.json", json.dumps(edited))
    with pytest.raises(labelmill.UsageError, match="outside"):
        labelmill.convert(voc, out)
    assert precious.exists()


def test_a_newer_format_is_refused(voc, out):
    labelmill.convert(voc, out)
    put(out / "manifest.json", json.dumps({**manifest(out), "format_version": 99}))
    with pytest.raises(labelmill.UsageError, match="newer labelmill"):
        labelmill.convert(voc, out)


def test_dont_care_regions_are_counted(tmp_path, out):
    rows = [("Car", (1, 1, 9, 9)), ("DontCare", (2, 2, 8, 8)), ("DontCare", (3, 3, 7, 7))]
    summary = labelmill.convert(make_kitti(tmp_path / "kitti", {"a.png": rows}), out)
    assert summary.labels == {"Car": 1}
    assert "KITTI DontCare region (2)" in findings(out, "not-carried")[0]["message"]


def test_any_fsspec_url_is_an_output(voc, out):
    import fsspec

    labelmill.convert(voc, out)
    labelmill.convert(voc, f"memory://{out}")
    memory = fsspec.filesystem("memory")
    assert {name: memory.cat_file(f"{out}/{name}") for name in published(out)} == published(out)


@pytest.fixture
def crowds(tmp_path):
    def mark(document):
        for annotation in document["annotations"]:
            annotation["iscrowd"] = 1

    return make_coco(tmp_path / "coco", numbered(5), edit=mark)


def test_a_split_of_crowds_alone_stops_unless_it_is_asked_for(crowds, out):
    with pytest.raises(labelmill.DataError, match="5 of 5 objects are crowds"):
        labelmill.convert(crowds, out)
    labelmill.convert(crowds, out, crowds="keep")
    warnings = findings(out, "split-missing")
    assert [finding["where"] for finding in warnings] == ["train", "val"]
    assert all("iscrowd" in finding["hint"] for finding in warnings)
    assert labelmill.check(crowds, trainer="tf-od", crowds="keep").ok


@pytest.mark.parametrize("trainer", ["model-garden", "tao-mask-rcnn", "tao-efficientdet"])
def test_crowds_alone_fail_for_a_trainer_that_skips_them(crowds, out, trainer):
    with pytest.raises(labelmill.DataError, match=f"every object is a crowd, which {trainer}"):
        labelmill.convert(crowds, out, trainer=trainer)
    assert not (out / "manifest.json").exists()
    [(code, where, _)] = errors(labelmill.check(crowds, trainer=trainer))
    assert (code, where) == ("objects-ignored", "train")
