import io

import numpy as np
import pytest
from PIL import Image

from labelmill.model.masks import to_pixels
from tests.formats.reading import BOX, CAT, read, tree
from tests.support.datasets import put, put_image, voc_xml

XML = voc_xml("a.jpg", CAT)
BNDBOX = XML[XML.index("<bndbox>") : XML.index("</object>")]
SIZE = "<size><width>64</width><height>48</height></size>"


@pytest.fixture
def voc(tmp_path):
    def read_xml(xml, **options):
        return read(tree(tmp_path, "JPEGImages/a.jpg", {"Annotations/a.xml": xml}), **options)

    return read_xml


@pytest.mark.parametrize(
    "xml",
    [
        XML,
        XML.replace("<xmin>2</xmin>", "").replace("</bndbox>", "<xmin>2</xmin></bndbox>"),
        XML.replace("</size>", "<depth/></size>"),
        XML.replace(
            "<name>", "<attributes><attribute><name>x</name></attribute></attributes><name>"
        ),
        XML.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"),
        XML.replace("<annotation>", '<annotation xmlns="urn:x" verified="yes">'),
        XML.replace("cat", "\n  <!-- pet --><![CDATA[cat]]>\n").replace(">2<", "> 2.0 <"),
        XML.replace("bndbox", "BndBox").replace("\n", "\r\n"),
        XML.replace("<size>", r"<folder>old</folder><path>C:\Users\user\b.jpg</path><size>"),
        XML.replace("a.jpg", r"C:\Users\user\a.jpg"),
        XML.replace("a.jpg", "a"),
        XML.replace("a.jpg", "renamed.jpg"),
        XML.encode("utf-8-sig"),
        f'<?xml version="1.0" encoding="UTF-8"?>{XML}'.encode("utf-16"),
        f'\n\n<?xml version="1.0"?>{XML}',
    ],
    ids=range(15),
)
def test_harmless_differences_are_read_in_silence(voc, xml):
    result = voc(xml)
    assert (result.boxes, result.codes) == (CAT, [])
    (item,) = result.objects
    assert (item.difficult, item.truncated, item.occluded, item.pose) == (False, 0, 0, None)


@pytest.mark.parametrize(("encoding", "name"), [("ISO-8859-1", "café"), ("GB2312", "猫")])
def test_the_declared_encoding_is_honoured(voc, encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>{XML.replace("cat", name)}'
    assert voc(xml.encode(encoding)).boxes == [(name, BOX)]


@pytest.mark.parametrize(
    "size", ["", SIZE.replace("64", "0"), SIZE.replace("64", "640"), "<size/>"]
)
def test_a_wrong_size_is_repaired_from_the_image(voc, size):
    result = voc(XML.replace(SIZE, size))
    image = result.samples[0].image
    assert (image.width, image.height, result.codes) == (64, 48, ["size-wrong"])


@pytest.mark.parametrize(
    ("corners", "origin", "box", "codes"),
    [
        ((2, 5.7, 30, 40), 0, (2, 5.7, 30, 40), []),
        ((2, "5,7", 30, 40), 0, (2, 5.7, 30, 40), []),
        ((1, 1, 64, 48), 0, (1, 1, 64, 48), []),
        ((1, 1, 64, 48), 1, (0, 0, 64, 48), []),
        ((0, 0, 64, 48), 1, (0, 0, 64, 48), []),
        ((9, 7, 9, 7), 1, (8, 6, 9, 7), []),
        ((9, 7, 9, 7), 0, None, ["box-empty"]),
        ((30, 4, 2, 40), 0, BOX, ["box-swapped"]),
        ((-3, 4, 65, 40), 0, (0, 4, 64, 40), ["box-clipped"]),
        ((70, 4, 90, 40), 0, None, ["box-empty"]),
    ],
)
def test_corners(voc, corners, origin, box, codes):
    result = voc(voc_xml("a.jpg", [*CAT, ("dog", corners)]), voc_origin=origin)
    assert (dict(result.boxes).get("dog"), result.codes) == (box, codes)


def test_flags_and_parts(voc):
    extra = (
        f"<part><name>head</name>{BNDBOX.replace('30', '10')}</part><pose>Left</pose>"
        "<difficult>True</difficult><truncated>1</truncated><occluded>1</occluded>"
    )
    result = voc(XML.replace("<object>", f"<object>{extra}"))
    (item,) = result.objects
    assert result.boxes == CAT
    assert (item.difficult, item.truncated, item.occluded, item.pose) == (True, 1, 1, "Left")
    assert [(part.name, part.box.xmax) for part in item.parts] == [("head", 10)]


def test_no_object_is_a_background_image(voc):
    result = voc(voc_xml("a.jpg", []))
    assert (result.names, result.codes) == ({"JPEGImages/a.jpg": []}, [])


def test_a_polygon_gives_the_box(voc):
    points = "<x1>2</x1><y1>4</y1><x2>30</x2><y2>9</y2><x3>7</x3><y3>40</y3>"
    result = voc(XML.replace(BNDBOX, f"<polygon>{points}</polygon>"))
    assert (result.boxes, result.codes) == (CAT, ["box-derived"])
    assert result.objects[0].mask.rings == ((2, 4, 30, 9, 7, 40),)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<name>dog</name>", "object 2 has no box"),
        (BNDBOX, "object 2 has no name"),
        ("<name>dog</name>" + BNDBOX.replace("<ymax>40</ymax>", ""), "object 2 has no ymax"),
        ("<name>dog</name>" + BNDBOX.replace("30", "nan"), "object 2: xmax is 'nan', not a number"),
    ],
)
def test_a_broken_object_is_rejected_alone(voc, body, message):
    result = voc(XML.replace("</annotation>", f"<object>{body}</object></annotation>"))
    assert result.boxes == CAT
    assert [(f.where, f.message) for f in result.findings] == [
        ("Annotations/a.xml, object 2", message)
    ]


def test_an_image_with_only_rejected_objects_is_not_background(voc):
    result = voc(XML.replace(BNDBOX, ""))
    assert (result.samples, result.codes) == ([], ["annotation-invalid", "file-invalid"])


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("", "not valid XML, line 1: the file is empty"),
        (XML[:-14], "not valid XML, line 5"),
        ("\n\n" + XML.replace("cat", "a & b"), "not valid XML, line 6"),
        (XML.replace("cat", "café").encode("cp1252"), "save the file as UTF-8"),
        ("<annotation>" + "<a>" * 5000, "past the limit of 256 levels"),
        ('<!DOCTYPE a [<!ENTITY e "cat">]>' + XML.replace("cat", "&e;"), "are not expanded"),
        (f'<!DOCTYPE a [<!ENTITY e0 "x">{LAUGHS}]>' + XML.replace("cat", "&e12;"), "entit"),
        ("<html/>", "not a Pascal VOC file"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_rejected(voc, xml, message):
    result = voc(xml)
    assert (result.samples, result.codes, result.failed) == ([], ["file-invalid"], True)
    assert message in result.message("file-invalid")


def test_an_external_entity_is_not_read(voc, tmp_path):
    uri = put(tmp_path / "private.dat", "hidden").as_uri()
    result = voc(f'<!DOCTYPE a [<!ENTITY e SYSTEM "{uri}">]>' + XML.replace("cat", "&e;"))
    assert result.codes == ["file-invalid"]
    assert "hidden" not in repr(result)


def instance_png(indices, mode):
    image = Image.fromarray(indices)
    palette = [0, 0, 0, 128, 0, 0, 0, 128, 0, *[9] * 756, 224, 224, 192]
    image.putpalette(palette if mode == "RGB" else palette[::-1])
    buffer = io.BytesIO()
    image.convert(mode).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_instance_masks_go_by_index(voc, tmp_path, mode):
    indices = np.zeros((48, 64), np.uint8)
    indices[4:40, 2:30], indices[5:20, 40:60], indices[4] = 2, 1, 255
    put(tmp_path / "SegmentationObject/a.png", instance_png(indices, mode))
    result = voc(voc_xml("a.jpg", [("dog", (40, 5, 60, 20)), *CAT, ("ant", BOX)]))
    dog, cat, ant = result.objects
    assert np.array_equal(to_pixels(dog.mask, 64, 48), indices == 1)
    assert np.array_equal(to_pixels(cat.mask, 64, 48), indices == 2)
    assert (ant.mask, result.codes) == (None, [])


def test_a_mask_of_an_object_that_is_not_there_is_rejected(voc, tmp_path):
    put(tmp_path / "SegmentationObject/a.png", instance_png(np.full((48, 64), 2, np.uint8), "P"))
    assert voc(XML).message("mask-invalid") == "it marks object 2, but the XML has 1"


@pytest.mark.parametrize(
    ("lists", "splits", "codes"),
    [
        ({"train": "a\n\nb\n", "val": "c", "trainval": "a\nb\nc"}, "train train val", []),
        (
            {"train": "a\nb", "val": "c", "cat_val": "a -1\nb  1", "train_val": "a  1"},
            "train train val",
            [],
        ),
        ({"trainval": "a\nb", "test": "c"}, "- - test", []),
        ({"default": "a\nb\nc"}, "- - -", []),
        ({"trainval": "a\nb\nc", "test": "a\nb\nc"}, "- - -", ["split-overlap"] * 3),
        ({"train": "a\nb", "val": "b\nc", "test": "c"}, "train train val", ["split-overlap"] * 2),
        ({"val": "a\nb\nz"}, "val val train", ["split-unknown-image", "split-unlisted"]),
        (
            {"Train": "\ufeffa.jpg\r\n", "Validation": "C:\\data\\b.jpg\r\nx/c.jpg y/c.xml"},
            "train val val",
            [],
        ),
    ],
)
def test_split_lists(tmp_path, lists, splits, codes):
    names = " ".join(f"Annotations/{n}.xml JPEGImages/{n}.jpg" for n in "abc")
    result = read(tree(tmp_path, names, {f"ImageSets/Main/{n}.txt": t for n, t in lists.items()}))
    assert (" ".join(s.split or "-" for s in result.samples), result.codes) == (splits, codes)


@pytest.mark.parametrize(
    ("rotation", "box"),
    [
        ("0.0", (20, 15, 40, 25)),
        ("90.0", (25, 10, 35, 30)),
        ("30.0", (18.8397, 10.6699, 41.1603, 29.3301)),
        ("left", (20, 15, 40, 25)),
    ],
)
def test_a_cvat_rotated_box_gets_its_enclosing_box(voc, rotation, box):
    attributes = "".join(
        f"<attribute><name>{name}</name><value>{value}</value></attribute>"
        for name, value in (("track_id", 45), ("rotation", rotation))
    )
    xml = voc_xml("a.jpg", [("cat", (20, 15, 40, 25))])
    result = voc(xml.replace("</object>", f"<attributes>{attributes}</attributes></object>"))
    assert result.boxes == [("cat", pytest.approx(box, abs=1e-4))]


@pytest.mark.parametrize("order", ["{name}{flag}{box}", "{box}{name}{flag}"])
def test_each_name_in_one_object_has_its_own_box(tmp_path, order):
    box = "<bndbox><xmin>{}</xmin><ymin>4</ymin><xmax>50</xmax><ymax>40</ymax></bndbox>"
    body = "".join(
        order.format(
            name=f"<name>{name}</name>", flag=f"<difficult>{n}</difficult>", box=box.format(n)
        )
        for n, name in enumerate(["cup", "fork"])
    )
    put(tmp_path / "a.xml", f"<annotation><object>{body}</object></annotation>")
    put_image(tmp_path / "a.jpg")
    found = [(o.name, o.box.xmin, o.difficult) for o in read(tmp_path).objects]
    assert found == [("cup", 0, False), ("fork", 1, True)]
