import ast

import pytest
import yaml
from pycocotools.coco import COCO

import labelmill
from tests.support.checking import errors
from tests.support.datasets import make_coco, numbered, put


@pytest.fixture
def source(tmp_path):
    def edit(document):
        document["annotations"][0]["iscrowd"] = 1
        for each in document["categories"]:
            each["id"] *= 40
        for each in document["annotations"]:
            each |= {"category_id": 40 * each["category_id"], "id": each["id"] - 1}

    return make_coco(tmp_path / "in", numbered(10), edit=edit)


def opened(file, images):
    coco = COCO(file)
    assert {id: each["name"] for id, each in coco.cats.items()} == {1: "cat", 2: "dog"}
    assert all((images / image["file_name"]).is_file() for image in coco.imgs.values())
    assert all(id > 0 and each["area"] > 0 for id, each in coco.anns.items())
    return len(coco.anns)


def test_rf_detr(source, tmp_path):
    summary = labelmill.convert(source, out := tmp_path / "it's", trainer="rf-detr")
    folders = (out / "train", out / "valid")
    assert sum(opened(folder / "_annotations.coco.json", folder) for folder in folders) == 10
    assert ast.parse(summary.spec).body[-1].value.keywords[0].value.value == str(out)
    assert labelmill.check(out).ok


@pytest.mark.parametrize(
    ("trainer", "classmap"), [("tao-dino", "cat dog"), ("tao-rtdetr", "background cat dog")]
)
def test_taos_detectors(source, tmp_path, trainer, classmap):
    text = labelmill.convert(source, out := tmp_path / "out", trainer=trainer).spec
    dataset = yaml.safe_load(text)["dataset"]
    val = dataset["val_data_sources"]
    assert isinstance(val, list) == (trainer == "tao-dino") and dataset["num_classes"] == 3
    both = [*dataset["train_data_sources"], *(val if isinstance(val, list) else [val])]
    # They would learn the crowd as one object.
    assert sum(opened(each["json_file"], out / each["image_dir"]) for each in both) == 9
    assert (out / "classmap.txt").read_text().split() == classmap.split()
    result = labelmill.check(
        out, spec=put(tmp_path / "s.yaml", text.replace("classes: 3", "classes: 2"))
    )
    assert (result.trainer, [error[0] for error in errors(result)]) == (trainer, ["num-classes"])
