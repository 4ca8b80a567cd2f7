"""The options that decide what is written, through a whole conversion."""

import pytest

import labelmill
from tests.support.datasets import make_coco, numbered, put
from tests.support.outputs import findings, read_records


def partly_masked(root, masked):
    def edit(document):
        for annotation in document["annotations"][masked:]:
            annotation["segmentation"] = []

    return make_coco(root, numbered(4), edit=edit)


def values(output, key):
    return [value for record in read_records(output) for value in record.get(key, [])]


@pytest.mark.parametrize(
    ("masked", "options", "objects", "masks", "warnings"),
    [
        (2, {}, 4, 4, ["mask-filled"] * 2),
        (1, {}, 4, 0, ["masks-few"]),
        (0, {}, 4, 0, []),
        (4, {"masks": "off"}, 4, 0, []),
        (2, {"missing_masks": "drop"}, 2, 2, ["mask-dropped"] * 2 + ["split-missing"]),
        (
            1,
            {"masks": "require", "missing_masks": "drop"},
            1,
            1,
            ["mask-dropped"] * 3 + ["split-missing"],
        ),
        (0, {"trainer": "tao-mask-rcnn", "missing_masks": "box"}, 4, 4, ["mask-filled"] * 4),
    ],
)
def test_masks_are_written_for_all_objects_or_none(
    tmp_path, masked, options, objects, masks, warnings
):
    output = tmp_path / "out"
    labelmill.convert(partly_masked(tmp_path / "in", masked), output, **options)
    assert len(values(output, "image/object/class/label")) == objects
    assert len(values(output, "image/object/mask")) == masks
    assert [finding["code"] for finding in findings(output)] == warnings


@pytest.mark.parametrize(
    ("masked", "options"),
    [
        (1, {"masks": "require"}),
        (0, {"trainer": "tao-mask-rcnn"}),
        (3, {"missing_masks": "fail", "max_errors": "100%"}),
    ],
)
def test_missing_masks_can_fail_the_run(tmp_path, masked, options):
    with pytest.raises(labelmill.DataError):
        labelmill.convert(partly_masked(tmp_path / "in", masked), tmp_path / "out", **options)
    assert findings(tmp_path / "out", "masks-missing")
    assert not list((tmp_path / "out").glob("*.tfrecord"))


@pytest.mark.parametrize(("enough", "too_few"), [(2, 1), ("20%", "19.9%")])
@pytest.mark.parametrize("fault", ["image", "annotation"])
def test_the_error_budget(tmp_path, fault, enough, too_few):
    def edit(document):
        for annotation in document["annotations"][:2] if fault == "annotation" else []:
            annotation["bbox"] = [1, 2, 3]

    source, output = make_coco(tmp_path / "in", numbered(10), edit=edit), tmp_path / "out"
    for path in sorted(source.rglob("*.jpg"))[:2] if fault == "image" else []:
        path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(labelmill.DataError, match=f"2 of 10 {fault}s rejected, and --max-errors"):
        labelmill.convert(source, output, max_errors=too_few)
    assert not (output / "manifest.json").exists()
    labelmill.convert(source, output, max_errors=enough)
    assert len(values(output, "image/object/class/label")) == 8


def test_empty_images_stay_unless_dropped(tmp_path):
    images = {**numbered(2), "bare.jpg": [], "flat.jpg": [("cat", (5, 5, 5, 9))]}
    source = make_coco(tmp_path / "in", images)
    for options, count in (({}, 3), ({"drop_empty": True}, 2)):
        labelmill.convert(source, tmp_path / "out", max_errors=0, **options)
        assert len(read_records(tmp_path / "out")) == count
    labelmill.convert(source, tmp_path / "out", drop_empty=True, classes="dog")
    assert values(tmp_path / "out", "image/object/class/text") == [b"dog"]
    assert len(findings(tmp_path / "out", "image-empty")) == 3


def test_a_label_map_fixes_the_ids(tmp_path):
    source, output = make_coco(tmp_path / "in", numbered(2)), tmp_path / "out"
    fixed = put(tmp_path / "map.pbtxt", "item { id: 7 name: 'cat' } item { id: 3 name: 'hound' }")
    with pytest.raises(labelmill.UsageError, match="--label-map lacks 'dog'"):
        labelmill.convert(source, output, label_map=fixed)
    labelmill.convert(source, output, label_map=fixed, map="dog=hound")
    written = (values(output, f"image/object/class/{key}") for key in ("text", "label"))
    assert dict(zip(*written, strict=True)) == {b"cat": 7, b"hound": 3}
    with pytest.raises(labelmill.UsageError, match="has id 0"):
        labelmill.convert(source, output, label_map=put(fixed, "item { id: 0 name: 'cat' }"))
