"""A YOLO source is read in one way, which all its rows choose."""

import math
import random
import shlex

import pytest

import labelmill
from labelmill.cli import main
from labelmill.formats import readings
from labelmill.formats.yolo.rows import FORMS, LAYOUTS
from tests.formats.reading import read
from tests.support.datasets import put, put_image
from tests.support.outputs import manifest, read_records

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 100, 80
NAMES = "names: [cat, dog]"
# Offsets from the centre of a box, as shares of its size.
FACE = [(-0.2, -0.15), (0.2, -0.15), (0, 0.05), (-0.15, 0.25), (0.15, 0.25)]
DIAMOND = [(0, -0.5), (0.5, 0), (0, 0.5), (-0.5, 0)]
CORNERS = [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)]
TRIANGLE = [(0, -0.5), (0.5, 0.5), (-0.5, 0.5)]


def scene(seed=0, images=10, sides=(16, 44)):
    """For each image, the pixel corners of a cat and of a dog."""
    draw = random.Random(seed)

    def box():
        width, height = draw.randint(*sides), draw.randint(*sides)
        x, y = draw.randint(0, WIDTH - width), draw.randint(0, HEIGHT - height)
        return x, y, x + width, y + height

    return {f"p{n}": [box(), box()] for n in range(images)}


def centred(left, top, right, bottom):
    x, y = (left + right) / 2 / WIDTH, (top + bottom) / 2 / HEIGHT
    return [x, y, (right - left) / WIDTH, (bottom - top) / HEIGHT]


def points(box, offsets, *flag):
    x, y, width, height = box
    return [v for dx, dy in offsets for v in (x + dx * width, y + dy * height, *flag)]


def top_left(box):
    return [*points(box, CORNERS[:1]), *box[2:]]


def two_corners(box):
    return points(box, CORNERS[::2])


def in_pixels(values):
    return [value * (WIDTH, HEIGHT)[n % 2] for n, value in enumerate(values)]


def write(root, boxes, row=lambda box, n: box, config=NAMES):
    """`row` gives the fields after the class, from a centred box and its number from 1."""
    put(root / "data.yaml", config)
    for at, (name, own) in enumerate(boxes.items()):
        put_image(root / f"images/{name}.png", (WIDTH, HEIGHT))
        rows = ([n, *row(centred(*box), 2 * at + n + 1)] for n, box in enumerate(own))
        put(root / f"labels/{name}.txt", "\n".join(" ".join(f"{v:.6g}" for v in r) for r in rows))
    return root


def boxes_of(result):
    assert not result.failed, result.findings
    assert all(names in ([], ["cat", "dog"]) for names in result.names.values())
    return {
        sample.key[len("images/") : -len(".png")]: [
            tuple(round(v, 2) for v in (o.box.xmin, o.box.ymin, o.box.xmax, o.box.ymax))
            for o in sample.objects
        ]
        for sample in result.samples
    }


# Each has its row, and whether the objects get a mask, a score and how many keypoints.
EVIDENT = {
    "track": (lambda b, n: [*b, n], (False, None, 0)),
    "long tracks": (lambda b, n: [*b, 1000 + n], (False, None, 0)),
    "score, track": (lambda b, n: [*b, 0.75, n], (False, 0.75, 0)),
    "score, two tracks": (lambda b, n: [*b, 0.75, 1 + n % 2], (False, 0.75, 0)),
    "untracked frames": (lambda b, n: [*b, 0.75, n][: 5 + (n > 6)], (False, 0.75, 0)),
    "track first": (lambda b, n: [n, *b], (False, None, 0)),
    "no track first": (lambda b, n: [-1, *b], (False, None, 0)),
    "track first, score": (lambda b, n: [n, *b, 0.75], (False, 0.75, 0)),
    "polygon, score": (lambda b, n: [*points(b, DIAMOND), 0.75], (True, 0.75, 0)),
    "triangle, score": (lambda b, n: [*points(b, TRIANGLE), 0.75], (True, 0.75, 0)),
    "polygon, track": (lambda b, n: [*points(b, DIAMOND), n], (True, None, 0)),
    "polygon, score, track": (lambda b, n: [*points(b, CORNERS), 0.75, n], (True, 0.75, 0)),
    "landmarks": (lambda b, n: [*b, *points(b, FACE)], (False, None, 5)),
    "three landmarks": (lambda b, n: [*b, *points(b, FACE[:3])], (False, None, 3)),
    "absent landmark": (lambda b, n: [*b, *points(b, FACE[:3]), -1, -1], (False, None, 3)),
    "landmarks, score": (lambda b, n: [*b, *points(b, FACE), 0.75], (False, 0.75, 5)),
    "flags of 2": (lambda b, n: [*b, *points(b, FACE, 2)], (False, None, 5)),
    "flags of 1": (lambda b, n: [*b, *points(b, FACE[:4], 1)], (False, None, 4)),
    "confidences": (lambda b, n: [*b, *points(b, FACE, 0.9), 0, 0, 0.02], (False, None, 5)),
}
# Each has its row, and the flags that a refusal must advise.
UNCLEAR = {
    "top left": (lambda b, n: top_left(b), "top-left"),
    "two corners": (lambda b, n: two_corners(b), "two-corners"),
    "size first": (lambda b, n: b[2:] + b[:2], "size-first"),
    "score first": (lambda b, n: [0.7 + n / 100, *b], "score-first"),
    "pixels": (lambda b, n: in_pixels(b), "pixels"),
    "some files in pixels": (lambda b, n: in_pixels(b) if n <= 8 else b, "pixels"),
    "polygons in pixels": (lambda b, n: in_pixels(points(b, DIAMOND)), "pixels"),
    "corners in pixels": (lambda b, n: in_pixels(two_corners(b)), "pixels-two-corners"),
    "top left in pixels": (lambda b, n: in_pixels(top_left(b)), "pixels-top-left"),
    "track, score": (lambda b, n: [*b, n, 0.75], "box-only"),
    "score, landmarks": (lambda b, n: [*b, 0.9, *points(b, FACE)], "box-only"),
    "score, angle": (lambda b, n: [*b, 0.9, -1.5], "box-only"),
    "quarter turns": (lambda b, n: [*b[:2], b[3] * 0.8, b[2] / 0.8, -90], "degrees"),
    "half turns": (lambda b, n: [*b, math.pi], "radians"),
    "two things": (lambda b, n: [*in_pixels(b), -180], "degrees --reading pixels"),
}


@pytest.mark.parametrize("sides", [(5, 12), (16, 44), (50, 70)])
@pytest.mark.parametrize("kind", EVIDENT)
def test_the_only_sensible_reading_is_taken_and_named(tmp_path, kind, sides):
    row, wanted = EVIDENT[kind]
    boxes = scene(sides=sides)
    result = read(write(tmp_path, boxes, row))
    assert boxes_of(result) == boxes
    assert {(bool(o.mask), o.score, len(o.keypoints)) for o in result.objects} == {wanted}
    assert set(result.codes) == {"reading-chosen"}


@pytest.mark.parametrize("kind", UNCLEAR)
def test_a_refusal_prints_a_command_that_works(tmp_path, capsys, kind):
    row, advised = UNCLEAR[kind]
    source, output = write(tmp_path / "in", scene(), row), tmp_path / "out"
    assert main(["convert", str(source), "-o", str(output)]) == 1
    assert not (output / "manifest.json").exists()
    command = capsys.readouterr().err.partition("Run: labelmill ")[2].splitlines()[0]
    assert command.endswith(f"{output} --reading {advised}")
    assert main(shlex.split(command)) == 0
    assert "--reading" not in capsys.readouterr().err
    records, sides = read_records(output), {"xmin": 100, "ymin": 80, "xmax": 100, "ymax": 80}
    assert {
        record["image/filename"][0].decode()[len("images/") : -len(".png")]: [
            tuple(round(record[f"image/object/bbox/{c}"][n] * side, 2) for c, side in sides.items())
            for n in (0, 1)
        ]
        for record in records
    } == scene()


SOUND = {
    "boxes and polygons": lambda b, n: [b, points(b, DIAMOND), points(b, TRIANGLE)][n % 3],
    "oriented boxes": lambda b, n: points(b, CORNERS),
    "diamonds": lambda b, n: points(b, DIAMOND),
    "triangles": lambda b, n: points(b, TRIANGLE),
    "some scores": lambda b, n: [*b, 0.5][: 4 + n % 2],
    "scores of 1": lambda b, n: [*b, 1],
}


@pytest.mark.parametrize("sides", [(5, 12), (16, 44), (50, 80)])
@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_set_is_read_without_a_word(tmp_path, kind, sides):
    result = read(write(tmp_path, boxes := scene(sides=sides), SOUND[kind]))
    assert (boxes_of(result), result.codes) == (boxes, [])


@pytest.mark.parametrize(
    "ring",
    [[0, 1, 0.4, 0.5, 0.6, 0.5, 1, 1], [1, 0.5, 1, 1, 0, 1, 0, 0.5], [0, 0.5, 0.5, 1, 1, 0.5]],
)
def test_outlines_along_the_edge_hold_no_track_id(tmp_path, ring):
    result = read(write(tmp_path, scene(), lambda b, n: ring))
    assert set(boxes_of(result)["p0"]) == {(0, 40, 100, 80)} and result.codes == []


def test_people_who_pass_the_lower_edge_keep_their_centres(tmp_path):
    boxes = {f"p{n}": [(20, 10, 80, 95 if n % 3 else 75)] * 2 for n in range(9)}
    result = read(write(tmp_path, boxes), boxes="xywh")
    assert boxes_of(result)["p1"][0] == (20, 10, 80, 80)


def test_a_box_with_one_landmark_is_no_triangle(tmp_path):
    result = read(write(tmp_path, scene(), lambda b, n: [*b, *points(b, FACE[:1])]))
    assert boxes_of(result) == scene() and not any(item.mask for item in result.objects)


def test_keypoints_with_low_confidence_are_not_labelled(tmp_path):
    config = f"{NAMES}\nkpt_shape: [2, 3]"
    write(tmp_path, scene(), lambda b, n: [*b, 0.5, 0.5, 1, 0.1, 0.1, 0.2, 0.75, n], config)
    found = {(p.name, p.x, p.y, p.visible) for o in read(tmp_path).objects for p in o.keypoints}
    assert found == {("1", 50, 40, True)}


def test_a_turned_box_becomes_the_upright_one_around_it(tmp_path):
    write(tmp_path, {"p": [(30, 35, 70, 45)] * 2}, lambda b, n: [*b, 30])
    assert "angle" in read(tmp_path).message("reading-unclear")
    assert boxes_of(read(tmp_path, reading="degrees"))["p"][0] == (30.18, 25.67, 69.82, 54.33)


@pytest.mark.parametrize(
    "row", ["0 50 40 20 20", "0 0.5 0.5 0.2 0.2 0.9 7", "0 0.5 0.5 0.2 0.2 45.5", "5 .5 .5 .2 .2"]
)
def test_a_stray_row_takes_its_image_out(tmp_path, row):
    boxes = scene()
    label = write(tmp_path, boxes) / "labels/p3.txt"
    put(label, f"{label.read_text()}\n{row}")
    result = read(tmp_path, max_errors=1)
    del boxes["p3"]
    assert boxes_of(result) == boxes
    assert [(f.where, f.images, f.objects) for f in result.findings] == [
        ("labels/p3.txt, line 3", 1, 3)
    ]


def test_a_header_costs_no_image(tmp_path):
    label = write(tmp_path, scene()) / "labels/p3.txt"
    put(label, f"class x1 y1 w h\n{label.read_text()}")
    assert boxes_of(read(tmp_path)) == scene()


def test_the_image_of_a_renamed_label_file_is_not_background(tmp_path):
    boxes = scene(images=30)
    write(tmp_path / "train", boxes)
    (tmp_path / "train/labels/p3.txt").rename(tmp_path / "train/labels/lost.txt")
    put(write(tmp_path / "val", {"v": boxes["p0"]}) / "labels/notes.txt", "to do")
    put_image(tmp_path / "val/images/sky.png")
    result = read(tmp_path, max_errors=1)
    assert not result.failed and "train/images/p3.png" not in result.names
    assert result.names["val/images/sky.png"] == []
    assert "lost.txt has no image" in result.message("image-unseen")


def test_pixels_beside_their_images_are_named(tmp_path):
    for name in "abc":
        put_image(tmp_path / f"{name}.png")
        put(tmp_path / f"{name}.txt", "0 32 24 10 10")
    assert "in pixels" in read(tmp_path).message("reading-unclear")


def test_a_repeated_class_name_is_merged_and_keeps_the_order(tmp_path):
    source = write(tmp_path / "in", scene(), config="names: [crane, dog, crane, cat]")
    put(source / "labels/p0.txt", "2 0.5 0.5 0.2 0.2\n3 0.2 0.2 0.2 0.2")
    result = read(source)
    assert result.names["images/p0.png"] == ["crane", "cat"]
    assert "0, 2 are named 'crane'" in result.message("classes-merged")
    labelmill.convert(source, tmp_path / "out")
    assert manifest(tmp_path / "out")["labels"] == {"crane": 1, "dog": 2, "cat": 4}


def test_a_reading_for_one_source_leaves_a_sound_one_alone(tmp_path):
    sound = write(tmp_path / "sound", {"s": scene(1)["p0"]})
    other = write(tmp_path / "other", scene(), lambda b, n: top_left(b))
    assert read([sound, other]).failed
    found = read([sound, other], reading="top-left").boxes
    wanted = [*scene(1)["p0"], *(box for own in scene().values() for box in own)]
    assert sorted(tuple(round(v, 2) for v in box) for _, box in found) == sorted(wanted)


def test_an_unknown_reading_is_wrong_usage(tmp_path, capsys):
    source, output = str(write(tmp_path / "in", scene())), str(tmp_path / "out")
    assert main(["convert", source, "-o", output, "--reading", "center"]) == 2
    assert "no reading is named 'center'; did you mean centre?" in capsys.readouterr().err
    for name in ("frames-from-1", "class-box", "cx-cy-width-height"):
        assert boxes_of(read(source, reading=name)) == scene()
    assert {*LAYOUTS, *FORMS} < {*readings.NAMES}


def test_a_train_path_that_finds_no_image_is_named(tmp_path):
    result = read(write(tmp_path, scene(), config=f"{NAMES}\ntrain: imgs\nval: images"))
    assert result.message("split-missing") == "its train path finds no image"


def spoil(root, boxes, draw):
    how = draw.choice(["column", "column", "scale", "order", "rename"])
    if how == "column":
        at = draw.choice([0, 4])
        value = draw.choice([lambda n: n, lambda n: 0.5 + n / 100, lambda n: 37 * n + 400])
        write(root, boxes, lambda b, n: [*b[:at], value(n), *b[at:]])
    elif how == "scale":
        last, factor = draw.choice([2, 8, 20]), draw.choice([100, 640, 1000])
        write(root, boxes, lambda b, n: [v * factor for v in b] if n <= last else b)
    elif how == "order":
        order = draw.choice([(2, 3, 0, 1), (0, 1, 3, 2), (0, 2, 1, 3)])
        write(root, boxes, lambda b, n: [b[at] for at in order])
    else:
        label = write(root, boxes) / f"labels/{draw.choice(list(boxes))}.txt"
        label.rename(label.with_stem(draw.choice([f"{label.stem} (1)", "other"])))


@pytest.mark.parametrize("seed", range(40))
def test_a_spoilt_set_gives_the_clean_result_or_stops(tmp_path, seed):
    boxes = scene(seed, images=20, sides=(8, 60))
    spoil(tmp_path, boxes, random.Random(seed))
    result = read(tmp_path)
    assert result.failed or boxes_of(result) == boxes
