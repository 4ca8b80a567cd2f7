"""check --predictions: COCO's AP, and the images that likely have a wrong label."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import labelmill
from benchmarks.spoiling import KINDS, Simulation
from benchmarks.suspects import average_precision, labelmill_doubts, plain_doubts, spoilings
from labelmill.cli import main
from labelmill.model.errors import UsageError
from tests.support.checking import errors
from tests.support.datasets import make_coco, put

CLASSES = ("cat", "dog", "fox")
WRONG = {"0003.jpg": "missing", "0007.jpg": "extra", "0011.jpg": "box", "0016.jpg": "class"}


def true_objects(number):
    left, top = np.random.default_rng(number).integers(0, 14, 2).tolist()
    return [
        (CLASSES[number % 3], (left, top, left + 16, top + 14)),
        (CLASSES[number // 3 % 3], (32 + top, 18 + left, 48 + top, 33 + left)),
    ]


def results(image_id, number):
    """The model finds the true objects, and imagines a faint one."""
    found = [(name, box, 0.8 + number % 7 / 40) for name, box in true_objects(number)]
    return [
        {
            "image_id": image_id,
            "category_id": CLASSES.index(name) + 1,
            "bbox": [left + 0.3, top + number % 3 / 4, right - left, bottom - top],
            "score": score,
        }
        for name, (left, top, right, bottom), score in [*found, ("cat", (50, 1, 60, 9), 0.05)]
    ]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    images = {f"{n:04d}.jpg": true_objects(n) for n in range(30)}
    del images["0003.jpg"][0]
    images["0007.jpg"].append(("dog", (2, 32, 18, 46)))
    name, (left, top, right, bottom) = images["0011.jpg"][0]
    images["0011.jpg"][0] = name, (left + 8, top, right + 8, bottom)
    images["0016.jpg"][0] = "fox", images["0016.jpg"][0][1]
    return make_coco(tmp_path_factory.mktemp("data") / "pets", images, masks=False)


@pytest.fixture
def predictions(tmp_path):
    rows = [row for n in range(30) for row in results(n + 1, n)]
    return put(tmp_path / "results.json", json.dumps(rows))


def excluded(source, listed, output):
    summary = labelmill.convert(source, output, exclude=listed)
    assert "exclude-unused" not in {group.code for group in summary.findings}
    return summary.counts.left_out.images


def test_each_kind_of_wrong_label_comes_first(data, predictions, tmp_path):
    listed, page = tmp_path / "suspects.txt", tmp_path / "page.html"
    result = labelmill.check(data, predictions=predictions, suspects=listed, report=page)
    assert result.ok
    first = {each.exclude: each for each in result.suspects[:4]}
    assert {name: each.kind for name, each in first.items()} == WRONG
    assert (first["0016.jpg"].label.name, first["0016.jpg"].prediction.name) == ("fox", "dog")
    assert first["0007.jpg"].label.box == labelmill.Box(2, 32, 18, 46)
    lines = listed.read_text().split()
    assert lines == [each.exclude for each in result.suspects if each.score >= 0.5]
    assert lines and set(lines) <= WRONG.keys()
    assert excluded(data, listed, tmp_path / "clean") == len(lines)
    assert "looks like dog" in page.read_text()


def test_the_command_prints_the_outcome_and_passes(data, predictions, capsys):
    assert main(["check", str(data), "--predictions", str(predictions)]) == 0
    printed = capsys.readouterr().out
    assert "Compared 90 predictions with the labels of 30 images" in printed
    assert "AP50" in printed and "looks like dog" in printed
    assert main(["check", str(data), "--predictions", str(predictions), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["evaluation"]["classes"].keys() == set(CLASSES)
    assert {"image", "kind", "score"} <= document["suspects"][0].keys()


@pytest.mark.parametrize("to", ["tfrecord", "yolo"])
def test_an_export_is_judged_by_its_ids_and_only_in_the_predicted_split(data, to, tmp_path):
    labelmill.convert(data, export := tmp_path / "export", to=to, val_split=0.4)
    val = labelmill.open_dataset(export, "val")
    numbers = {item["image_id"]: int(item["filename"].rpartition("/")[2][:4]) for item in val}
    rows = [row for id, number in numbers.items() for row in results(id, number)]
    name = f"{next(n for n in numbers.values() if f'{n:04d}.jpg' not in WRONG):04d}.jpg"
    for row in rows:
        if numbers[row["image_id"]] == int(name[:4]) and row["score"] > 0.5:
            row |= {"category_id": row["category_id"] % 3 + 1, "score": 0.99}
    predictions = put(tmp_path / "val.json", json.dumps(rows))
    result = labelmill.check(export, predictions=predictions, quick=True)
    assert (result.evaluation.splits, result.evaluation.images) == (["val"], len(val))
    assert 0.5 < result.evaluation.ap50 < 1
    lines = [each.exclude for each in result.suspects[:4]]
    assert name in lines
    listed = put(tmp_path / "suspects.txt", "\n".join(lines))
    assert excluded(data, listed, tmp_path / "from-source") == len(lines)
    assert excluded(export, listed, tmp_path / "from-export") == len(lines)


def test_predictions_of_other_data_are_an_error(data, tmp_path):
    rows = [row for n in range(30) for row in results(n + 500, n)]
    result = labelmill.check(data, predictions=put(tmp_path / "other.json", json.dumps(rows)))
    ((code, _, message),) = errors(result)
    assert code == "predictions-unusable" and "other data" in message
    assert result.evaluation is None


def test_wrong_usage_is_refused(data, tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        labelmill.check(data, predictions=tmp_path / "absent.json")
    with pytest.raises(UsageError, match="needs --predictions"):
        labelmill.check(data, suspects=tmp_path / "suspects.txt")


def test_ap_equals_that_of_cocoeval(tmp_path):
    """There are crowds, duplicates, tied scores, and over 100 predictions of a class an image."""
    random = np.random.default_rng(0)
    simulation = Simulation(classes=2, objects=12, duplicates=0.6, false_positives=180)
    scenes = [photo.scene for photo in simulation.photos(12, random)]
    ids, annotations, rows = (random.permutation(len(scenes)) + 1).tolist(), [], []
    for id, (labels, found) in zip(ids, scenes, strict=True):
        for box, number in zip(
            (labels.boxes // 10 + (0, 0, 1, 1)).tolist(), labels.classes.tolist(), strict=True
        ):
            box[2:] = min(box[2], 64 - box[0]), min(box[3], 48 - box[1])
            flags = {"id": len(annotations) + 1, "iscrowd": int(random.random() < 0.15)}
            place = {"bbox": box, "area": box[2] * box[3]}
            annotations.append({"image_id": id, "category_id": number + 1, **place, **flags})
        columns = (found.boxes * 0.8).round() / 8, found.classes + 1, found.scores.round(1)
        rows += [
            {"image_id": id, "bbox": box, "category_id": number, "score": score}
            for box, number, score in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def edit(document):
        document |= {"annotations": annotations, "info": {}}
        for image, id in zip(document["images"], ids, strict=True):
            image["id"] = id

    images = {f"{n}.jpg": [(CLASSES[n % 2], (0, 0, 9, 9))] for n in range(len(scenes))}
    data = make_coco(tmp_path / "data", images, edit=edit)
    predictions = put(tmp_path / "results.json", json.dumps(rows))
    truth = COCO(data / "annotations/instances.json")
    plain = COCOeval(truth, truth.loadRes(str(predictions)), "bbox")
    plain.evaluate()
    plain.accumulate()
    plain.summarize()
    ours = labelmill.check(data, predictions=predictions).evaluation
    assert 0.1 < ours.ap < ours.ap50 < 1
    assert (ours.ap, ours.ap50) == pytest.approx(plain.stats[:2], abs=1e-9)
    by_class = plain.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert [ours.classes[name].ap for name in CLASSES[:2]] == pytest.approx(by_class, abs=1e-9)


def test_the_ranking_beats_the_most_confident_unlabelled_prediction():
    photos = Simulation().photos(400, np.random.default_rng(5))
    ((scenes, is_spoiled),) = spoilings(photos, KINDS, seeds=1)
    ours, plain = (
        average_precision(f(scenes), is_spoiled) for f in (labelmill_doubts, plain_doubts)
    )
    assert ours > plain


def test_images_without_labels_have_no_ap(predictions, tmp_path):
    def edit(document):
        document["annotations"] = []

    data = make_coco(tmp_path / "data", {f"{n}.jpg": true_objects(n) for n in range(30)}, edit=edit)
    result = labelmill.check(data, predictions=predictions)
    assert (result.evaluation.ap, result.evaluation.classes) == (None, {})
    assert {each.kind for each in result.suspects} == {"missing"}
