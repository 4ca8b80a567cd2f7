import pytest

from tests.formats.reading import CAT, coco, read, tree
from tests.support.datasets import put_image, voc_xml


@pytest.mark.parametrize(
    ("file_name", "path"),
    [
        (r"..\..\media\upload\4\a.png", "images/a.png"),
        (r"images\1/a.jpg", "images/1/a.jpg"),
        ("/home/user/a.jpg", "images/a.jpg"),
        ("https://example.com/a%20b.jpg", "images/a b.jpg"),
        ("a b.v2.jpg", "images/a b.v2.JPG"),
        ("a", "images/a.jpg"),
    ],
)
def test_foreign_names(tmp_path, file_name, path):
    put_image(tmp_path / path)
    result = read(tree(tmp_path, "", {"coco.json": coco(file_name)}))
    assert (result.names, result.codes) == ({path: ["cat"]}, [])


def test_one_extension_is_stripped(tmp_path):
    put_image(tmp_path / "images/a b.v2.JPG")
    tree(tmp_path, "images/a.jpg", {"labels/a b.v2.txt": "cat 0 0 0 2 4 30 40 0 0 0 0 0 0 0"})
    assert read(tmp_path).names == {"images/a b.v2.JPG": ["cat"]}


@pytest.mark.parametrize("format", ["coco", "voc"])
@pytest.mark.parametrize("name", ["../out.jpg", r"..\out.jpg", "{}", "file://{}", "%2e%2e/out.jpg"])
def test_no_name_leads_out_of_the_root(tmp_path, name, format):
    name = name.format(put_image(tmp_path / "out.jpg"))
    files = {"coco.json": coco(name)} if format == "coco" else {"a.xml": voc_xml(name, CAT)}
    result = read(tree(tmp_path / "set", "", files))
    assert (result.samples, result.codes) == ([], ["image-missing"])


@pytest.mark.parametrize("name", ["frame_000000.png", "000000.png", "*.jpg"])
def test_a_missing_image_is_not_guessed(tmp_path, name):
    result = read(tree(tmp_path, "frames/000000.jpg", {"coco.json": coco(name)}))
    assert (result.samples, result.failed) == ([], True)
    assert result.message("image-missing").startswith(f"no image {name} in frames/")


def test_a_base_name_must_be_unique(tmp_path):
    result = read(tree(tmp_path, "a/1.jpg b/1.jpg", {"coco.json": coco("1.jpg")}))
    assert result.message("image-ambiguous") == "1.jpg could be any of a/1.jpg, b/1.jpg"


def test_filename_serves_when_the_stem_finds_nothing(tmp_path):
    result = read(tree(tmp_path, "a.jpg", {"renamed.xml": voc_xml("a.jpg", CAT)}))
    assert (result.names, result.codes) == ({"a.jpg": ["cat"]}, [])


def test_the_stem_wins_over_filename_with_a_warning(tmp_path):
    result = read(tree(tmp_path, "a.jpg b.jpg", {"a.xml": voc_xml("b.jpg", CAT)}))
    assert (result.names, result.codes) == (
        {"a.jpg": ["cat"]},
        ["filename-mismatch", "image-unlabelled"],
    )


@pytest.mark.parametrize(
    ("names", "files", "origins"),
    [
        ("training/label_2/0.txt testing/image_2/0.png", {}, {}),
        ("train/1.xml valid/1.jpg", {}, {}),
        ("valid/1.jpg", {"train/coco.json": coco("1.jpg")}, {}),
        ("masks/1.png", {"coco.json": coco("1.png")}, {}),
        ("Annotations/1.xml SegmentationClass/1.png", {}, {}),
        (
            "day/labels/1.txt day/labels/2.txt day/images/2.png night/images/1.png",
            {},
            {"day/images/2.png": "day/labels/2.txt"},
        ),
        (
            "Annotations/a/1.xml Annotations/b/1.xml JPEGImages/b/1.jpg",
            {},
            {"JPEGImages/b/1.jpg": "Annotations/b/1.xml"},
        ),
        (
            "batch_2/1.jpg",
            {"coco.json": coco("batch_1/1.jpg", "batch_2/1.jpg")},
            {"batch_2/1.jpg": "coco.json, image 2"},
        ),
    ],
)
def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path, names, files, origins):
    result = read(tree(tmp_path, names, files))
    assert {sample.key: str(sample.place) for sample in result.samples} == origins
    assert result.codes == ["image-missing"] + ["not-carried"] * ("SegmentationClass" in names)
