"""convert, check and read keep the same samples, and give the same findings."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labelmill
from labelmill.beam import MapSamples, Pipeline, ReadCoco, WriteDataset
from tests.formats.reading import read
from tests.support.checking import errors, found
from tests.support.datasets import (
    coco_document,
    cut_from_the_middle,
    image_bytes,
    make_coco,
    make_kitti,
    make_voc,
    numbered,
    put,
    put_image,
)
from tests.support.outputs import findings, manifest, read_records

SOUND = (2, 4, 30, 40)
BOXES = [SOUND, (30, 40, 2, 4), (20, 8, 90, 40), (9, 9, 9, 9), (70, 50, 90, 60)]
OBJECTS = st.lists(
    st.tuples(st.sampled_from(["cat", "dog", "bird"]), st.sampled_from(BOXES)), max_size=3
)
FAULTS = st.sampled_from(
    [None, None, "missing", "broken", "cut", "copy", "copy", "unlabelled", "repeated"]
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "map": st.just({"bird": "dog"}),
        "classes": st.just(["cat"]),
        "drop_empty": st.just(True),
        "resize": st.just("32x24"),
        "masks": st.just("off"),
        "dedupe": st.just(True),
        "sample": st.just(3),
        "tile": st.just("40x40"),
    },
)
# These judge what a trainer would make of the data, or what an output can hold.
CHECK_ONLY = {
    "tiny-box",
    "duplicate-box",
    "duplicate-image",
    "class-absent",
    "split-leak",
    "masks-missing",
    "split-missing",
}
CONVERT_ONLY = {"not-carried", "ids-renumbered", "split-leak", "class-absent"}


def make_source(root, format, images):
    labels = {f"{n}.jpg": objects for n, (objects, _) in enumerate(images)}
    faults = dict(zip(labels, (fault for _, fault in images), strict=True))
    labels["sound.jpg"] = [("cat", SOUND)]
    listed = {name: objects for name, objects in labels.items() if faults.get(name) != "unlabelled"}
    make, folder = {
        "voc": (make_voc, "JPEGImages"),
        "kitti": (make_kitti, "image_2"),
        "coco": (make_coco, "images"),
    }[format]
    make(root, listed)
    for name, fault in faults.items():
        if fault == "missing":
            (root / folder / name).unlink()
        elif fault == "broken":
            put(root / folder / name, "no image")
        elif fault == "cut":
            cut_from_the_middle(root / folder / name, 600)
        elif fault == "copy":
            put(root / folder / name, image_bytes())
        elif fault == "unlabelled":
            put_image(root / folder / name)
    if format == "coco" and (again := [name for name in faults if faults[name] == "repeated"]):
        document = coco_document({name: labels[name] for name in again})
        put(root / "annotations/instances_val.json", json.dumps(document))
    return root


def written_boxes(output):
    """By the image's name, as pycocotools reads them."""
    from pycocotools.coco import COCO

    boxes = {}
    for coco in map(COCO, (output / "annotations").glob("*.json")):
        for id, image in coco.imgs.items():
            entries = coco.imgToAnns[id]
            boxes[image["file_name"]] = [
                (coco.cats[a["category_id"]]["name"], a["bbox"]) for a in entries
            ]
    return boxes


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.sampled_from(["voc", "kitti", "coco"]),
    st.lists(st.tuples(OBJECTS, FAULTS), min_size=1, max_size=5),
    OPTIONS,
)
def test_the_three_agree(tmp_path_factory, format, images, options):
    folder = tmp_path_factory.mktemp("agree")
    source, output = make_source(folder / "set", format, images), folder / "out"
    # So many boxes are stray that the set would be refused as a whole.
    options = options | {"boxes": "xywh"}
    summary = labelmill.convert(source, output, to="coco", max_errors=99, **options)
    got, checked = read(source, max_errors=99, **options), labelmill.check(source, **options)

    assert written_boxes(output) == {
        sample.key.rpartition("/")[2]: [
            (o.name, pytest.approx([o.box.xmin, o.box.ymin, o.box.width, o.box.height]))
            for o in sample.objects
        ]
        for sample in got.samples
    }
    assert {split: (c.images, c.masks, c.classes) for split, c in checked.splits.items()} == {
        split: (c.images, c.masks, c.classes) for split, c in summary.counts.splits.items()
    }
    of_convert = Counter(
        (f["code"], f["where"]) for f in findings(output) if f["code"] not in CONVERT_ONLY
    )
    assert Counter((f.code, f.where) for f in got.findings) == of_convert
    of_check = Counter((f.code, f.where) for f in checked.findings if f.code not in CHECK_ONLY)
    if "tile" in options:
        # A check reports the equal findings of an image's tiles once.
        of_check, of_convert = set(of_check), set(of_convert)
    assert of_check == of_convert


def test_check_and_read_report_unlabelled_images(tmp_path):
    make_voc(tmp_path, numbered(4))
    for n in range(6):
        put_image(tmp_path / f"JPEGImages/more{n}.jpg")
    assert len(found(labelmill.check(tmp_path), "image-unlabelled")) == 6
    assert read(tmp_path).codes == ["image-unlabelled"] * 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"trainer": "tao-faster-rcnn"}, "refuses a class named background"),
        ({"classes": ["cow"]}, "no class is named 'cow'"),
        ({"label_map": "names.txt"}, "lacks 'Background'"),
    ],
)
def test_check_refuses_what_convert_refuses(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    put("names.txt", "cat\n")
    source = make_voc(tmp_path / "voc", numbered(4, ("cat", "Background")))
    with pytest.raises(labelmill.UsageError, match=words):
        labelmill.convert(source, "out", **options)
    [(code, _, message)] = errors(labelmill.check(source, **options))
    assert code == "class-mapping" and words in message


def test_all_take_the_training_copy_of_a_repeated_image(tmp_path):
    put_image(tmp_path / "set/images/a.jpg")
    for split in ("test", "train"):
        document = coco_document({"a.jpg": [("cat", SOUND)]})
        put(tmp_path / f"set/annotations/instances_{split}.json", json.dumps(document))
    got, checked = read(tmp_path / "set"), labelmill.check(tmp_path / "set")
    assert [(s.split, s.objects[0].name) for s in got.samples] == [("train", "cat")]
    summary = labelmill.convert(tmp_path / "set", tmp_path / "out")
    for splits in (summary.counts.splits, checked.splits):
        assert {split: counts.classes for split, counts in splits.items()} == {"train": {"cat": 1}}
    assert {group.code for group in checked.groups} == {"image-repeated", "split-leak"}


@pytest.mark.parametrize("missing", [None, "fail"])
def test_read_can_require_masks(tmp_path, missing):
    got = read(make_voc(tmp_path, numbered(3)), masks="require", missing_masks=missing)
    assert (got.failed, got.samples, set(got.codes)) == (True, [], {"masks-missing"})


def test_read_can_fill_masks(tmp_path):
    got = read(make_voc(tmp_path, numbered(3)), masks="require", missing_masks="box")
    assert [item.mask is not None for item in got.objects] == [True] * 3


@pytest.mark.parametrize("repeats", [False, True])
def test_a_reader_applies_its_options_once(tmp_path, repeats):
    def note(sample):
        seen.extend(item.name for item in sample.objects)
        put(tmp_path / "seen" / seen[-1], "")
        return sample

    source, seen = make_coco(tmp_path / "coco", numbered(6, ("cat", "dog", "wolf"))), []
    options = {"map": {"dog": "wolf", "wolf": "fox"}, "classes": ["wolf"], "drop_empty": True}
    with Pipeline(workers=1) as pipeline:
        dataset = pipeline | ReadCoco(source, resize="32x24", **options) | MapSamples(note)
        dataset | WriteDataset(tmp_path / "out", **(options if repeats else {}))
    records = read_records(tmp_path / "out")
    assert [(r["image/object/class/text"], r["image/width"]) for r in records] == [
        ([b"wolf"], [32])
    ] * 2
    assert [path.name for path in (tmp_path / "seen").iterdir()] == ["wolf"]
    assert manifest(tmp_path / "out")["labels"] == {"wolf": 2}


def test_a_writer_warns_of_an_option_that_only_a_reader_can_apply(tmp_path):
    dataset = Pipeline(workers=1) | ReadCoco(make_coco(tmp_path / "coco", numbered(2)))
    with pytest.warns(UserWarning, match="keep_dontcare has no effect"):
        dataset | WriteDataset(tmp_path / "out", keep_dontcare=True)


def test_a_pipeline_that_publishes_nothing_leaves_no_version(tmp_path):
    def run():
        with Pipeline(workers=1) as pipeline:
            pipeline | ReadCoco(source) | WriteDataset(tmp_path / "out", keep=2)
        return sorted(path.name for path in (tmp_path / "out").glob("v*"))

    source = make_coco(tmp_path / "coco", numbered(4))
    assert run() == run() == ["v000001"]
    put(source / "images/0000.jpg", "no image")
    with pytest.raises(labelmill.LabelmillError, match="1 of 4 images rejected"):
        run()
    assert [path.name for path in (tmp_path / "out").glob("v*")] == ["v000001"]


def test_a_cyrillic_label_map_is_not_misread_silently(tmp_path):
    source = make_voc(tmp_path / "voc", numbered(2, ["cat"]))
    names = put(tmp_path / "names.txt", "\n".join(["cat", "кот"]).encode("cp1251"))
    labelmill.convert(source, tmp_path / "out", label_map=names)
    (warning,) = findings(tmp_path / "out", "encoding-guessed")
    assert "'êîò'" in warning["message"]
    assert found(labelmill.check(source, label_map=names), "encoding-guessed")
