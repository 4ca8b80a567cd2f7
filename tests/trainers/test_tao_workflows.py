"""The commands and specs of TAO's tutorials, and what its trainers do with ours."""

import glob
import io
import json
import re

import numpy as np
import pytest
import yaml
from PIL import Image

import labelmill
from labelmill.cli import main
from tests.support.checking import errors, found
from tests.support.datasets import make_coco, make_kitti, numbered, put
from tests.support.outputs import findings

HOME = "/workspace/tao-experiments"
MAPPING = 'target_class_mapping { key: "car" value: "car" }\n'
MAPPING += 'target_class_mapping { key: "van" value: "van" }\n'
CONVERT = f"""kitti_config {{
  root_directory_path: "{HOME}/data/training" image_dir_name: "image_2" label_dir_name: "label_2"
  image_extension: ".jpg" num_shards: 1 %s
}}
{MAPPING}"""
RANDOM = 'partition_mode: "random" num_partitions: 2 val_split: 0'
FOLDERS = f'{{ image_directory_path: "{HOME}/data/%s/image_2" '
FOLDERS += f'label_directory_path: "{HOME}/data/%s/label_2" }}'


@pytest.fixture
def mount(tmp_path):
    images = list(numbered(16, ("Car", "Van")).items())
    make_kitti(tmp_path / "data/training", dict(images[:12]))
    make_kitti(tmp_path / "data/val", dict(images[12:]) | {"t.jpg": [("Tram", (1, 1, 9, 9))]})
    return f"{tmp_path}:{HOME}"


def convert(tmp_path, mount, *flags, division=RANDOM):
    put(tmp_path / "specs/convert.txt", CONVERT % division)
    paths = ["-d", f"{HOME}/specs/convert.txt", "-o", f"{HOME}/records/kitti", "-r", f"{HOME}/log/"]
    assert main(["dataset-convert", "--gpu_index", "0", *paths, "--mount", mount, *flags]) == 0


def ssd_spec(tmp_path, train, mapping=MAPPING):
    data = f"data_sources: {train} {mapping} validation_data_sources: {FOLDERS % ('val', 'val')}"
    return put(tmp_path / "specs/train.txt", f"ssd_config {{}}\ndataset_config {{ {data} }}")


def test_a_tutorials_command_with_its_containers_paths(tmp_path, mount, capsys):
    convert(tmp_path, mount)
    assert "the records and the spec are for tao-detectnet" in capsys.readouterr().out
    assert (tmp_path / "log/status.json").exists()
    assert f"{HOME}/data/training" in next(tmp_path.rglob("tao-detectnet.txt")).read_text()


def test_ssd_ids_are_checked_against_the_hidden_label_map(tmp_path, mount):
    convert(tmp_path, mount, "--trainer=tao-ssd")
    records = f'{{ tfrecords_path: "{HOME}/records/kitti*" }}'
    sound = labelmill.check(spec=ssd_spec(tmp_path, records), mount=mount)
    assert [f for f in sound.findings if f.severity != "info"] == []
    assert {name: counts.images for name, counts in sound.splits.items()} == {"train": 12, "val": 5}
    shifted = ssd_spec(tmp_path, records, MAPPING.replace('value: "van"', 'value: "bus"'))
    assert "mixed up" in errors(labelmill.check(spec=shifted, mount=mount))[0][2]


def test_a_spec_that_trains_from_kitti_folders(tmp_path, mount):
    spec = ssd_spec(tmp_path, FOLDERS % ("training", "training"))
    result = labelmill.check(spec=spec, mount=mount)
    assert result.ok and [counts.images for counts in result.splits.values()] == [12, 5]
    put(tmp_path / "data/training/image_2/0001.jpg", b"no image")
    assert [e[0] for e in errors(labelmill.check(spec=spec, mount=mount))] == ["image-invalid"]
    with pytest.raises(labelmill.UsageError, match="there is nothing at"):
        labelmill.check(spec=ssd_spec(tmp_path, FOLDERS % ("x", "x")), mount=mount)


@pytest.mark.parametrize("held_out", [0, 10])
def test_the_patterns_of_twelve_folds_match_exactly_those_for_training(tmp_path, mount, held_out):
    put(tmp_path / "data/training/s.json", json.dumps({n: [f"{n:04d}"] for n in range(12)}))
    division = (
        'partition_mode: "sequence" num_partitions: 12 kitti_sequence_to_frames_file: "s.json"'
    )
    convert(tmp_path, mount, "--trainer=tao-ssd", "-f", str(held_out), division=division)
    text = (spec := next(tmp_path.rglob("tao-ssd.txt"))).read_text()
    patterns = re.findall(r'tfrecords_path: "(.*)"', text.replace(HOME, str(tmp_path)))
    folds = [int(re.search(r"fold-(\d+)", f)[1]) for each in patterns for f in glob.glob(each)]
    assert sorted(folds) == [n for n in range(12) if n != held_out]
    assert not found(labelmill.check(spec=spec, mount=mount), "split-leak")
    leaky = put(tmp_path / "leaky.txt", re.sub(r"fold-0\d[^-]+-of", "fold-*-of", text))
    assert found(labelmill.check(spec=leaky, mount=mount), "split-leak")


def test_tensorflow_2s_efficientdet(tmp_path):
    make_coco(tmp_path / "coco", numbered(6))
    block = {"image_dir": f"{HOME}/coco/images", "tag": "train", "num_shards": 2}
    block["annotations_file"] = f"{HOME}/coco/annotations/instances.json"
    put(
        tmp_path / "train.yaml",
        yaml.safe_dump({"dataset_convert": block, "results_dir": "RESULTS"}),
    )
    words = [f"dataset_convert.results_dir={HOME}/out", "dataset_convert.tag=val"]
    mount = f"--mount={tmp_path}:{HOME}"
    assert main(["dataset_convert", "-e", f"{HOME}/train.yaml", *words, mount]) == 0
    assert len(list(tmp_path.glob("out/val-*-of-00002.tfrecord"))) == 2

    labelmill.convert(tmp_path / "coco", output := tmp_path / "own", trainer="tao-efficientdet")
    dataset = yaml.safe_load((spec := output / "spec/tao-efficientdet-tf2.yaml").read_text())[
        "dataset"
    ]
    assert (dataset["num_classes"], dataset["train_tfrecords"]) == (
        3,
        [f"{output}/train-*.tfrecord"],
    )
    result = labelmill.check(spec=spec)
    assert (result.ok, result.trainer) == (True, "tao-efficientdet")
    labelmill.convert(tmp_path / "coco", output)
    assert not spec.exists()


def test_detectnets_values_are_valid_scope_names_and_agree_with_its_costs(tmp_path):
    import tensorflow as tf

    names = ("potted plant", "potted_plant", "café", "o'clock", "a(b)", "r&d", "c++", "猫")
    source, output = make_coco(tmp_path / "coco", numbered(16, names)), tmp_path / "out"
    labelmill.convert(source, output, trainer="tao-detectnet")
    text = (output / "spec/tao-detectnet.txt").read_text()
    values = re.findall(r'value: "(.*)"', text)
    assert len(set(values)) == 8 and len(findings(output, "class-renamed")) == 7
    with tf.Graph().as_default(), tf.compat.v1.variable_scope("cost_sums"):
        for value in values:
            tf.compat.v1.get_variable(f"{value}-cov", initializer=0.0)

    def faults(text):
        return [e[2] for e in errors(labelmill.check(output, spec=put(tmp_path / "s.txt", text)))]

    def costs(names):
        blocks = "".join(
            f'target_classes {{ name: "{n}" objectives {{ name: "cov" }} }}' for n in names
        )
        return f"cost_function_config {{ {blocks} }}"

    assert faults(text + costs(values)) == []
    assert "never learned" in faults(text + costs(["car"]))[0]
    assert "not a valid scope name" in faults(text.replace('"cafe"', '"c f"'))[0]


def test_only_the_records_that_a_spec_matches_are_judged(tmp_path):
    output = tmp_path / "out"
    labelmill.convert(make_coco(tmp_path / "coco", numbered(10)), output, trainer="tao-mask-rcnn")
    labelmill.convert(make_coco(tmp_path / "old", numbered(3), masks=False), tmp_path / "boxes")
    put(output / "old.tfrecord", next((tmp_path / "boxes").glob("train-*")).read_bytes())
    spec = put(tmp_path / "spec.txt", (output / "spec/tao-mask-rcnn.txt").read_text())
    for result in (labelmill.check(output, spec=spec), labelmill.check(spec=spec)):
        assert result.ok and [counts.images for counts in result.splits.values()] == [8, 2]
        assert "old.tfrecord" in found(result, "other-file")[0].message


@pytest.mark.parametrize(
    ("trainer", "batch"),
    [("tf-od", "eval_config { batch_size: %d }"), ("tao-mask-rcnn", "eval_batch_size: %d")],
)
def test_a_validation_set_under_one_batch(tmp_path, trainer, batch):
    output = tmp_path / "out"
    text = labelmill.convert(
        make_coco(tmp_path / "coco", numbered(15)), output, trainer=trainer
    ).spec
    assert ("batch_size at 3 or less" in text) == (trainer != "tf-od")
    for size in (3, 4):
        result = labelmill.check(output, spec=put(tmp_path / "spec.txt", text + batch % size))
        assert any("fill no batch" in error[2] for error in errors(result)) == (size == 4)


@pytest.mark.parametrize("names", [("1", "2", "a"), ("potted plant", "cat")])
def test_our_own_ssd_export_passes(tmp_path, names):
    labelmill.convert(
        make_coco(tmp_path / "coco", numbered(15, names)), tmp_path / "o", trainer="tao-ssd"
    )
    result = labelmill.check(tmp_path / "o")
    assert [finding for finding in result.findings if finding.severity != "info"] == []
    assert set(result.splits["val"].classes) == set(names)


def test_ssds_validation_images_have_8_bits(tmp_path):
    levels = np.random.default_rng(0).integers(0, 65536, (5, 48, 64), np.uint16)
    for n, pixels in enumerate(levels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        put(tmp_path / f"in/images/{n}.png", buffer.getvalue())
    make_coco(tmp_path / "in", {f"{n}.png": [("cat", (1, 1, 9, 9))] for n in range(5)})
    labelmill.convert(tmp_path / "in", tmp_path / "out", trainer="tao-retinanet")
    (file,) = tmp_path.glob("out/val/image_2/*")
    assert np.array_equal(Image.open(file), levels[int(file.stem)] >> 8)
