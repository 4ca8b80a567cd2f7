import io
import json
import re

import pytest
from PIL import Image, ImageEnhance

import labelmill
from tests.support.checking import found
from tests.support.clips import drawn_photo, still_camera, write_shots
from tests.support.datasets import image_bytes, make_voc, numbered, put, voc_xml

COPIES = {
    "re-encoded": lambda image: image,
    "resized": lambda image: image.resize((image.width // 2, image.height // 3)),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "grey": lambda image: image.convert("L"),
    "recoloured": lambda image: ImageEnhance.Color(
        ImageEnhance.Brightness(image).enhance(0.7)
    ).enhance(1.6),
}


def near_pairs(folder):
    """The stems of the images that a check calls alike. It gives each image a label first."""
    for file in (folder / "JPEGImages").iterdir():
        width, height = size = Image.open(file).size
        box = width // 4, height // 4, width * 3 // 4, height * 3 // 4
        labels = voc_xml(file.name, [("cat", box)], size)
        put(folder / f"Annotations/{file.stem}.xml", labels)
    result = labelmill.check(folder)
    assert result.ok
    texts = (f"{f.where} {f.message}" for f in found(result, "near-duplicate"))
    return {frozenset(re.findall(r"(\w+)\.jpg", text)) for text in texts}


@pytest.mark.parametrize("change", COPIES.values(), ids=COPIES)
def test_copies_of_real_photographs_are_found_and_the_photographs_are_not_alike(
    corpus, tmp_path, change
):
    folders = (corpus / "coco-tiny2017", corpus / "voc-raccoon")
    files = [file for folder in folders for file in sorted(folder.rglob("*.jpg"))]
    assert len(files) > 30
    for n, file in enumerate(files):
        put(tmp_path / f"JPEGImages/photo{n}.jpg", file.read_bytes())
        copy = change(Image.open(file).convert("RGB"))
        copy.save(tmp_path / f"JPEGImages/copy{n}.jpg", quality=50)
    assert near_pairs(tmp_path) == {frozenset((f"photo{n}", f"copy{n}")) for n in range(len(files))}


def test_a_copy_across_splits_is_a_warning_and_every_finding_is_saved(tmp_path):
    for split, count in (("train", 120), ("val", 1)):
        make_voc(
            tmp_path / "in" / split,
            {f"{split}{n}.jpg": [("cat", (1, 1, 2, 30))] for n in range(count)},
        )
    smooth = Image.open(io.BytesIO(image_bytes((12, 9)))).resize((64, 48), Image.Resampling.BICUBIC)
    smooth.save(tmp_path / "in/train/JPEGImages/train7.jpg")
    smooth.convert("L").save(tmp_path / "in/val/JPEGImages/val0.jpg", quality=60)
    result = labelmill.check(tmp_path / "in", findings=tmp_path / "all.jsonl")
    ((severity, message),) = ((f.severity, f.message) for f in found(result, "near-duplicate"))
    assert severity == "warning" and "train7.jpg, in train, and is in val" in message
    saved = [json.loads(line)["code"] for line in (tmp_path / "all.jsonl").open()]
    assert (saved.count("tiny-box"), len(found(result, "tiny-box"))) == (121, 100)


def test_blank_pictures_are_not_alike(tmp_path):
    for n, file in enumerate(make_voc(tmp_path, numbered(3)).glob("JPEGImages/*")):
        Image.new("L", (64, 48), 40 * n).save(file)
    assert not found(labelmill.check(tmp_path), "near-duplicate")


def test_a_pair_is_found_among_many_pictures_with_the_same_coarse_shapes(tmp_path):
    def pattern(side, seed):
        noise = Image.open(io.BytesIO(image_bytes((side, side), "PNG", seed)))
        return noise.resize((64, 64), Image.Resampling.BICUBIC)

    (images := tmp_path / "JPEGImages").mkdir()
    for n in range(200):
        Image.blend(pattern(3, 1000), pattern(16, n), 0.6).save(images / f"p{n}.jpg", quality=95)
    Image.open(images / "p150.jpg").save(images / "q.jpg", quality=70)
    assert near_pairs(tmp_path) == {frozenset(("p150", "q"))}


def test_the_labels_tell_a_fixed_cameras_scenes_apart(tmp_path):
    scenes = still_camera(drawn_photo(1), 40)
    again = scenes[7]._replace(image=ImageEnhance.Brightness(scenes[7].image).enhance(0.9))
    write_shots(tmp_path / "in", [*scenes, again], "running")
    (finding,) = found(labelmill.check(tmp_path / "in"), "near-duplicate")
    assert set(re.findall(r"frame_(\d+)", f"{finding.where} {finding.message}")) == {"0007", "0040"}


def test_no_chess_boards_are_paired_whose_pieces_differ(corpus):
    boards = corpus / "tfrecord-roboflow"
    pieces = {
        sample.key: sorted(item.name for item in sample.objects)
        for sample in labelmill.read(boards)
    }
    findings = found(labelmill.check(boards), "near-duplicate")
    pairs = [re.findall(r"[\w.]+\.jpg", f"{each.where} {each.message}")[:2] for each in findings]
    assert pairs
    assert [pair for pair in pairs if pieces[pair[0]] != pieces[pair[1]]] == []
