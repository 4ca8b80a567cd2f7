"""Drawn splits of datasets whose kinship is known."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageEnhance

from labelmill.samples import signatures
from labelmill.samples.duplicates import copies_of_one_picture
from tests.support.clips import (
    NAMINGS,
    draw,
    drawn_photo,
    pan,
    plain,
    share_beside_train,
    still_camera,
    transposed,
)

pytestmark = pytest.mark.slow


def classes(shots):
    return {name for shot in shots for name, _ in shot.objects}


def clips(count, frames, step, has_own_classes=False, **options):
    names = [f"class{n * has_own_classes}" for n in range(count)]
    return [
        shot
        for n, name in enumerate(names)
        for shot in pan(drawn_photo(n), n, frames, step, name=name, **options)
    ]


def photos(count):
    return plain(drawn_photo(1000 + n, (96, 72)) for n in range(count))


VIDEOS = {
    "one slow clip": lambda: clips(1, 80, 0.005),
    "one fast clip with small boxes": lambda: clips(1, 70, 0.07, side=0.08),
    "a class for each clip": lambda: clips(2, 50, 0.03, has_own_classes=True),
    "clips that zoom": lambda: clips(5, 16, 0.02, zoom=0.01),
    "short clips beside photos": lambda: clips(8, 7, 0.05, side=0.4) + photos(24),
}


@pytest.mark.parametrize("naming", NAMINGS)
@pytest.mark.parametrize("make", VIDEOS.values(), ids=VIDEOS)
def test_few_val_frames_lie_beside_a_train_frame(tmp_path, make, naming):
    train, val, _ = draw(tmp_path, shots := make(), naming)
    assert share_beside_train(train, val) <= 0.2
    assert 0.14 <= len(val) / len(shots) <= 0.26
    assert classes(train) == classes(shots)


@pytest.mark.parametrize("naming", ["running", "hashes"])
def test_pans_over_real_photographs(corpus, tmp_path, naming):
    files = sorted((corpus / "coco-tiny2017").rglob("*.jpg"))[:6]
    steps = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06)
    shots = [
        shot
        for n, (file, step) in enumerate(zip(files, steps, strict=True))
        for shot in pan(Image.open(file).convert("RGB"), n, 20, step)
    ]
    train, val, _ = draw(tmp_path, shots, naming)
    assert share_beside_train(train, val) <= 0.2
    assert 0.14 <= len(val) / len(shots) <= 0.26


def test_one_of_four_clips_is_held_out_whole(tmp_path):
    train, val, _ = draw(tmp_path, clips(4, 15, 0.01))
    assert (len(val), len({shot.clip for shot in val}), len(train)) == (15, 1, 45)


def test_a_single_clip_gives_val_more_than_half_if_asked(tmp_path):
    train, val, _ = draw(tmp_path, clips(1, 50, 0.02), "running", val_split=0.8)
    assert 36 <= len(val) <= 44 and share_beside_train(train, val) <= 0.1


def copies(shot, method):
    darker = ImageEnhance.Brightness(shot.image.resize((60, 60))).enhance(0.6)
    return [shot, shot._replace(image=darker), transposed(shot, method)]


def test_copies_under_unrelated_names_stay_together(tmp_path):
    methods = list(Image.Transpose) * 5
    shots = [each for pair in zip(photos(35), methods, strict=True) for each in copies(*pair)]
    train, val, _ = draw(tmp_path, shots)
    assert len(val) == 21
    assert not {shot.clip for shot in train} & {shot.clip for shot in val}


def test_copies_are_found_where_the_pictures_fill_several_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(signatures, "PICTURES_PER_BUCKET", 16)
    shots = [each for shot in photos(30) for each in copies(shot, Image.Transpose.ROTATE_90)]
    train, val, _ = draw(tmp_path, shots)
    assert val and not {shot.clip for shot in train} & {shot.clip for shot in val}


@pytest.mark.parametrize(
    "make", [lambda: photos(60), lambda: still_camera(drawn_photo(1), 60)], ids=["photos", "scenes"]
)
def test_unrelated_images_are_drawn_as_if_nothing_were_compared(tmp_path, make):
    _, val, summary = draw(tmp_path / "grouped", make(), "running")
    _, blind, _ = draw(tmp_path / "blind", make(), "running", near_duplicates="ignore")
    assert {shot.clip for shot in val} == {shot.clip for shot in blind}
    assert (len(val), summary.leakage["val"].leaked) == (12, 0)


def test_the_order_of_the_source_does_not_change_the_split(tmp_path):
    shots = clips(2, 30, 0.02)
    held = [
        {
            (shot.clip, shot.frame)
            for shot in draw(tmp_path / str(step), shots[::step], "by clip")[1]
        }
        for step in (1, -1)
    ]
    assert held[0] == held[1]


def families(names):
    nothing = pa.nulls(len(names), pa.string())
    images = {"key": [f"{name}.jpg" for name in names], "source": ["in"] * len(names)}
    table = pa.table({**images, "picture": nothing, "sha256": names})
    return len(np.unique(copies_of_one_picture(table)))


@pytest.mark.parametrize(
    "names",
    [
        ["a", "a_rot25", "a_rot-13", "aug_3_a", "aug1_a", "a_flip", "a-aug-2", "more/a_blur_noise"],
        ["a", "a (copy)", "a - Copy (2)", "a copy 2"],
        ["img_7_aug_1", "img_7_aug_2", "img_7_aug_3"],
        ["a_rot_90", "a_rot_180"],
        ["zidane", "zidane_015", "zidane_030", "zidane_345"],
        ["a061dd9e-cat_jpg.rf.0123abcd", "77f0c2b1-cat_jpg.rf.89ef4567"],
    ],
    ids=lambda names: names[1],
)
def test_names_that_tell_of_copies(names):
    assert families([*names, "other"]) == 2


@pytest.mark.parametrize(
    "names",
    [
        ["crop_001", "crop_002", "crop_005"],
        [f"leaf_rot_{n}" for n in range(120, 130)],
        ["leaf", *(f"leaf_rot_{n}" for n in range(50))],
        ["cat", *(f"cat_{n}" for n in range(1, 12))],
        ["clip_000", "clip_005", "clip_010"],
        ["train/1", "val/1", "train/crop_005", "val/crop_005"],
        ["download", "download (1)", "carrot1", "car"],
    ],
    ids=lambda names: names[1],
)
def test_names_of_different_photos(names):
    assert families(names) == len(names)


def test_a_copy_belongs_to_the_original_in_its_own_folder():
    assert families(["train/a", "train/a_flip", "val/a", "val/a_flip"]) == 2
