"""A sound set, damaged as a whole, gives its true labels or a refusal that names the cause."""

import io
import random
import shutil
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import labelmill
from tests.formats.reading import read
from tests.support.checking import errors
from tests.support.datasets import (
    image_bytes,
    make_coco,
    make_kitti,
    make_voc,
    put,
    put_image,
    voc_xml,
)
from tests.support.outputs import findings, pixel_objects, read_records

WIDTH, HEIGHT = SIZE = (128, 64)
MAKERS = {"voc": make_voc, "kitti": make_kitti, "coco": make_coco}


def sound(seed=0, count=12):
    """Boxes all over the frame, with even corners so that halving them is exact."""
    chance = random.Random(seed)

    def box():
        width, height = chance.randrange(8, 40, 2), chance.randrange(8, 24, 2)
        x, y = chance.randrange(2, WIDTH - width, 2), chance.randrange(2, HEIGHT - height, 2)
        return x, y, x + width, y + height

    return {f"{n}.jpg": [(name, box()) for name in ("cat", "dog", "cat")] for n in range(count)}


def moved(images, change):
    return {name: [(c, change(*box)) for c, box in objects] for name, objects in images.items()}


def truth(images):
    return sorted((name, c, box) for name, objects in images.items() for c, box in objects)


def written(output):
    return sorted(
        (i.rpartition("/")[2], c, box) for i, c, box in pixel_objects(read_records(output))
    )


def refusal(source, output, **options):
    with pytest.raises(labelmill.DataError) as caught:
        labelmill.convert(source, output, **options)
    return {group.code for group in caught.value.summary.findings if group.effect == "fatal"}


def resize_images(source, size):
    for path in source.rglob("*.jpg"):
        put_image(path, size)


def corner_boxes(document):
    for annotation in document["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["bbox"] = [x, y, x + width, y + height]


CHANGES = {
    "fractions": lambda a, b, c, d: (a / WIDTH, b / HEIGHT, c / WIDTH, d / HEIGHT),
    "tripled": lambda *box: tuple(3 * value for value in box),
    "axes": lambda a, b, c, d: (b, a, d, c),
    "corners": lambda a, b, c, d: (a, b, a + c, b + d),
    "sizes": lambda a, b, c, d: (a, b, c - a, d - b),
}
CAUSES = {
    "tripled": {"boxes-outside"},
    "axes": {"axes-swapped"},
    "corners": {"boxes-are-corners"},
    "sizes": {"boxes-are-sizes"},
    "shrunk": {"images-resized", "boxes-outside"},
    "enlarged": {"images-resized"},
}


@pytest.mark.slow
@settings(max_examples=50)
@given(
    st.sampled_from(list(MAKERS)),
    st.sampled_from([*CHANGES, "shrunk", "enlarged", "copies", "nested", "overlap", "inside"]),
    st.integers(0, 10**6),
)
def test_true_labels_or_a_named_cause(tmp_path_factory, format, damage, seed):
    folder, images = tmp_path_factory.mktemp("damage"), sound(seed)
    source, output = folder / "set", folder / "out"
    extra = {"masks": False} if format == "coco" else {}
    MAKERS[format](source, moved(images, CHANGES.get(damage, lambda *box: box)), SIZE, **extra)
    if damage == "enlarged" and format == "kitti":
        # KITTI declares no size, so its files hold no evidence of this.
        return
    if damage in ("shrunk", "enlarged"):
        resize_images(source, (48, 24) if damage == "shrunk" else (256, 128))
    elif damage == "copies":
        for n in range(6):
            shutil.copy(next(source.rglob(f"{n}.jpg")), next(source.rglob(f"{n + 6}.jpg")))
    elif damage == "nested":
        labelmill.convert(source, source / "earlier", to=format)
    elif damage == "inside":
        output = source / "train"
        labelmill.convert(source, output, to=format)
    elif damage == "overlap":
        with pytest.raises(labelmill.UsageError, match="is the source set itself"):
            labelmill.convert(source, source)
        return
    if damage in CAUSES:
        found = refusal(source, output)
        assert len(found) == 1 and found <= CAUSES[damage]
        assert found <= {code for code, _, _ in errors(labelmill.check(source))}
        assert read(source).failed and not list(output.glob("*.tfrecord"))
        return
    labelmill.convert(source, output)
    assert written(output) == truth(images)
    digests = [
        {r["image/key/sha256"][0] for r in read_records(output, f"{s}-*")} for s in ("train", "val")
    ]
    assert digests[1] and not digests[0] & digests[1]


@pytest.mark.parametrize("masks", [True, False])
def test_corners_are_proved_and_the_flag_settles_it(tmp_path, masks):
    def edit(document):
        for annotation in document["annotations"]:
            annotation["area"] = None if masks else annotation["bbox"][2] * annotation["bbox"][3]
        corner_boxes(document)

    # So small and so near the origin that nothing overshoots.
    images = {f"{n}.jpg": [("cat", (10 + n, 10, 30, 26))] for n in range(4)}
    source = make_coco(tmp_path / "set", images, SIZE, masks, edit)
    assert refusal(source, tmp_path / "out", masks="off") == {"boxes-are-corners"}
    for settled in ("xyxy", "from-masks")[: 1 + masks]:
        labelmill.convert(source, tmp_path / "out", boxes=settled)
        assert written(tmp_path / "out") == truth(images)
    labelmill.convert(source, tmp_path / "out", boxes="xywh")
    assert written(tmp_path / "out") == truth(moved(images, CHANGES["corners"]))
    assert labelmill.check(tmp_path / "out", quick=True).ok


def test_boxes_that_are_off_their_masks(tmp_path):
    def edit(document):
        for annotation in document["annotations"]:
            annotation["bbox"][0] = (annotation["bbox"][0] + 44) % 88

    source = make_coco(tmp_path / "set", sound(), SIZE, edit=edit)
    assert refusal(source, tmp_path / "out") == {"boxes-off-masks"}
    labelmill.convert(source, tmp_path / "out", boxes="from-masks")
    assert written(tmp_path / "out") == truth(sound())


@pytest.mark.parametrize("format", ["voc", "coco"])
def test_labels_can_be_scaled_to_resized_images(tmp_path, format):
    source = MAKERS[format](tmp_path / "set", sound(), SIZE)
    resize_images(source, (64, 32))
    labelmill.convert(source, tmp_path / "out", declared_size="scale")
    assert written(tmp_path / "out") == truth(
        moved(sound(), lambda *box: tuple(v / 2 for v in box))
    )
    assert not findings(tmp_path / "out", "mask-box-mismatch")


def test_labels_that_fit_only_the_true_size_prove_the_declared_one_wrong(tmp_path):
    source = make_voc(tmp_path / "set", sound(), (40, 20))
    resize_images(source, SIZE)
    labelmill.convert(source, tmp_path / "out")
    assert written(tmp_path / "out") == truth(sound())


def test_a_few_strays_and_amodal_boxes_stay_warnings(tmp_path):
    images = sound()
    for objects in images.values():
        objects.append(("dog", (100, 40, 190, 90)))
    labelmill.convert(make_voc(tmp_path / "set", images, SIZE), tmp_path / "out")
    assert len(findings(tmp_path / "out", "box-clipped")) == 12


def test_a_sound_source_or_split_hides_no_wrong_one(tmp_path):
    wrong = moved(sound(count=8), CHANGES["tripled"])
    make_voc(tmp_path / "set/train", sound(1, 40), SIZE)
    make_voc(tmp_path / "set/val", {f"v{name}": objects for name, objects in wrong.items()}, SIZE)
    for sources in (tmp_path / "set", [tmp_path / "set/train", tmp_path / "set/val"]):
        assert refusal(sources, tmp_path / "out") == {"boxes-outside"}


def test_kept_shards_count_in_a_later_run(tmp_path):
    source, output = make_voc(tmp_path / "set", sound(count=8), SIZE), tmp_path / "out"
    wrong = moved(sound(1, 12), CHANGES["tripled"])
    make_voc(source, {f"a{name}": wrong[name] for name in list(wrong)[:2]}, SIZE)
    labelmill.convert(source, output, allow_loss="box-empty")
    before = written(output)
    make_voc(source, {f"b{name}": wrong[name] for name in list(wrong)[2:]}, SIZE)
    assert refusal(source, output) == {"boxes-outside"}
    assert written(output) == before


def test_an_export_that_was_never_judged_is_judged_now(tmp_path):
    source, output = make_voc(tmp_path / "set", sound(), SIZE), tmp_path / "out"
    resize_images(source, (64, 32))
    labelmill.convert(source, output, declared_size="ignore", boxes="xywh")
    # A release without this rule leaves records that today's defaults would keep.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("labelmill.rules.throughout._faults", lambda *_: ())
        labelmill.convert(source, output, allow_loss=["box-empty", "size-wrong"])
    assert refusal(source, output) == {"images-resized"}


def test_a_whole_image_box_is_a_fraction_only_among_fractions(tmp_path):
    whole = {"whole.jpg": [("cat", (0, 0, 1, 1))]}
    pixels = read(make_voc(tmp_path / "pixels", sound(count=3) | whole, SIZE))
    fractions = read(
        make_voc(tmp_path / "fractions", moved(sound(count=3), CHANGES["fractions"]) | whole, SIZE)
    )
    assert (pixels.boxes[-1][1], fractions.boxes[-1][1]) == ((0, 0, 1, 1), (0, 0, *SIZE))


def test_outlines_in_fractions_cover_their_pixels(tmp_path):
    import tensorflow as tf

    def edit(document):
        document["annotations"][0]["segmentation"] = [
            [0.25, 0.25, 0.75, 0.25, 0.75, 0.5, 0.25, 0.5]
        ]

    source = make_coco(tmp_path / "set", {"a.jpg": [("cat", (32, 16, 96, 32))]}, SIZE, edit=edit)
    labelmill.convert(source, tmp_path / "out")
    [record] = read_records(tmp_path / "out")
    assert tf.io.decode_png(record["image/object/mask"][0]).numpy().sum() == 64 * 16


def test_boxes_that_fit_only_the_upright_picture(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    put(tmp_path / "a.jpg", image_bytes((64, 48), exif=exif))
    put(tmp_path / "a.xml", voc_xml("a.jpg", [("cat", (10, 40, 40, 60))]))
    got = read(tmp_path)
    assert (got.boxes, got.codes) == ([("cat", (10, 40, 40, 60))], ["exif-rotated"])


def deep_image(kind, top):
    levels = np.linspace(top // 4, top, 64 * 48).reshape(48, 64).astype("<u2")
    if kind != "colour":
        Image.fromarray(levels).save(buffer := io.BytesIO(), kind)
        return buffer.getvalue()

    def chunk(name, body):
        return (
            struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        )

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in levels)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 64, 48, 16, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "colour"])
@pytest.mark.parametrize("top", [255, 4095, 65535])
def test_sixteen_bits(tmp_path, kind, top):
    import tensorflow as tf

    source, output = (
        make_voc(tmp_path / "set", {"a.png": [("cat", (2, 4, 30, 40))]}),
        tmp_path / "out",
    )
    put(source / "JPEGImages/a.png", deep_image(kind, top))
    if top < 65535:
        assert refusal(source, output) == {"images-flat"}
    labelmill.convert(source, output, stretch=top < 65535)
    pixels = tf.io.decode_image(read_records(output)[0]["image/encoded"][0], channels=3).numpy()
    assert pixels.max() == 255 and len(np.unique(pixels)) > 190


@pytest.mark.parametrize(
    ("crowds", "flags", "code"),
    [
        ("auto", [0, 1, 1], "many-crowds"),
        ("keep", [0, 1, 1], None),
        ("objects", [0, 0, 0], None),
        ("drop", [0], "crowd-dropped"),
    ],
)
def test_crowds(tmp_path, crowds, flags, code):
    def edit(document):
        for annotation in document["annotations"][1:]:
            annotation["iscrowd"] = 1

    source = make_coco(tmp_path / "set", sound(count=1), SIZE, edit=edit)
    labelmill.convert(source, tmp_path / "out", crowds=crowds)
    assert read_records(tmp_path / "out")[0]["image/object/is_crowd"] == flags
    assert {f["code"] for f in findings(tmp_path / "out")} - {"split-missing"} == {code} - {None}


def test_the_report_pictures_the_evidence(tmp_path):
    source = make_coco(tmp_path / "set", sound(), SIZE, edit=corner_boxes)
    refusal(source, tmp_path / "out", report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    section = page[page.index("<code>boxes-are-corners") :].partition("</article>")[0]
    assert section.count("<figure") == 4 and "box fault" in section
