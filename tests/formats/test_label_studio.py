import copy
import io
import json
import random

import numpy as np
import pytest
from PIL import Image

from labelmill.formats.label_studio import reader
from labelmill.formats.label_studio.references import image_path
from labelmill.model.masks import to_pixels
from tests.formats.reading import BOX, CAT, read, tree
from tests.formats.test_mangled import VALUES, check, mangle, slots
from tests.support.datasets import put, put_image
from tests.support.label_studio import brush, polygon, rectangle, result, task

UPLOAD = "/data/upload/3/0a1b2c3d-a.jpg"
PAINTED = np.zeros((48, 64), np.uint8)
PAINTED[4:40, 2:30] = 1


def pack(pieces, total=64 * 48 * 4):
    """A piece is (count, value) for a run, or a list of values. tests/label_studio has the real
    encoder, which writes only whole pixels and no lists."""
    bits = f"{total:032b}{7:05b}" + "1111" * 4
    for piece in pieces:
        is_run = isinstance(piece, tuple)
        count, values = (piece[0], piece[1:]) if is_run else (len(piece), piece)
        bits += f"{is_run:b}00{count - 1:016b}" + "".join(f"{value:08b}" for value in values)
    return [int(bits[n : n + 8].ljust(8, "0"), 2) for n in range(0, len(bits), 8)]


RLE = pack([((4 * 64 + 2) * 4, 0), *[(28 * 4, 255), (36 * 4, 0)] * 36, ((8 * 64 - 2) * 4, 0)])


def cat(**value):
    drawn = rectangle("cat", BOX)
    return drawn | {"value": drawn["value"] | value}


@pytest.fixture
def load(tmp_path):
    def read_tasks(*tasks, text=None, images="a.jpg b.jpg", **options):
        content = json.dumps(tasks) if text is None else text
        return read(tree(tmp_path, images, {"project.json": content}), **options)

    return read_tasks


@pytest.fixture
def draw(load):
    return lambda *results, **options: load(task(7, UPLOAD, *results), **options)


@pytest.mark.parametrize(
    ("rotation", "box"),
    [
        (0, (30, 10, 50, 20)),
        (30, (25, 10, 47.3205, 28.6603)),
        (90, (20, 10, 30, 30)),
        (180, (10, 0, 30, 10)),
        (345, (30, 4.8236, 51.9067, 19.6593)),
    ],
)
def test_a_rectangle_turns_clockwise_about_its_first_corner(draw, rotation, box):
    found = draw(rectangle("cat", (30, 10, 50, 20), rotation=rotation))
    assert found.boxes == [("cat", pytest.approx(box, abs=1e-4))]
    assert (found.objects[0].mask, found.codes, found.samples[0].source_id) == (None, [], 7)


@pytest.mark.parametrize(
    "results",
    [
        [polygon("cat", [(2, 4), (30, 4), (30, 40), (2, 40)])],
        [brush("cat", RLE)],
        [result("magicwand", {"rle": RLE}, id="a"), result("labels", {"labels": ["cat"]}, id="a")],
    ],
)
def test_masks(draw, results):
    found = draw(*results)
    assert (found.boxes, found.codes) == (CAT, [])
    assert np.array_equal(to_pixels(found.objects[0].mask, 64, 48), PAINTED)


def test_a_brush_is_its_alpha_however_the_bytes_are_cut(draw):
    rng = np.random.default_rng(0)
    rgba = np.dstack([rng.integers(0, 256, (48, 64, 3)), np.where(PAINTED, 200, 60)])
    rgba[10, :, :3] = rgba[10, :, 3:]
    cuts = np.split(rgba.ravel(), np.unique(rng.integers(1, rgba.size, 2000)))
    pieces = [(len(c), c[0]) if len(set(c)) == 1 else c.tolist() for c in cuts]
    (item,) = draw(brush("cat", pack(pieces))).objects
    assert np.array_equal(to_pixels(item.mask, 64, 48), PAINTED)


def test_an_ellipse_turns_about_its_centre(draw):
    value = {"x": 50, "y": 50, "radiusX": 25, "radiusY": 12.5, "rotation": 90}
    found = draw(result("ellipselabels", value | {"ellipselabels": ["cat"]}))
    assert found.boxes == [("cat", (26, 8, 38, 40))]
    assert to_pixels(found.objects[0].mask, 64, 48).sum() == pytest.approx(np.pi * 16 * 6, rel=0.03)


@pytest.mark.parametrize("declared", [(1, 1), (640, 480), (100, 100)])
def test_percentages_are_of_the_true_size(draw, declared):
    found = draw(cat() | {"original_width": declared[0], "original_height": declared[1]})
    assert (found.boxes, found.codes) == (CAT, ["size-wrong"])


def test_a_brush_painted_on_a_preview_is_scaled(draw, tmp_path):
    put_image(tmp_path / "a.jpg", (128, 96))
    (item,) = draw(brush("cat", RLE), images="").objects
    assert np.array_equal(to_pixels(item.mask, 128, 96), PAINTED.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("declared", [{}, {"original_width": None}])
def test_a_photograph_on_its_side_is_labelled_upright(draw, tmp_path, declared):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.new("RGB", (48, 64)).save(file, "JPEG", exif=exif)
    put(tmp_path / "a.jpg", file.getvalue())
    found = draw(cat() | declared, images="")
    assert (found.boxes, found.codes) == (CAT, ["exif-rotated"])


@pytest.mark.parametrize("region", [cat(rotation=30), brush("cat", RLE)])
def test_rotations_and_brushes_without_a_declared_size_take_the_image_s(draw, region):
    found = draw(*(each | {"original_width": None} for each in (cat(), region)))
    declared = draw(cat(), region)
    assert len(found.objects) == 2
    assert (found.boxes, found.codes) == (declared.boxes, declared.codes)
    assert [item.mask for item in found.objects] == [item.mask for item in declared.objects]


@pytest.mark.parametrize("spell", [str, float])
def test_numbers_that_a_script_has_respelled(load, spell):
    text = json.dumps([task(7, UPLOAD, cat(), brush("cat", RLE) | {"to_name": " Image"})])
    found = load(*json.loads(text, parse_int=spell, parse_float=spell))
    assert (found.boxes, found.codes, found.samples[0].source_id) == (CAT * 2, [], 7)


def test_regions_are_told_by_id_and_geometry(draw):
    same = (rectangle(name, BOX, id="a") for name in ("cat", "tabby"))
    found = draw(*same, rectangle("dog", (1, 3, 5, 6), id="a"))
    assert found.boxes == [*CAT, ("dog", (1, 3, 5, 6))]
    assert found.message("not-carried") == "of its labels (cat, tabby), only the first is read"


def test_other_results_are_noted(draw):
    found = draw(cat(), result("choices", {"choices": ["day"]}), {"type": "relation"})
    assert found.boxes == CAT and found.message("not-carried").endswith("choices, relation")


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ({}, {}, "dog"),
        ({"updated_at": "2026-01-02T00:00:00.5Z"}, {"updated_at": "2026-01-02T00:00:00Z"}, "cat"),
        ({"ground_truth": True}, {"updated_at": "2026-01-02T00:00:00Z"}, "cat"),
        ({}, {"was_cancelled": True}, "cat"),
        ({}, {"was_cancelled": "false"}, "dog"),
    ],
)
def test_which_annotation_counts(load, first, second, name):
    annotations = [
        {"id": 9, "result": [cat()]} | first,
        {"id": 10, "result": [rectangle("dog", BOX)]} | second,
    ]
    assert load(task(1, "a.jpg", annotations=annotations)).boxes == [(name, BOX)]


def test_only_a_submitted_task_is_a_background_image(load):
    skipped = task(2, "b.jpg", annotations=[{"was_cancelled": True, "result": [cat()]}])
    predicted = task(3, "b.jpg", annotations=[], predictions=[{"result": [cat()]}])
    found = load(task(1, "a.jpg"), skipped, predicted)
    assert (found.names, found.failed) == ({"a.jpg": []}, False)
    assert [(f.where, f.message) for f in found.findings] == [
        ("project.json, task 2", "it was skipped"),
        ("project.json, task 3", "it has no annotation yet"),
    ]


@pytest.mark.parametrize(
    ("reference", "path"),
    [
        (UPLOAD, "upload/3/0a1b2c3d-a.jpg"),
        (f"https://example.com/studio{UPLOAD}", "upload/3/0a1b2c3d-a.jpg"),
        ("/data/local-files/?d=pets/b%20c%26.jpg", "pets/b c&.jpg"),
        ("/data/local-files/?d=../../.ssh/key", "_ssh/key"),
        ("s3://bucket/cat #1.jpg", "bucket/cat #1.jpg"),
        ("https://me:pw@example.com:81/a.jpg?X-Amz-Date=1&Signature=2", "example.com_81/a.jpg"),
        ("https://example.com/a.jpg?sv=1&se=2&sr=b&sp=r&sig=3", "example.com/a.jpg"),
        (r"C:\pets\#1.jpg", "C:/pets/#1.jpg"),
    ],
)
def test_an_address_stands_for_a_path(reference, path):
    assert image_path(reference) == path


@pytest.mark.parametrize("address", ["get?id={}&token=x", "get?sp={}", "{}" + "x" * 300 + ".jpg"])
def test_two_images_never_share_a_path(address):
    first, second = (image_path(f"https://example.com/{address.format(n)}") for n in (1, 2))
    assert first != second and max(map(len, first.split("/"))) < 255


@pytest.mark.parametrize(
    "data",
    [
        {"$undefined$": UPLOAD},
        {"note": "see http://example.com", "photo": "https://example.com/a.jpg?w=640"},
        {"thumbnail": "b.jpg", "image": "a.jpg"},
        {"image": "the first one", "file": "a.jpg"},
    ],
)
def test_the_image_field_is_found(load, data):
    assert load(task(1, "", cat(), data=data)).names == {"a.jpg": ["cat"]}


def test_the_image_tag_tells_between_fields(load):
    two = task(1, "", cat() | {"to_name": "right"}, data={"left": "a.jpg", "right": "b.jpg"})
    assert load(two).names == {"b.jpg": ["cat"]}


def test_a_missing_image_does_not_take_a_namesake(load):
    tasks = (task(1, UPLOAD, cat()), task(2, "night/a.jpg", cat()), task(3, "day/a.jpg"))
    found = load(*tasks, images="day/a.jpg")
    assert (found.names, found.codes) == ({"day/a.jpg": []}, ["image-missing"] * 2)


def test_an_export_without_images_says_how_to_get_them(draw):
    (finding,) = draw(cat(), images="").findings
    assert "--images" in finding.hint and "labelmill sync" in finding.hint


def test_image_folders_are_splits(load):
    names = ["train/a.jpg", "val/a.jpg"]
    tasks = (task(n, f"/data/local-files/?d={name}", cat()) for n, name in enumerate(names))
    found = load(*tasks, images=" ".join(names))
    assert found.splits == {"train/a.jpg": "train", "val/a.jpg": "val"}


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (cat(x="left"), "x is 'left', not a number"),
        (cat(width=None), "width is None, not a number"),
        (cat(width=1e308), "too large to be a percentage"),
        (cat(rectanglelabels=[None]), "the rectangle has no label"),
        (polygon("cat", []), "the polygon has no points"),
        (result("polygonlabels", {"points": [1, 2], "labels": ["cat"]}), "not a list of [x, y]"),
        (brush("cat", 5), "rle is 5, not a list of bytes"),
        (brush("cat", [256]), "not a list of bytes"),
        (brush("cat", RLE[:50]), "the brush mask is cut short"),
        (brush("cat", pack([(40, 0)], 40)), "has 10 pixels, not 64x48"),
        (brush("cat", pack([], 16 * 10**8), (20000, 20000)), "limit of 160,000,000 pixels"),
        (result("bitmasklabels", {"bitmasklabels": ["cat"]}), "bitmask regions are not read"),
    ],
)
def test_a_bad_region_is_rejected(draw, region, message):
    found = draw(cat(), region | {"id": "bad"})
    assert (found.boxes, found.codes) == (CAT, ["annotation-invalid"])
    assert found.findings[0].where == "project.json, task 7, region bad"
    assert message in found.findings[0].message


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (task(2, "b.jpg", cat(x=None)), "none of its regions is usable"),
        (task(2, None, cat()), "no field of its data is the address of one image"),
        (task(2, "", cat(), data={"x": "a.jpg", "y": "b.jpg"}), "any of the fields x, y"),
        (task(2, "b.jpg", cat(), cat() | {"to_name": "other"}), "regions on several images"),
        (task(2, "b.jpg", cat() | {"item_index": 1}), "regions on several images"),
    ],
)
def test_a_bad_task_is_not_a_background_image(load, bad, message):
    found = load(task(1, "a.jpg", cat()), bad)
    assert found.names == {"a.jpg": ["cat"]} and message in found.message("file-invalid")


SOUND = json.dumps([task(1, "a.jpg", cat())])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOUND[:-9], "the file is cut short"),
        (SOUND[:-1] + ", 5]", "entry 2 is not a Label Studio task"),
        (SOUND.replace('"a.jpg"', "[" * 10**5 + "]" * 10**5), "nested too deeply"),
        ('[{"image": "a.jpg", "label": [{"original_width": 64}], "annotation_id": 1}]', "JSON-MIN"),
    ],
    ids=range(4),
)
def test_a_bad_file_fails_the_run(load, text, message):
    found = load(text=text)
    assert found.failed and message in found.message("source-invalid")


def test_the_size_limit(load, monkeypatch):
    monkeypatch.setattr(reader, "MAX_JSON_BYTES", 100)
    found = load(text=SOUND)
    assert found.failed and "limit" in found.message("source-invalid")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(load, encoding):
    found = load(text=SOUND.replace("cat", "café").encode(encoding))
    assert found.boxes == [("café", BOX)]
    assert found.codes == ["encoding-guessed"] * (encoding == "cp1252")


@pytest.mark.parametrize(
    "other", ['[{"image": "a.jpg", "annotations": [{"label": "cat"}]}]', '[{"data": {"image": 1}}]']
)
def test_other_lists_are_not_taken_for_an_export(load, other):
    assert load(text=other, images="a.jpg a.xml").boxes == CAT


@pytest.mark.slow
def test_mangled_exports(tmp_path):
    tree(tmp_path, "a.jpg")
    shapes = (cat(), polygon("cat", [(2, 4), (30, 4), (30, 40)]), brush("cat", "RLE"))
    sound, rng = [task(1, UPLOAD, *shapes)], random.Random(0)
    for number in range(300):
        tasks = copy.deepcopy(sound)
        for node, key in rng.sample(list(slots(tasks)), 2 * (number % 2)):
            node[key] = copy.deepcopy(rng.choice(VALUES))
        text = json.dumps(tasks).replace('"RLE"', str(RLE)).encode()
        put(tmp_path / "project.json", text if number % 2 else mangle(text, rng))
        check(tmp_path)
