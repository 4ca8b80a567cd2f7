"""Awkward file names, class names and masks in the three folder outputs."""

import json
import unicodedata
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import labelmill
from labelmill.formats.file_names import safe_stems
from labelmill.formats.kitti.writer import kitti_names
from labelmill.model.masks import to_pixels
from tests.support.datasets import image_bytes, make_coco, make_voc, numbered, put
from tests.support.outputs import findings

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

FOLDERS = ("coco", "voc", "kitti")
BOX = (2, 4, 30, 40)
FILE_NAMES = [
    *("a.jpg", "A.jpg", "a.png", "a.JPEG", "a.jpg.png", "a.xml.jpg", "a-2.jpg", "x/a.jpg"),
    *("y/a.jpg", "x_a.jpg", "two  words.jpg", "frame 1.jpg", "v1.2.3.jpg", "a..jpg", "b..c.jpg"),
    *("#1.jpg", "con.jpg", "a:b.jpg", "a?b.jpg", "50%20.jpg", "it's.jpg", "a&<b>.jpg"),
    *("猫.jpg", "é.jpg", "x/e\u0301.jpg", "train.jpg", "val.jpg", "readme.jpg", "cat.jpg"),
    *("p" + "n" * 240 + ".jpg", "q" + "n" * 240 + ".jpg", "猫" * 80 + ".jpg"),
]
CLASS_NAMES = [
    *("<b>&amp;</b>", 'say "hi"', "it's", "a:b", "#1", "two\nlines", "two\r\nlines", "猫", "café"),
    *("cafe", "a b", "a_b", "a\x01b", "]]>", "background", "_background_", "-1", "x,y"),
]


def messages(output, code):
    return [finding["message"] for finding in findings(output, code)]


@pytest.mark.parametrize("target", FOLDERS)
@pytest.mark.parametrize("split", [None, "40%"])
def test_awkward_file_names_keep_their_own_pixels_and_labels(tmp_path, target, split):
    wanted, sources = {}, [tmp_path / "one", tmp_path / "two"]
    for source, names in zip(sources, (FILE_NAMES, ["a.jpg", "x/a.jpg"]), strict=True):
        images = {}
        for name in names:
            data = image_bytes(format="PNG" if name.endswith("png") else "JPEG", seed=len(wanted))
            put(source / "images" / name, data)
            wanted[data] = [] if name == "val.jpg" else [(1, 1, 10 + len(wanted), 20)]
            images[name] = [("cat", box) for box in wanted[data]]
        make_coco(source, images)
    if len(list((sources[0] / "images").glob("[aA].jpg"))) < 2:
        pytest.skip("this file system ignores letter case")
    output = tmp_path / "out"
    summary = labelmill.convert(sources, output, to=target, val_split=split)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "out", "two"]
    written = [unicodedata.normalize("NFC", str(path)).casefold() for path in output.rglob("*")]
    assert len(set(written)) == len(written)
    found = []
    samples = list(labelmill.read(output, on_finding=found.append))
    assert found == []
    assert len(samples) == len(wanted)
    for sample in samples:
        boxes = [(o.box.xmin, o.box.ymin, o.box.xmax, o.box.ymax) for o in sample.objects]
        assert boxes == wanted.pop((output / sample.image.path).read_bytes())
    for name, counts in summary.counts.splits.items():
        assert sum((sample.split or "default") == name for sample in samples) == counts.images


@pytest.mark.parametrize("target", FOLDERS)
def test_a_name_that_climbs_stays_in_the_output(tmp_path, target):
    def climb(document):
        document["images"][0]["file_name"] = "../../images/a.jpg"

    source = make_coco(tmp_path / "in", {"a.jpg": [("cat", BOX)]}, edit=climb)
    labelmill.convert(source, tmp_path / "out", to=target)
    assert sorted(path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("a.jpg")) == [
        "in",
        "out",
    ]


@given(st.text(min_size=1, max_size=300))
def test_any_key_gives_one_plain_name(key):
    for stem, _ in zip(safe_stems(key), range(3), strict=False):
        assert [stem] == stem.strip().splitlines()
        assert not set(stem) & set('/\\:*?"<>|\0')
        assert stem[0] not in ".#"
        assert len(stem.encode()) < 240


@pytest.mark.parametrize("target", FOLDERS)
def test_unsplit_images_stay_unsplit_beside_split_ones(tmp_path, target):
    split = make_voc(tmp_path / "split", {"t.jpg": [("cat", BOX)]})
    put(split / "ImageSets/Main/val.txt", "t\n")
    loose = make_voc(tmp_path / "loose", {"u.jpg": [("cat", BOX)]})
    summary = labelmill.convert([split, loose], tmp_path / "out", to=target)
    assert list(summary.counts.splits) == ["val", "default"]
    splits = {s.image.path[-5:]: s.split for s in labelmill.read(tmp_path / "out")}
    assert splits == {"t.jpg": "val", "u.jpg": None}


@pytest.fixture
def odd_classes(tmp_path):
    return make_coco(tmp_path / "in", {"a.jpg": [(name, BOX) for name in CLASS_NAMES]}, masks=False)


def names_read(folder):
    return [item.name for sample in labelmill.read(folder) for item in sample.objects]


def test_coco_holds_any_class_name_in_ascii(odd_classes, tmp_path):
    labelmill.convert(odd_classes, tmp_path / "out", to="coco")
    path = tmp_path / "out/annotations/instances_default.json"
    assert path.read_bytes().isascii()
    coco = COCO(path)
    assert [coco.cats[a["category_id"]]["name"] for a in coco.anns.values()] == CLASS_NAMES


def test_voc_renames_only_what_xml_forbids(odd_classes, tmp_path):
    output = tmp_path / "out"
    labelmill.convert(odd_classes, output, to="voc")
    renamed = f"a_b_{sorted(CLASS_NAMES).index('a' + chr(1) + 'b') + 1}"
    wanted = [renamed if "\x01" in name else name for name in CLASS_NAMES]
    tree = ElementTree.parse(output / "Annotations/a.xml")
    assert [name.text for name in tree.findall("object/name")] == wanted == names_read(output)
    assert len(messages(output, "class-renamed")) == 1
    labels = json.loads((output / "dataset_meta.json").read_bytes())["labels"]
    assert sorted(labels) == sorted(["__background__", *wanted])


def test_kitti_has_15_fields_and_keeps_classes_apart(odd_classes, tmp_path):
    output = tmp_path / "out"
    labelmill.convert(odd_classes, output, to="kitti")
    rows = (output / "default/label_2/a.txt").read_text("ascii").splitlines()
    assert [len(row.split(" ")) for row in rows] == [15] * len(CLASS_NAMES)
    assert len(set(names_read(output))) == len(CLASS_NAMES)
    clashes = [m for m in messages(output, "class-renamed") if "clash" in m]
    respelt = ["a b", "a\x01b", "café", "two\r\nlines"]
    assert sorted(m.partition(" is")[0] for m in clashes) == sorted(map(repr, respelt))


def test_kitti_warns_of_classes_that_tao_would_merge(tmp_path):
    source = make_coco(tmp_path / "in", {"a.jpg": [("Cat", BOX), ("cat", BOX)]})
    labelmill.convert(source, tmp_path / "out", to="kitti")
    assert names_read(tmp_path / "out") == ["Cat", "cat"]
    assert any("'Cat' and 'cat'" in finding["message"] for finding in findings(tmp_path / "out"))


@given(st.lists(st.text("aA _é\n猫1", min_size=1, max_size=3), unique=True))
def test_kitti_names_are_distinct_words(names):
    words = kitti_names({name: id for id, name in enumerate(names, 1)})
    assert len(set(words.values())) == len(names)
    assert all(word.isascii() and word.split() == [word] for word in words.values())


@pytest.mark.parametrize("count", [254, 255, 256, 300])
def test_voc_holds_more_masks_than_a_palette(tmp_path, count):
    corners = [(n % 20 * 6, n // 20 * 6) for n in range(count)]
    objects = [(f"c{n:03d}", (x, y, x + 5, y + 5)) for n, (x, y) in enumerate(corners)]
    source, output = make_coco(tmp_path / "in", {"a.jpg": objects}, (120, 90)), tmp_path / "out"
    labelmill.convert(source, output, to="voc")
    coco = COCO(source / "annotations/instances.json")
    truth = [coco.annToMask(annotation) for annotation in coco.anns.values()]
    numbered_truth = sum(n * mask.astype(int) for n, mask in enumerate(truth, 1))
    for folder in ("SegmentationObject", "SegmentationClass"):
        image = Image.open(output / folder / "a.png")
        assert (image.mode == "P") == (count < 255)
        assert np.array_equal(image, numbered_truth)
    (sample,) = labelmill.read(output)
    assert np.array_equal([to_pixels(o.mask, 120, 90) for o in sample.objects], truth)


def test_a_thin_box_counted_from_one_keeps_its_corners_in_order(tmp_path):
    source = make_coco(tmp_path / "in", {"a.jpg": [("cat", (2, 4, 2.5, 40))]}, masks=False)
    labelmill.convert(source, tmp_path / "out", to="voc", voc_origin=1)
    box = ElementTree.parse(tmp_path / "out/Annotations/a.xml").find("object/bndbox")
    assert [corner.get("exact", corner.text) for corner in box] == ["2.5", "5", "2.5", "40"]
    assert [corner.text for corner in box] == ["2", "5", "3", "40"]


@pytest.mark.parametrize(
    ("own", "written"), [([9, 4], [9, 4]), ([0, 4], [1, 2]), ([4, 4], [1, 2]), (["a", 4], [1, 2])]
)
def test_annotation_ids_are_kept_if_cocoeval_can_use_them(tmp_path, own, written):
    def number(document):
        for annotation, id in zip(document["annotations"], own, strict=True):
            annotation["id"] = id

    source = make_coco(tmp_path / "in", numbered(2), edit=number)
    labelmill.convert(source, tmp_path / "out", to="coco")
    coco = COCO(tmp_path / "out/annotations/instances_default.json")
    assert [coco.imgToAnns[image][0]["id"] for image in (1, 2)] == written
