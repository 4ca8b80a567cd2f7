import io
import json
import random

from PIL import Image, ImageEnhance

import labelmill
from labelmill.model.likeness import near_pairs, perceptual_hash
from labelmill.storage.images import inspect_image
from labelmill.storage.strict import verify_image
from tests.support.checking import found
from tests.support.datasets import image_bytes, make_voc, numbered

COPIES = {
    "re-encoded": lambda image: image,
    "resized": lambda image: image.resize((image.width // 2, image.height // 3)),
    "grey": lambda image: image.convert("L"),
    "recoloured": lambda image: ImageEnhance.Color(
        ImageEnhance.Brightness(image).enhance(0.7)
    ).enhance(1.6),
}


def hash_of(data):
    return perceptual_hash(verify_image(data, inspect_image(data)))


def test_copies_of_real_photographs_are_found_and_the_photographs_are_not_alike(corpus):
    files = sorted((corpus / "coco-tiny2017").rglob("*.jpg")) + sorted(
        (corpus / "voc-raccoon").rglob("*.jpg")
    )
    hashes = [hash_of(file.read_bytes()) for file in files]
    assert len(files) > 30 and list(near_pairs(hashes)) == []
    for change in COPIES.values():
        for number, file in enumerate(files):
            change(Image.open(file).convert("RGB")).save(copy := io.BytesIO(), "JPEG", quality=50)
            assert list(near_pairs([*hashes, hash_of(copy.getvalue())])) == [(len(files), number)]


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


def test_pairs_are_found_among_many_that_share_a_band():
    chance = random.Random(0)
    hashes = [chance.getrandbits(240) << 16 for _ in range(20_000)]
    assert list(near_pairs([*hashes, hashes[15_000] ^ 0xFFFFF << 40])) == [(20_000, 15_000)]
