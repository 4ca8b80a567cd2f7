import glob
import re
import shlex

import pytest
import yaml

import labelmill
from labelmill.cli import main
from labelmill.model.registry import TRAINERS
from labelmill.model.trainer import RecordLayout
from labelmill.trainers.base import find_trainer
from tests.support import tao
from tests.support.corpus import ROOT
from tests.support.datasets import make_coco, make_voc, numbered
from tests.support.outputs import findings

INPUT_READER = {
    "label_map_path": str,
    "tf_record_input_reader": {"input_path": [str]},
    "max_number_of_boxes": int,
}


def test_every_trainer_can_be_chosen():
    assert [find_trainer(name).facts.name for name in TRAINERS] == list(TRAINERS)


@pytest.mark.parametrize(
    ("trainer", "num_classes", "limit"),
    [
        ("tf-od", 9, "max_number_of_boxes: 201"),
        ("model-garden", 10, "max_num_instances: 201"),
        ("tao-mask-rcnn", 10, "max_num_instances: 201"),
        ("tao-efficientdet", 10, "max_instances_per_image: 202"),
    ],
)
def test_the_spec_fits_the_export(tmp_path, trainer, num_classes, limit):
    def edit(document):
        document["categories"].append({"id": 9, "name": "unused"})

    images = {**numbered(4), "crowded.jpg": [("cat", (1, 1, 30, 30))] * 201}
    source, output = make_coco(tmp_path / "in", images, edit=edit), tmp_path / "out [1]"
    spec = labelmill.convert(source, output, trainer=trainer).spec
    assert re.search(rf"num_classes: {num_classes}\b", spec)
    assert limit in spec
    assert len(findings(output, "too-many-objects")) == 1
    matched = []
    for path in re.findall(r'"(/.*)"', spec):
        if "*" in path:
            matched += glob.glob(path)
        else:
            assert (output / path).is_file()
    assert sorted(matched) == sorted(map(str, output.glob("*.tfrecord")))


def test_without_val_the_spec_evaluates_on_test(tmp_path):
    source = make_coco(tmp_path / "in", numbered(4))
    options = {"trainer": "model-garden", "val_split": 0, "test_split": 0.25}
    task = yaml.safe_load(labelmill.convert(source, tmp_path / "out", **options).spec)["task"]
    assert task["validation_data"]["input_path"] == f"{tmp_path}/out/test-*.tfrecord"
    assert task["annotation_file"] == f"{tmp_path}/out/annotations/instances_test.json"


@pytest.mark.parametrize(
    ("trainer", "limit", "raised"),
    [
        ("tf-od", 100, "max_number_of_boxes: 101"),
        ("model-garden", 100, "max_num_instances: 101"),
        ("tao-mask-rcnn", 200, "max_num_instances: 201"),
        ("tao-efficientdet", 99, "max_instances_per_image: 101"),
        ("tao-faster-rcnn", 100, "max_objects_num_per_image: 101"),
    ],
)
def test_the_warning_starts_one_past_the_limit(tmp_path, trainer, limit, raised):
    one = [("cat", (1, 1, 30, 30))]
    source = make_coco(tmp_path / "in", {"at.jpg": one * limit, "past.jpg": one * (limit + 1)})
    assert raised in labelmill.convert(source, tmp_path / "out", trainer=trainer).spec
    [finding] = findings(tmp_path / "out", "too-many-objects")
    assert "past" in finding["where"]
    assert raised.partition(":")[0] in finding["message"]


@pytest.mark.parametrize("trainer", [name for name in TRAINERS if find_trainer(name).facts.layout])
def test_specs_parse_whatever_the_names(tmp_path, trainer):
    names = ['say "hi" \\n', "猫 #1 {{ x }}", "l'été"]
    folder = tmp_path / "a \"b\" 'c' é猫🐈 #{d}: \\t [1]\x7f\x85\u2028"
    source, output = make_coco(folder / "in", numbered(6, names)), folder / "out"
    masks = "off" if trainer == "tf-od" else "auto"
    labelmill.convert(source, output, trainer=trainer, masks=masks)
    [file] = (output / "spec").glob(f"{trainer}.*")
    spec = file.read_text("utf-8")
    if trainer == "tf-od":
        readers = dict.fromkeys(("train_input_reader", "eval_input_reader"), INPUT_READER)
        reader = tao.parse_text(spec, readers).train_input_reader
        assert reader.label_map_path == f"{output}/label_map.pbtxt"
        [pattern] = reader.tf_record_input_reader.input_path
    elif trainer.startswith("model-garden"):
        pattern = yaml.safe_load(spec)["task"]["train_data"]["input_path"]
    elif find_trainer(trainer).facts.layout is RecordLayout.IMAGE:
        pattern = tao.parse_spec(spec, trainer).training_file_pattern
    else:
        config = tao.parse_spec(spec, trainer)
        mapping = tao.class_mapping(config)
        assert set(mapping if trainer == "tao-detectnet" else mapping.values()) == set(names)
        pattern = config.data_sources[0].tfrecords_path
        if find_trainer(trainer).facts.layout is RecordLayout.FRAME_PATH:
            assert sum(map(len, tao.load_layout_a(config).values())) == 6
    # For records that name their images, the pattern takes in the validation fold.
    images = 6 if find_trainer(trainer).facts.layout is RecordLayout.FRAME_PATH else 5
    assert sum(len(tao.records_of(path)) for path in glob.glob(pattern)) == images


def test_the_detectnet_page_runs(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/trainers.md").read_text()
    [command] = re.findall(r"^labelmill (.*tao-detectnet.*)", page, re.M)
    make_voc(tmp_path / "pets", numbered(10), size=(640, 480))
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(command)) == 0
    spec = (tmp_path / "pets-tao/spec/tao-detectnet.txt").read_text()
    assert spec in capsys.readouterr().out
    assert spec in page
    loaded = tao.load_layout_a(tao.parse_spec(spec), {"/workspace/pets": tmp_path / "pets-tao"})
    assert (len(loaded["train"]), len(loaded["val"])) == (8, 2)


def test_the_trainers_page_agrees_with_the_table():
    page = (ROOT / "docs/trainers.md").read_text()
    for trainer in (find_trainer(name).facts for name in TRAINERS):
        [row] = re.findall(rf"^\| `{trainer.name}` \|.*", page, re.M)
        _, layout, num_classes, limit = (cell.strip() for cell in row.split("|")[2:6])
        assert layout.replace("`", "").lower() == (
            trainer.layout.value if trainer.layout else f"a {trainer.format} folder"
        )
        assert num_classes.endswith("+ 1") == trainer.counts_background
        assert limit.partition(",")[0] == str(
            trainer.object_limit.most if trainer.object_limit else "none"
        )
