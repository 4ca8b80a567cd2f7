"""labelmill's own output. tests/peers/test_check_exports.py sweeps the whole corpus."""

import shutil

import pytest

import labelmill
from labelmill.cli import main
from labelmill.storage import commit
from tests.support.checking import errors, found
from tests.support.datasets import make_coco, make_kitti, numbered, put

UNCHANGED = "files changed since the export"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    labelmill.convert(make_coco(root / "coco", numbered(10)), root / "out", trainer="tao-mask-rcnn")
    return root


@pytest.fixture
def export(original, tmp_path):
    return shutil.copytree(original / "out", tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "trainer", "mount"),
    [
        ("voc-icevision", "tao-mask-rcnn", ["/workspace/data"]),
        ("voc-raccoon", "tao-ssd", []),
        ("coco-labelstudio", "tao-yolo", ["/workspace/data"]),
        ("voc-raccoon", "dl4j-yolo", []),
    ],
)
def test_an_export_passes_after_it_is_moved(corpus, tmp_path, name, trainer, mount):
    labelmill.convert(corpus / name, tmp_path / "out", trainer=trainer, mount=mount)
    moved = (tmp_path / "out").rename(tmp_path / "moved [1]")
    [spec] = (moved / "spec").iterdir()
    result = labelmill.check(moved, spec=spec)
    assert (errors(result), found(result, "path-unverified")) == ([], [])
    assert result.trainer == trainer
    assert UNCHANGED in result.ruled_out


def test_the_output_of_dataset_convert_passes(tmp_path):
    kitti = make_kitti(tmp_path / "kitti", numbered(8))
    coco = make_coco(tmp_path / "coco", numbered(8))
    spec = put(
        tmp_path / "spec.txt",
        f'kitti_config {{ root_directory_path: "{kitti}" image_dir_name: "image_2" '
        'label_dir_name: "label_2" image_extension: ".jpg" partition_mode: "random" '
        "num_partitions: 2 val_split: 25 num_shards: 2 }",
    )
    commands = {
        "tao-detectnet": f"-d {spec} -o {tmp_path}/tao-detectnet/train",
        "tao-mask-rcnn": f"-i {coco}/images -a {coco}/annotations/instances.json "
        f"-o {tmp_path}/tao-mask-rcnn -t train -s 2 --include_masks",
    }
    for trainer, flags in commands.items():
        assert main(["dataset-convert", *flags.split()]) == 0
        [emitted] = (tmp_path / trainer).glob(".labelmill-train/spec/*")
        result = labelmill.check(tmp_path / trainer, spec=emitted)
        assert (errors(result), result.trainer) == ([], trainer)
        assert sum(counts.images for counts in result.splits.values()) == 8


def test_changed_cut_and_deleted_files_differ_from_the_manifest(export):
    first, second = sorted(export.glob("train-*"))[:2]
    first.unlink()
    second.write_bytes(b"")
    labels = export / "label_map.pbtxt"
    labels.write_text(labels.read_text().replace("cat", "cow"))
    result = labelmill.check(export, quick=True)
    changed = {f.where: f.message.partition(", so")[0] for f in found(result, "export-changed")}
    assert changed.pop(second.name).startswith("it has 0 of ")
    assert changed == {first.name: "it is gone", labels.name: "its checksum differs"}
    assert not result.ok
    assert UNCHANGED not in result.ruled_out


@pytest.mark.parametrize("content", [None, '{"format_version": 1, "fi'])
def test_a_lost_manifest_is_an_error(export, content):
    (export / "manifest.json").unlink()
    if content:
        put(export / "manifest.json", content)
    assert ("export-changed", "manifest.json") in [e[:2] for e in errors(labelmill.check(export))]


def test_a_commit_cut_short_is_unfinished(original, export, monkeypatch):
    def die(folder, move):
        raise labelmill.TryAgainError("stopped")

    with monkeypatch.context() as patch, pytest.raises(labelmill.TryAgainError):
        patch.setattr(commit, "_move", die)
        labelmill.convert(original / "coco", export, trainer="tao-mask-rcnn", shards=2)
    result = labelmill.check(export)
    assert [code for code, _, _ in errors(result)] == ["export-unfinished"]
    assert UNCHANGED not in result.ruled_out
