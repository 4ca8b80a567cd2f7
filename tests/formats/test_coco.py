import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from labelmill.formats.coco.annotation import Reading, parse_object
from labelmill.model.masks import to_pixels
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Place
from tests.formats.reading import BOX, CAT, coco, read, tree
from tests.support.datasets import coco_document

ABSENT = object()
RECTANGLE = np.zeros((48, 64), np.uint8, order="F")
RECTANGLE[4:40, 2:30] = 1
RING = [2, 4, 30, 4, 30, 40, 2, 40]
COUNTS = [2 * 48 + 4, *[36, 12] * 27, 36, 8 + 34 * 48]
PACKED = coco_mask.encode(RECTANGLE)["counts"].decode()


def document(**changes):
    made = coco_document({"a.jpg": CAT}, masks=False)
    merged = made["annotations"][0] | changes
    made["annotations"] = [{key: value for key, value in merged.items() if value is not ABSENT}]
    return made


@pytest.fixture
def load(tmp_path):
    def read_json(content, **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        names = "images/a.jpg" + " images/b.jpg" * ("b.jpg" in str(text))
        return read(tree(tmp_path, names, {"labels.json": text}), **options)

    return read_json


@pytest.mark.parametrize("crowd", [0, 1])
@pytest.mark.parametrize(
    "segmentation",
    [
        [RING],
        RING,
        [[[2, 4], [30, 4], [30, 40], [2, 40]]],
        [[2, 4, 20, 4, 20, 40, 2, 40], [10, 4, 30, 4, 30, 40, 10, 40]],
        {"size": [48, 64], "counts": COUNTS},
        {"size": [48, 64], "counts": PACKED},
    ],
)
def test_a_mask_is_told_by_its_shape(load, segmentation, crowd):
    result = load(document(segmentation=segmentation, iscrowd=crowd))
    (item,) = result.objects
    assert np.array_equal(to_pixels(item.mask, 64, 48), RECTANGLE)
    assert (item.crowd, result.codes) == (bool(crowd), [])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"segmentation": None, "iscrowd": None, "area": None},
        {"segmentation": ABSENT, "iscrowd": ABSENT, "id": ABSENT},
        {"segmentation": [[]], "iscrowd": "0", "area": float("nan")},
        {"image_id": "1", "category_id": 1.0, "bbox": ["2", "4.0", " 28", 36]},
    ],
)
def test_harmless_differences_are_read_in_silence(load, changes):
    result = load(document(**changes))
    assert (result.boxes, result.codes) == (CAT, [])
    assert (result.objects[0].mask, result.objects[0].crowd) == (None, False)


def test_other_spellings_of_flags(load):
    (item,) = load(document(iscrowd=ABSENT, is_crowd=1, attributes={"occluded": True})).objects
    assert (item.crowd, item.occluded) == (True, 1)


@pytest.mark.parametrize(
    ("segmentation", "code", "message"),
    [
        ([[9, 4, 7, 5]], "ring-invalid", "under three points"),
        ({"size": [64, 48], "counts": COUNTS}, "mask-invalid", "48x64, but the image is 64x48"),
        ({"size": [48, 64], "counts": [1, 10**12]}, "mask-invalid", "1,000,000,000,001 pixels"),
        ({"size": [48, 64], "counts": [3073, -1]}, "mask-invalid", "negative run"),
        ({"size": [48, 64], "counts": "~é"}, "mask-invalid", "not a COCO run-length string"),
        ({"size": [10**6] * 2, "counts": [0, 10**12]}, "mask-invalid", "limit of 160,000,000"),
        ([[0, 0, 1e9, 0, 1e9, 1e9]], "mask-invalid", "limit of 5,000,000"),
    ],
)
def test_a_bad_mask_leaves_the_box(load, segmentation, code, message):
    result = load(document(segmentation=segmentation))
    assert (result.boxes, result.objects[0].mask, result.codes) == (CAT, None, [code])
    assert message in result.message(code)


@pytest.mark.parametrize("segmentation", [[RING], {"size": [48, 64], "counts": PACKED}])
def test_an_absent_box_comes_from_the_mask(load, segmentation):
    result = load(document(bbox=ABSENT, segmentation=segmentation))
    assert (result.boxes, result.codes) == (CAT, ["box-derived"])


def test_a_box_far_from_its_mask_is_noted(load):
    result = load(document(bbox=[16, 22, 28, 26], segmentation=[RING]))
    assert (result.boxes, result.codes) == ([("cat", (16, 22, 44, 48))], ["mask-box-mismatch"])


@pytest.mark.parametrize(("id", "reference"), [(0, 0), ("7", 7), ("a1", "a1"), (900100204805,) * 2])
def test_ids_are_keys(load, id, reference):
    made = document(image_id=reference, category_id=reference)
    made["images"][0]["id"] = made["categories"][0]["id"] = id
    result = load(made)
    assert (result.boxes, result.codes) == (CAT, [])


def test_repeated_annotation_ids_lose_nothing(load):
    made = document(id=0)
    made["annotations"] *= 3
    assert load(made).boxes == CAT * 3


def test_one_id_for_two_files_is_rejected(load):
    made = document()
    made["images"].append({"id": 1, "file_name": "b.jpg"})
    result = load(made)
    assert (result.samples, result.codes) == ([], ["image-id-clash"] * 2)
    assert result.message("image-id-clash") == "id 1 is given to a.jpg, b.jpg"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_id": 9}, "image_id 9 is not an image"),
        ({"category_id": 9}, "category_id 9 is not in the categories"),
        ({"bbox": [1, 2, 3]}, "bbox has 3 numbers, expected [x, y, width, height]"),
        ({"bbox": [1, 2, 3, float("nan")]}, "bbox is 'NaN', not a number"),
        ({"bbox": ABSENT}, "it has neither a bbox nor a mask"),
    ],
)
def test_a_broken_annotation_is_rejected_alone(load, changes, message):
    made = document()
    made["annotations"] += document(id=2, **changes)["annotations"]
    result = load(made)
    (finding,) = result.findings
    assert (result.boxes, finding.message, finding.objects) == (CAT, message, 1)
    assert finding.where.startswith("labels.json") and finding.where.endswith("annotation 2")


def test_an_image_with_only_rejected_annotations_is_not_background(load):
    made = document(category_id=9)
    made["images"].append({"id": 2, "file_name": "b.jpg"})
    result = load(made)
    assert result.names == {"images/b.jpg": []}
    assert [(f.images, f.objects) for f in result.findings] == [(0, 1), (1, 0)]


@pytest.mark.parametrize(
    ("encoding", "codes"), [("utf-8-sig", []), ("utf-16", []), ("cp1252", ["encoding-guessed"])]
)
def test_encodings(load, encoding, codes):
    result = load(coco("a.jpg").replace('"cat"', '"café"').encode(encoding))
    assert (result.boxes, result.codes) == ([("café", BOX)], codes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [], "annotations": [{"caption": "A cat."}]}', "not a COCO instances file"),
        (json.dumps(document(bbox=ABSENT, caption="A cat.")), "it holds captions"),
        ('[{"image_id": 1, "score": 0.5}]', "not a COCO instances file"),
        (coco("a.jpg").replace('"annotations"', '"labels"'), 'it has no "annotations"'),
        (coco("a.jpg")[:-9], "the file is cut short"),
        ("", "the file is empty"),
        ('{"images": [],\n\n"categories": [1,]}', "not valid JSON, line 3"),
        ('{"images": ' + "[" * 200_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_other_or_broken_json_fails_whatever_the_budget(load, text, message):
    result = load(text, max_errors="100%")
    assert (result.failed, result.codes) == (True, ["source-invalid"])
    assert message in result.message("source-invalid")


@pytest.mark.parametrize(
    ("attributes", "crowd"),
    [({"occluded": False}, False), ({"occluded": False, "is_crowd": True}, True), ({}, True)],
)
def test_a_cvat_brush_mask_is_one_object(load, attributes, crowd):
    mask = {"size": [48, 64], "counts": COUNTS}
    (item,) = load(document(segmentation=mask, iscrowd=1, attributes=attributes)).objects
    assert item.crowd is crowd
    assert np.array_equal(to_pixels(item.mask, 64, 48), RECTANGLE)


@pytest.mark.parametrize(
    ("rotation", "box"),
    [
        (0.0, (20, 15, 40, 25)),
        (90.0, (25, 10, 35, 30)),
        (30.0, (18.8397, 10.6699, 41.1603, 29.3301)),
        ("330", (18.8397, 10.6699, 41.1603, 29.3301)),
        ("left", (20, 15, 40, 25)),
    ],
)
def test_a_cvat_rotated_box_gets_its_enclosing_box(load, rotation, box):
    attributes = {"occluded": False, "rotation": rotation}
    result = load(document(bbox=[20, 15, 20, 10], attributes=attributes))
    assert result.boxes == [("cat", pytest.approx(box, abs=1e-4))]


def test_the_box_of_a_mask_is_not_turned(load):
    assert load(document(segmentation=[RING], attributes={"rotation": 30})).boxes == CAT


NUMBERS = st.integers(-5, 50) | st.floats(-5, 1e13)
ANNOTATIONS = st.fixed_dictionaries(
    {
        **dict.fromkeys(("id", "image_id", "category_id"), st.integers(0, 2)),
        "bbox": st.lists(NUMBERS, min_size=4, max_size=4),
    },
    optional={
        "area": st.none() | NUMBERS,
        "iscrowd": st.sampled_from([0, 1, True, 2]),
        "segmentation": st.lists(st.lists(NUMBERS, min_size=5, max_size=8), max_size=2),
    },
)


@given(ANNOTATIONS)
def test_the_quick_way_for_plain_annotations_gives_what_the_careful_way_does(fields):
    def parsed(annotation):
        log = ReadLog()
        item = parse_object(
            json.dumps(annotation).encode(), {1: "cat", 2: None}, Place("a.json"), log, Reading()
        )
        # Encoded, since 1 == 1.0, and an image's fingerprint would tell them apart.
        return msgspec.msgpack.encode((item, log))

    assert parsed(fields) == parsed({**fields, "note": "takes the careful way"})


@pytest.mark.parametrize("name", [None, " "])
def test_a_category_without_a_name_goes_by_its_id_with_a_warning(load, name):
    result = load(document() | {"categories": [{"id": 1, "name": name}]})
    assert [item.name for sample in result.samples for item in sample.objects] == ["1"]
    assert [(f.code, f.message) for f in result.findings] == [
        ("class-unnamed", "category 1 has no name")
    ]


def test_a_caption_among_objects_costs_only_itself(load):
    content = document(caption="A cat.")
    content["annotations"].insert(0, {"image_id": 1, "category_id": 1, "caption": "A room."})
    result = load(content, max_errors=1)
    assert (result.boxes, result.codes) == (CAT, ["annotation-invalid", "not-carried"])
    assert "caption" in result.message("not-carried")


def test_only_marked_keypoints_are_read(load):
    content = document()
    lists = ([], [0, 0, 0], [0.0, 0.0, 0, 5, 6, 2], [10, 20, 1])
    content["annotations"] = [content["annotations"][0] | {"keypoints": each} for each in lists]
    result = load(content)
    assert result.boxes == CAT * 4
    assert [[(p.name, p.x, p.visible) for p in o.keypoints] for o in result.samples[0].objects] == [
        [],
        [],
        [("2", 5, True)],
        [("1", 10, False)],
    ]
