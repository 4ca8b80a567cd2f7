"""Predicted labels need a threshold, and stay out of a drawn val split."""

import json
import shutil

import pytest
from PIL import Image

import labelmill
from tests.support.datasets import make_coco, make_kitti, make_voc, numbered, put, put_image
from tests.support.outputs import findings
from tests.support.scenes import frame

SCORES = (0.9, 0.02, 0.6)
BOX = (10, 10, 30, 40)


def scored_coco(root, names, scores):
    def edit(document):
        for n, annotation in enumerate(document["annotations"]):
            annotation["score"] = scores[n % len(scores)]

    return make_coco(root, {name: [("cat", BOX)] for name in names}, masks=False, edit=edit)


def labelled(root, names):
    return make_coco(root, {name: [("cat", (5, 5, 25, 25))] for name in names}, masks=False)


def names(prefix, count):
    return [f"{prefix}{chr(97 + n) * 3}.jpg" for n in range(count)]


def scored_kitti(root, scores):
    make_kitti(root, {name: [("cat", BOX)] for name in names("k", len(scores))})
    for path, score in zip(sorted((root / "label_2").iterdir()), scores, strict=True):
        path.write_text(f"{path.read_text().strip()} {score}\n")
    return root


def scored_voc(root, scores):
    make_voc(root, {name: [("cat", BOX)] for name in names("v", len(scores))})
    for path, score in zip(sorted((root / "Annotations").iterdir()), scores, strict=True):
        path.write_text(path.read_text().replace("</name>", f"</name><score>{score}</score>"))
    return root


def scored_labelme(root, scores):
    for name, score in zip(names("m", len(scores)), scores, strict=True):
        shape = {"label": "cat", "shape_type": "rectangle", "points": [BOX[:2], BOX[2:]]}
        document = {"imagePath": name, "shapes": [shape | {"score": score}]}
        put(put_image(root / name).with_suffix(".json"), json.dumps(document))
    return root


def scored_yolo(root, scores):
    put(root / "classes.txt", "cat\n")
    for name, score in zip(names("y", len(scores)), scores, strict=True):
        put_image(root / "images" / name)
        put(root / "labels" / f"{name[:-4]}.txt", f"0 0.5 0.5 0.25 0.25 {score}\n")
    return root


def scored_csv(root, scores):
    rows = ["filename,class,xmin,ymin,xmax,ymax,confidence"]
    for name, score in zip(names("c", len(scores)), scores, strict=True):
        put_image(root / name)
        rows.append(f"{name},cat,10,10,30,40,{score}")
    put(root / "boxes.csv", "\n".join(rows))
    return root


def scored_tasks(root, scores, **annotation):
    tasks = []
    for name, score in zip(names("t", len(scores)), scores, strict=True):
        put_image(root / name)
        value = {"x": 10, "y": 10, "width": 30, "height": 40, "rectanglelabels": ["cat"]}
        result = {"type": "rectanglelabels", "value": value, "score": score}
        annotations = [{"result": [result]} | annotation]
        tasks.append({"id": len(tasks) + 1, "data": {"image": name}, "annotations": annotations})
    put(root / "tasks.json", json.dumps(tasks))
    return root


def scored_annotations(root, scores):
    return scored_coco(root, names("p", len(scores)), scores)


def splits(output):
    return {
        split: sorted(path.name for path in (output / "images" / split).glob("*"))
        for split in ("train", "val", "test")
    }


MAKERS = [scored_annotations, scored_kitti, scored_yolo, scored_csv, scored_tasks]
MAKERS += [scored_voc, scored_labelme]


@pytest.mark.parametrize("make", MAKERS)
def test_low_scores_stop_the_run_until_a_threshold_is_given(tmp_path, make):
    source, output = make(tmp_path / "in", SCORES), tmp_path / "out"
    with pytest.raises(labelmill.DataError) as raised:
        labelmill.convert(source, output, to="coco")
    (group,) = (group for group in raised.value.summary.findings if group.severity == "error")
    assert (group.code, group.examples[0].flags) == ("scores-low", "--min-score 0.25")
    summary = labelmill.convert(source, output, to="coco", min_score=0.6)
    assert (summary.counts.written.images, summary.counts.written.objects) == (3, 2)
    assert len(findings(output, "score-dropped")) == 1


def test_placeholders_are_labels_even_beside_predictions(tmp_path):
    sources = [
        scored_kitti(tmp_path / "zeros", (0, 0, 0, 1)),
        scored_csv(tmp_path / "constant", (0.1, 0.1, 0.1)),
        scored_tasks(tmp_path / "reviewed", SCORES, lead_time=4.5),
        scored_yolo(tmp_path / "model", SCORES),
    ]
    summary = labelmill.convert(sources, tmp_path / "out", to="yolo", min_score=0.5)
    assert summary.counts.written.objects == 4 + 3 + 3 + 2
    assert summary.counts.splits["val"].images == 2


@pytest.mark.parametrize("options", [{}, {"val_split": 0.3, "test_split": 0.2}, {"fold": "2/3"}])
def test_val_is_drawn_as_if_the_predictions_were_not_there(tmp_path, options):
    real = labelled(tmp_path / "real", names("r", 10))
    model = scored_coco(tmp_path / "val", names("p", 12), (0.9, 0.4, 1.0))
    labelmill.convert(real, tmp_path / "alone", to="yolo", **options)
    labelmill.convert([real, model], tmp_path / "both", to="yolo", **options)
    alone = splits(tmp_path / "alone")
    assert splits(tmp_path / "both") == alone | {"train": names("p", 12) + alone["train"]}
    assert findings(tmp_path / "both", "predictions-in-train")


def test_predicted_copies_neither_replace_real_labels_nor_leak(tmp_path):
    real, output = labelled(tmp_path / "real", names("r", 10)), tmp_path / "out"
    model = scored_coco(tmp_path / "model", names("p", 11), (0.9, 0.4))
    paths = [sorted(root.rglob("*.jpg")) for root in (real, model)]
    for scene, (own, near) in enumerate(zip(*paths, strict=False)):
        put(own, frame(str(scene)))
        Image.open(own).save(near, quality=80)
    labelmill.convert(real, output, to="yolo")
    before = splits(output)
    shutil.copy(real / "images" / before["train"][0], paths[1][-1])
    summary = labelmill.convert([real, model], output, to="yolo")
    predicted = [f"p{name[1:]}" for name in before["train"]]
    assert splits(output) == before | {"train": predicted + before["train"]}
    assert summary.leakage["val"].leaked == 0
    assert len(findings(output, "prediction-dropped")) == 3
    assert labelmill.convert([real, model], output, to="yolo").status == "unchanged"


def test_real_labels_take_over_from_predictions_in_a_later_run(tmp_path):
    model, output = scored_coco(tmp_path / "model", names("p", 20), (0.9, 0.4)), tmp_path / "out"
    labelmill.convert(model, output, to="yolo")
    (warning,) = findings(output, "predictions-held-out")
    assert warning["message"] == "the labels of all of its 4 images are predicted"
    real = labelled(tmp_path / "real", names("p", 10))
    labelmill.convert([model, real], output, to="yolo")
    after = splits(output)
    assert len(after["val"]) == 2
    assert set(after["val"]) <= set(names("p", 10))
    assert len(after["train"]) == 18
    rows = {path.read_text() for path in output.glob("labels/*/paaa.txt")}
    assert rows == {"0 0.234375 0.3125 0.3125 0.4166667\n"}
    assert not findings(output, "predictions-held-out")


def test_a_source_that_is_put_in_val_stays_there_with_a_warning(tmp_path):
    real = make_coco(tmp_path / "real", numbered(4), masks=False)
    model = scored_coco(tmp_path / "model", names("p", 3), (0.9, 0.4))
    labelmill.convert([f"train={real}", f"val={model}"], tmp_path / "out", to="yolo")
    assert splits(tmp_path / "out")["val"] == names("p", 3)
    assert findings(tmp_path / "out", "predictions-held-out")
