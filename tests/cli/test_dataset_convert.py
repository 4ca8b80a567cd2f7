import glob
import json
from pathlib import Path

import pytest

import labelmill
from labelmill.cli import main
from tests.support import tao
from tests.support.datasets import image_bytes, make_coco, make_kitti, numbered, put, put_image
from tests.support.outputs import read_records

BOX = (2, 2, 20, 20)
KITTI = {
    "image_dir_name": '"image_2"',
    "label_dir_name": '"label_2"',
    "image_extension": '".jpg"',
    "partition_mode": '"random"',
    "num_partitions": 2,
    "val_split": 25,
    "num_shards": 2,
}


@pytest.fixture
def root(tmp_path):
    return make_kitti(tmp_path / "data", numbered(10, ("Car", "Van")))


@pytest.fixture
def run(capsys, tmp_path):
    def run(*arguments, status=0):
        got = main(["dataset-convert", *map(str, arguments)])
        printed = "".join(capsys.readouterr())
        assert got == status, printed
        return printed

    return run


@pytest.fixture
def convert(run, tmp_path):
    def convert(root, *flags, top="", prefix="kitti", status=0, **fields):
        lines = "".join(f"  {key}: {value}\n" for key, value in {**KITTI, **fields}.items())
        text = f'kitti_config {{\n  root_directory_path: "{root}"\n{lines}}}\n{top}'
        spec = put(tmp_path / "spec.txt", text + f'image_directory_path: "{root}"\n')
        return run("-d", spec, "-o", tmp_path / "out" / prefix, *flags, status=status)

    return convert


def visible(tmp_path):
    return sorted(Path(path).name for path in glob.glob(f"{tmp_path}/out/*"))


def frames(tmp_path, pattern):
    return sorted(r["frame/id"][0].decode() for r in read_records(tmp_path / "out", pattern))


def emitted(tmp_path, trainer="tao-detectnet", prefix="kitti"):
    text = (tmp_path / f"out/.labelmill-{prefix}/spec/{trainer}.txt").read_text()
    return tao.parse_spec(text, trainer)


@pytest.mark.runner
def test_random_gives_tao_s_names_and_folds_and_nothing_else_to_a_glob(convert, root, tmp_path):
    convert(root, "-r", tmp_path / "results")
    assert visible(tmp_path) == [
        f"kitti-fold-00{fold}-of-002-shard-0000{shard}-of-00002" for fold in "01" for shard in "01"
    ]
    assert frames(tmp_path, "kitti-fold-000*") == ["image_2/0000", "image_2/0001"]
    loaded = tao.load_layout_a(emitted(tmp_path))
    assert (len(loaded["train"]), len(loaded["val"])) == (8, 2)
    assert {name for r in loaded["train"] for name, _ in tao.objects(r)} == {"car", "van"}
    assert json.loads((tmp_path / "results/status.json").read_text())["status"] == "SUCCESS"


def test_an_absolute_image_folder_is_made_relative(convert, root, tmp_path):
    printed = convert(root, image_dir_name=f'"{root}/image_2/"', image_extension='"jpg"')
    assert "would double the path" in printed and "needs its dot" in printed
    config = emitted(tmp_path)
    assert config.data_sources[0].image_directory_path == str(root)
    assert {r["path"].parent for r in tao.load_layout_a(config)["train"]} == {root / "image_2"}


def test_images_outside_the_root_get_their_own_directory_path(convert, root, tmp_path):
    (root / "image_2").rename(tmp_path / "elsewhere")
    assert f"must be {tmp_path}" in convert(root, image_dir_name='"../elsewhere"')
    assert len(tao.load_layout_a(emitted(tmp_path))["val"]) == 2


def test_the_root_may_be_the_image_folder(convert, root, tmp_path):
    convert(root / "image_2", image_dir_name='"."', label_dir_name='"../label_2"')
    assert frames(tmp_path, "kitti-fold-000*") == ["0000", "0001"]


def test_no_shard_or_validation_fold_is_empty(convert, root, tmp_path):
    printed = convert(root, num_shards=20, val_split=5)
    assert "cannot fill 20 shards" in printed and "less than one image" in printed
    assert [len(read_records(tmp_path / "out", name)) for name in visible(tmp_path)] == [1] * 10


def test_no_validation_and_no_shards(convert, root, tmp_path):
    convert(root, num_shards=0, val_split=0)
    assert visible(tmp_path) == ["kitti-fold-000-of-002"]
    assert len(tao.load_layout_a(emitted(tmp_path))["train"]) == 10


def test_prefixes_share_a_folder_and_each_replaces_only_its_own(convert, root, tmp_path):
    convert(root, prefix="a")
    convert(root, prefix="a-b", num_shards=0)
    convert(root, prefix="a", num_shards=0)
    assert visible(tmp_path) == [f"{p}-fold-00{n}-of-002" for p in ("a-b", "a") for n in "01"]


def test_other_extensions_and_spare_labels_are_passed_over_aloud(convert, root, tmp_path):
    make_kitti(root, {"extra.png": [("Car", BOX), ("DontCare", BOX)]})
    put_image(root / "image_2/0003.png")
    assert "extra.txt" in convert(root)
    assert len(frames(tmp_path, "kitti*")) == 10
    convert(root, image_extension='".png"')
    classes = [r["target/object_class"] for r in read_records(tmp_path / "out", "kitti*")]
    assert classes == [[b"van"], [b"car", b"dontcare"]]


def test_sequences_are_dealt_longest_first_into_reversed_folds(convert, root, tmp_path):
    stems = [f"{n:04d}" for n in range(10)]
    sequences = {"d": stems[:1], "b": stems[1:3], "a": stems[3:5], "c": stems[5:9]}
    put(root / "sequences.json", json.dumps(sequences))
    fields = {"num_partitions": 3, "kitti_sequence_to_frames_file": '"sequences.json"'}
    printed = convert(root, "-f", 1, partition_mode='"sequence"', **fields)
    folds = [[f[-1] for f in frames(tmp_path, f"kitti-fold-00{n}-of-003*")] for n in range(3)]
    assert folds == [list("12"), list("34"), list("05678")]
    assert "0009.txt: sequences.json does not list it" in printed
    assert emitted(tmp_path).validation_fold == 1


MODIFIERS = """sample_modifier_config {
  source_to_target_class_mapping { key: "car" value: "car" }
  source_to_target_class_mapping { key: "van" value: "car" }
  source_to_target_class_mapping { key: "cyclist" value: "bicycle" }
  %s
}
"""


@pytest.mark.parametrize(
    ("rules", "training"),
    [
        ('filter_samples_containing_only: "car"', "cde"),
        ('dominant_target_classes: "car" num_duplicates: 2', "bcdddeee"),
        (
            'dominant_target_classes: "car" num_duplicates: 1 '
            'minimum_target_class_imbalance { key: "bicycle" value: 0.4 }',
            "bccddee",
        ),
    ],
)
def test_sample_modifiers_spare_the_validation_fold(convert, tmp_path, rules, training):
    car, van, cyclist = ((name, BOX) for name in ("Car", "Van", "Cyclist"))
    images = {"a": [car], "b": [car, van], "c": [car, van, cyclist], "d": [cyclist]}
    images["e"] = [car, cyclist, cyclist]
    root = make_kitti(tmp_path / "set", {f"{stem}.jpg": rows for stem, rows in images.items()})
    convert(root, "-f", 0, top=MODIFIERS % rules, val_split=20)
    assert frames(tmp_path, "kitti-fold-000*") == ["image_2/a"]
    assert "".join(frame[-1] for frame in frames(tmp_path, "kitti-fold-001*")) == training


def test_max_training_samples(convert, root, tmp_path):
    convert(root, "-f", 0, top=MODIFIERS % "max_training_samples: 3")
    assert [len(frames(tmp_path, f"kitti-fold-00{n}*")) for n in "01"] == [2, 3]


def test_layout_b_bakes_in_the_mapping(convert, tmp_path):
    rows = [("Van", BOX), ("Tram", BOX), ("Cyclist", BOX), ("DontCare", BOX)]
    root = make_kitti(tmp_path / "set", {f"{n}.jpg": rows for n in range(4)})
    pairs = {"van": "car", "pedestrian": "adult", "cyclist": "rider"}
    top = "".join(f'target_class_mapping {{ key: "{k}" value: "{v}" }}\n' for k, v in pairs.items())
    convert(root, "--trainer", "tao-ssd", top=top, num_shards=1)
    names = [f"kitti-fold-00{n}-of-002-shard-00000-of-00001" for n in "01"]
    assert visible(tmp_path) == [f"idx-{name}" for name in names] + names
    assert [r["target/object_class_id"] for r in read_records(tmp_path / "out", "kitti*")] == [
        [2, 3]
    ] * 4
    config = emitted(tmp_path, "tao-ssd")
    assert glob.glob(config.data_sources[0].tfrecords_path) == [f"{tmp_path}/out/{names[1]}"]
    labels = Path(config.validation_data_sources[0].label_directory_path)
    assert [line.split()[0] for line in (labels / "0.txt").read_text().splitlines()] == [
        "car",
        "rider",
    ]
    assert sorted(set(tao.class_mapping(config).values())) == ["adult", "car", "rider"]


def test_layout_b_takes_a_file_of_class_names(convert, root, tmp_path):
    convert(root, "--trainer", "tao-retinanet", "-c", put(tmp_path / "names", "Van\r\nbus\r\n"))
    records = read_records(tmp_path / "out", "kitti*")
    assert [id for r in records for id in r["target/object_class_id"]] == [2.0] * 5


def test_coco_config_makes_a_fold_of_each_file(run, tmp_path):
    make_coco(tmp_path / "coco/val", numbered(2, ("Traffic light",)))
    make_coco(tmp_path / "coco/train", numbered(5, ("Traffic light",)))
    spec = f"""coco_config {{
      root_directory_path: "{tmp_path}/coco"
      img_dir_names: ["val/images", "train/images"]
      annotation_files: ["val/annotations/instances.json", "train/annotations/instances.json"]
      num_partitions: 2
      num_shards: [1, 3]
    }}"""
    run("-d", put(tmp_path / "spec", spec), "-o", tmp_path / "out/coco", "--trainer", "tao-yolo")
    assert visible(tmp_path)[0] == "coco-fold-000-of-002-shard-00000-of-00001"
    assert visible(tmp_path)[3:] == ["coco-fold-001-of-002-shard-00002-of-00003"]
    loaded = tao.load_layout_a(emitted(tmp_path, "tao-yolo", "coco"))
    assert {r["path"].parts[-3] for r in loaded["val"]} == {"val"}
    assert [r["target/object_class"] for r in loaded["train"]] == [[b"trafficlight"]] * 5


def test_the_flag_form_keeps_ids_and_does_not_split(run, tmp_path):
    coco = make_coco(tmp_path / "coco", numbered(3))
    flags = (
        "-i",
        coco / "images",
        "-a",
        coco / "annotations/instances.json",
        "-o",
        tmp_path / "out",
    )
    run(*flags, "--include_masks")
    printed = run(*flags, "-t", "val", "-s", 1)
    assert visible(tmp_path) == [
        *(f"instances-0000{n}-of-00003.tfrecord" for n in range(3)),
        "val-00000-of-00001.tfrecord",
    ]
    records = read_records(tmp_path / "out", "instances*")
    assert sorted((r["image/source_id"][0], r["image/filename"][0]) for r in records) == [
        (b"%d" % (n + 1), b"%04d.jpg" % n) for n in range(3)
    ]
    assert all(len(record["image/object/mask"]) == 1 for record in records)
    assert not any("image/object/mask" in r for r in read_records(tmp_path / "out", "val*"))
    assert "will not do for Mask R-CNN" in printed
    config = emitted(tmp_path, "tao-efficientdet", "val")
    assert len(glob.glob(config.validation_file_pattern)) == 1
    assert len(json.loads(Path(config.validation_json_file).read_text())["images"]) == 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"val_splitt": 1}, "line 10"),
        ({"val_split": 100}, "percentage under 100"),
        ({"partition_mode": '""'}, 'set it to "random" or "sequence"'),
        ({"partition_mode": '"sequence"'}, "kitti_sequence_to_frames_file is not set"),
        ({"label_dir_name": '"labels"'}, "label_dir_name: there is no folder"),
        ({"num_shards": -1}, "num_shards runs from 0"),
        ({"top": MODIFIERS % 'dominant_target_classes: "bus"'}, "'bus'"),
    ],
)
def test_a_wrong_spec_exits_2(convert, root, tmp_path, fields, message):
    printed = convert(root, status=2, **fields)
    assert "spec.txt" in printed and message in printed
    assert not (tmp_path / "out").exists()


def test_the_corpus_s_kitti_set(convert, corpus, tmp_path):
    convert(corpus / "kitti-avod/object/training", image_extension='".png"', val_split=20)
    loaded = tao.load_layout_a(emitted(tmp_path))
    assert sum(len(tao.objects(r)) for records in loaded.values() for r in records) == 30


def test_check_verifies_each_prefix_s_checksums(convert, root, tmp_path):
    convert(root, prefix="a", num_shards=0)
    convert(root, prefix="b", num_shards=0)
    (tmp_path / "out/b-fold-000-of-002").unlink()
    found = labelmill.check(tmp_path / "out", quick=True).findings
    assert [f.where for f in found if f.code == "export-changed"] == ["b-fold-000-of-002"]


def test_it_says_why_images_that_need_a_repair_are_copied(convert, root):
    put(root / "image_2/0003.jpg", image_bytes(format="BMP"))
    assert "the images are copied, since some need a repair" in convert(root)
