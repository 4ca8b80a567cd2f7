"""COCO results and YOLO's saved rows as sources of a conversion."""

import json

import pytest

import labelmill
from tests.support.datasets import coco_document, make_coco, put, put_image

LABELS = {
    "aa.jpg": [("cat", (8, 6, 24, 18))],
    "bb.jpg": [("dog", (32, 24, 48, 36))],
    "cc.jpg": [("dog", (8, 24, 24, 36))],
    "dd.jpg": [("cat", (32, 6, 48, 18))],
}
PREDICTED = {
    "aa": [("cat", (8, 6, 24, 18), 0.9), ("dog", (40, 30, 56, 42), 0.3)],
    "bb": [("dog", (32, 24, 48, 36), 0.8)],
    "cc": [("dog", (8, 24, 24, 36), 0.7)],
}


def results(path, by_name=False, **more):
    entries = [
        {"image_id": number, "category_id": 1 + (name == "dog"), "score": score, **more}
        | {"bbox": [x, y, right - x, bottom - y]}
        | ({"image_id": stem, "file_name": f"{stem}.jpg"} if by_name else {})
        for number, (stem, objects) in enumerate(PREDICTED.items(), 1)
        for name, (x, y, right, bottom), score in objects
    ]
    return put(path, json.dumps(entries))


def rows(folder, ids=(0, 1)):
    for stem, objects in PREDICTED.items():
        lines = (
            f"{ids[name == 'dog']} {(x + 8) / 64} {(y + 6) / 48} 0.25 0.25 {score}\n"
            for name, (x, y, _, _), score in objects
        )
        put(folder / "labels" / f"{stem}.txt", "".join(lines))
    return folder


def images(folder):
    for name in LABELS:
        put_image(folder / name)
    return folder


def read(sources, **options):
    """Returns the objects by stem, and the findings' codes."""
    found = []
    samples = list(labelmill.read(sources, on_finding=found.append, **options))
    objects = {
        sample.key.rpartition("/")[2][:2]: [
            (
                o.name,
                tuple(round(v) for v in (o.box.xmin, o.box.ymin, o.box.xmax, o.box.ymax)),
                o.score,
            )
            for o in sample.objects
        ]
        for sample in samples
    }
    return objects, {finding.code for finding in found}


@pytest.mark.parametrize("to", [None, "tfrecord", "yolo", "parquet"])
def test_results_take_their_ids_from_a_dataset_or_an_export(tmp_path, to):
    data = make_coco(tmp_path / "data", LABELS, masks=False)
    if to:
        labelmill.convert(data, data := tmp_path / "export", to=to)
    objects, _ = read(results(tmp_path / "run" / "results.json"), images=data)
    assert objects == PREDICTED


def test_results_find_the_list_of_images_beside_them(tmp_path):
    put(images(tmp_path) / "images.json", json.dumps(coco_document(LABELS) | {"annotations": []}))
    file = results(tmp_path / "results.json")
    assert read(tmp_path) == read(file) == (PREDICTED, {"image-unpredicted"})


def test_a_list_of_images_is_no_set_of_labels(tmp_path):
    listed = make_coco(tmp_path / "data", LABELS, edit=lambda d: d["annotations"].clear())
    assert read([listed, results(tmp_path / "run" / "results.json")])[0] == PREDICTED


def test_real_labels_are_kept_beside_results(tmp_path):
    data = make_coco(tmp_path / "data", LABELS, masks=False)
    real = {name[:2]: [(*item, None) for item in objects] for name, objects in LABELS.items()}
    assert read([data, results(tmp_path / "run" / "results.json")])[0] == real
    results(data / "results.json")
    assert read(data) == (real, {"other-file"})
    assert read(data, format="coco-results")[0] == PREDICTED


@pytest.mark.parametrize("by_rows", [False, True])
def test_predictions_on_new_images_take_the_classes_of_another_source(tmp_path, by_rows):
    real = make_coco(tmp_path / "real", {"yy.jpg": LABELS["aa.jpg"], "zz.jpg": LABELS["bb.jpg"]})
    run = tmp_path / "run"
    model = rows(run) if by_rows else results(run / "predictions.json", by_name=True)
    objects, codes = read([real, model, images(tmp_path / "new")])
    assert objects.keys() - PREDICTED.keys() == {"yy", "zz"}
    assert PREDICTED.items() <= objects.items()
    assert "image-unpredicted" in codes


def test_saved_rows_are_named_by_a_data_yaml_a_label_map_or_the_labels(tmp_path):
    folder, run = images(tmp_path / "set/images/val"), rows(tmp_path / "runs/predict")
    label_map = put(tmp_path / "classes.txt", "cat\ndog\n")
    assert read(run, images=folder, label_map=label_map)[0] == PREDICTED
    assert read(run, images=folder)[1] == {"class-unnamed", "image-unpredicted"}
    put(tmp_path / "set/data.yaml", "names: [cat, dog]")
    assert read(run, images=folder) == (PREDICTED, {"image-unpredicted"})
    of_coco_model = rows(tmp_path / "pretrained", ids=(15, 16))
    objects, codes = read(of_coco_model, images=make_coco(tmp_path / "data", LABELS))
    assert (objects, "reading-chosen" in codes) == (PREDICTED, True)


def test_predicted_masks_and_keypoints_are_read(tmp_path):
    def add_points(document):
        for category in document["categories"]:
            category["keypoints"] = ["nose", "tail"]

    data = make_coco(tmp_path / "data", LABELS, edit=add_points)
    shapes = {"segmentation": [[8, 6, 24, 6, 24, 18]], "keypoints": [9, 7, 0.9, 20, 10, 0.1]}
    file = results(tmp_path / "run" / "results.json", **shapes)
    item = next(iter(labelmill.read(file, images=data))).objects[0]
    assert [(point.name, point.x, point.visible) for point in item.keypoints] == [("nose", 9, True)]
    assert item.mask.rings == ((8, 6, 24, 6, 24, 18),)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: results(root / "results.json"), "with --images, or as another source"),
        (lambda root: rows(images(root / "runs/detect/predict")), "boxes drawn on them"),
    ],
)
def test_predictions_without_their_data_say_how_to_give_it(tmp_path, make, message):
    with pytest.raises(labelmill.DataError) as raised:
        read(make(tmp_path))
    (group,) = raised.value.summary.findings
    assert message in group.examples[0].message
    assert "--images" in group.examples[0].hint
