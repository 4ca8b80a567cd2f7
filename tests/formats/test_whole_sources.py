"""What is settled only once every image of every source has been read."""

import pytest

import labelmill
from tests.formats.reading import BOX, CAT, tree
from tests.support.datasets import make_coco, make_kitti, make_voc, voc_xml
from tests.support.outputs import findings, manifest, read_records


@pytest.fixture
def convert(tmp_path):
    def run(sources, **options):
        """The class names of each image that is written."""
        labelmill.convert(sources, tmp_path / "out", **options)
        texts = (record["image/object/class/text"] for record in read_records(tmp_path / "out"))
        return sorted([name.decode() for name in names] for names in texts)

    return run


@pytest.mark.parametrize(
    ("categories", "labels"),
    [
        ([(0, "cat", None), (1, "dog", None)], {"cat": 1, "dog": 2}),
        ([(90, "cat", None), (7, "dog", None)], {"cat": 90, "dog": 7}),
        ([(900100204805, "cat", None), ("a1", "dog", None)], {"cat": 1, "dog": 2}),
        ([(0, "pets", "none"), (1, "cat", "pets"), (2, "dog", "pets")], {"cat": 1, "dog": 2}),
        ([(0, "dog", "none"), (1, "cat", "dog"), (2, "dog", "dog")], {"cat": 1, "dog": 2}),
    ],
)
def test_class_ids(tmp_path, convert, categories, labels):
    def edit(document):
        keys = ("id", "name", "supercategory")
        document["categories"] = [dict(zip(keys, row, strict=True)) for row in categories]
        for annotation, (id, *_) in zip(document["annotations"], categories[-2:], strict=True):
            annotation["category_id"] = id

    source = make_coco(tmp_path / "set", {"a.jpg": CAT, "b.jpg": [("dog", BOX)]}, edit=edit)
    assert convert(source) == [["cat"], ["dog"]]
    assert manifest(tmp_path / "out")["labels"] == labels


def test_sources_with_the_same_names_and_ids_merge(tmp_path, convert):
    makers = {"ant": make_voc, "bee": make_kitti, "cat": make_coco, "dog": make_coco}
    sources = [make(tmp_path / n / "set", {"1.jpg": [(n, BOX)]}) for n, make in makers.items()]
    assert convert(sources) == [["ant"], ["bee"], ["cat"], ["dog"]]
    records = read_records(tmp_path / "out")
    for key in ("image/filename", "image/source_id"):
        assert len({record[key][0] for record in records}) == 4


def test_an_image_entry_that_is_repeated_keeps_its_annotations(tmp_path, convert):
    def edit(document):
        document["images"] *= 2

    source = make_coco(tmp_path / "set", {f"{n}.jpg": CAT for n in range(6)}, edit=edit)
    assert convert(source) == [["cat"]] * 6
    assert len(findings(tmp_path / "out", "image-repeated")) == 6


def test_an_image_without_a_label_file_is_reported(tmp_path, convert):
    source = tree(tmp_path / "set", "label_2/a.txt image_2/a.png image_2/b.png")
    assert convert(source) == [["cat"]]
    assert [f["where"] for f in findings(tmp_path / "out", "image-unlabelled")] == ["image_2/b.png"]


def test_a_stale_filename_does_not_take_the_image_of_another_file(tmp_path, convert):
    source = tree(tmp_path / "set", "b.jpg b.xml", {"a.xml": voc_xml("b.jpg", [("dog", BOX)])})
    assert convert(source, max_errors=1) == [["cat"]]
    assert [f["where"] for f in findings(tmp_path / "out", "image-missing")] == ["a.xml"]
